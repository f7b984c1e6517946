import os

# Three libraries share the card, and JAX would take three quarters of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# Starting a pool of compilers costs more than it saves on these few kernels.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


def pytest_terminal_summary(terminalreporter):
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    properties = [(name, value) for report in reports for name, value in report.user_properties]
    if properties:
        terminalreporter.section("other figures")
    for name, value in properties:
        terminalreporter.line(f"{name}: {value}")

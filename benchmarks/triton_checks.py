"""The CPU time of a check of each op in tests/interop/triton/cases, on the emulator and in Triton's interpreter.

Run it with `python benchmarks/triton_checks.py [OP ...]`. Each check has a process of its own, and a scratch cache that
holds the emulator's runtime and, for a warm check, the kernels. Imports are not timed.
"""

import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

CASES = Path(__file__).parent.parent / "tests" / "interop" / "triton" / "test_cases.py"
OPS = ("vector_add", "softmax", "cross_entropy", "attention", "layer_norm", "matmul")
# What a process would otherwise import during its first check.
LATE_IMPORTS = (
    "numpy.ma",
    "pytest_gpuops.devices.emulated",
    "pytest_gpuops.interop.torch.adapter",
    "pytest_gpuops.interop.triton.checking",
    "pytest_gpuops.interop.triton.replacements",
    "torch.fx.experimental.symbolic_shapes",
    "triton.experimental.gluon",
)
BUILD_THE_RUNTIME = "from pytest_gpuops.emulator.runtime.loader import runtime; runtime()"


def cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def time_check(name: str) -> None:
    from pytest_gpuops import check

    cases = runpy.run_path(str(CASES))
    module = cases["load"](name)
    for late in LATE_IMPORTS:
        import_module(late)
    start = cpu_seconds()
    report = check(module.op, module.reference, framework="torch", seed=0, **cases["DOMAINS"][name])
    print(json.dumps([cpu_seconds() - start, report.examples, cases["variants_compiled"](module)]))


def in_new_process(name: str, **variables: str) -> tuple[float, int, int]:
    command = [sys.executable, "-W", "ignore", __file__, "--one", name]
    output = subprocess.run(command, env={**os.environ, **variables}, stdout=subprocess.PIPE, text=True, check=True)
    figures = tuple(json.loads(output.stdout.splitlines()[-1]))
    print(f"{name}: {figures[0]:.1f} s", *variables, file=sys.stderr, flush=True)
    return figures


def measure(name: str) -> tuple[int, int, float, float, float]:
    """Warm checks are repeated for as long as the interpreter runs, since a shared machine's speed drifts."""
    with ThreadPoolExecutor(1) as pool:
        cold, examples, variants = in_new_process(name)
        interpreted = pool.submit(in_new_process, name, TRITON_INTERPRET="1")
        warm = [in_new_process(name)[0]]
        while not interpreted.done():
            warm.append(in_new_process(name)[0])
    slow = interpreted.result()[0]
    return examples, variants, slow, cold / slow, statistics.mean(warm) / slow


def main(names: list[str]) -> None:
    shares = []
    print(f"{'op':<15}{'examples':>9}{'variants':>9}{'interpreter':>13}{'cold':>8}{'warm':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GPUOPS_CACHE_DIR"] = scratch
        subprocess.run([sys.executable, "-c", BUILD_THE_RUNTIME], check=True)
        for name in names:
            examples, variants, slow, cold, warm = measure(name)
            shares.append((cold, warm))
            print(f"{name:<15}{examples:>9}{variants:>9}{slow:>11.1f} s{cold:>8.3f}{warm:>8.3f}", flush=True)
    cold, warm = map(statistics.median, zip(*shares, strict=True))
    print(f"median share of the interpreter's time: cold {cold:.3f}, warm {warm:.3f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        time_check(sys.argv[2])
    else:
        main(sys.argv[1:] or list(OPS))

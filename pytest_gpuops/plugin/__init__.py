"""Options, fixtures and reporting: the only code that imports pytest.

pytest loads this package in every suite, so its modules import nothing heavy until a fixture is used.
"""

pytest_plugins = [
    f"{__name__}.{name}"
    for name in (
        "options",
        "cards",
        "requirements",
        "building",
        "fixtures",
        "checking",
        "benchmarks",
        "tuning",
        "summary",
        "isolation",
    )
]

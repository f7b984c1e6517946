"""The rules of docs/architecture.md that a tool can check."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest

import pytest_gpuops

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "pytest_gpuops"
# A part may import those after it.
ORDER = [
    *("__main__", "cli", "plugin", "benchmark", "strategies", "verify", "interop", "op", "devices", "runtime"),
    *(
        "emulator",
        "compiler",
        "ptx",
        "spec",
        "cache",
        "progress",
        "running_example",
        "host_bytes",
        "settings",
        "suppressions",
        "run_notes",
        "files",
        "locks",
        "errors",
    ),
]


def imports(path, package):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def violations(path, package):
    part = (package + "." + path.stem).split(".")[1]
    for name in imports(path, package):
        top, _, rest = name.partition(".")
        target = rest.partition(".")[0]
        points_up = top == "pytest_gpuops" and target not in ORDER[ORDER.index(part) :]
        if points_up or top == "gpuops_examples" or (top in ("pytest", "_pytest") and part != "plugin"):
            yield f"{package}.{path.stem} imports {name}"


def test_imports_point_only_downwards():
    modules = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]
    found = [line for path in modules for line in violations(path, ".".join(path.parent.relative_to(ROOT).parts))]
    assert found == []


@pytest.mark.parametrize("line", ["from ..verify import api", "from .. import Op", "import pytest"])
def test_an_upward_import_is_noticed(tmp_path, line):
    (tmp_path / "module.py").write_text(line)
    assert len(list(violations(tmp_path / "module.py", "pytest_gpuops.devices"))) == 1


def circle(files):
    """Some modules that import each other in a circle, if any do. Imports in functions and for typing count too."""
    graph = {
        module: {name if name in files else name.rpartition(".")[0] for name in imports(path, package)} & set(files)
        for module, (path, package) in files.items()
    }
    try:
        graphlib.TopologicalSorter({module: others - {module} for module, others in graph.items()}).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_no_files_import_each_other_in_a_circle():
    packages = {path: ".".join(path.parent.relative_to(ROOT).parts) for path in PACKAGE.rglob("*.py")}
    files = {f"{package}.{path.stem}".removesuffix(".__init__"): (path, package) for path, package in packages.items()}
    assert circle(files) is None


def test_a_circle_is_noticed(tmp_path):
    (tmp_path / "a.py").write_text("def f():\n    from .b import g")
    (tmp_path / "b.py").write_text("from . import a")
    assert set(circle({f"p.{name}": (tmp_path / f"{name}.py", "p") for name in "ab"})) == {"p.a", "p.b"}


def test_the_ops_use_only_public_names():
    used = {name for path in (ROOT / "ops").glob("*.py") for name in imports(path, "gpuops_examples")}
    ours = {name.removeprefix("pytest_gpuops.") for name in used if name.startswith("pytest_gpuops")}
    assert ours
    assert ours <= set(pytest_gpuops.__all__)


def test_an_op_in_training_needs_neither_pytest_nor_hypothesis():
    program = (
        "import sys, numpy, gpuops_examples; print(gpuops_examples.foo(numpy.ones(2), numpy.ones(2)));"
        "print({'pytest', 'hypothesis', 'torch', 'jax', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["4.0", "set()"]


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    present = {".".join(path.parent.relative_to(ROOT).parts) for path in PACKAGE.rglob("__init__.py")}
    assert present <= set(listed)


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text()
    for name in pytest_gpuops.__all__:
        assert getattr(pytest_gpuops, name).__doc__, name
        assert f"`{name}" in reference

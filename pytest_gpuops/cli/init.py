"""Write a small working op repository into a new folder."""

import argparse
import json
import keyword
import re
from importlib import metadata, util
from importlib.resources import files
from pathlib import Path

_DISTRIBUTION = "pytest-gpuops"
# Also what a Python project may be called, which rules out a few identifiers.
_NAME = re.compile(r"[A-Za-z](\w*[A-Za-z0-9])?", re.ASCII)
_TAKEN = ("tests", "benchmarks", "conftest", "cupy", "jax", "keras", "tensorflow", "torch", "triton")
_TEMPLATES = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    ".gitignore": "gitignore.in",
    ".github/workflows/ci.yml": "ci.yml.in",
    "{name}/__init__.py": "op.py.in",
    "{name}/silu.cu": "silu.cu.in",
    "tests/test_silu.py": "test_silu.py.in",
    "benchmarks/test_speed.py": "test_speed.py.in",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="the name of the folder and of its Python package, such as my_op")


def run(options: argparse.Namespace) -> None:
    name: str = options.name
    _check_name(name)
    targets = {Path(name, path.format(name=name)): template for path, template in _TEMPLATES.items()}
    if in_the_way := _existing(list(targets)):
        raise FileExistsError(
            f"{', '.join(in_the_way)} would be overwritten, so nothing was written. Use another name."
        )
    requirement = _requirement()
    for path, template in targets.items():
        text = (files(__package__) / "template" / template).read_text(encoding="utf-8")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text.replace("@NAME@", name).replace("@REQUIREMENT@", json.dumps(requirement)))
    print(f"Wrote {name}/. Run its tests with: cd {name} && pytest")
    if "file://" in requirement:
        print(f"Its pyproject.toml takes {_DISTRIBUTION} from this machine. For CI, put in a URL that CI can reach.")


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or keyword.iskeyword(name):
        raise ValueError(
            f"{name!r} cannot name a Python package. Use an identifier of ASCII letters and digits, with any "
            "underscores inside it, such as my_op."
        )
    module = util.find_spec(name)
    if name in _TAKEN or (module and module.origin):
        raise ValueError(f"A package called {name!r} would clash with the module of that name. Use another name.")


def _existing(paths: list[Path]) -> list[str]:
    """Files that are there already, or that stand where a folder must go."""
    folders = {folder for path in paths for folder in path.parents if not folder.is_dir()}
    return sorted(str(path) for path in {*paths, *folders} if path.exists() or path.is_symlink())


def _requirement() -> str:
    """Name the place that this installation came from, so that nobody else's package of our name is fetched."""
    origin = json.loads(metadata.distribution(_DISTRIBUTION).read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        return f"{_DISTRIBUTION} @ {origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return f"{_DISTRIBUTION} @ {origin['url']}" if origin else _DISTRIBUTION

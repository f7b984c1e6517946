"""Replaces the few functions of Triton's through which every launch goes. All else is Triton's own code."""

import os
from functools import cache
from importlib import import_module
from typing import Any

import triton

from ... import run_notes
from ...errors import Unsupported
from .state import Change, Session

_OLDEST = (3, 5)
# What this package relies on, beyond Triton's public names.
_INTERNALS = (
    "triton.runtime.driver:driver._active",
    "triton.runtime.jit:JITFunction._do_compile",
    "triton.runtime.autotuner:Autotuner.prune_configs",
    "triton.compiler.compiler:CompiledKernel.run",
    "triton.compiler.compiler:CompiledKernel._init_handles",
    "triton.compiler.compiler:get_cache_key",
    "triton.knobs:cache.manager_class",
    "triton.backends.nvidia.compiler:CUDABackend.make_cubin",
)


def changes(session: Session) -> list[Change]:
    if (problem := _cannot_drive()) is not None:
        return _refusing_launches(session, problem)
    # Not at the top, since it fails to import with a Triton that we cannot drive.
    from . import replacements

    return replacements.changes(session)


def _cannot_drive() -> str | None:
    return _problem_with(getattr(triton, "__version__", "0"))


@cache
def _problem_with(version: str) -> str | None:
    numbers = tuple(int(part) for part in version.split(".")[:2] if part.isdigit())
    if numbers < _OLDEST:
        return f"Triton {version} is older than {'.'.join(map(str, _OLDEST))}"
    for name in _INTERNALS:
        module, _, path = name.partition(":")
        try:
            found: Any = import_module(module)
            for attribute in path.split("."):
                found = getattr(found, attribute)
        except (ImportError, AttributeError):
            return f"Triton {version} has no {module}.{path}"
    return None


def _refusing_launches(session: Session, problem: str) -> list[Change]:
    """An op that launches no Triton kernel must still be checked, so nothing is raised before a launch."""
    function = getattr(triton, "JITFunction", None)
    if function is None or "run" not in vars(function) or os.environ.get("TRITON_INTERPRET") == "1":
        run_notes.note(f"{problem}, so memory and races were not checked in any Triton kernel")
        return []
    real_run = function.run

    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not session.device.info.emulated:
            run_notes.note(f"{kernel.__name__} was not rehearsed on the emulator: {problem}")
            return real_run(kernel, *args, **kwargs)
        with session.device.faults.recording():
            raise Unsupported(
                f"{problem}, so the emulator cannot run {kernel.__name__}. Install Triton 3.6 to 3.9, or use --gpu."
            )

    return [(function, "run", run)]

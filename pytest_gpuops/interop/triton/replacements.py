"""The functions that stand in for Triton's while a session is open. Each asks the innermost session what to do."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from triton.compiler.compiler import CompiledKernel
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from ... import run_notes
from . import autotune, budget, compiling, launching
from .driver import EmulatedDriver
from .state import Change, Replaced, Session, open_sessions, target_capability

_INTERPRETER = "triton.runtime.interpreter"
_real_launcher = CompiledKernel.run.fget
_real_jit_run = JITFunction.run
_real_compile = JITFunction._do_compile
_real_tuner_run = Autotuner.run


def changes(session: Session) -> list[Change]:
    made: list[Change] = [
        (CompiledKernel, "run", property(_launcher)),
        (Autotuner, "run", _run_tuner),
        (JITFunction, "_do_compile", _compile),
    ]
    if session.device.info.emulated:
        made += [(driver, "_active", EmulatedDriver(target_capability(), session)), *compiling.for_the_emulator()]
    else:
        made.append((JITFunction, "run", _run_with_our_cache))
    if _INTERPRETER in sys.modules or compiling.knobs.runtime.interpret:
        interpreted = import_module(_INTERPRETER).InterpretedFunction
        made.append((interpreted, "run", _with_a_note(interpreted.run)))
    return made


def _launcher(kernel: Any) -> Callable[..., None]:
    """Inductor keeps what this returns, so it may be called after the session has ended."""
    session = open_sessions[-1]
    on_gpu = None if session.device.info.emulated else _real_launcher(kernel)
    if on_gpu is None:
        kernel._init_handles()  # Raises OutOfResources, as on a GPU.
        kernel._init_handles = lambda: None  # As it has loaded no module, Triton would repeat that for each launch.

    def launch(x: int, y: int, z: int, *rest: Any) -> None:
        __tracebackhide__ = True
        if on_gpu is not None and not open_sessions:
            return on_gpu(x, y, z, *rest)  # type: ignore[no-any-return]
        if budget.in_force and hasattr(source := kernel.src, "fn"):
            if not hasattr(kernel, "gpuops_variant"):
                specialisation = source.signature, source.constants, source.attrs, kernel.metadata
                kernel.gpuops_variant = budget.variant(source.fn, *specialisation)
            _admit(kernel.gpuops_variant)
        # After the stream, the function, two kinds of metadata and two hooks.
        launch = launching.Launch(open_sessions[-1] if open_sessions else session, kernel, (x, y, z), rest[6:])
        return launch.emulate() if on_gpu is None else launch.rehearse_and_run(lambda: on_gpu(x, y, z, *rest))

    return launch


def _compile(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if budget.in_force and len(args) >= 6:
        _key, signature, _device, constants, options, attributes = args[:6]
        _admit(budget.variant(kernel, signature, constants, attributes, options))
    return _real_compile(kernel, *args, **kwargs)


def _admit(variant: budget.Variant) -> None:
    __tracebackhide__ = True
    session, config = open_sessions[-1], autotune.chosen_config(variant.kernel.rpartition(".")[2])
    with session.device.faults.recording():
        budget.in_force[-1].admit(variant, {("far rows", session.far_input), ("config", config, variant.has_tail)})


def _run_tuner(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    return autotune.run(_real_tuner_run, tuner, args, kwargs)


def _run_with_our_cache(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """Only around this call, since Inductor looks for its kernels' files where Triton would put them."""
    __tracebackhide__ = True
    with Replaced(compiling.in_our_cache()):
        return _real_jit_run(kernel, *args, **kwargs)


def _with_a_note(real_run: Callable[..., Any]) -> Callable[..., Any]:
    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        run_notes.note("under TRITON_INTERPRET=1 Triton runs its kernels itself, so memory and races were not checked")
        return real_run(kernel, *args, **kwargs)

    return run

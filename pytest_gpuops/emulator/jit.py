"""Compiles LLVM IR to machine code, caches it on disk and loads it into this process."""

import gc
import hashlib
import itertools
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from ..cache import cached

# Past this many characters, as of a large unrolled tile, LLVM's usual effort takes several seconds. Its least effort
# compiles eight times as fast, into code of half the speed.
_HUGE_IR = 2**22

_library_numbers = itertools.count()


@cache
def _host() -> tuple[str, str, str]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def _target_machine(effort: int) -> Any:
    triple, cpu, features = _host()
    return binding.Target.from_triple(triple).create_target_machine(cpu, features, effort, "pic", "small")


@cache
def _engine() -> Any:
    # JITLink keeps a library in one piece. The older linker may map its sections too far apart, and then aborts.
    engine = binding.create_lljit_compiler(_target_machine(0), use_jit_link=True, suppress_errors=True)
    # Never disposed of: at exit, daemon threads may still be running its code.
    engine._owned = True
    return engine


@cache
def _own_source() -> bytes:
    digest = hashlib.sha256()
    for path in sorted(
        path for folder in ("emulator", "ptx") for path in (Path(__file__).parents[1] / folder).rglob("*")
    ):
        if path.suffix in (".py", ".h", ".cu"):
            digest.update(path.read_bytes())
    return digest.digest()


def cached_for_host(key: Iterable[str | bytes], build: Callable[[], bytes]) -> bytes:
    whole_key: list[str | bytes] = ["emulator", _own_source(), llvmlite.__version__, *_host(), *key]
    return cached(whole_key, lambda: _without_collector(build), activity="compiling for the emulator")


def _without_collector(build: Callable[[], bytes]) -> bytes:
    """Translation makes many objects and frees none, so collecting garbage meanwhile only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return build()
    finally:
        if was_enabled:
            gc.enable()


def machine_code(module: Any, *, optimise: bool) -> bytes:
    """NVRTC has optimised already. `optimise` only tidies the runtime, whose registers are in stack slots."""
    module.triple, module.data_layout = _host()[0], str(_target_machine(0).target_data)
    text = str(module)
    machine = _target_machine(2 if optimise else 1 if len(text) < _HUGE_IR else 0)
    parsed = binding.parse_assembly(text, binding.create_context())
    parsed.verify()
    if optimise:
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_jump_threading_pass()
        passes.add_simplify_cfg_pass()
        passes.add_tail_call_elimination_pass()
        passes.run(parsed, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(parsed))


class Library:
    """Loaded machine code. It is unloaded when this object goes."""

    def __init__(self, code: bytes, exports: Iterable[str], needs: "Library | None" = None) -> None:
        self._name = f"gpuops{next(_library_numbers)}"
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        if needs is not None:
            builder.add_jit_library(needs._name)
        for name in exports:
            builder.export_symbol(name)
        self._tracker = builder.link(_engine(), self._name)

    def address(self, name: str) -> int:
        return int(self._tracker[name])

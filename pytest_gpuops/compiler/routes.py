"""The ways to compile CUDA, from the quickest and least demanding to the last resort.

A `Builder` tries them in the order of `cuda_routes`. Each sees the error of the one before, and is skipped unless it
could get further. To add one, subclass `CudaRoute`, and give it a place in that list.
"""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import CompileError, CompilerMissing
from . import diagnostics, external, frameworks, headers, host_code, names, nvcc, nvrtc, signature, toolkit
from .binary import Binary
from .cpp_declarations import always_launches
from .device_code import DeviceCode
from .frameworks import Framework
from .snapshot import Snapshot, Stage, write_files
from .store import Built

_NEEDS_MORE_THAN_DECLARATIONS = re.compile(r"not allowed in JIT mode|open source file|unrecognized option")
_UNKNOWN_NAME = re.compile(r"is undefined|must be a class or namespace|has no member")
_TESTS_A_FRAMEWORK_MACRO = re.compile(r"#\s*(el)?if.*\b(TORCH_VERSION|C10_|AT_|EIGEN_|TF_|XLA_)")


@dataclass(frozen=True)
class CudaRoute:
    """Compiles with the compiler's own headers and the user's."""

    compiler: str
    arch: str
    with_probe: bool = True
    prelude: bool = False
    """Declare what nvcc does unasked, such as INFINITY. Not at first: code written for NVRTC declares its own."""
    device_only: bool = False
    """Leave out the host code, and let empty files stand in for the headers of host libraries."""
    caveat: str | None = None
    uses_cublas: bool = False
    """Then nvcc's refusal may come from our stand-in for its headers, which declares only a part."""

    def identity(self) -> str:
        stamps = [(path, external.stamp(path)) for path in toolkit.find().version_files()]
        return repr((self, stamps, nvcc.identity() if self.compiler == "nvcc" else None))

    def can_help(self, error: CompileError) -> bool:
        if diagnostics.blames_a_name(error):
            # The source is fine, but a name such as "sum<int64_t>" may need the prelude.
            return self.prelude and not self.device_only and "is undefined" in error.log
        if self.device_only:
            # What nvcc refuses is wrong, unless it stopped at a header that only host code needs.
            lacks_a_header = headers.is_host_library(diagnostics.missing_header(error) or "")
            return error.compiler != "nvcc" or lacks_a_header or self.uses_cublas
        return self.compiler == "nvcc" or not _NEEDS_MORE_THAN_DECLARATIONS.search(error.log)

    def build(self, snapshot: Snapshot, kernels: Sequence[str], scratch: Path) -> Built:
        probed = kernels if self.with_probe else []
        expressions = [*map(names.address, kernels), *map(signature.probe_expression, probed)]
        prepares = self._prepares_host_code(snapshot, kernels)
        # Without the probe, an error at the end of the file is not blamed on our lines.
        after = signature.PROBE if probed else ""
        if kernels and self.compiler == "nvcc":
            after += nvcc.naming_code(expressions)
        if prepares:
            after += f"#ifndef __CUDA_ARCH__\n{'' if probed else signature.PROBE}{host_code.PROBE}#endif\n"
        edit = DeviceCode(snapshot, kernels, self._namespaces()).blank_the_rest if self.device_only else str
        stage = snapshot.stage(scratch, before=headers.PRELUDE if self.prelude else "", after=after, edit=edit)
        start = _cpu_seconds()
        try:
            binary, dependencies = self._compile(snapshot, stage, expressions, prepares)
        except CompileError as error:
            raise self._with_advice(error, snapshot) from None
        seconds = (_cpu_seconds() - start) / (2 if prepares else 1)  # The host's side takes as long as the kernels'.
        binary = replace(_with_plain_name(binary, snapshot.source.name), seconds=seconds)
        return Built(binary.to_bytes(), dependencies)

    def _prepares_host_code(self, snapshot: Snapshot, kernels: Sequence[str]) -> bool:
        is_whole = self.compiler == "nvcc" and self.with_probe and not self.device_only
        return is_whole and host_code.is_worth_preparing(snapshot, kernels)

    def _compile(
        self, snapshot: Snapshot, stage: Stage, expressions: Sequence[str], prepares: bool
    ) -> tuple[Binary, set[str]]:
        """Also return the files outside the stage that were read."""
        name, supplied = snapshot.source.name, write_files(stage.root / "supplied", self._supplied_headers(snapshot))
        if self.compiler == "nvrtc":
            kernels_may_launch = any(re.search(r"rdc|relocatable", flag) for flag in snapshot.options.flags)
            if not (self.device_only or kernels_may_launch) and always_launches(snapshot.source.text):
                # NVRTC would say so only after it has read all the headers.
                raise diagnostics.failure(name, "NVRTC", "A launch with <<< is not allowed in JIT mode.", stage)
            return nvrtc.build(name, stage, snapshot.options, self.arch, expressions, [supplied, headers.FOLDER]), set()
        arguments = snapshot, stage, self.arch, expressions, self._nvcc_arguments(snapshot, stage, supplied)
        if prepares and (built := host_code.build_and_prepare(*arguments)):
            return built
        return nvcc.build(*arguments), nvcc.dependencies(stage)

    def _namespaces(self) -> list[str]:
        """Those of host libraries whose real headers are in use."""
        return []

    def _nvcc_arguments(self, snapshot: Snapshot, stage: Stage, supplied: Path) -> list[str]:
        return nvcc.source_arguments(snapshot, stage, frameworks=(), last_dirs=[supplied, headers.CUBLAS_FOLDER])

    def _supplied_headers(self, snapshot: Snapshot) -> dict[str, str]:
        included = snapshot.included_names
        supplied = headers.host_library_stand_ins(included) if self.device_only else {}
        if self.compiler == "nvrtc":
            supplied |= headers.standard(included) | headers.host_only_stand_ins(included)
        return supplied

    def _with_advice(self, error: CompileError, snapshot: Snapshot) -> CompileError:
        libraries = sorted(headers.host_library_stand_ins(snapshot.absent_names))
        if not (self.device_only and libraries) or self._namespaces():
            return error
        return diagnostics.with_advice(
            error,
            f"Only the device code was compiled, with empty stand-ins for any of {', '.join(libraries)} that were "
            "not found. If a kernel uses their names, even one that you do not launch, add their folders to "
            "include_dirs. The headers of an installed PyTorch, JAX or TensorFlow are found unasked, but need nvcc.",
        )


@dataclass(frozen=True)
class FrameworkRoute(CudaRoute):
    """Compiles with nvcc and the headers of the installed frameworks, for kernels that use their types."""

    frameworks: tuple[Framework, ...] = ()
    light: bool = False
    """Replace the frameworks' large headers with the part that kernels use: 2 s instead of 40 for PyTorch."""
    optional_defines: bool = True

    def can_help(self, error: CompileError) -> bool:
        if not self.optional_defines:
            return re.search(r"\b(__)?(half|nv_bfloat16)2?\b", error.log) is not None
        if diagnostics.blames_a_name(error):
            is_theirs = any(f"{namespace}::" in error.log for namespace in self._namespaces())
            return (self.light or is_theirs) and _UNKNOWN_NAME.search(error.log) is not None
        if self.device_only and not self.light:
            lacks_a_library = re.search(r"\b(cublas|cusparse|cusolver)\w", error.log, re.IGNORECASE)
            return bool(lacks_a_library) or super().can_help(error)
        return True

    def _namespaces(self) -> list[str]:
        return [namespace for framework in self.frameworks for namespace in framework.namespaces]

    def _nvcc_arguments(self, snapshot: Snapshot, stage: Stage, supplied: Path) -> list[str]:
        replaced = {
            name: framework.device_header
            for framework in self.frameworks
            for name in snapshot.absent_names
            if self.light and headers.is_host_library(name) and re.fullmatch(framework.host_headers, name)
        }
        defines = [
            f"-D{name}"
            for framework in self.frameworks
            for name in framework.optional_defines
            if self.optional_defines and f"-U{name}" not in snapshot.options.flags
        ]
        first = write_files(stage.root / "light", replaced)
        return [*defines, *nvcc.source_arguments(snapshot, stage, first_dirs=[first], last_dirs=[supplied])]


def cuda_routes(snapshot: Snapshot, arch: str, *, with_probe: bool = True) -> list[CudaRoute]:
    caveat = _caveat(snapshot)
    whole = [
        CudaRoute("nvrtc", arch, with_probe),
        CudaRoute("nvrtc", arch, with_probe, prelude=True),
        CudaRoute("nvcc", arch, with_probe),
    ]
    uses_cublas = any(name.startswith("cublas") for name in snapshot.included_names)
    with_stand_ins = [
        CudaRoute("nvrtc", arch, with_probe, prelude=True, device_only=True, caveat=caveat, uses_cublas=uses_cublas),
        CudaRoute("nvcc", arch, with_probe, device_only=True, caveat=caveat, uses_cublas=uses_cublas),
    ]
    with_frameworks = list(_framework_routes(snapshot.frameworks, arch, with_probe, caveat))
    # With stand-ins, `#if TORCH_VERSION_MAJOR >= 2` would silently take the wrong branch.
    if with_frameworks and any(map(_TESTS_A_FRAMEWORK_MACRO.search, snapshot.texts())):
        routes = [*whole, *with_frameworks, *with_stand_ins]
    else:
        routes = [*whole, *with_stand_ins, *with_frameworks]
    return [route for route in routes if snapshot.options.compiler in ("auto", route.compiler)]


def _framework_routes(
    frameworks: tuple[Framework, ...], arch: str, with_probe: bool, caveat: str | None
) -> Iterator[CudaRoute]:
    if not frameworks:
        return
    whole = FrameworkRoute("nvcc", arch, with_probe, frameworks=frameworks)
    device_only = replace(whole, device_only=True, caveat=caveat)
    is_light = any(framework.host_headers for framework in frameworks)
    for route in [replace(device_only, light=True), whole] if is_light else [whole]:
        yield route
        if any(framework.optional_defines for framework in frameworks):
            yield replace(route, optional_defines=False)
    yield device_only


def _caveat(snapshot: Snapshot) -> str | None:
    """What the summary says if the host code is left out. Nothing, if it is left out only to save time."""
    libraries = list(filter(headers.is_host_library, snapshot.absent_names))
    is_all_installed = libraries and all(frameworks.providing([name]) for name in libraries) and _found_nvcc()
    if is_all_installed and snapshot.options.compiler != "nvrtc":
        return None
    return "only the device code was compiled, for want of nvcc or a host library"


def _found_nvcc() -> str | None:
    with suppress(CompilerMissing):
        return toolkit.find_nvcc()
    return None


def setting() -> str:
    """What decides which routes are open."""
    return repr((_found_nvcc(), external.environment()))


def _cpu_seconds() -> float:
    """Of this thread, in which NVRTC runs, and of the programs that have ended, such as nvcc."""
    return time.thread_time() + sum(os.times()[2:4])


def _with_plain_name(binary: Binary, name: str) -> Binary:
    """Compilers put the working folder before the name of text that is in no file."""
    if os.path.isabs(name):
        return binary
    return replace(binary, ptx=re.sub(rf'(\.file\s+\d+\s+")[^"]*/(?={re.escape(name)}")', r"\1", binary.ptx))

"""Compiles a CUDA source with its host code, and links it against the stand-in and, for a GPU, the real runtime."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from .. import cache
from ..compiler import cuda_flags, cxx, diagnostics, external, host_code, nvcc, signature, toolkit
from ..compiler.nvcc_passes import OBJECT, Passes
from ..compiler.snapshot import Snapshot, Stage
from ..compiler.store import Built
from ..errors import CompileError, Unsupported
from . import build, flags, host_lines

_SUPPORT = Path(__file__).with_name("native") / "launcher_support.cpp"
_OWN_CODE = cache.digest(path.read_bytes() for path in (Path(__file__), Path(flags.__file__), _SUPPORT))
# Two copies of one source, such as a rehearsal's and the GPU's, must share no static variable.
_PRIVATE_SYMBOLS = ("-fPIC", "-fvisibility=hidden", "-fno-gnu-unique")
_NVIDIA_LIBRARY = re.compile(r"cublasLt|cublas|cudnn|cufft|curand|cusolver|cusparse|nvrtc")
_UNDECLARED = re.compile(rf'(?:identifier "|fatal error: )((?:{_NVIDIA_LIBRARY.pattern})[\w.]*)', re.IGNORECASE)


class Libraries(NamedTuple):
    emulated: bytes
    real: bytes
    """Empty unless it was built for a GPU."""

    def to_bytes(self) -> bytes:
        return json.dumps(len(self.emulated)).encode() + b"\n" + self.emulated + self.real

    @staticmethod
    @lru_cache(maxsize=64)  # Every load keeps its library's bytes, for reports.
    def from_bytes(stored: bytes) -> "Libraries":
        size, _, both = stored.partition(b"\n")
        return Libraries(both[: int(size)], both[int(size) :])


@dataclass(frozen=True)
class LauncherRoute:
    """For `Builder`. The functions that it is asked for are C++ expressions for their addresses."""

    arch: str
    for_gpu: bool
    instantiates: bool = True
    """May a function be a new instance of a template? Then it may launch kernels that `load_kernels` has not built."""
    caveat = None

    def identity(self) -> str:
        return repr((self, _OWN_CODE, build.ABI, nvcc.identity(), self._has_nvidias_cublas(), external.environment()))

    def can_help(self, error: CompileError) -> bool:
        return False

    def build(self, snapshot: Snapshot, kernels: Sequence[str], scratch: Path) -> Built:
        stage = snapshot.stage(scratch, after=signature.PROBE + host_code.PROBE + cxx.exports(kernels))
        with _naming_missing_libraries(snapshot):
            dependencies = self._compile(snapshot, stage, kernels)
        build.write_libraries(scratch / "stand_in")
        emulated = _link(snapshot, stage, flags.link_flags("stand_in"))
        real = _link(snapshot, stage, self._real_libraries(snapshot, stage)) if self.for_gpu else b""
        return Built(Libraries(emulated, real).to_bytes(), dependencies)

    def _compile(self, snapshot: Snapshot, stage: Stage, functions: Sequence[str]) -> Iterable[str]:
        """Make host.o. Return the files outside the stage that were read."""
        arguments = cuda_flags.object_flags(snapshot.options, self.arch, with_cubin=self.for_gpu)
        arguments.append(f"-Xcompiler=-w,{','.join([*cxx.LINE_TABLES, *flags.HOST_FLAGS, *_PRIVATE_SYMBOLS])}")
        arguments += self._source_arguments(snapshot, stage)
        if (passes := Passes.of(snapshot, stage, arguments)) is None:
            nvcc.run(snapshot.source.name, stage, [*arguments, "-c", "-o", OBJECT])
            return nvcc.dependencies(stage)
        if not self.instantiates and (prepared := host_code.prepared(snapshot, self.arch)):
            main, *included = prepared.sources
            sources = [main + cxx.exports(functions).encode(), *included]
            for path, content in zip(passes.host_sources, sources, strict=True):
                path.write_bytes(content)
            passes.compile_host_code()
            return prepared.dependencies
        with passes.separating_host_code() as separated:
            passes.make_ptx()
            passes.assemble()
        separated.result()
        passes.compile_host_code()
        return passes.dependencies("device") | passes.dependencies("host")

    def _source_arguments(self, snapshot: Snapshot, stage: Stage) -> list[str]:
        first_dirs = [] if self._has_nvidias_cublas() else [build.FALLBACK_HEADERS]
        return nvcc.source_arguments(snapshot, stage, first_dirs=first_dirs)

    def _has_nvidias_cublas(self) -> bool:
        return any((folder / "cublas_api.h").exists() for folder in build.cuda_include_dirs())

    def _real_libraries(self, snapshot: Snapshot, stage: Stage) -> list[str]:
        """The static runtime, as nvcc links by default, and those of NVIDIA's libraries that the code calls."""
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

        _, undefined = external.run(["nm", "--undefined-only", "--format=just-symbols", OBJECT], stage.root)
        names = {match[0] for symbol in undefined.split() if (match := _NVIDIA_LIBRARY.match(symbol))}
        paths: list[str] = []
        for name in sorted(names if self._has_nvidias_cublas() else names - {"cublas", "cublasLt"}):
            try:
                paths.append(load_nvidia_dynamic_lib(name).abs_path)
            except DynamicLibNotFoundError:
                continue  # Its functions then raise Unsupported.
        _, steps = external.run([toolkit.find_nvcc(), "--dryrun", "-shared", OBJECT], stage.root)
        folders = re.findall(r'"-L([^"]+)"', steps) + [f"{folder}/../lib" for folder in build.cuda_include_dirs()]
        driver = ["-l:libcuda.so.1"] if re.search(r"^cu[A-Z]", undefined, re.MULTILINE) else []
        return [
            *("-DGPUOPS_REAL_RUNTIME", *(f"-L{folder}" for folder in folders if not folder.endswith("stubs"))),
            *("-lcudart_static", "-ldl", "-lrt", *driver, *_with_search_paths(paths)),
        ]


@dataclass(frozen=True)
class ExpandingRoute(LauncherRoute):
    """Gives `host_code.own_text`."""

    def build(self, snapshot: Snapshot, kernels: Sequence[str], scratch: Path) -> Built:
        if prepared := host_code.prepared(snapshot, self.arch):
            return Built(prepared.own_text, prepared.dependencies)
        stage = snapshot.stage(scratch)
        # nvcc would refuse to list the headers too, but its preprocessor will.
        source = self._source_arguments(snapshot, stage)
        source = [f"-Xcompiler={flag}" if flag in nvcc.LISTING_HEADERS else flag for flag in source]
        arguments = [*cuda_flags.flags(snapshot.options, self.arch), "-E", "-o", "expanded.ii", *source]
        with _naming_missing_libraries(snapshot):
            nvcc.run(snapshot.source.name, stage, arguments)
        return Built(host_code.own_text(snapshot, (scratch / "expanded.ii").read_bytes()), nvcc.dependencies(stage))


@contextmanager
def _naming_missing_libraries(snapshot: Snapshot) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        missing = _UNDECLARED.search(error.log)
        if missing is None or diagnostics.blames_a_name(error):
            raise
        package = "nvidia-" + _NVIDIA_LIBRARY.findall(missing[1].lower())[0].replace("nvrtc", "cuda-nvrtc")
        raise Unsupported(
            f"The host code of {snapshot.source.name} needs {missing[1]}, which is neither emulated nor installed. "
            f"With `pip install {package}` the file compiles, and whatever does not call it can run."
        ) from None


def _with_search_paths(libraries: Sequence[str | Path]) -> list[str]:
    return [
        flag for path in libraries for flag in (str(path), "-Xlinker", "-rpath", "-Xlinker", str(Path(path).parent))
    ]


def _link(snapshot: Snapshot, stage: Stage, runtime: Sequence[str]) -> bytes:
    """What no library defines raises `Unsupported` only if it is used, so the file's other functions still run."""
    command = [*build.compiler(), "-shared", "-pthread", *_PRIVATE_SYMBOLS, "-o", "linked.so", OBJECT, str(_SUPPORT)]
    command.append("-Wl,-Bsymbolic,--wrap=__cudaRegisterVar,--wrap=__cudaRegisterManagedVar,--no-demangle,-z,defs")
    libraries = [*runtime, *_with_search_paths([path for each in snapshot.frameworks for path in each.libraries])]
    if any("openmp" in flag for flag in snapshot.options.flags):
        libraries.append("-fopenmp")
    works, log = external.run([*command, *libraries], stage.root)
    if not works and (missing := set(re.findall(r"undefined (?:reference to `|symbol: )([\w$]+)", log))):
        (stage.root / "missing.cpp").write_text(_stand_ins(stage, missing))
        works, log = external.run([*command, "missing.cpp", *libraries], stage.root)
    if not works:
        raise diagnostics.failure(snapshot.source.name, "the linker", log, stage)
    return (stage.root / "linked.so").read_bytes()


def _stand_ins(stage: Stage, symbols: set[str]) -> str:
    """C++ for each symbol. A variable gets pages that cannot be read, with a name that `guard` knows."""
    _, relocations = external.run(["objdump", "--reloc", OBJECT], stage.root)
    called = symbols & set(re.findall(r"R_\w+_(?:PLT32|CALL26|JUMP26)\s+([\w$]+)", relocations))
    variables = (
        f'alignas(65536) __attribute__((visibility("default"))) char {host_lines.UNDEFINED}{name}[65536];\n'
        f'extern char {name}[65536] __attribute__((alias("{host_lines.UNDEFINED}{name}")));\n'
        f"static const int closed_{name} = mprotect({name}, sizeof {name}, 0);\n"
        for name in sorted(symbols - called)
    )
    declaration = "int mprotect(void*, unsigned long, int);\n"
    return build.missing_functions(called) + 'extern "C" {\n' + declaration + "".join(variables) + "}\n"

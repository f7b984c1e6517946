"""Keeps what Triton compiles in our cache, never in the user's, and skips ptxas for the emulator."""

import json
import shutil
import tempfile
import time
import weakref
import zlib
from collections.abc import Callable, Mapping
from functools import cache as remembered
from pathlib import Path
from typing import Any

import triton
from triton import knobs as knobs
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import compiler
from triton.runtime.cache import FileCacheManager

from ... import cache, run_notes
from .state import Change

_real_key = compiler.get_cache_key


def in_our_cache(key: Callable[..., str] | None = None) -> list[Change]:
    # Assigning a knob would set an environment variable too, so its value goes straight into the dict.
    return [(vars(knobs.cache), "manager_class", _open_entry), (compiler, "get_cache_key", key or _gpu_key)]


def for_the_emulator() -> list[Change]:
    return [
        *in_our_cache(_emulator_key),
        (vars(knobs.compilation), "store_binary_only", False),
        (CUDABackend, "make_cubin", lambda *args, **kwargs: b""),
    ]


def _gpu_key(source: Any, backend: Any, options: Any, env_vars: Mapping[str, str]) -> str:
    return f"{_real_key(source, backend, options, env_vars)} {_source_files(source)}"


def _emulator_key(source: Any, backend: Any, options: Any, env_vars: Mapping[str, str]) -> str:
    """Triton's own key reads all 500 MB of its library, and runs ptxas."""
    parts = (_installation(), source.hash(), backend.target, options.hash(), sorted(env_vars.items()))
    return f"emulator {parts} {_source_files(source)}"


def _source_files(source: Any) -> list[str]:
    """Triton gives equal kernels in two files one key, and then the second one's reports would name the first file."""
    if (kernel := getattr(source, "fn", None)) is None:
        return []
    known = (kernel, *kernel.__globals__.values())
    return sorted({each.fn.__code__.co_filename for each in known if isinstance(each, triton.JITFunction)})


@remembered
def _installation() -> str:
    folder = Path(triton.__file__).parent
    files = [*folder.glob("_C/libtriton*"), *folder.glob("backends/nvidia/*.py"), *folder.glob("language/*.py")]
    stamps = sorted((str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files)
    return cache.digest([triton.__version__, repr(stamps)])


def _open_entry(key: str, override: bool = False, dump: bool = False) -> Any:
    return FileCacheManager(key, override, dump) if override or dump else _Entry(key)


class _Entry:
    """Triton's `CacheManager`. Triton wants files, so they are unpacked into a folder that lasts as long as this."""

    def __init__(self, key: str) -> None:
        self._key = ["triton", key]
        self._folder = Path(tempfile.mkdtemp(prefix="gpuops-triton-"))
        self._opened = time.perf_counter()
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def get_file(self, filename: str) -> str | None:
        if not (self._folder / filename).exists() and (content := cache.read([*self._key, filename])) is not None:
            self._unpack(filename, content)
        return str(self._folder / filename) if (self._folder / filename).exists() else None

    def put(self, data: Any, filename: str, binary: bool = True) -> str:
        content = data if isinstance(data, bytes) else str(data).encode()
        if filename.endswith(".so"):  # A launcher for the GPU. All else is stored with its group.
            cache.write([*self._key, filename], content)
        return self._unpack(filename, content)

    def get_group(self, filename: str) -> dict[str, str] | None:
        if (stored := cache.read([*self._key, "group", filename])) is None:
            return None
        run_notes.count(run_notes.HITS)
        files = json.loads(zlib.decompress(stored))
        return {name: self._unpack(name, text.encode("latin-1")) for name, text in files.items()}

    def put_group(self, filename: str, group: Mapping[str, str]) -> None:
        files = {name: Path(path).read_bytes().decode("latin-1") for name, path in group.items()}
        cache.write([*self._key, "group", filename], zlib.compress(json.dumps(files).encode(), 1))
        run_notes.count(run_notes.MISSES)
        run_notes.count(run_notes.COMPILE_SECONDS, time.perf_counter() - self._opened)

    def _unpack(self, filename: str, content: bytes) -> str:
        path = self._folder / Path(filename).name
        path.write_bytes(content)
        return str(path)

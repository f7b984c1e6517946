"""Gets a CUDA source's host code ready while nvcc compiles its kernels, and keeps it for `kernels.host`.

A file with host functions is likely to be called through them. Their build needs the very PTX that `load_kernels`
makes, and a pass that can run beside it. With both kept, only the host's compiler is left to run. Nothing depends on
that: if the work is missing from the cache, runtime/linking.py builds the whole file.
"""

import io
import json
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from ..errors import CompileError
from . import cuda_flags, cxx, diagnostics, external, names, nvcc, store
from .binary import Binary
from .nvcc_passes import Passes
from .snapshot import Snapshot, Stage, line_marker

PROBE = cxx.PROBE + line_marker(diagnostics.ARGUMENTS_FILE) + diagnostics.ARGUMENTS_FILE.read_text()
"""What the calls of launchers need, after `signature.PROBE`."""

_PROBE_PATH_END = os.fsencode(os.path.join(*diagnostics.PROBE_FILE.parts[-3:]))
_LAUNCH = re.compile(r"<<<|cudaLaunch|cublas")
_EXPANDED_QUALIFIER = re.compile(rb"__attribute__\(\((global|device|host|constant|shared|managed)\)\)")


@dataclass(frozen=True)
class Prepared:
    own_text: bytes
    sources: list[bytes]
    """Those of `Passes.host_sources`."""
    dependencies: Sequence[str]


def is_worth_preparing(snapshot: Snapshot, kernels: Sequence[str]) -> bool:
    """Only in a file's first build, not in those of template instances. A framework's headers need other flags."""
    functions = names.declared_functions([snapshot.source.text, *filter(_LAUNCH.search, snapshot.headers.values())])
    has_host_code = any(not each.is_device_code for overloads in functions.values() for each in overloads)
    return has_host_code and not snapshot.frameworks and not any("<" in name for name in kernels)


def build_and_prepare(
    snapshot: Snapshot, stage: Stage, arch: str, expressions: Sequence[str], source: Sequence[str]
) -> tuple[Binary, set[str]] | None:
    """As `nvcc.build`, with the files that it has read. None if this nvcc's passes cannot be run apart."""
    passes = Passes.of(snapshot, stage, [*cuda_flags.object_flags(snapshot.options, arch, with_cubin=True), *source])
    if passes is None:
        return None
    with passes.separating_host_code() as separated:
        passes.make_ptx()
        ptx, symbols = nvcc.take_names(passes.ptx.read_text(errors="replace"), expressions)
        passes.ptx.write_text(ptx)
        log = passes.assemble()
        text, dependencies = own_text(snapshot, passes.preprocessed.read_bytes()), passes.dependencies("device")
    try:
        separated.result()
    except CompileError:
        pass  # The kernels are fine. If the host code is asked for, its own build reports this.
    else:
        parts = [text, *(path.read_bytes() for path in passes.host_sources)]
        content = json.dumps(list(map(len, parts))).encode() + b"\n" + zlib.compress(b"".join(parts), 1)
        store.keep(_key(snapshot, arch), store.Built(content, dependencies | passes.dependencies("host")))
    return Binary(ptx, passes.cubin.read_bytes(), symbols, log), dependencies


def prepared(snapshot: Snapshot, arch: str) -> Prepared | None:
    if (kept := store.find(_key(snapshot, arch))) is None:
        return None
    sizes, _, packed = kept.content.partition(b"\n")
    whole = io.BytesIO(zlib.decompress(packed))
    text, *sources = map(whole.read, json.loads(sizes))
    return Prepared(text, sources, list(kept.dependencies))


def own_text(snapshot: Snapshot, preprocessed: bytes) -> bytes:
    """The user's own text with its macros expanded, which shows the functions that it really defines.

    Of the headers it keeps those that launch kernels. The others hold helpers, which can still be asked for.
    """
    pieces = list(takewhile(lambda piece: not piece[0].endswith(_PROBE_PATH_END), cxx.texts_by_file(preprocessed)))
    wanted = {os.fsencode(path) for path, text in snapshot.headers.items() if _LAUNCH.search(text)}
    wanted.add(pieces[-1][0])  # The source comes last, before what we have appended.
    return _EXPANDED_QUALIFIER.sub(rb"__\1__", b"".join(piece for file, piece in pieces if file in wanted))


def _key(snapshot: Snapshot, arch: str) -> list[str]:
    return ["host code", snapshot.digest, arch, nvcc.identity(), repr(external.environment())]

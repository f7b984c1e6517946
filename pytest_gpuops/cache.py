"""A disk cache for compiled code, shared by all of a user's processes.

There are no locks: an entry appears whole, by renaming, and carries a checksum. Two processes may build the same one.
"""

import hashlib
import os
import re
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import files, progress, run_notes

Key = Iterable[str | bytes]

_FORMAT = b"gpuops-cache-2\n"
_HEADER_SIZE = len(_FORMAT) + hashlib.sha256().digest_size
_DEFAULT_MEGABYTES = 256
# The folder is the user's choice, so files with any other name are never touched.
_OUR_FILE = re.compile(r"[0-9a-f]{64}(\.\w+\.partial)?")
_ABANDONED_AFTER_SECONDS = 3600
# Listing a large cache takes longer than most builds, so a process lists it again only after writing this share of the
# limit, or when its own writes may have filled it.
_UNLISTED_SHARE = 1 / 32
_unwritable: set[Path] = set()
# For each folder and limit: how many more bytes may be written before the next listing.
_room: dict[tuple[Path, int], float] = {}


class Entry(NamedTuple):
    last_used: float
    size: int
    path: str


def directory() -> Path:
    if chosen := os.environ.get("GPUOPS_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pytest-gpuops"


def size_limit() -> int:
    """In bytes."""
    text = os.environ.get("GPUOPS_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise ValueError(f"GPUOPS_CACHE_MB is {text!r}. Set it to a number of megabytes, such as 256, or 0 for none.")
    return int(float(text) * 2**20)


def cached(
    key: Key,
    build: Callable[[], bytes],
    *,
    is_current: Callable[[bytes], bool] | None = None,
    activity: str = "compiling",
) -> bytes:
    """Return the bytes stored under `key`, or build and store them.

    The key must name all that affects them. What is known only after a build goes into the bytes, for `is_current`.
    `activity` is shown to the user if the build takes long.
    """
    key = list(key)
    content = read(key)
    if content is not None and (is_current is None or is_current(content)):
        run_notes.count(run_notes.HITS)
        return content
    start = time.perf_counter()
    try:
        with progress.showing(activity):
            content = build()
    finally:
        run_notes.count(run_notes.COMPILE_SECONDS, time.perf_counter() - start)
    run_notes.count(run_notes.MISSES)
    write(key, content)
    return content


def digest(key: Key) -> str:
    combined = hashlib.sha256()
    for part in key:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        combined.update(hashlib.sha256(data).digest())
    return combined.hexdigest()


def read(key: Key) -> bytes | None:
    path = directory() / digest(key)
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            header, content = file.read(_HEADER_SIZE), file.read()
    except OSError:
        return None
    if header != _header(path.name, content):
        return None
    with suppress(OSError):
        os.utime(path)
    return content


def write(key: Key, content: bytes) -> None:
    folder, name, limit = directory(), digest(key), size_limit()
    if _HEADER_SIZE + len(content) > limit:
        return
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write_whole(folder / name, _header(name, content) + content)
    except OSError as error:
        if folder not in _unwritable:
            _unwritable.add(folder)
            warnings.warn(
                f"Cannot write the kernel cache in {folder} ({error.strerror}), so kernels compile on every run. "
                "Set GPUOPS_CACHE_DIR to a writable folder.",
                stacklevel=1,
            )
        return
    _room[folder, limit] = _room.get((folder, limit), 0) - _HEADER_SIZE - len(content)
    if _room[folder, limit] < 0:
        _room[folder, limit] = min(limit - _shrink_to(limit), _UNLISTED_SHARE * limit)


def entries() -> list[Entry]:
    """The cache's files, the least recently used first."""
    found = []
    with suppress(OSError), os.scandir(directory()) as listing:
        for file in listing:
            if _OUR_FILE.fullmatch(file.name):
                with suppress(OSError):
                    status = file.stat()
                    found.append(Entry(status.st_mtime, status.st_size, file.path))
    return sorted(found)


def clear() -> None:
    for entry in entries():
        Path(entry.path).unlink(missing_ok=True)


def _is_private(status: os.stat_result) -> bool:
    """An entry is code that we run, so nobody else may have written it."""
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _header(name: str, content: bytes) -> bytes:
    # With the name in the checksum, one entry cannot pass for another.
    return _FORMAT + hashlib.sha256(name.encode() + content).digest()


def _write_whole(path: Path, data: bytes) -> None:
    # The error comes if another process clears the cache meanwhile.
    with suppress(FileNotFoundError), files.replacing(path, 0o600) as partial:
        partial.write_bytes(data)


def _shrink_to(limit: int) -> int:
    """Return the size of what is left."""
    stored = entries()
    total = sum(entry.size for entry in stored)
    for entry in stored:
        abandoned = entry.path.endswith(".partial") and time.time() - entry.last_used > _ABANDONED_AFTER_SECONDS
        if total > limit or abandoned:
            total -= entry.size
            with suppress(OSError):
                os.unlink(entry.path)
    return total

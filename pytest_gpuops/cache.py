"""A disk cache for compiled code, shared by all of a user's processes."""

import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

_FORMAT = b"gpuops-cache-1\n"
_DIGEST_SIZE = hashlib.sha256().digest_size


def directory() -> Path:
    if chosen := os.environ.get("GPUOPS_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pytest-gpuops"


def cached(key: Iterable[str | bytes], build: Callable[[], bytes]) -> bytes:
    """Return the bytes stored under `key`, which must name all that affects them, or build and store them."""
    digest = hashlib.sha256()
    for part in key:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    path = directory() / digest.hexdigest()
    content = _read(path)
    if content is None:
        content = build()
        _write(path, content)
    return content


def _header(content: bytes) -> bytes:
    return _FORMAT + hashlib.sha256(content).digest()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[len(_FORMAT) + _DIGEST_SIZE :]
    return content if stored.startswith(_header(content)) else None


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as partial:
            partial.write(_header(content) + content)
        os.replace(partial.name, path)
    except OSError as error:
        warnings.warn(
            f"Cannot write the kernel cache in {path.parent} ({error.strerror}), so kernels compile on every run. "
            "Set GPUOPS_CACHE_DIR to a writable folder.",
            stacklevel=1,
        )

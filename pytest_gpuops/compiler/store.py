"""Keeps the results of builds in memory and on disk, for as long as the files behind them stay the same."""

import json
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .. import cache
from ..locks import Rank, fork_safe
from .external import stamp

_KEPT_IN_MEMORY = 256
# What we add to a source and how we call the compilers affect the result too.
_OWN_CODE = cache.digest(
    path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*")) if path.suffix in (".py", ".h", ".cuh")
)

_recent: dict[str, bytes] = {}
_changing_recent = fork_safe(threading.Lock(), Rank.RECENT_BUILDS)


class Built(NamedTuple):
    content: bytes
    dependencies: Iterable[str] = ()
    """The files and folders outside the snapshot that the compiler read."""


def build_once(key: Iterable[str], build: Callable[[Path], Built], activity: str = "compiling") -> bytes:
    """Call `build` with an empty scratch folder, unless its result is at hand."""

    def build_and_stamp() -> bytes:
        with tempfile.TemporaryDirectory(prefix="gpuops-") as scratch:
            built = build(Path(scratch).resolve())
        return _stamped(built)

    name = cache.digest([_OWN_CODE, *key])
    stored = _recent.get(name)
    if stored is None or not _is_current(stored):
        stored = cache.cached([name], build_and_stamp, is_current=_is_current, activity=activity)
        with _changing_recent:
            _recent[name] = stored
            if len(_recent) > _KEPT_IN_MEMORY:
                del _recent[next(iter(_recent))]
    return stored.partition(b"\n")[2]


def keep(key: Iterable[str], built: Built) -> None:
    """Store what a build has made on the side, for `find`."""
    cache.write([_OWN_CODE, *key], _stamped(built))


def find(key: Iterable[str]) -> Built | None:
    stored = cache.read([_OWN_CODE, *key])
    if stored is None or not _is_current(stored):
        return None
    stamps, _, content = stored.partition(b"\n")
    return Built(content, json.loads(stamps))


def recall(key: Iterable[str]) -> Any:
    stored = cache.read([_OWN_CODE, *key])
    return json.loads(stored) if stored else None


def remember(key: Iterable[str], value: object) -> None:
    cache.write([_OWN_CODE, *key], json.dumps(value).encode())


def _stamped(built: Built) -> bytes:
    return json.dumps({path: stamp(path) for path in built.dependencies}).encode() + b"\n" + built.content


def _is_current(stored: bytes) -> bool:
    return all(stamp(path) == known for path, known in json.loads(stored[: stored.index(b"\n")]).items())

"""Says when Triton's launches are ours to run, and waits for the user to import Triton."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType

from ...devices import Device, get_device
from ..import_hooks import after_import
from .state import Replaced, Session, open_sessions

_forever = ExitStack()
# For an op that imports Triton on its first call.
_waiting_for_triton: list[Callable[[], None]] = []


@contextmanager
def launches_checked(device: Device, *, in_check: bool = True) -> Iterator[Session]:
    """Within the block, Triton's launches run on the emulator, or are rehearsed there if `device` is a GPU."""
    session = Session(device, in_check)
    with ExitStack() as stack:

        def install() -> None:
            stack.enter_context(Replaced(_hooks().changes(session)))
            open_sessions.append(session)
            stack.callback(open_sessions.pop)

        if sys.modules.get("triton"):
            install()
        else:
            _watch_for_triton()
            _waiting_for_triton.append(install)
            stack.callback(_waiting_for_triton.remove, install)
        yield session


@cache
def _hooks() -> ModuleType:
    """It imports Triton."""
    return import_module(".hooks", __package__)


def emulate_always() -> None:
    """From now on, Triton's launches run on the emulator outside checks too."""
    _forever.close()
    _forever.enter_context(launches_checked(get_device("emulator"), in_check=False))


@cache
def _watch_for_triton() -> None:
    def install_all(_triton: object) -> None:
        for install in _waiting_for_triton:
            install()

    after_import("triton", install_all)

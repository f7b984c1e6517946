"""The Python side of native/garbage.h: says where uninitialised values came from, and follows them to the host."""

import ctypes
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ....emulator.allocation import space
from ....errors import CheckFailure
from ....settings import settings
from . import library, verdicts
from .wrapping import wrapping

_NOT_THE_USERS = tuple(f"{folder}/" for folder in (Path(torch.__file__).parent, Path(__file__).parents[3]))
_ADVICE = "If the rest of it is not meant to be filled, cut that off before the copy, as in x[:n].cpu()."

_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))
_explanation = ctypes.create_string_buffer(4096)


@contextmanager
def allowed() -> Iterator[None]:
    """Let this thread read uninitialised values, to show or save them."""
    library.load().gpuops_torch_allow_garbage(1)
    try:
        yield
    finally:
        library.load().gpuops_torch_allow_garbage(-1)


def install() -> None:
    # Printing decides nothing, and pytest prints a failed test's tensors. Saving takes a view's whole storage.
    for owner, name in ((torch._tensor_str, "_str"), (torch.UntypedStorage, "cpu")):

        @wrapping(owner, name)
        def with_garbage_allowed(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            with allowed():
                return original(*arguments, **keywords)

    @wrapping(torch.Tensor, "tolist")
    def tolist(original: Callable[..., Any], tensor: Any) -> Any:
        """By way of a copy that Python makes, so that it is watched."""
        return tensor.cpu().tolist() if type(tensor) is torch.Tensor and tensor.is_cuda else original(tensor)


def _users_lines() -> list[tuple[str, int]]:
    """The innermost first. There are none in a backward pass that only C++ runs."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]
    return [(file, line) for file, line in lines if not file.startswith(_NOT_THE_USERS)]


def _users_line() -> str:
    """Such as " at test_norm.py:27"."""
    return next((f" at {file}:{line}" for file, line in _users_lines()), "")


def _origin(address: int) -> str | None:
    allocation = space.owner(address)
    return allocation.origin(address - allocation.address) if allocation else None


def _pass_origin_on(to: int, source: int, first_read: bytes) -> int:
    """The shadow that marks a result at `to` as computed from the garbage at `source`."""
    result = space.owner(to)
    assert result is not None
    origin = _origin(source) or f"It came from memory that nothing wrote:{_users_line()} {first_read.decode()}."
    return result.shadow_for(origin)


def _explain(address: int) -> int | None:
    """The end of a report on the garbage at an address. None if a suppression covers its origin or its use."""
    origin, line = _origin(address) or "Nothing wrote that memory.", _users_line()
    lines = [*((file, int(number)) for file, number in re.findall(r"([^\s(]+):(\d+)", origin)), *_users_lines()[:1]]
    for rule in settings.suppressions:
        if rule.kind == "uninitialised" and rule.covers(lines):
            rule.count_use()
            return None
    text = origin + (f"\nIt was used{line}." if line else "")
    _explanation.value = text.encode(errors="replace")[: len(_explanation) - 1]
    return ctypes.addressof(_explanation)


def _copied_to_host(pointer: int, mask: int, report: bytes) -> None:
    """Python has copied garbage into the CPU tensor at `pointer`. `mask` has a byte for each element."""
    failure = CheckFailure("uninitialised", f"{report.decode()}\n{_ADVICE}")
    verdicts.deferred.append(failure)
    copy = torch._C._wrap_tensor_impl(_capsule(pointer, None, None))
    if type(copy) in (torch.Tensor, _WatchedTensor):
        is_garbage = np.frombuffer(ctypes.string_at(mask, copy.numel()), np.bool_).reshape(copy.shape)
        copy.__class__ = _WatchedTensor
        copy.gpuops_watch = _Watch(failure, is_garbage)


_FUNCTIONS = (
    ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_char_p)(_pass_origin_on),
    ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_uint64)(_explain),
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)(_copied_to_host),
)
CALLBACKS = (ctypes.c_void_p * 3)(*(ctypes.cast(function, ctypes.c_void_p) for function in _FUNCTIONS))
"""The struct of that name in native/support.h."""


class _Watch:
    """A copy of a partly written tensor is a fault, unless the test then takes only written parts: `x.cpu()[:n]`."""

    def __init__(self, failure: CheckFailure, is_garbage: np.ndarray[Any, Any]) -> None:
        self._failure = failure
        self._is_garbage = is_garbage
        self._has_taken_garbage = False

    def note_index(self, index: Any) -> None:
        with torch.inference_mode():
            taken = torch.from_numpy(self._is_garbage.copy())[index]
        self._has_taken_garbage |= bool(taken.any())
        others = [other for other in verdicts.deferred if other is not self._failure]
        verdicts.deferred[:] = [*others, self._failure] if self._has_taken_garbage else others


class _WatchedTensor(torch.Tensor):  # type: ignore[misc]
    __torch_function__ = torch._C._disabled_torch_function_impl
    gpuops_watch: _Watch

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        self.gpuops_watch.note_index(index)
        return part

    def numpy(self, **keywords: Any) -> Any:
        array = super().numpy(**keywords).view(_WatchedArray)
        array.gpuops_watch = self.gpuops_watch
        return array

    def tolist(self) -> Any:
        values = super().tolist()
        return _WatchedList(values, self.gpuops_watch) if self.ndim else values


class _WatchedList(list[Any]):
    def __init__(self, values: list[Any], watch: _Watch) -> None:
        super().__init__(values)
        self._watch = watch

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        self._watch.note_index(index)
        return part


class _WatchedArray(np.ndarray[Any, Any]):
    gpuops_watch: _Watch | None = None

    def __getitem__(self, index: Any) -> Any:
        part = self.view(np.ndarray)[index]
        if self.gpuops_watch is not None:
            self.gpuops_watch.note_index(index)
        return part

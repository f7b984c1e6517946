"""Follows uninitialised memory from `torch.empty` through Triton's launches to an op's results.

PyTorch's own operations write to tensors unseen, so the state is kept in the values: garbage holds the poison pattern.
For floats that is a NaN which no arithmetic makes. Any pattern is also an ordinary integer, so an integer counts as
garbage only if a `_Record` says so too, and PyTorch has not changed the tensor since.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...devices import poison
from ...host_bytes import Bytes, array_at
from ..torch import internals
from ..torch.eager import numpy_dtype
from .state import Change, Session, open_sessions
from .storage import Span, arranged

# A larger tensor is left untouched, so that it takes no memory.
LARGEST_TRACKED = 2**28
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_NEVER_WRITTEN = 1

Origins = list[str | None]


@dataclass
class _Record:
    """Kept on a storage. `numbers` has 0 for a byte with a value, else 1 plus the place of its origin."""

    numbers: Bytes
    origins: Origins
    version: int | None


@cache
def _pattern(dtype: Any) -> np.unsignedinteger[Any]:
    return poison.pattern(numpy_dtype(dtype) if dtype in _FLOATS else np.dtype(np.uint8))


def find(tensor: Any, span: Span, data: Bytes, session: Session) -> tuple[Bytes, Origins] | None:
    """The garbage among a tensor's bytes, as a `_Record` numbers it. `data` is what the span holds."""
    if (allocation := span.allocation) is not None:
        if not allocation.region.has_undefined:
            return None
        return allocation.numbered_garbage(arranged(allocation.shadow, span.offset, span.footprint))
    record: _Record | None = getattr(span.storage, "gpuops_garbage", None)
    if record is not None and record.numbers.size != span.storage.nbytes():
        record = None
    is_float = tensor.dtype in _FLOATS
    if not is_float and (record is None or record.version is None or record.version != internals.version_of(tensor)):
        return None
    pattern = _pattern(tensor.dtype)
    poisoned = data.view(pattern.dtype) == pattern
    if not np.count_nonzero(poisoned):
        return None
    # A 1 in each byte of a poisoned element. This is several times as fast as `repeat`.
    poisoned = (poisoned * pattern.dtype.type(256**pattern.itemsize // 255)).view(np.uint8)
    # With no record, PyTorch has copied the garbage here or computed with it, and the last to be stored is likeliest.
    if record is None:
        return poisoned, [session.garbage_origins[-1] if session.garbage_origins else None]
    numbers = arranged(record.numbers, span.offset, span.footprint)
    numbers = np.where(poisoned, np.maximum(numbers, _NEVER_WRITTEN) if is_float else numbers, 0)
    return (numbers, record.origins) if numbers.any() else None


def keep(tensor: Any, span: Span, found: tuple[Bytes, Origins] | None) -> None:
    """Remember what a launch has left in a tensor."""
    if (allocation := span.allocation) is not None:
        if found or allocation.region.has_undefined:
            arranged(allocation.shadow, span.offset, span.footprint)[...] = allocation.shadows(*found) if found else 0
            allocation.region.has_undefined = True
        return
    record: _Record | None = getattr(span.storage, "gpuops_garbage", None)
    is_current = record is not None and record.numbers.size == span.storage.nbytes()
    if (
        record is None
        or not is_current
        or (tensor.dtype not in _FLOATS and record.version != internals.version_of(tensor))
    ):
        if found is None or span.storage.nbytes() > LARGEST_TRACKED:
            return
        record = span.storage.gpuops_garbage = _Record(np.zeros(span.storage.nbytes(), np.uint8), [None], None)
    record.version = internals.version_of(tensor)
    kept = arranged(record.numbers, span.offset, span.footprint)
    if found is None:
        kept[...] = 0
        return
    numbers, origins = found
    record.origins = list(dict.fromkeys([*record.origins, *origins]))[:100]
    places = [record.origins.index(origin) + 1 if origin in record.origins else 1 for origin in origins]
    kept[...] = np.array([0, *places], np.uint8)[numbers]


def spoil(tensor: Any, data: Bytes, numbers: Bytes) -> None:
    """Put the pattern in place of the garbage, so that it shows in whatever PyTorch computes from it."""
    pattern = _pattern(tensor.dtype)
    data.view(pattern.dtype)[np.ascontiguousarray(numbers).view(pattern.dtype) != 0] = pattern


def in_result(tensor: Any, session: Session) -> tuple[NDArray[np.bool_], str | None] | None:
    """Which elements of an op's result are garbage, and where the first came from: None if it was never written."""
    if tensor.layout != torch.strided or not tensor.numel():
        return None
    span = Span(tensor, session.device)
    if (found := find(tensor, span, span.read(), session)) is None:
        return None
    flat = np.zeros(span.footprint.extent, np.uint8)
    arranged(flat, 0, span.footprint)[...] = found[0]
    size = tensor.element_size()
    by_element = np.ndarray((*tensor.shape, size), np.uint8, flat, 0, (*(size * step for step in tensor.stride()), 1))
    numbers = by_element.max(axis=-1)
    return (numbers != 0, found[1][numbers[numbers != 0].flat[0] - 1]) if numbers.any() else None


def poisoning_empty_tensors() -> list[Change]:
    """A dispatch mode would miss the calls within a custom operator, and slow down all others."""
    internals.remember_factories()
    functions, tensor = vars(torch), torch.Tensor
    return [
        *((functions, name, _poisoning(functions[name])) for name in ("empty", "empty_like", "empty_strided")),
        *(
            (tensor, name, _poisoning(getattr(tensor, name)))
            for name in ("new_empty", "new_empty_strided")
            if name not in vars(tensor)
        ),
    ]


@cache
def _poisoning(make: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(make, assigned=("__name__", "__doc__"))
    def make_poisoned(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        tensor = make(*args, **kwargs)
        if not torch.compiler.is_compiling() and open_sessions and kwargs.get("out") is None:
            _poison(tensor, open_sessions[-1])
        return tensor

    return make_poisoned


def _poison(tensor: Any, session: Session) -> None:
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and (tensor.is_cpu or tensor.is_cuda)
    if not is_plain or not internals.has_storage(tensor) or internals.is_functional(tensor):
        return
    storage, pattern = tensor.untyped_storage(), _pattern(tensor.dtype)
    if not 0 < (nbytes := storage.nbytes()) <= LARGEST_TRACKED or not tensor.numel():
        return
    if tensor.is_cpu:
        array_at(storage.data_ptr(), nbytes // pattern.itemsize, pattern.dtype).fill(pattern)
    elif (span := Span(tensor, session.device)).allocation is None:
        span.fill_on_gpu(pattern)
    else:
        return
    if tensor.dtype not in _FLOATS:
        storage.gpuops_garbage = _Record(np.ones(nbytes, np.uint8), [None], internals.version_of(tensor))

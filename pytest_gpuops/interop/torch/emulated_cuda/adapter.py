"""Checks functions of tensors on the emulated cuda device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ....devices import get_device
from ....errors import CheckFailure, LaunchFailure, Unsupported
from ....spec.formats import Array
from ...adapter import Garbage, Tensor
from ..adapter import FrameworkAdapter
from ..eager import numpy_dtype
from . import garbage, verdicts


class EmulatedCudaAdapter(FrameworkAdapter):
    # The emulator sees any access past a tensor's storage, and margins would hide those that land in them.
    margin_bytes = 0

    def __init__(self) -> None:
        super().__init__(gpu=0)

    @contextmanager
    def testing(self, arrays: Sequence[Array], seed: int) -> Iterator[None]:
        __tracebackhide__ = True
        verdicts.log_outstanding()  # What the test did before the check is not the op's doing.
        try:
            with super().testing(arrays, seed):
                yield
        except Exception as error:
            cause = verdicts.last_cuda_error()
            fault = verdicts.first_of(verdicts.take_outstanding())
            if fault is None and cause and not isinstance(error, Unsupported):
                fault = LaunchFailure("launch", f"{cause}\nAfter that: {error}")
            if fault is None or (isinstance(error, CheckFailure) and verdicts.first_of([error, fault]) is error):
                raise
        else:
            fault = verdicts.first_of(verdicts.take_outstanding())
        if fault is not None:
            raise fault from None

    def download(self, tensor: Tensor) -> Array | None:
        with garbage.allowed():  # `garbage_in` gives the better report.
            return super().download(tensor)

    def garbage_in(self, tensor: Tensor) -> Garbage | None:
        if not tensor.is_cuda:
            return super().garbage_in(tensor)
        dense = tensor.detach().contiguous()
        array = get_device("emulator").borrow(dense.data_ptr(), tuple(dense.shape), numpy_dtype(dense.dtype), dense)
        unwritten = array.unwritten() if array.size else None
        return None if unwritten is None else (unwritten, array.unwritten_origin(int(unwritten.argmax())))

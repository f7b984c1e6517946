"""What a check of a PyTorch function does for the Triton kernels that the function may launch."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ... import run_notes
from ...devices import Device
from ..torch import internals
from . import far_rows, garbage
from .session import launches_checked
from .state import Replaced, Session

# An op that has launched no Triton kernel in this many calls is taken to have none, until it does.
_CALLS_TO_TELL = 2
_SHARE_WITH_FAR_ROWS = 1 / 4


class TritonInCheck:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._calls = 0
        self._strided_inputs = 0
        self._has_launched = False
        self._session: Session | None = None

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Around each call of the op."""
        __tracebackhide__ = True
        poisons = self._has_launched or (self._calls < _CALLS_TO_TELL and self._has_kernels)
        is_emulating = self._has_launched and self._device.info.emulated
        with (
            launches_checked(self._device) as session,
            Replaced(garbage.poisoning_empty_tensors() if poisons else ()),
            internals.dynamo_knowing_triton() if is_emulating else nullcontext(),
        ):
            self._calls += 1
            self._session, self._strided_inputs = session, 0
            try:
                yield
            finally:
                self._session = None
                self._has_launched |= session.launches > 0
        if session.far_rows and not self._device.info.emulated:
            torch.cuda.empty_cache()

    @cached_property
    def _has_kernels(self) -> bool:
        """Dynamo imports Triton too, and compiles a function again when `torch.empty` is replaced."""
        kind = getattr(sys.modules.get("triton"), "JITFunction", None)
        if kind is None or "torch._dynamo" not in sys.modules:
            return kind is not None
        kernels = (each for each in gc.get_referrers(kind) if type(each) is kind)
        return any(not str(kernel.__module__).startswith(("triton.", "torch.")) for kernel in kernels)

    def wants_far_rows(self, shape: tuple[int, ...], rng: np.random.Generator) -> bool:
        """One input at most in each call, since on a GPU it takes real memory."""
        session = self._session
        self._strided_inputs += 1
        if not self._has_launched or session is None or session.far_rows or not far_rows.suits(shape):
            return False
        return bool(rng.random() < _SHARE_WITH_FAR_ROWS)

    def with_far_rows(self, dense: Any) -> Any | None:
        assert self._session is not None
        if dense.is_cuda and self._device.info.emulated:
            run_notes.note("32-bit offsets in Triton kernels are checked only without --gpuops-emulate-cuda")
            return None
        if (spread := far_rows.spread_out(dense)) is not None:
            self._session.far_rows, self._session.far_input = dense.shape[0], self._strided_inputs
            internals.set_deterministic(False, warn_only=False)  # It would fill an output that has the same strides.
        return spread

    def garbage_in(self, result: Any) -> tuple[NDArray[np.bool_], str | None] | None:
        """Which elements of a result hold no value, and where the first came from."""
        session = self._session
        if session is None or not session.launches or result.is_cuda == self._device.info.emulated:
            return None
        return garbage.in_result(result, session)

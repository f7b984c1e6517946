"""Reads and writes the bytes of a PyTorch tensor, on any device, unseen by autograd."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...devices import Device
from ...emulator.allocation import Allocation, space
from ...emulator.views import Footprint
from ...host_bytes import Bytes, address_of, array_at


def arranged(buffer: Bytes, start: int, footprint: Footprint) -> Bytes:
    """The footprint's bytes in a flat buffer."""
    if not footprint.run:
        return buffer[:0]
    return np.ndarray(footprint.shape, np.uint8, buffer, start, footprint.byte_strides)


def read_all(spans: Sequence["Span"]) -> list[Bytes]:
    """With one copy from the GPU, since each wait is slow on a card that others share."""
    remote = [span for span in spans if span.gpu is not None and span.footprint.run]
    if len({span.gpu for span in remote}) != 1:
        return [span.read() for span in spans]
    views = [span.on_gpu() for span in remote]
    joined = torch.cat([view.reshape(-1) for view in views]).cpu().numpy()
    parts = np.split(joined, np.cumsum([view.numel() for view in views])[:-1])
    fetched = {span: part.reshape(view.shape).copy() for span, view, part in zip(remote, views, parts, strict=True)}
    return [fetched[span] if span in fetched else span.read() for span in spans]


class Span:
    """The bytes of `footprint`, from a tensor's first element on. With none, those of its elements."""

    def __init__(self, tensor: Any, device: Device, footprint: Footprint | None = None) -> None:
        self.footprint = footprint or Footprint.of(tensor.shape, tensor.stride(), tensor.element_size())
        self.storage = tensor.untyped_storage()
        self.address: int = tensor.data_ptr()
        # In the storage.
        self.offset: int = tensor.storage_offset() * tensor.element_size()
        self.gpu = tensor.device if tensor.is_cuda and not device.info.emulated else None
        # On the emulated cuda device, the emulator holds the storage and knows its garbage.
        self.allocation: Allocation | None = None
        if tensor.is_cuda and device.info.emulated and self.footprint.run:
            self.allocation = space.owner(self.address)
            assert self.allocation is not None
            self.offset = self.address - self.allocation.address
            self.address = address_of(self.allocation.data) + self.offset

    def read(self) -> Bytes:
        """On the host, the memory itself."""
        if self.gpu is not None and self.footprint.run:
            return np.asarray(self.on_gpu().cpu().numpy())
        return self._as_array()

    def write(self, data: Bytes) -> None:
        if self.gpu is None:
            self.read()[...] = data
        elif self.footprint.run:
            self.on_gpu().copy_(torch.from_numpy(np.ascontiguousarray(data)))

    def fill_on_gpu(self, word: np.unsignedinteger[Any]) -> None:
        """Repeat the bits of one element, or one byte, in a GPU's memory."""
        self.on_gpu().view(getattr(torch, f"int{8 * word.itemsize}")).fill_(int(word.view(f"i{word.itemsize}")))

    def overlaps(self, other: "Span") -> bool:
        """Exactly, so the columns of one matrix do not."""
        apart = self.address + self.footprint.extent <= other.address
        if apart or other.address + other.footprint.extent <= self.address:
            return False
        try:
            return bool(np.shares_memory(self._as_array(), other._as_array(), max_work=10_000))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def _as_array(self) -> Bytes:
        """For a GPU's memory, it must not be read. Tensor.numpy() would forbid resizing the tensor from then on."""
        return array_at(self.address, self.footprint.shape, strides=self.footprint.byte_strides)

    def on_gpu(self) -> Any:
        shape, strides = self.footprint.shape, self.footprint.byte_strides
        return torch.zeros(0, dtype=torch.uint8, device=self.gpu).set_(self.storage, self.offset, shape, strides)

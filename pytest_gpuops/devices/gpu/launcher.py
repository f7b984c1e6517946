"""Enqueues one kernel at the least cost: through ctypes, with all its arguments packed in one go."""

import ctypes
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

from cuda.bindings import driver

from ...spec.launch import LaunchConfig
from ..arguments import Layout
from .availability import load_driver
from .context import Context

# CUlaunchConfig: grid, block, shared bytes, stream, and no attributes. The kernel's parameters follow it.
_CONFIG = struct.Struct("=7I4xQ24x")
# The end of that record: where the attributes are, and their number. Then a CUlaunchAttribute, with up to 3 numbers.
_ATTRIBUTE_LIST = struct.Struct("=QI4x")
_ATTRIBUTE_LIST_OFFSET = 40
_ATTRIBUTE = struct.Struct("=I4x3I52x")


def _attributes(config: LaunchConfig) -> bytes:
    names = driver.CUlaunchAttributeID
    cluster = [(names.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, *config.cluster)] if config.cluster else []
    cooperative = [(names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 1, 0, 0)] if config.cooperative else []
    return b"".join(_ATTRIBUTE.pack(*map(int, each)) for each in cluster + cooperative)


def _scratch(function: Any, layout: Layout) -> tuple[Any, tuple[Any, ...]]:
    """What the driver reads during a launch, and the arguments that point it there."""
    data = ctypes.create_string_buffer(_CONFIG.size + layout.struct.size)
    start = ctypes.addressof(data) + _CONFIG.size
    pointers = (ctypes.c_void_p * len(layout.offsets))(*(start + offset for offset in layout.offsets))
    # Converted here, or ctypes would do it at every call.
    return data, (ctypes.byref(data), ctypes.c_void_p.from_param(int(function)), ctypes.byref(pointers), None)


class Launcher:
    def __init__(self, context: Context, function: Any, layout: Layout) -> None:
        self._launch = load_driver().cuLaunchKernelEx
        self._context, self._thread = context, context.thread
        self._pack = struct.Struct(_CONFIG.format + layout.struct.format.removeprefix("=")).pack_into
        self._new_scratch = partial(_scratch, function, layout)
        # Not in a threading.local, which PyTorch's autograd thread loses after every call.
        self._spare = [self._new_scratch()]

    def enqueue(self, config: LaunchConfig, values: Sequence[Any]) -> None:
        __tracebackhide__ = True
        (x, y, z), (width, height, depth), shared, cluster, cooperative = config
        try:
            data, arguments = scratch = self._spare.pop()
        except IndexError:  # Another thread is launching this kernel.
            data, arguments = scratch = self._new_scratch()
        stream = self._thread.stream  # An op always chooses one, and this is quicker than the property.
        stream = self._context.stream if stream is None else stream
        self._pack(data, 0, x, y, z, width, height, depth, shared, stream, *values)
        if cluster or cooperative:
            listed = ctypes.create_string_buffer(_attributes(config))
            count = len(listed) // _ATTRIBUTE.size
            _ATTRIBUTE_LIST.pack_into(data, _ATTRIBUTE_LIST_OFFSET, ctypes.addressof(listed), count)
        # The driver refuses a launch while another context is current, or none. That is too rare to ask about first.
        if self._launch(*arguments):
            with self._context.current():
                status = self._launch(*arguments)
            self._context.unwrap((driver.CUresult(status),))
        self._spare.append(scratch)

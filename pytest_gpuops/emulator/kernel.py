"""A kernel's machine code, loaded and ready to launch."""

import ctypes
import dataclasses
import json
from collections.abc import Callable
from typing import NamedTuple

from ..ptx.demangle import function_name
from ..ptx.syntax import Variable
from . import jit
from .allocation import Allocation
from .coverage import KernelCounts
from .runtime.layout import layout
from .runtime.loader import runtime
from .translation.facts import CONSTANTS, COUNTERS, ENTRY, KernelFacts
from .translation.linkage import RESERVED_SHARED, Linkage

Rewrite = Callable[[Linkage], Linkage]


class Argument(NamedTuple):
    name: str
    data: bytes  # packed; a pointer is its address
    itemsize: int  # of what a pointer points to, else 0


class LoadedKernel:
    def __init__(
        self, linkage: Linkage, ptx: str, variables: dict[Variable, Allocation], rewrite: Rewrite | None = None
    ) -> None:
        """`rewrite` adds checks to the PTX first. Its name is part of the key in the cache."""
        self.linkage = linkage
        self.ptx = ptx
        self.name = function_name(linkage.kernel.name)
        self.variables = variables
        self.parameter_sizes = [parameter.size for parameter in linkage.kernel.parameters]
        self.parameter_block = ctypes.c_char * (8 * linkage.parameter_words)
        key = [ptx, linkage.kernel.name, rewrite.__name__ if rewrite else ""]
        stored = jit.cached_for_host(key, lambda: _build(linkage, rewrite))
        description, _, code = stored.partition(b"\0")
        self.facts = facts = KernelFacts(**json.loads(description))
        self._library = jit.Library(code, [ENTRY, COUNTERS, CONSTANTS], needs=runtime().library)
        self.counts = KernelCounts(self._library, facts, self.name, ptx)
        allocations = list(variables.values())
        self.stored_variables = [allocations[number] for number in facts.stored_variables]
        arrays = [(linkage.shared_offsets[array], array.size) for array in linkage.static_arrays]
        arrays.append((linkage.dynamic_offset, 0))
        self._tables = {
            "variables": (ctypes.c_uint64 * len(allocations))(*(allocation.address for allocation in allocations)),
            "shared_arrays": (layout.SharedArray * len(arrays))(*arrays),
            "steering_offsets": (ctypes.c_uint32 * len(facts.steering_offsets))(*facts.steering_offsets),
        }
        self.record = layout.Kernel(
            entry=self._library.address(ENTRY),
            constants=self._library.address(CONSTANTS),
            parameter_words=linkage.parameter_words,
            shared_count=len(arrays),
            defined_shared_bytes=RESERVED_SHARED.size * (RESERVED_SHARED in linkage.static_arrays),
            steering_count=len(facts.steering_offsets),
            own_frame_bytes=facts.own_frame_bytes,
            frame_bytes=facts.frame_bytes,
            local_bytes=facts.local_bytes,
            steered_by_memory=facts.steered_by_memory,
            stores_anywhere=facts.stores_anywhere,
            has_lines=bool(linkage.unit.files),
            **{name: ctypes.addressof(table) for name, table in self._tables.items()},
        )


def _build(linkage: Linkage, rewrite: Rewrite | None) -> bytes:
    from .translation.kernel import translate_kernel  # a warm cache need not import the translator

    module, facts = translate_kernel(linkage, rewrite)
    return json.dumps(dataclasses.asdict(facts)).encode() + b"\0" + jit.machine_code(module, optimise=False)

"""Loads without a call of the runtime, which would be most of a kernel's time.

Some code is translated twice. The quick copy assumes that its loads are in bounds and read no garbage, so it needs no
shadows for them. It changes nothing but registers. Where an assumption fails it leaves for the start of the other copy,
which makes every check. Most loads cannot race, and the quick copy has the rest checked together at its end.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from llvmlite import ir

from ...ptx.syntax import Instruction, Variable
from ..analysis.pointers import global_source
from ..analysis.stretches import Neighbours
from ..runtime.layout import layout
from .activation import Activation
from .code import I32, I64, VOID, Value
from .shadows import DEFINED, Tracked, exact


class QuickPath:
    def __init__(self, activation: Activation, neighbours: Mapping[Instruction, Neighbours]) -> None:
        self._activation, self._code = activation, activation.code
        self._neighbours = neighbours
        self._checked: dict[Neighbours, tuple[Value, Value | None]] = {}
        self._allocations: dict[object, list[Value]] = {}
        # For a limit and a span of bytes: the first offset at which the span no longer fits.
        self._ends: dict[tuple[Value, int], Value] = {}
        self._shadows: dict[ir.Type, Value] = {}
        # For loads that differ only in their offsets: the address at each offset.
        self._watched: dict[tuple[Neighbours, int, Value], dict[int, Value]] = defaultdict(dict)
        self.exit = self._code.append_basic_block()

    def require(self, condition: Value) -> None:
        self._code.require(condition, self.exit)

    def load(self, step: Instruction, address: Value, size: int, array: Variable | None) -> Value:
        """Where the bytes are: in global memory, or in the shared `array`."""
        code, group = self._code, self._neighbours.get(step)
        distance = step.address.offset - group.offset if group and step.address else 0
        if group in self._checked:
            data, shadow = self._checked[group]
        else:
            first, span = code.sub(address, I64(distance)), group.span if group else size
            data, shadow = self._shared(first, size, span, array) if array else self._global(first, size, span, step)
            if group:
                self._checked[group] = data, shadow
        if shadow is not None:
            kind = ir.IntType(8 * size)
            loaded = code.read(shadow, kind, distance)
            self._shadows[kind] = code.or_(self._shadows[kind], loaded) if kind in self._shadows else loaded
        return code.at(data, distance)

    def watch(self, step: Instruction, address: Value, size: int, access: Value) -> None:
        """Have a load from shared memory checked for races, once the quick copy is sure to reach its end."""
        assert step.address is not None
        self._watched[self._neighbours[step], size, access][step.address.offset] = address

    def finish(self) -> None:
        code = self._code
        for shadow in self._shadows.values():
            self.require(code.not_(code.nonzero(shadow)))
        for (_, size, access), addresses in self._watched.items():
            for first, count, stride in _evenly_spaced(sorted(addresses)):
                arguments = self._activation.thread, addresses[first], I32(size), access, I32(count), I32(stride)
                code.external("gpuops_watch_reads", VOID, *arguments)

    @cached_property
    def _shared_memory(self) -> list[Value]:
        block = self._code.get(self._activation.thread, "Thread.block")
        return [self._code.get(block, f"Block.shared_{part}") for part in ("data", "shadow")]

    def _global(self, address: Value, size: int, span: int, step: Instruction) -> tuple[Value, None]:
        """Addresses that are computed from the same pointers are taken to be in one allocation."""
        code, source = self._code, global_source(self._activation.data, step.address) or step
        if source not in self._allocations:
            region = self._activation.global_region(step, address)
            self._allocations[source] = [code.get(region, f"Region.{x}") for x in ("start", "unwatched_size", "data")]
        start, limit, data = self._allocations[source]
        offset = code.sub(address, start)
        self._require_inside(address, offset, size, span, limit)
        return code.at(data, offset), None

    def _shared(self, address: Value, size: int, span: int, array: Variable) -> tuple[Value, Value]:
        code, start = self._code, self._activation.context.linkage.shared_address(array)
        address = code.resize(address, 32)
        offset = code.sub(address, I32(start))
        limit = self._activation.launch_field("dynamic_shared") if array.extern else I32(array.size)
        self._require_inside(address, offset, size, span, limit)
        data, shadow = (code.at(code.at(part, offset), start % layout.WINDOW_MIDDLE) for part in self._shared_memory)
        return data, shadow

    def _require_inside(self, address: Value, offset: Value, size: int, span: int, limit: Value) -> None:
        code, kind = self._code, offset.type
        if (limit, span) not in self._ends:
            self._ends[limit, span] = code.intrinsic("usub.sat", limit, kind(span - 1))
        self.require(code.icmp_unsigned("==", code.and_(address, kind(size - 1)), kind(0)))
        self.require(code.icmp_unsigned("<", offset, self._ends[limit, span]))


def _evenly_spaced(offsets: list[int]) -> Iterator[tuple[int, int, int]]:
    """Cut rising offsets into runs, each given by its first offset, its length and its stride."""
    while offsets:
        stride = offsets[1] - offsets[0] if len(offsets) > 1 else 0
        count = next((n for n, offset in enumerate(offsets) if offset != offsets[0] + n * stride), len(offsets))
        yield offsets[0], count, stride
        offsets = offsets[count:]


def translate_twice(
    activation: Activation,
    emit: Callable[[], Sequence[Tracked]],
    neighbours: Mapping[Instruction, Neighbours] | None = None,
) -> list[Tracked]:
    """Call `emit` for the quick copy and for the checked one, and return its results from whichever has run."""
    code, registers = activation.code, activation.registers
    path, joined = QuickPath(activation, neighbours or {}), code.append_basic_block()
    copies = []
    activation.is_translating_twice = True
    for quick in (path, None):
        activation.quick_path = quick
        before, results = registers.snapshot(), emit()
        registers.restore(before)
        if quick:
            quick.finish()
        shadows = [each.shadow.bytes(code, each.value.type.width) for each in results]
        copies.append((code.block, results, shadows))
        code.branch(joined)
        code.position_at_end(path.exit if quick else joined)
    activation.is_translating_twice = False

    def either(values: Sequence[Value]) -> Value:
        # A constant stays one, since the shadow of a shift or a mask by a constant is more exact.
        if all(isinstance(value, ir.Constant) for value in values) and values[0] == values[1]:
            return values[0]
        phi = code.phi(values[0].type)
        for value, (block, _, _) in zip(values, copies, strict=True):
            phi.add_incoming(value, block)
        return phi

    (_, quick_results, quick_shadows), (_, results, shadows) = copies
    return [
        Tracked(either([first.value, second.value]), exact(either(pair)) if first.shadow or second.shadow else DEFINED)
        for first, second, *pair in zip(quick_results, results, quick_shadows, shadows, strict=True)
    ]

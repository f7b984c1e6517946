"""Translates a kernel, and the device functions that it calls, with all checks."""

from collections import defaultdict
from collections.abc import Callable

from llvmlite import ir

from ...errors import Unsupported
from ...ptx.syntax import Function, Immediate, Instruction, Register
from ..analysis.flow import BasicBlock
from ..analysis.pointers import stored_through
from ..analysis.stretches import Stretch, stretches
from ..instructions import THREAD_INSTRUCTIONS, VALUE_INSTRUCTIONS
from ..instructions.wgmma import require_products_complete
from ..runtime.layout import layout
from .activation import Activation, KernelContext
from .code import I1, I32, I64, Value
from .definedness import exact_shadow
from .facts import RECURSION_BYTES, KernelFacts
from .function import FunctionTranslator
from .inlining import with_calls_inlined
from .linkage import Linkage
from .operation import PRED, Operation
from .quick_path import translate_twice
from .shadows import Shadow, Tracked, exact
from .small_atomics import with_small_atomics_narrowed
from .thread_operation import ThreadOperation

# More would not fit the processor's registers.
_MOST_CARRIED = 8


def translate_kernel(
    linkage: Linkage, rewrite: Callable[[Linkage], Linkage] | None = None
) -> tuple[ir.Module, KernelFacts]:
    linkage = with_small_atomics_narrowed(with_calls_inlined(linkage))
    context = KernelContext(rewrite(linkage) if rewrite else linkage)
    for activation in context.activations.values():
        _ThreadFunction(activation).translate()
    return context.module, _facts(context)


def _facts(context: KernelContext) -> KernelFacts:
    linkage = context.linkage
    kernel = context.activations[linkage.kernel]
    frame_bytes, local_bytes = _stack_bytes(context, linkage.kernel, {})
    if local_bytes >= layout.LOCAL_LIMIT:
        raise Unsupported(f"{linkage.kernel.name} needs {local_bytes} bytes of local memory a thread, too many to run.")
    steered_by_memory = kernel.data.steered_by_memory or len(context.activations) > 1
    steering = kernel.data.steering(through_memory=steered_by_memory)
    roots = {root for activation in context.activations.values() for root in stored_through(activation.data)}
    named = [root for root in roots if root]
    parameters, variables = linkage.parameter_offsets, linkage.variable_numbers
    offsets = {parameters[source] + offset for source, offset in named if source in parameters}
    return KernelFacts(
        sites=context.sites.texts,
        site_lines=context.sites.places,
        own_frame_bytes=kernel.registers.frame_bytes,
        frame_bytes=frame_bytes,
        local_bytes=local_bytes,
        steering_offsets=[offset for register, offset in kernel.registers.offsets.items() if register in steering],
        steered_by_memory=steered_by_memory,
        takes_parameter_address=context.takes_parameter_address,
        stores_anywhere=None in roots or context.stores_through_maps,
        stored_parameters=sorted(offset for offset in offsets if offset + 8 <= linkage.parameter_bytes),
        stored_variables=sorted({variables[source] for source, _ in named if source in variables}),
        counter_weights=context.counters.weights,
        lines=context.counters.lines(),
        branches=context.counters.branches(),
    )


def _stack_bytes(context: KernelContext, function: Function, known: dict[Function, tuple[int, int]]) -> tuple[int, int]:
    """The most that a call can need of frames and of local memory."""
    if function not in known:
        known[function] = (RECURSION_BYTES, RECURSION_BYTES)  # what a call back to this function will see
        needs = [(0, 0), *(_stack_bytes(context, callee, known) for callee in context.linkage.callees[function])]
        activation = context.activations[function]
        frames, local = map(max, zip(*needs, strict=True))
        known[function] = (activation.registers.frame_bytes + frames, activation.local_bytes + local)
    return known[function]


class _ThreadFunction(FunctionTranslator):
    def __init__(self, activation: Activation) -> None:
        super().__init__(activation.code, activation.flow, activation.registers)
        self._activation = activation
        # For each block where choices on possible garbage end: the registers that they set.
        self._chosen: dict[BasicBlock, list[Register]] = defaultdict(list)
        for choice in activation.garbage.choices.values():
            self._chosen[choice.join] += choice.results
        # And where in the frame the shadows of their conditions gather.
        self._doubts = {join: self.registers.reserve() for join in self._chosen}
        # For each jump of a block to itself: the IR block that it goes to, and the registers that it passes.
        self._loops: dict[tuple[BasicBlock, BasicBlock], tuple[Value, dict[Register, Value]]] = {}

    def translate(self) -> None:
        activation, code = self._activation, self.code
        first = self.flow.blocks[0]
        for variable, offset in activation.local_offsets.items():
            if variable.space == "local":
                code.fill(activation.local_memory(offset)[1], layout.INHERITED, variable.size)
        for register in self.flow.unset_registers:
            size = max(register.bits // 8, 1)
            unset = ir.IntType(8 * size)(int.from_bytes(bytes([layout.UNSET_VARIABLE] * size)))
            self.registers.assign(register, ir.IntType(register.bits)(0), exact(unset))
        self.registers.save(first.live_in)
        for offset in self._doubts.values():
            code.write(activation.frame, I32(0), offset)
        # A call counts as the turn of a loop, since recursion too can go on for ever.
        code.branch(self.labels[first] if activation.function.is_kernel else self._turn(first, first))
        self.translate_blocks()
        activation.finish()

    def operation(self, block: BasicBlock, position: int) -> ThreadOperation:
        return ThreadOperation(self._activation, block, position)

    def execute_all(self, block: BasicBlock, count: int) -> None:
        activation, done = self._activation, 0
        for stretch in stretches(block.instructions[:count], activation.loads, self._only_sets_registers):
            for position in range(done, stretch.positions.start):
                self.execute(block, position)
            done = stretch.positions.start
            if activation.affords_quick_path(block, stretch.checks, len(stretch.positions)):
                self._execute_twice(block, stretch)
                done = stretch.positions.stop
        for position in range(done, count):
            self.execute(block, position)

    def _only_sets_registers(self, step: Instruction) -> bool:
        activation = self._activation
        if step.address is not None:
            return step.opcode == "ld" and activation.data.reads_kernel_parameter(step)
        op = Operation(step, self.code, self.registers, activation.context.sites)
        return not THREAD_INSTRUCTIONS.find(op) and bool(VALUE_INSTRUCTIONS.find(op))

    def _execute_twice(self, block: BasicBlock, stretch: Stretch) -> None:
        flow, registers = self.flow, self.registers
        live = flow.live_before(block.instructions[stretch.positions.stop :], block.live_out)
        written = dict.fromkeys(
            register for place in stretch.positions for register in block.instructions[place].writes
        )
        results = [register for register in written if flow.mask([register]) & live]

        def emit() -> list[Tracked]:
            for position in stretch.positions:
                self.execute(block, position)
            return [Tracked(registers.value(register), registers.shadow(register)) for register in results]

        for register, tracked in zip(results, translate_twice(self._activation, emit, stretch.neighbours), strict=True):
            registers.assign(register, *tracked)

    def execute(self, block: BasicBlock, position: int) -> None:
        op = self.operation(block, position)
        require_products_complete(op)
        if (address := self._array_address(op)) is not None:
            op.write(0, address)
            return
        for load in self._activation.loads.first_uses.get(op.instruction, ()):
            self._note_speculated(load, self.operation(block, position))
        if thread_handler := THREAD_INSTRUCTIONS.find(op):
            thread_handler(op)
        elif value_handler := VALUE_INSTRUCTIONS.find(op):
            shadow = exact_shadow(self.operation(block, position))
            value_handler(op)
            if shadow is not None:
                (result,) = op.instruction.writes
                self.registers.assign(result, self.registers.value(result), shadow)
        else:
            raise op.refuse()
        op.finish()

    def _note_speculated(self, load: Instruction, use: ThreadOperation) -> None:
        """Repeat the load where its value is kept, now with the check for races."""
        kept = I1(1)
        if use.opcode == "selp":
            first, second = self._activation.loads.carriers(load, use.instruction)
            if first != second:
                kept = self.code.xor(use.read(3, PRED), I1(second))
        block = next(block for block in self.flow.blocks if load in block.instructions)
        op = self.operation(block, block.instructions.index(load))
        with self.code.when(kept):
            op.watch(op.address(1, "shared"), op.take_type().size * len(op.items(0)))

    def _array_address(self, op: Operation) -> Value | None:
        match op.instruction.name, op.instruction.operands:
            case "add.u64", (_, base, Immediate(value=int(offset))):
                return self._activation.array_address(base, offset)
        return None

    def taken(self, block: BasicBlock) -> None:
        self._activation.context.counters.count_jump(self.code, block)

    def _carry_registers(self, block: BasicBlock) -> None:
        """A loop of one block keeps its counters and sums as IR values, so that no turn waits for the frame."""
        code = self.code
        written = dict.fromkeys(register for step in block.instructions for register in step.writes)
        carried = [register for register in written if self.flow.mask([register]) & block.live_in]
        if len(carried) > _MOST_CARRIED:
            return
        values, before, head = list(map(self.registers.value, carried)), code.block, code.append_basic_block()
        code.branch(head)
        code.position_at_end(head)
        phis = {register: code.phi(value.type) for register, value in zip(carried, values, strict=True)}
        for (register, phi), value in zip(phis.items(), values, strict=True):
            phi.add_incoming(value, before)
            self.registers.assume(register, phi)
        self._loops[block, block] = head, phis

    def enter(self, block: BasicBlock) -> None:
        if block.targets == [block]:
            self._carry_registers(block)
        self._activation.context.counters.count_block(self.code, block)
        if block in self._doubts:
            code, frame, registers = self.code, self._activation.frame, self.registers
            doubt = Shadow((code.read(frame, I32, self._doubts[block]),))
            code.write(frame, I32(0), self._doubts[block])
            for register in dict.fromkeys(self._chosen[block]):
                shadows = (shadow.bytes(code, register.bits) for shadow in (registers.shadow(register), doubt))
                registers.assign(register, registers.value(register), exact(code.or_(*shadows)))

    def decide(self, block: BasicBlock, op: Operation, value: Value) -> Value:
        code, frame = self.code, self._activation.frame
        branch = self.operation(block, len(block.instructions) - 1)
        branch.leave_behind(self._activation.meeting_points.behind_fork(block))
        choice = self._activation.garbage.choices.get(block)
        if choice is None:
            branch.require_defined(op.inputs, layout.UNDEFINED_BRANCH)
        elif op.inputs:
            offset = self._doubts[choice.join]
            code.write(frame, code.or_(code.read(frame, I32, offset), op.inputs.summary(code)), offset)
        return value

    def label(self, source: BasicBlock, target: BasicBlock) -> Value:
        return self._turn(source, target) if self.flow.closes_loop(source, target) else self.labels[target]

    def _turn(self, source: BasicBlock, target: BasicBlock) -> Value:
        """A block that spends fuel on the way to `target`, so that no loop keeps the processor."""
        code, thread = self.code, self._activation.thread
        resume, turn = code.block, code.append_basic_block()
        code.position_at_end(turn)
        fuel = code.sub(code.get(thread, "Thread.fuel"), I64(1))
        code.set(thread, "Thread.fuel", fuel)
        with code.when(code.icmp_signed("<", fuel, I64(0)), likely=False):
            code.set(thread, "Thread.site", self.operation(source, len(source.instructions) - 1).site)
            self._activation.resume_at(self.labels[target])
            code.ret(I32(layout.OUT_OF_FUEL))
        head, phis = self._loops.get((source, target)) or (self.labels[target], {})
        for register, phi in phis.items():
            phi.add_incoming(self.registers.value(register), code.block)
        code.branch(head)
        code.position_at_end(resume)
        return turn

"""Walks a function's basic blocks. Kernels and the runtime differ only in what subclasses supply."""

from abc import ABC, abstractmethod
from collections import Counter

from ...ptx.syntax import Instruction
from ..analysis.flow import BasicBlock, Flow
from .code import Code, Value
from .operation import PRED, U32, Operation
from .registers import Registers, Snapshot

# More values than the processor has registers for would only go to the stack instead of the frame.
_MOST_INHERITED = 12


class FunctionTranslator(ABC):
    def __init__(self, code: Code, flow: Flow, registers: Registers) -> None:
        self.code = code
        self.flow = flow
        self.registers = registers
        self.labels = {block: code.append_basic_block() for block in flow.blocks}
        self._entrances = Counter(successor for block in flow.blocks for successor in block.successors)
        self._inherited: dict[BasicBlock, Snapshot] = {}

    @abstractmethod
    def operation(self, block: BasicBlock, position: int) -> Operation: ...

    @abstractmethod
    def execute(self, block: BasicBlock, position: int) -> None:
        """Translate an instruction that is not a branch, apart from its guard."""

    def enter(self, block: BasicBlock) -> None:  # noqa: B027
        """Called before a block's first instruction."""

    def decide(self, block: BasicBlock, op: Operation, value: Value) -> Value:
        """Called with each value that chooses a path, just after `op` has read it."""
        return value

    def taken(self, block: BasicBlock) -> None:  # noqa: B027
        """Called where the guard of a block's last instruction has held."""

    def label(self, source: BasicBlock, target: BasicBlock) -> Value:
        """Where a jump between these blocks goes."""
        return self.labels[target]

    def translate_blocks(self) -> None:
        for block in self.flow.blocks:
            self.code.position_at_end(self.labels[block])
            self.registers.forget()
            if block in self._inherited:
                self.registers.restore(self._inherited.pop(block))
            self.enter(block)
            last = block.instructions[-1]
            # One that only goes on to the next block is like any other.
            is_plain = block.following and not block.targets and not last.guard
            self.execute_all(block, len(block.instructions) - (not is_plain))
            if is_plain:
                self._go_on(block)
            else:
                self._end(block, last)

    def execute_all(self, block: BasicBlock, count: int) -> None:
        """Translate the block's first `count` instructions."""
        for position in range(count):
            self.execute(block, position)

    def _go_on(self, block: BasicBlock) -> None:
        if block.following and not self.code.block.is_terminated:
            self.registers.save(block.live_out)
            self.code.branch(self.labels[block.following])

    def _prepare_to_fork(self, block: BasicBlock) -> list[BasicBlock]:
        """Save the registers that the next blocks need, except for those blocks that can take them as they are."""
        is_jump = block.instructions[-1].opcode in ("bra", "ret", "exit")
        heirs = [
            each for each in block.successors if is_jump and self._entrances[each] == 1 and each.index > block.index
        ]
        if not heirs or block.live_out.bit_count() > _MOST_INHERITED:
            self.registers.save(block.live_out)
            return []
        for other in (each for each in block.successors if each not in heirs):
            self.registers.save(other.live_in)
        return heirs

    def _end(self, block: BasicBlock, last: Instruction) -> None:
        code = self.code
        position = len(block.instructions) - 1
        op = self.operation(block, position)
        if last.guard and block.following:
            heirs, guarded = self._prepare_to_fork(block), code.append_basic_block()
            code.cbranch(self.decide(block, op, op.read(last.guard, PRED)), guarded, self.labels[block.following])
            self._inherited.update((heir, self.registers.snapshot()) for heir in heirs)
            code.position_at_end(guarded)
            self.taken(block)
        elif block.targets:
            self.registers.save(block.live_out)
        if block.targets:
            self._branch(block, op)
            return
        self.execute(block, position)
        self._go_on(block)

    def _branch(self, block: BasicBlock, op: Operation) -> None:
        labels = [self.label(block, target) for target in block.targets]
        op.take("uni")
        if op.opcode == "bra":
            op.operand(0)
            self.code.branch(labels[0])
        else:
            op.require("idx")
            op.operand(1)
            switch = self.code.switch(self.decide(block, op, op.read(0, U32)), labels[-1])
            for index, label in enumerate(labels[:-1]):
                switch.add_case(index, label)
        op.finish()

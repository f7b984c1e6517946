"""Makes a kernel count how often each basic block runs and each branch jumps.

The counts give both the number of executed instructions and the coverage of the source. See ../coverage.py.
"""

from collections import defaultdict
from collections.abc import Iterable

from llvmlite import ir

from ..analysis.flow import BasicBlock, Flow
from .code import I64, Code, zeroed_words
from .facts import COUNTERS
from .sites import Sites


class Counters:
    def __init__(self, module: ir.Module, sites: Sites, flows: Iterable[Flow]) -> None:
        self._sites = sites
        blocks = [block for flow in flows for block in flow.blocks]
        # A guarded load or store ends a block too, but is no branch of the source.
        forks = [
            block for block in blocks if block.following and block.instructions[-1].opcode in ("bra", "ret", "exit")
        ]
        self._of_block = {block: number for number, block in enumerate(blocks)}
        self._of_jump = {block: number for number, block in enumerate(forks, start=len(blocks))}
        self.weights = [len(block.instructions) for block in blocks] + [0] * len(forks)
        self._table = zeroed_words(module, COUNTERS, len(self.weights))

    def count_block(self, code: Code, block: BasicBlock) -> None:
        self._count(code, self._of_block[block])

    def count_jump(self, code: Code, block: BasicBlock) -> None:
        if block in self._of_jump:
            self._count(code, self._of_jump[block])

    def _count(self, code: Code, number: int) -> None:
        code.write(self._table, code.add(code.read(self._table, I64, 8 * number), I64(1)), 8 * number)

    def lines(self) -> dict[str, list[tuple[int, list[int]]]]:
        counters: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        for block, number in self._of_block.items():
            for location in {step.location for step in block.instructions}:
                for path, line in self._sites.lines(location):
                    counters[path][line].add(number)
        return {path: [(line, sorted(each[line])) for line in sorted(each)] for path, each in counters.items()}

    def branches(self) -> dict[str, list[tuple[int, int, int]]]:
        """Branches inside a library's header are not the user's, though its line is where they were inlined."""
        found = defaultdict(list)
        for block, number in self._of_jump.items():
            location = block.instructions[-1].location
            lines = self._sites.lines(location)
            if location and lines and lines != self._sites.lines(location.inlined_at):
                path, line = lines[0]
                found[path].append((line, self._of_block[block], number))
        return dict(found)

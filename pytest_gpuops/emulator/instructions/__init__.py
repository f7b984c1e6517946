"""The handlers that translate instructions, a module for each family.

To add an instruction:
1. In the module of its family, write a function that takes an `Operation`, and decorate it with `@instruction("name")`.
   Use `@thread_instruction` if it needs memory or other threads.
2. Consume each modifier with `op.take`, `op.flag` or `op.take_type`; any that is left makes the instruction
   `Unsupported`. Get operands with `op.read`, build LLVM IR with `op.code`, and give the result to `op.write`.
   translation/operation.py has these. The result is uninitialised if an operand is, unless you pass a shadow.
3. Add its forms to tests/emulator/fidelity/values.py, and record a GPU's answers as docs/instructions.md says.
   form.py, beside it, explains the notation. The tests fail until you have. With no GPU at hand, test it against NumPy
   in tests/emulator/test_spellings.py, and ask someone to record them.
4. Add it to the table in docs/instructions.md, and take it off the list of refusals there.
"""

from . import (
    atomics,
    barriers,
    bulk_copies,
    calls,
    clusters,
    compare,
    conversion,
    copies,
    floating,
    garbage,
    integer,
    logic,
    matrix_moves,
    mbarrier,
    memory,
    mma,
    moves,
    serial_mma,
    tensor_maps,
    warp,
    wgmma,
    wmma,
)
from .registry import THREAD_INSTRUCTIONS, VALUE_INSTRUCTIONS

__all__ = [
    "THREAD_INSTRUCTIONS",
    "VALUE_INSTRUCTIONS",
    "atomics",
    "barriers",
    "bulk_copies",
    "calls",
    "clusters",
    "compare",
    "conversion",
    "copies",
    "floating",
    "garbage",
    "integer",
    "logic",
    "matrix_moves",
    "mbarrier",
    "memory",
    "mma",
    "moves",
    "serial_mma",
    "tensor_maps",
    "warp",
    "wgmma",
    "wmma",
]

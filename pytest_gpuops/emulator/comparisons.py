"""What a kernel compares. `analysis/comparisons.py` finds it, and `formulas.py` evaluates it."""

from dataclasses import dataclass, field
from typing import Any

# A list of an instruction's name and its operands' formulas, or else one of
# ["constant", bit pattern], ["parameter", offset in bytes, width in bits] and ["load", width in bits].
Formula = Any

# The instructions that a formula may have, with the number of their operands.
ARITY = {
    **dict.fromkeys(("cvt", "neg", "abs", "not", "sqrt", "rsqrt", "rcp", "ex2", "lg2", "tanh"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor", "shl", "shr", "setp"), 2),
    **dict.fromkeys(("mad", "fma", "selp", "bfe"), 3),
}


@dataclass
class Comparisons:
    """Cached as JSON."""

    on_parameters: list[Formula] = field(default_factory=list)
    on_values: list[Formula] = field(default_factory=list)
    # The constants that parameters are compared with, or something that has no formula.
    integers: list[int] = field(default_factory=list)
    floats: list[float] = field(default_factory=list)
    # The offsets of the parameters whose remainder chooses a path, by a mask (`p % 16`) or by a division (`p % 12`),
    # and of those whose remainder is asserted.
    masked: list[int] = field(default_factory=list)
    divided: list[int] = field(default_factory=list)
    alignment_demanded: list[int] = field(default_factory=list)
    # Does it turn an index into a float, which is exact only up to 2^24?
    rounds_a_position: bool = False

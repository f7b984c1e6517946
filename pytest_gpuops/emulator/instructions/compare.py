"""Comparisons and selection."""

from ..ptx.syntax import Type
from ..translation.code import Value
from ..translation.operation import PRED, Operation
from .floating import take_flush
from .formats import half_to_float
from .registry import BITS, FLOATS, INTEGERS, instruction

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNSIGNED = {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_UNORDERED = {f"{name}u": symbol for name, symbol in _RELATIONS.items()} | {"nan": "uno"}
_ORDERED = _RELATIONS | {"num": "ord"}


def _compared(op: Operation, kind: Type, a: Value, b: Value) -> Value:
    code = op.code
    if kind.name in (*BITS, *INTEGERS):
        relation = op.require(*_RELATIONS, *_UNSIGNED)
        compare = code.icmp_signed if kind.signed and relation in _RELATIONS else code.icmp_unsigned
        return compare((_RELATIONS | _UNSIGNED)[relation], a, b)
    if kind.name in FLOATS:
        a, b = map(take_flush(op, kind), (a, b))
    else:
        a, b = half_to_float(code, a, kind.name), half_to_float(code, b, kind.name)
    relation = op.require(*_ORDERED, *_UNORDERED)
    if relation in _ORDERED:
        return code.fcmp_ordered(_ORDERED[relation], a, b)
    return code.fcmp_unordered(_UNORDERED[relation], a, b)


@instruction("setp", types=(*BITS, *INTEGERS, *FLOATS, "f16", "bf16"))
def set_predicate(op: Operation) -> None:
    code = op.code
    kind = op.take_type()
    holds = _compared(op, kind, op.read(1, kind), op.read(2, kind))
    results = [holds, code.not_(holds)]
    if combination := op.take("and", "or", "xor"):
        other = op.read(3, PRED)
        results = [{"and": code.and_, "or": code.or_, "xor": code.xor}[combination](part, other) for part in results]
    for item, result in zip(op.items(0), results, strict=False):
        op.write(item, result)


@instruction("selp", types=(*BITS, *INTEGERS, *FLOATS))
def select(op: Operation) -> None:
    kind = op.take_type()
    op.write(0, op.code.select(op.read(3, PRED), op.read(1, kind), op.read(2, kind)))

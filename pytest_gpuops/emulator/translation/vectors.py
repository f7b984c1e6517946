"""The inner loop of matrix products, for 8 sums at once. The runtime is compiled by way of PTX, which has no vectors.

It is `add_floats` of runtime/matrices.h for finite factors and float32 sums, and gives the same bits.
"""

from functools import partial

from llvmlite import ir

from .code import F32, F64, I1, I32, I64, POINTER, Code, Value

_WIDTH = 8
_INTS, _FLOATS, _LONGS, _DOUBLES = (ir.VectorType(kind, _WIDTH) for kind in (I32, F32, I64, F64))
_STEP_BYTES = 2 * 4 * _WIDTH  # a `Step` of runtime/tiles.h: 8 mantissas, and then their exponents
_LOWEST_ALIGNMENT, _EXPONENT_OF_ZERO = -133, -1000
_TERMS_IN_A_WORD = 8  # that cannot overflow it


def _spread(code: Code, value: Value) -> Value:
    first = code.insert_element(ir.VectorType(value.type, _WIDTH)(None), value, I32(0))
    return code.shuffle_vector(first, first, _INTS(None))


def _larger(code: Code, a: Value, b: Value) -> Value:
    return code.external("llvm.smax.v8i32", _INTS, a, b)


def split_floats(code: Code, numbers: Value, step: Value, *format_facts: Value) -> Value:
    """Fill a `Step` from the bits of 8 numbers, flipping their signs first if asked to. Give the largest magnitude."""
    numbers, step = (code.inttoptr(pointer, POINTER) for pointer in (numbers, step))
    sign, flip, unused, fraction = (_spread(code, fact) for fact in format_facts)
    bits, below_sign = code.xor(code.read(numbers, _INTS), flip), code.sub(sign, _INTS(1))
    code.write(numbers, bits)
    magnitude = code.lshr(code.and_(bits, below_sign), unused)
    field = _larger(code, code.lshr(magnitude, fraction), _INTS(1))
    mantissa = code.sub(magnitude, code.shl(code.sub(field, _INTS(1)), fraction))
    signed = code.select(code.nonzero(code.and_(bits, sign)), code.sub(_INTS(0), mantissa), mantissa)
    code.write(step, code.sitofp(signed, _FLOATS))
    bias = code.lshr(code.lshr(code.lshr(below_sign, unused), fraction), _INTS(1))
    exponent = code.select(code.nonzero(magnitude), code.sub(field, bias), _INTS(_EXPONENT_OF_ZERO))
    code.write(step, exponent, _STEP_BYTES // 2)
    return code.external("llvm.vector.reduce.umax.v8i32", I32, magnitude)


def add_products(code: Code, depth: int, row: Value, columns: Value, sums: Value, kept: Value, shift: Value) -> Value:
    """Add to `sums` and give 1, or leave them and give 0 if one is, or would be, denormal, infinite or NaN.

    A factor is a whole number times 2 to its exponent, and `shift` is how many bits of a product are its fraction.
    """
    row, columns, sums = (code.inttoptr(pointer, POINTER) for pointer in (row, columns, sums))

    spread, larger = partial(_spread, code), partial(_larger, code)

    def power_of_two(exponent: Value) -> Value:
        return code.bitcast(code.shl(code.sext(code.add(exponent, _INTS(1023)), _LONGS), _LONGS(52)), _DOUBLES)

    old = code.read(sums, _INTS)
    old_field = code.and_(code.lshr(old, _INTS(23)), _INTS(255))
    is_zero = code.icmp_unsigned("==", code.shl(old, _INTS(1)), _INTS(0))
    largest = code.select(is_zero, _INTS(_LOWEST_ALIGNMENT), code.sub(larger(old_field, _INTS(1)), _INTS(127)))
    offsets = range(0, depth * _STEP_BYTES, _STEP_BYTES)
    exponents = [
        code.add(spread(code.read(row, I32, offset)), code.read(columns, _INTS, offset))
        for offset in (start + _STEP_BYTES // 2 for start in offsets)
    ]
    for exponent in exponents:
        largest = larger(largest, exponent)
    scaling = code.sub(spread(kept), largest)
    bias = code.add(scaling, spread(code.sub(I32(127), shift)))
    scaled = code.fmul(code.fpext(code.bitcast(old, _FLOATS), _DOUBLES), power_of_two(scaling))
    total, word = code.external("llvm.trunc.v8f64", _DOUBLES, scaled), _INTS(0)
    for count, (offset, exponent) in enumerate(zip(offsets, exponents, strict=True), start=1):
        scale = code.bitcast(code.shl(larger(code.add(exponent, bias), _INTS(0)), _INTS(23)), _FLOATS)
        product = code.fmul(spread(code.read(row, F32, offset)), code.read(columns, _FLOATS, offset))
        word = code.add(word, code.fptosi(code.fmul(product, scale), _INTS))
        if count % _TERMS_IN_A_WORD == 0:
            total, word = code.fadd(total, code.sitofp(word, _DOUBLES)), _INTS(0)
    exact = code.bitcast(code.fmul(total, power_of_two(code.sub(_INTS(0), scaling))), _LONGS)
    # The exponent of a normal float32 is one of 254, from -126 up.
    place = code.sub(code.and_(code.lshr(exact, _LONGS(52)), _LONGS(2047)), _LONGS(1023 - 126))
    is_plain = code.or_(code.icmp_unsigned("<", place, _LONGS(254)), code.icmp_unsigned("==", exact, _LONGS(0)))
    are_plain = code.external("llvm.vector.reduce.and.v8i1", I1, is_plain)
    dropped = code.zext(code.sub(I32(52), code.intrinsic("umin", kept, I32(23))), I64)
    truncated = code.bitcast(code.and_(exact, spread(code.shl(I64(-1), dropped))), _DOUBLES)
    code.write(sums, code.select(are_plain, code.bitcast(code.fptrunc(truncated, _FLOATS), _INTS), old))
    return code.zext(are_plain, I32)

"""An IR builder that also knows the runtime's records and functions."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir

from ..runtime.layout import field_of

Value: TypeAlias = Any
IrType: TypeAlias = Any

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
POINTER = ir.PointerType()
VOID = ir.VoidType()


def width_of(kind: IrType) -> int:
    return int(kind.width) if isinstance(kind, ir.IntType) else {F32: 32, F64: 64}[kind]


def zeroed_words(module: ir.Module, name: str, count: int) -> Value:
    """A pointer to an array of i64 that lies beside the module's code."""
    array = ir.GlobalVariable(module, ir.ArrayType(I64, count), name)
    array.initializer, array.linkage, array.type = ir.Constant(array.value_type, None), "dso_local", POINTER
    return array


class Code(ir.IRBuilder):  # type: ignore[misc]
    def resize(self, value: Value, bits: int, *, signed: bool = False) -> Value:
        """Truncate or extend an integer."""
        if value.type.width >= bits:
            return self.trunc(value, ir.IntType(bits))
        return (self.sext if signed else self.zext)(value, ir.IntType(bits))

    def bits_of(self, value: Value) -> Value:
        return self.bitcast(value, ir.IntType(width_of(value.type)))

    def split(self, value: Value, count: int) -> list[Value]:
        """Cut an integer into equal parts, the lowest first."""
        bits = value.type.width // count
        shifted = [self.lshr(value, value.type(bits * part)) if part else value for part in range(count)]
        return [self.resize(part, bits) for part in shifted]

    def join(self, parts: list[Value]) -> Value:
        """The inverse of `split`."""
        bits = parts[0].type.width
        whole = self.resize(parts[0], bits * len(parts))
        for place, part in enumerate(parts[1:], start=1):
            whole = self.or_(whole, self.shl(self.zext(part, whole.type), whole.type(bits * place)))
        return whole

    def nonzero(self, value: Value) -> Value:
        return self.icmp_unsigned("!=", value, value.type(0))

    def at(self, pointer: Value, offset: int | Value) -> Value:
        """Add bytes to a pointer."""
        if isinstance(offset, int):
            return self.gep(pointer, [I64(offset)], source_etype=I8) if offset else pointer
        return self.gep(pointer, [self.resize(offset, 64)], source_etype=I8)

    def read(self, pointer: Value, kind: IrType, offset: int | Value = 0) -> Value:
        return self.load(self.at(pointer, offset), typ=kind, align=1)

    def write(self, pointer: Value, value: Value, offset: int | Value = 0) -> None:
        self.store(value, self.at(pointer, offset), align=1)

    def reserve(self, size: int) -> Value:
        """Scratch bytes on the host's stack. They do not outlast a pause."""
        resume = self.block
        self.position_at_start(self.function.entry_basic_block)
        memory = self.alloca(ir.ArrayType(I8, size))
        memory.type, memory.align = POINTER, 16
        self.position_at_end(resume)
        return memory

    def field(self, record: Value, path: str) -> Value:
        """Point to a field of a record of layout.h, such as "Thread.fuel"."""
        return self.at(record, field_of(path)[0])

    def get(self, record: Value, path: str, index: int = 0) -> Value:
        offset, kind = field_of(path)
        size = ctypes.sizeof(kind)
        return self.read(record, POINTER if kind is ctypes.c_void_p else ir.IntType(8 * size), offset + index * size)

    def set(self, record: Value, path: str, value: int | Value) -> None:
        offset, kind = field_of(path)
        bits = 8 * ctypes.sizeof(kind)
        self.write(record, ir.IntType(bits)(value) if isinstance(value, int) else self.resize(value, bits), offset)

    def external(self, name: str, result: IrType, *arguments: Value) -> Value:
        """Call a function of the runtime or of the C library, or an LLVM intrinsic by its full name."""
        function = self.module.globals.get(name)
        if function is None:
            function = ir.Function(self.module, ir.FunctionType(result, [value.type for value in arguments]), name)
            function.attributes.add("nounwind")
        return self.call(function, arguments)

    def intrinsic(self, name: str, first: Value, *others: Value) -> Value:
        """Call an intrinsic, such as "fma" or "umin", whose result has the type of its first argument."""
        return self.external(f"llvm.{name}.{first.type.intrinsic_name}", first.type, first, *others)

    def copy(self, target: Value, source: Value, size: int) -> None:
        self.external("llvm.memcpy.p0.p0.i64", VOID, target, source, I64(size), I1(0))

    def fill(self, target: Value, byte: int, size: int) -> None:
        self.external("llvm.memset.p0.i64", VOID, target, I8(byte), I64(size), I1(0))

    def require(self, condition: Value, otherwise: Value) -> None:
        """Go on if the condition holds, as it nearly always does. If not, jump to that block."""
        following = self.append_basic_block()
        self.cbranch(condition, following, otherwise).set_weights([1000, 1])
        self.position_at_end(following)

    @contextmanager
    def when(self, condition: Value, *, likely: bool | None = None) -> Iterator[None]:
        """Like `if_then`, whose block names grow with each use."""
        body, after = self.append_basic_block(), self.append_basic_block()
        branch = self.cbranch(condition, body, after)
        if likely is not None:
            branch.set_weights([1000, 1] if likely else [1, 1000])
        self.position_at_end(body)
        yield
        if not self.block.is_terminated:
            self.branch(after)
        self.position_at_end(after)

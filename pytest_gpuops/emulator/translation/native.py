"""Translates the runtime's own PTX into plain host functions: no checks, no pauses, real pointers."""

from llvmlite import ir

from ...ptx.syntax import Function, Group, Name, Unit, Variable
from ..analysis.flow import BasicBlock, Flow
from ..instructions import VALUE_INSTRUCTIONS
from . import vectors
from .code import I1, I32, I64, POINTER, VOID, Code, Value
from .function import FunctionTranslator
from .operation import U64, Operation
from .registers import Registers
from .sites import Sites

_EXPORTED = "gpuops_"


def translate_runtime(unit: Unit) -> ir.Module:
    module = ir.Module()
    for function in unit.functions.values():
        if function.defined:
            result = ir.IntType(8 * function.results[0].size) if function.results else VOID
            signature = ir.FunctionType(result, [ir.IntType(8 * parameter.size) for parameter in function.parameters])
            declared = ir.Function(module, signature, function.name)
            declared.attributes.add("nounwind")
            declared.attributes.add("noinline")  # NVRTC has already inlined all that it should
            declared.linkage = "" if function.name.startswith(_EXPORTED) else "internal"
    for function in unit.functions.values():
        if function.defined:
            _NativeFunction(module, function, Sites(unit.files)).translate_blocks()
    return module


class _NativeOperation(Operation):
    variables: dict[Variable, Value]

    def symbol(self, symbol: Name | Variable) -> Value:
        if symbol not in self.variables:
            raise self.refuse("global variables or special registers in its runtime")
        return self.code.ptrtoint(self.variables[symbol], I64)

    def pointer(self, position: int) -> Value:
        self.take("param", "local", "global")
        address = self.instruction.address
        if address and address.base in self.variables:
            self.operand(position)
            return self.code.at(self.variables[address.base], address.offset)
        return self.code.inttoptr(self.read(position, U64), POINTER)


class _NativeFunction(FunctionTranslator):
    def __init__(self, module: ir.Module, function: Function, sites: Sites) -> None:
        declared = module.globals[function.name]
        code = Code(declared.append_basic_block())
        flow = Flow(function)
        super().__init__(code, flow, Registers(code, flow, self._slot))
        self._function = function
        self._sites = sites
        self._slots: dict[int, Value] = {}
        self._variables = {
            variable: code.reserve(variable.size)
            for variable in (*function.results, *function.parameters, *function.variables)
        }
        for parameter, argument in zip(function.parameters, declared.args, strict=True):
            code.write(self._variables[parameter], argument)
        code.branch(self.labels[flow.blocks[0]])

    def _slot(self, offset: int) -> Value:
        if offset not in self._slots:
            self._slots[offset] = self.code.reserve(16)
        return self._slots[offset]

    def operation(self, block: BasicBlock, position: int) -> _NativeOperation:
        op = _NativeOperation(block.instructions[position], self.code, self.registers, self._sites)
        op.variables = self._variables
        return op

    def execute(self, block: BasicBlock, position: int) -> None:
        op = self.operation(block, position)
        own = {"ld": self._load, "st": self._store, "cvta": self._cvta, "call": self._call, "ret": self._return}
        handler = own.get(op.opcode) or VALUE_INSTRUCTIONS.find(op)
        if handler is None:
            raise op.refuse()
        handler(op)
        op.finish()

    def _load(self, op: _NativeOperation) -> None:
        op.take("v2", "v4")
        kind = op.take_type()
        pointer = op.pointer(1)
        for place, item in enumerate(op.items(0)):
            op.write(item, self.code.read(pointer, ir.IntType(kind.bits), place * kind.size), signed=kind.signed)

    def _store(self, op: _NativeOperation) -> None:
        op.take("v2", "v4")
        kind = op.take_type()
        pointer = op.pointer(0)
        for place, item in enumerate(op.items(1)):
            self.code.write(pointer, op.read(item, kind), place * kind.size)

    def _cvta(self, op: _NativeOperation) -> None:
        op.take("to")
        op.require("local", "global")
        op.write(0, op.read(1, op.take_type()))

    def _return(self, op: _NativeOperation) -> None:
        if self._function.results:
            self.code.ret(self._contents(self._function.results[0]))
        else:
            self.code.ret_void()

    def _contents(self, variable: Variable) -> Value:
        return self.code.read(self._variables[variable], ir.IntType(8 * variable.size))

    def _call(self, op: _NativeOperation) -> None:
        op.take("uni")
        start = int(isinstance(op.operand(0), Group))
        results = [item for item in op.items(0) if isinstance(item, Variable)]
        name = op.operand(start)
        if not isinstance(name, Name):
            raise op.refuse("function pointers in its runtime")
        arguments = [self._contents(item) for item in op.items(start + 1) if isinstance(item, Variable)]
        result = self._invoke(name.text, ir.IntType(8 * results[0].size) if results else VOID, arguments)
        if results:
            self.code.write(self._variables[results[0]], result)

    def _invoke(self, name: str, result: ir.Type, arguments: list[Value]) -> Value:
        code = self.code
        if name == "host_lowest_bit":
            return code.intrinsic("cttz", arguments[0], I1(0))
        if name.startswith("host_add_products_"):
            return vectors.add_products(code, int(name.rpartition("_")[2]), *arguments)
        if name == "host_split_floats":
            return vectors.split_floats(code, *arguments)
        if name == "host_resume":
            entry, thread, frames = arguments
            signature = ir.FunctionType(I32, [I64, I64, I32])
            return code.call(code.inttoptr(entry, signature.as_pointer()), [thread, frames, I32(0)])
        return code.external(name.removeprefix("host_"), result, *arguments)

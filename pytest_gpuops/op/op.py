"""`Op`: kernels, declared once, that any framework can call and differentiate."""

import inspect
import pickle
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..spec.sizes import Bounds, DimensionRule
from ..spec.tensor import Tensor
from .definition import Definition, by_key
from .dispatch import binding_for, torch_binding
from .implementation import Implementation
from .schema import Schema, Static


class Op:
    """A function of NumPy, CuPy, TensorFlow, PyTorch or JAX arrays that answers in kind, differentiably.

    Arrays are declared with `tensor(...)`, or with a shape string that takes the first float input's dtype.

    inputs, outputs: the arguments and results, in order.
    cuda, cpu: the code. Without `cpu`, or without a host compiler, CPU arrays run `cuda` on the emulator.
    reference: the same function in NumPy, for `check_op(op)`.
    saved: arrays that the forward pass fills for the backward pass.
    scratch: arrays that live for one pass.
    zeroed: the names of the arrays that must start as zeros. All others start uninitialised.
    derived: sizes computed from other sizes, static arguments and the inputs' `.shape`, `.size` and `.dtype`.
    dims, ranks: the sizes and ranks that the op accepts, as for `check_op`. An upper bound may be None.
    static: keyword arguments that are not arrays, with their defaults.
    no_gradient: float inputs that count as constants.
    elementwise: each output element depends only on the same element of the inputs, so a batch is one launch.
    deterministic: the same inputs give the same bits.
    """

    # Keeps TensorFlow's AutoGraph from rewriting our source.
    autograph_info__ = None

    def __init__(
        self,
        name: str,
        *,
        inputs: Mapping[str, Tensor | str],
        outputs: Mapping[str, Tensor | str],
        cuda: Implementation,
        cpu: Implementation | None = None,
        reference: Callable[..., Any] | None = None,
        saved: Mapping[str, Tensor | str] | None = None,
        scratch: Mapping[str, Tensor | str] | None = None,
        zeroed: Sequence[str] = (),
        derived: Mapping[str, Callable[..., int]] | None = None,
        dims: Mapping[str, DimensionRule] | None = None,
        ranks: Bounds | None = None,
        static: Mapping[str, Static] | None = None,
        no_gradient: Sequence[str] = (),
        elementwise: bool = False,
        deterministic: bool = False,
    ) -> None:
        schema = Schema(
            name,
            arrays={"inputs": inputs, "outputs": outputs, "saved": saved or {}, "scratch": scratch or {}},
            dims=dims or {},
            ranks=ranks,
            derived=derived or {},
            static=static or {},
            no_gradient=no_gradient,
        )
        self._definition = Definition(
            schema,
            cuda=cuda,
            cpu=cpu,
            reference=reference,
            zeroed=zeroed,
            elementwise=elementwise,
            deterministic=deterministic,
        )
        self._key, self._input_count = self._definition.key, len(schema.inputs)
        self.__name__ = self.__qualname__ = name
        self.__module__ = sys._getframe(1).f_globals.get("__name__", "__main__")
        self.__signature__ = _signature(schema)

    def __call__(self, /, *arrays: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            _allow_in_graph()
            return _call_by_key(self._key, *arrays, **keywords)
        if not keywords and len(arrays) == self._input_count:
            for applies, run in self._definition.shortcuts:
                if applies(*arrays) and (outputs := run(arrays)):
                    return outputs[0] if len(outputs) == 1 else tuple(outputs)
        return _call(self._definition, arrays, keywords)

    def torch_operator(self) -> Any:
        """The registered PyTorch operator, for `torch.library.opcheck` and the like."""
        return torch_binding().public_operator(self._definition)

    def __repr__(self) -> str:
        return f"<op {self.__name__}{self.__signature__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle as a function does: as the name of a module's variable, whatever that is called."""
        for module in (self.__module__, *sys.modules):
            namespace = getattr(sys.modules.get(module), "__dict__", {})
            # "_" is an interactive session's last result, which another process will not have.
            if names := [name for name, value in list(namespace.items()) if value is self and name != "_"]:
                return names[0] if module == self.__module__ else (pkgutil.resolve_name, (f"{module}:{names[0]}",))
        raise pickle.PicklingError(
            f"The op {self.__name__} cannot be pickled, since no module has it as a variable. "
            f"Define it at the top level of a module, as in `{self.__name__} = Op(...)`."
        )

    def __copy__(self) -> "Op":
        return self

    def __deepcopy__(self, memo: object) -> "Op":
        return self


def definition_of(op: Op) -> Definition:
    return op._definition


def _call(definition: Definition, arrays: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
    __tracebackhide__ = True
    if keywords or len(arrays) != len(definition.schema.inputs):
        arrays, static = definition.schema.bind(arrays, keywords)
    else:
        static = definition.defaults
    outputs = binding_for(definition, arrays).call(definition, arrays, static)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _call_by_key(key: str, /, *arrays: Any, **keywords: Any) -> Any:
    specialised = torch_binding().specialised
    return _call(by_key[key], arrays, {name: specialised(value) for name, value in keywords.items()})


def _allow_in_graph() -> None:
    """Dynamo then records the call whole, and PyTorch's later tracers run it as they would run eager code."""
    sys.modules["torch"].compiler.allow_in_graph(_call_by_key)


# What torch.compiler.assume_constant_result does, without importing PyTorch: Dynamo runs it instead of tracing it.
_allow_in_graph._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _signature(schema: Schema) -> inspect.Signature:
    parameter = inspect.Parameter
    inputs = [parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in schema.inputs]
    static = [parameter(name, parameter.KEYWORD_ONLY, default=default) for name, default in schema.static.items()]
    return inspect.Signature(inputs + static)

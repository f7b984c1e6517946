"""Every private name of PyTorch that ops and checks use, each with what to do in a release that lacks it.

Most are here for speed: the public ways cost more than a small kernel does. Their fallbacks are slower and give the
same results. Where there is no safe fallback, the feature that needs the name is refused.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import torch

from ...errors import Unsupported
from .. import cuda_emulation


def _find(path: str) -> Any:
    try:
        return attrgetter(path)(torch)
    except AttributeError:
        return None


def _refusal(path: str, feature: str) -> Callable[..., Any]:
    def refuse(*arguments: Any) -> Any:
        raise Unsupported(
            f"PyTorch {torch.__version__} has no torch.{path}, which {feature} needs. "
            "Upgrade pytest-gpuops, or install an earlier PyTorch."
        )

    return refuse


# Where one of these four is missing, it says that something may be watching. The op is then called as an operator.
is_transformed: Callable[[], bool] = _find("_C._are_functorch_transforms_active") or (lambda: True)
dispatch_modes: Callable[[], int] = _find("_C._len_torch_dispatch_stack") or (lambda: 1)
has_storage: Callable[[Any], bool] = _find("_C._has_storage") or (lambda tensor: False)
_is_included, _PRE_DISPATCH = _find("_C._dispatch_tls_is_dispatch_key_included"), _find("_C.DispatchKey.PreDispatch")
is_exporting: Callable[[], bool] = (
    partial(_is_included, _PRE_DISPATCH) if _is_included and _PRE_DISPATCH is not None else lambda: True
)

is_jit_tracing: Callable[[], Any] = _find("_C._get_tracing_state") or _find("jit.is_tracing") or (lambda: False)
any_requires_grad: Callable[..., bool] = _find("_C._any_requires_grad") or (
    lambda *tensors: any(tensor.requires_grad for tensor in tensors)
)
# Some of autograd's zeros have no memory behind them.
is_zero_tensor: Callable[[Any], bool] = _find("Tensor._is_zerotensor") or (
    lambda tensor: tensor.layout == torch.strided and tensor.numel() > 0 and not tensor.data_ptr()
)
is_functional: Callable[[Any], bool] = _find("_is_functional_tensor") or (lambda tensor: True)
# The public way imports Inductor, which takes seconds.
set_deterministic: Callable[..., None] = _find("_C._set_deterministic_algorithms") or torch.use_deterministic_algorithms

# Without it, a reference's operations are not rounded one by one, which only makes a check stricter.
DispatchMode: Any = _find("utils._python_dispatch.TorchDispatchMode") or object
# The node that `once_differentiable` leaves in the graph. Only `Tensor.backward` would run into it and raise.
ERROR_NODE = "torch::autograd::Error"

_LEVEL, _ENABLED = "autograd.forward_ad._current_level", "_C._is_fwd_grad_enabled"
_forward_ad = torch.autograd.forward_ad
# Without it, an op could give a tangent of zero in silence.
in_forward_mode: Callable[[], bool] = (
    _refusal(_LEVEL, "an Op") if _find(_LEVEL) is None else lambda: _forward_ad._current_level >= 0
)
records_tangents: Callable[[], bool] = _find(_ENABLED) or _refusal(_ENABLED, "an Op inside forward-mode code")


def current_stream_getter() -> Callable[[int], int]:
    """Gives the raw stream of a GPU. Inductor's way makes no Stream object; CPU builds lack it."""
    return _find("_C._cuda_getCurrentRawStream") or (lambda gpu: torch.cuda.current_stream(gpu).cuda_stream)


def quick_empty(device_type: str) -> Callable[..., Any] | None:
    """Inductor's allocator, which takes a shape, strides and a dtype. It knows only the current GPU."""
    if device_type == "cuda" and cuda_emulation.is_on():
        return None  # A CPU build has that function, but it only raises.
    return _find(f"_C._dynamo.guards._empty_strided_{device_type}")  # type: ignore[no-any-return]


def likeness_test(tensors: Sequence[Any]) -> Callable[..., bool] | None:
    """Dynamo's test of whether other tensors have the same type, layout, shape, dtype, device and `requires_grad`.

    It also fails if `is_jit_tracing` or `is_exporting` has changed, and if one tensor is passed twice.
    """
    guards = _find("_C._dynamo.guards.TensorGuards")
    sizes, strides = [list(x.shape) for x in tensors], [list(x.stride()) for x in tensors]
    with suppress(TypeError):  # It is missing, or takes other arguments.
        return guards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check  # type: ignore[no-any-return]
    return None


def forget_compilations(function: Callable[..., Any]) -> None:
    """Dynamo allows each piece of code only a few compilations."""
    if reset_code := _find("_dynamo.reset_code"):
        reset_code(function.__code__)
    else:
        torch.compiler.reset()


@cache
def remember_factories() -> None:
    """`with torch.device(...)` lists `torch.empty` and its like on first use. Call this before replacing one."""
    with suppress(ImportError, AttributeError):
        import_module("torch.utils._device")._device_constructors()


def version_of(tensor: Any) -> int | None:
    """It grows with each change that PyTorch makes in place. None if such changes are not counted."""
    return None if tensor.is_inference() else getattr(tensor, "_version", None)


@cache
def _triton_support() -> Any:
    with suppress(ImportError):
        return import_module("torch.utils._triton")
    return None


@contextmanager
def dynamo_knowing_triton() -> Iterator[None]:
    """With no GPU, Dynamo does not recognise a Triton kernel, and fails as it traces into the launch."""
    module, is_open = _triton_support(), True
    if (real := getattr(module, "has_triton", None)) is not None:
        module.has_triton = lambda: is_open or real()  # A module that is imported meanwhile keeps this.
    try:
        yield
    finally:
        is_open = False
        if real is not None:
            module.has_triton = real

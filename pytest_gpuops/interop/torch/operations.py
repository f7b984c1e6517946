"""Steps in after each operation of a PyTorch function, those of its backward pass included."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..adapter import Change
from .internals import DispatchMode, is_zero_tensor


def changing_each_result(function: Callable[..., Any], change: Change) -> Callable[..., Any]:
    class Changing(DispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
        ) -> Any:
            returned = operator(*args, **(kwargs or {}))
            for result in () if operator.is_view else returned if isinstance(returned, tuple | list) else [returned]:
                # A zero tensor, such as the derivative of sign(), has no memory, and reading it here would crash.
                if isinstance(result, torch.Tensor) and result.dtype == torch.float64 and not is_zero_tensor(result):
                    result.copy_(change(torch, result))  # In place, as the operation may have been.
            return returned

    def run(*arguments: Any) -> Any:
        with Changing():
            return function(*arguments)

    return run

"""What the parts of this package share: the target, and the session that is open."""

import re
from contextlib import ExitStack
from dataclasses import dataclass, field

from ...devices import Device
from ...settings import settings

# The newest target for which Triton makes no asynchronous code, whose emulation is slower. It has every dtype.
DEFAULT_CAPABILITY = 89


def target_capability() -> int:
    """Triton's target on the emulator, such as 80: the newest of `gpuops_archs` up to sm_90, as for CUDA sources."""
    wanted = sorted(int(re.sub(r"\D", "", arch)) for arch in settings.archs)
    return max((each for each in wanted if each <= 90), default=wanted[0] if wanted else DEFAULT_CAPABILITY)


@dataclass
class Session:
    """One call of the op under a check, or the whole run on PyTorch's emulated `cuda` device."""

    device: Device
    in_check: bool
    launches: int = 0
    # If an input's rows lie 2**31 elements apart in all, their number.
    far_rows: int = 0
    # And which of the call's tensors that is, counted from 1.
    far_input: int = 0
    # Where the garbage came from that kernels have stored in tensors.
    garbage_origins: list[str] = field(default_factory=list)


# The innermost comes last. Not a context variable, since autograd runs a backward pass on a thread of its own.
open_sessions: list[Session] = []


def replace(stack: ExitStack, owner: object, name: str, value: object) -> None:
    """Set an attribute until `stack` is closed."""
    stack.callback(setattr, owner, name, vars(owner)[name])
    setattr(owner, name, value)

"""How a kernel is launched, in the form that every layer passes on."""

from typing import NamedTuple

Dim3 = tuple[int, int, int]


class LaunchConfig(NamedTuple):
    grid: Dim3
    block: Dim3
    shared: int = 0
    """Bytes of dynamic shared memory."""
    cluster: Dim3 | None = None
    """None leaves it to the kernel's own `__cluster_dims__`, if it has any."""
    cooperative: bool = False

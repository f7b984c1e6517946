"""Clusters and cooperative launches, and CUDA's limits on them. The same rules hold on both devices."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..errors import LaunchFailure, Unsupported
from ..spec.launch import Dim3, LaunchConfig
from .backend import DeviceInfo, Function

_PORTABLE_CLUSTER_BLOCKS = 8
# The emulator reports few multiprocessors, but holds as many blocks at once as an H100 does.
_EMULATED_MULTIPROCESSORS = 132
_WARPS_PER_MULTIPROCESSOR = {(7, 5): 32, (8, 6): 48, (8, 7): 48, (8, 9): 48, (11, 0): 48, (12, 0): 48, (12, 1): 48}


@dataclass(frozen=True)
class ClusterDemands:
    """What a kernel declares, with `__cluster_dims__` or the third argument of `__launch_bounds__`."""

    extents: Dim3 | None = None
    is_required: bool = False
    most_blocks: int | None = None

    @classmethod
    def from_directives(cls, directives: Mapping[str, Sequence[int]]) -> "ClusterDemands":
        x, y, z = (*directives.get("reqnctapercluster", [0]), 1, 1)[:3]
        most_blocks = next(iter(directives.get("maxclusterrank", ())), None)
        return cls((x, y, z) if x else None, "explicitcluster" in directives, most_blocks)


def check_cluster(name: str, config: LaunchConfig, demands: ClusterDemands, info: DeviceInfo) -> None:
    """Raise `LaunchFailure` if CUDA would refuse to cut the grid into these clusters, or into the kernel's own."""
    grid, extents = config.grid, config.cluster or demands.extents
    if extents is None:
        if demands.is_required:
            raise LaunchFailure("launch", f"{name} is declared with __cluster_dims__(), so its launch needs cluster=.")
        return
    if info.compute_capability < (9, 0):
        raise Unsupported(f"Clusters of blocks need compute capability 9.0, which {info.name} lacks.")
    limit = _PORTABLE_CLUSTER_BLOCKS
    start, blocks = f"The cluster {extents} of {name}", math.prod(extents)
    if demands.extents not in (None, extents):
        problem = f"{start} differs from its __cluster_dims__{demands.extents}. Leave cluster= out."
    elif blocks < 1:
        problem = f"{start} has no blocks. Each of its sizes must be at least 1."
    elif blocks > min(limit, demands.most_blocks or limit):
        most, cause = (limit, "CUDA") if blocks > limit else (demands.most_blocks, "its __launch_bounds__")
        problem = f"{start} has {blocks} blocks, past the limit of {most} set by {cause}. Use a smaller cluster."
    elif any(map(operator.mod, grid, extents)):
        problem = f"{start} does not divide the grid {grid}. Round each size of the grid up to a multiple."
    else:
        return
    raise LaunchFailure("launch", problem)


def check_cooperative(name: str, config: LaunchConfig, function: Function, info: DeviceInfo) -> None:
    """Raise `LaunchFailure` unless all the blocks can be resident at once."""
    grid, threads = config.grid, math.prod(config.block)
    capacity = _WARPS_PER_MULTIPROCESSOR.get(info.compute_capability, 64)
    warps = math.ceil(threads / 32)
    try:
        each = round(function.occupancy(threads, config.shared) * capacity / warps)
    except Unsupported:  # PTX alone does not show the registers
        each = min(32, capacity // warps)
    multiprocessors = _EMULATED_MULTIPROCESSORS if info.emulated else info.multiprocessors
    if math.prod(grid) > each * multiprocessors:
        where = "an H100, which the emulator follows," if info.emulated else info.name
        raise LaunchFailure(
            "launch",
            f"The cooperative grid {grid} of {name} has {math.prod(grid)} blocks, but {where} holds only "
            f"{each * multiprocessors} of them at once ({each} on each of {multiprocessors} multiprocessors). "
            "Use a smaller grid, and loop in the kernel.",
        )

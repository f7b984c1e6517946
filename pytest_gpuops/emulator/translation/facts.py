"""What a launch needs to know about translated code."""

from dataclasses import dataclass

ENTRY = "kernel"
COUNTERS = "counters"
CONSTANTS = "constants"
# For registers, and again for local memory. A GPU's whole stack is 1 KiB unless the host raises it.
RECURSION_BYTES = 16 * 1024


@dataclass(frozen=True)
class KernelFacts:
    """Cached with the code, as JSON."""

    sites: list[str]
    site_lines: list[list[tuple[str, int]]]
    own_frame_bytes: int
    frame_bytes: int
    local_bytes: int
    steering_offsets: list[int]
    steered_by_memory: bool
    takes_parameter_address: bool
    stores_anywhere: bool
    # Otherwise, stores go only through the pointers at these offsets of the parameters, and to these variables.
    stored_parameters: list[int]
    stored_variables: list[int]
    # For each of the kernel's counters, how many instructions one count stands for.
    counter_weights: list[int]
    # For each file: each line with the counters of its blocks, and each branch's line, block counter and jump counter.
    lines: dict[str, list[tuple[int, list[int]]]]
    branches: dict[str, list[tuple[int, int, int]]]

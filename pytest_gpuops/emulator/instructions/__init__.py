"""The handlers that translate instructions, a module for each family."""

from . import (
    atomics,
    barriers,
    calls,
    compare,
    conversion,
    copies,
    floating,
    integer,
    logic,
    matrix_moves,
    mbarrier,
    memory,
    mma,
    moves,
    serial_mma,
    warp,
    wmma,
)
from .registry import THREAD_INSTRUCTIONS, VALUE_INSTRUCTIONS

__all__ = [
    "THREAD_INSTRUCTIONS",
    "VALUE_INSTRUCTIONS",
    "atomics",
    "barriers",
    "calls",
    "compare",
    "conversion",
    "copies",
    "floating",
    "integer",
    "logic",
    "matrix_moves",
    "mbarrier",
    "memory",
    "mma",
    "moves",
    "serial_mma",
    "warp",
    "wmma",
]

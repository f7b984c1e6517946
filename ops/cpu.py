"""What the ops' CPU kernels share: their build options and their number of threads."""

import os
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

# The kernels are built where they run, so they may use all that this processor has.
FLAGS = ["-march=native"]
# Elements, or multiplications, that take about as long as starting a thread.
_WORK_A_THREAD = 2**18


def threads_for(work: int) -> int:
    """Like PyTorch and NumPy's BLAS, this obeys OMP_NUM_THREADS."""
    if work < 2 * _WORK_A_THREAD:
        return 1
    chosen = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    available = int(chosen) if chosen.isdecimal() else len(os.sched_getaffinity(0))
    return max(1, min(available, work // _WORK_A_THREAD))

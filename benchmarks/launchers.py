"""What `kernels.host` costs: a cold build against nvcc's real one, a second run, and one call.

Run it with `python benchmarks/launchers.py [FILE FUNCTION ...]` on two idle cores. It uses a scratch cache and the
emulator. A build's time is the median of three, which take turns with nvcc's.
"""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pytest_gpuops import get_device, run_notes, runtime
from pytest_gpuops.compiler import toolkit

TESTS = Path(__file__).parent.parent / "tests" / "runtime"
CASES = {TESTS / "launchers.cu": "ops::twice", TESTS / "libraries.cu": "total"}
CALLS = 500
ROUNDS = 3


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    """With those of the compilers that were run."""


def clocks() -> Cost:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime)


def timed(work) -> Cost:
    start = clocks()
    work()
    return Cost(*(after - before for before, after in zip(start, clocks(), strict=True)))


def time_stand_in() -> Cost:
    return timed(runtime.load)


def time_lookup(file: Path, function: str, edition: int) -> tuple[Cost, float]:
    """For `load_kernels` and the host code together, and the number of builds. A new edition is cold."""
    device = get_device("emulator")
    runtime.load()
    with run_notes.collect() as entries:
        cost = timed(lambda: device.load_kernels(file, defines={"EDITION": edition}).host[function])
    return cost, entries["counts"].get(run_notes.MISSES, 0)


def time_calls() -> tuple[float, float]:
    device = get_device("emulator")
    kernels, x, y = device.load_kernels(TESTS / "launchers.cu"), device.zeros(64), device.zeros(64)
    calls = (
        lambda: kernels.host["twice"](x, y, 64, None),
        lambda: kernels["scale<float>"].launch(1, 64, x, y, 2, 64),
    )
    for call in calls:
        call()
    return tuple(timed(lambda call=call: [call() for _ in range(CALLS)]).cpu_seconds / CALLS for call in calls)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(file: Path, function: str, scratch: str) -> None:
    command = [toolkit.find_nvcc(), "-arch=sm_90", "-O2", "-w", "-c", file, "-o", f"{scratch}/real.o"]
    real, ours = [], []
    for edition in range(ROUNDS):
        real.append(timed(lambda: subprocess.run(command, check=True)))
        ours.append(in_new_process(time_lookup, file, function, edition)[0])
    real, ours = (Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in (real, ours))
    warm, builds = in_new_process(time_lookup, file, function, 0)
    print(
        f"{file.name}: nvcc {real.seconds:.1f} s; cold {ours.seconds:.1f} s "
        f"= {ours.seconds / real.seconds:.2f} x nvcc, with {ours.cpu_seconds / real.cpu_seconds:.2f} x its CPU time; "
        f"second run {warm.seconds:.2f} s with {builds:g} builds"
    )


def main(arguments: list[str]) -> None:
    cases = dict(zip(map(Path, arguments[::2]), arguments[1::2], strict=True)) or CASES
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GPUOPS_CACHE_DIR"] = scratch
        print(f"the stand-in, once for each machine: {in_new_process(time_stand_in).seconds:.1f} s")
        for file, function in cases.items():
            compare(file, function, scratch)
        launcher, kernel = in_new_process(time_calls)
        print(f"a call with one small launch: {launcher * 1e6:.0f} us, {launcher / kernel:.1f} x a launch from Python")


if __name__ == "__main__":
    main(sys.argv[1:])

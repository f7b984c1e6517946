"""How much a warm cache saves, and whether eight processes can share a cold one while some are killed.

Run it with `python benchmarks/cache.py`. It uses a scratch cache and the emulator.
"""

import multiprocessing
import os
import random
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from gpuops_examples.tiles import KERNELS
from pytest_gpuops.devices import get_device

SPAWN = multiprocessing.get_context("spawn")
SMALL = "__global__ void fill(float* out) { out[threadIdx.x] = VALUE; }\n"
WITH_HOST_CODE = SMALL + "int main() { fill<<<1, 1>>>(nullptr); }\n"
CASES = {
    "a one-line kernel": ("fill", {"source": SMALL, "defines": {"VALUE": 1}}),
    "relu.cu, one instance": ("relu<float>", {"path": KERNELS / "relu.cu"}),
    "host code, through nvcc": ("fill", {"source": WITH_HOST_CODE, "defines": {"VALUE": 1}}),
    "relu.cpp": ("relu_float32", {"path": KERNELS / "relu.cpp"}),
}
WARM_RUNS = 3
PROCESSES, KILLED, KERNELS_EACH = 8, 4, 6


def cpu_seconds() -> float:
    """With those of the compilers that were run. Unlike wall time, other work on the machine does not move it."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def time_load(name: str, options: dict) -> tuple[float, float]:
    """For `load_kernels`, and for that with the lookup, which instantiates a template and parses the PTX."""
    device = get_device("emulator")
    start = cpu_seconds()
    kernels = device.load_kernels(**options)
    loaded = cpu_seconds()
    kernels[name]
    return loaded - start, cpu_seconds() - start


def in_new_process(name: str, options: dict) -> tuple[float, float]:
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(time_load, name, options).result()


def compare_cold_with_warm() -> None:
    print(f"{'CPU time in a new process':<26}{'load: cold / warm':>32}{'with the lookup':>32}")
    for title, case in CASES.items():
        cold = in_new_process(*case)
        warm = map(statistics.median, zip(*(in_new_process(*case) for _ in range(WARM_RUNS)), strict=True))
        cells = (
            f"{slow * 1e3:.0f} / {fast * 1e3:.1f} ms = {slow / fast:.0f}" for slow, fast in zip(cold, warm, strict=True)
        )
        print(f"{title:<26}" + "".join(f"{cell:>32}" for cell in cells))


def load_and_verify(seed: int, started=None) -> None:
    device = get_device("emulator")
    if started:
        started.wait()
    for value in random.Random(seed).sample(range(KERNELS_EACH), KERNELS_EACH):
        out = device.empty(32)
        device.load_kernels(source=SMALL, defines={"VALUE": value})["fill"].launch(1, 32, out)
        if not (out.numpy() == value).all():
            sys.exit(f"The kernel for {value} wrote {out.numpy()}.")


def share_a_cold_cache() -> bool:
    started, chance = SPAWN.Barrier(PROCESSES + 1), random.Random(0)
    workers = [SPAWN.Process(target=load_and_verify, args=(seed, started)) for seed in range(PROCESSES)]
    for worker in workers:
        worker.start()
    started.wait()
    for victim in chance.sample(workers, KILLED):
        time.sleep(chance.uniform(0, 1))
        victim.kill()
    for worker in workers:
        worker.join()
    load_and_verify(PROCESSES)
    right, killed = (sum(worker.exitcode == code for worker in workers) for code in (0, -9))
    print(
        f"\n{PROCESSES} processes on a cold cache: {killed} killed, {right} got right kernels, and so did a later one."
    )
    return right + killed == PROCESSES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # Killed workers cannot remove their scratch folders, so those go here too.
        os.environ.update(GPUOPS_CACHE_DIR=str(Path(scratch, "timed")), TMPDIR=scratch)
        compare_cold_with_warm()
        os.environ["GPUOPS_CACHE_DIR"] = str(Path(scratch, "shared"))
        sys.exit(not share_a_cold_cache())

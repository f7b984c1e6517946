"""The three ops' CPU kernels against NumPy and PyTorch, in float32. Run it with `python benchmarks/cpu_kernels.py`."""

import os
import time
from collections.abc import Callable

import numpy as np
import torch

from gpuops_examples import custom_relu, dense_outer, foo

SIZE = 2**24
ROUNDS = 25


def best_times(variants: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The variants take turns, so that other work on the machine disturbs all alike."""
    times: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(ROUNDS):
        for name, run in variants.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: min(seconds) for name, seconds in times.items()}


def compare(title: str, op: Callable, peers: dict[str, Callable], *arrays: np.ndarray) -> None:
    exact = peers["NumPy"](*(array.astype(np.float64) for array in arrays))
    np.testing.assert_allclose(op(*arrays), exact, rtol=0, atol=1e-5 * np.abs(exact).max())
    tensors = [torch.from_numpy(array) for array in arrays]
    times = best_times(
        {
            "ours": lambda: op(*arrays),
            "NumPy": lambda: peers["NumPy"](*arrays),
            "PyTorch": lambda: peers["PyTorch"](*tensors),
        }
    )
    ratio = times["ours"] / min(times["NumPy"], times["PyTorch"])
    print(f"{title:<44}{''.join(f'{seconds * 1e3:>7.1f} ms' for seconds in times.values())}{ratio:>8.2f}")


def dense_outer_with(relu: Callable) -> Callable:
    def run(x, w1, bias, w2):
        squares = (relu(x @ w1 + bias) @ w2) ** 2
        return squares[:, :, None] * squares[:, None, :]

    return run


def main() -> None:
    generator = np.random.default_rng(0)
    a, b = generator.standard_normal((2, SIZE), np.float32)
    layers = [
        generator.standard_normal(shape, np.float32) / 8 for shape in ((256, 1024), (1024, 1024), 1024, (1024, 256))
    ]
    relus = {"NumPy": lambda x: np.maximum(x, 0), "PyTorch": torch.relu}
    title = f"Best of {ROUNDS}, {len(os.sched_getaffinity(0))} cores"
    print(f"{title:<44}{'ours':>10}{'NumPy':>10}{'PyTorch':>10}{'ratio':>8}")
    compare("ReLU, 2^24", custom_relu, relus, a)
    compare("foo, 2^24", foo, dict.fromkeys(relus, lambda a, b: (a * (b + 1)).sum()), a, b)
    peers = {name: dense_outer_with(relu) for name, relu in relus.items()}
    compare("dense_outer, batch 256, 1024 -> 1024 -> 256", dense_outer, peers, *layers)


if __name__ == "__main__":
    main()

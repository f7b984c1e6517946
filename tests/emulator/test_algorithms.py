import re
from pathlib import Path

import numpy as np
import pytest

from pytest_gpuops.errors import CheckFailure

X = np.random.default_rng(1).permutation(128).astype("float32")
EXPECTED = {
    "work_efficient_scan": (64, np.cumsum(X) - X),
    "bitonic_sort": (128, np.sort(X)),
    "double_buffered_sum": (64, np.full(128, X.sum())),
    "online_softmax": (64, np.exp(X - 127.0) / np.exp(X - 127.0).sum()),
    "running_maximum": (128, np.maximum.accumulate(X)),
    "compact_and_place": (64, np.sort(X)),
}
KERNELS = {
    match[1]: match[0]
    for match in re.finditer(
        r"__global__ void (\w+).*?\n}", Path(__file__).with_name("algorithms.cu").read_text(), re.S
    )
}
WITHOUT_A_BARRIER = {
    f"{name}_{place}": (name, text[: barrier.start()] + text[barrier.end() :])
    for name, text in KERNELS.items()
    for place, barrier in enumerate(re.finditer(r"__syncthreads\(\)", text))
}


@pytest.fixture(scope="module")
def mutants(emulator):
    sources = [text.replace(name, mutant) for mutant, (name, text) in WITHOUT_A_BARRIER.items()]
    return emulator.load_kernels(source="\n".join(sources))


@pytest.mark.parametrize("name", KERNELS)
def test_algorithm_is_right_and_quiet(either_suite, emulator, name):
    threads, expected = EXPECTED[name]
    result = either_suite.run(name, 1, threads, X, X.size, emulator.empty(X.size), shared=X.nbytes)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("mutant", WITHOUT_A_BARRIER)
def test_every_barrier_is_missed(mutants, emulator, mutant):
    threads, _ = EXPECTED[WITHOUT_A_BARRIER[mutant][0]]
    with pytest.raises(CheckFailure) as failure:
        mutants[mutant].launch(1, threads, emulator.array(X), X.size, emulator.empty(X.size), shared=X.nbytes)
    assert failure.value.kind == "race", str(failure.value)

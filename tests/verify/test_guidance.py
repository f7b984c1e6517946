"""A check reaches the sizes, values and alignments that the kernel's own comparisons single out."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

from pytest_gpuops import CheckFailure, tensor
from pytest_gpuops.verify import stages
from pytest_gpuops.verify.guidance.stage import Guidance

FLOATS = tensor("rows cols", low=-1, high=1)
INDICES = tensor("rows cols", "int32", low=0, high=100_000)
CASES = {
    "one_size": (FLOATS, {"cols": 2816}),
    "computed_size": (FLOATS, {"cols": 3341}),
    "two_sizes": (FLOATS, {"rows": 14, "cols": 80}),
    "product_of_sizes": (FLOATS, {"rows": 1, "cols": 1777}),
    "one_value": (FLOATS, {}),
    "narrow_interval": (FLOATS, {}),
    "scaled_threshold": (FLOATS, {}),
    "magic_index": (INDICES, {}),
    "hidden_index": (INDICES, {}),
}


@pytest.fixture
def kernels(load_kernels):
    return load_kernels(Path(__file__).with_name("guidance.cu"))


@pytest.fixture
def check_case(device, kernels, check_op):
    def run(name, faulty):
        def forward(x):
            y = device.empty(x.shape)
            kernels[f"{name}<{faulty}>"].launch((x.size + 63) // 64, 64, x, y, *x.shape)
            return y

        dims = {"rows": (1, 40), "cols": (1, 4000)}
        check_op(forward, lambda x: 2.0 * x, inputs={"x": CASES[name][0]}, dims=dims, max_elements=2**15)

    return run


@pytest.mark.parametrize("name", CASES)
def test_rare_condition_is_reached(check_case, name):
    with pytest.raises(CheckFailure) as failure:
        check_case(name, "true")
    assert failure.value.sizes.items() >= CASES[name][1].items()


@pytest.mark.parametrize("name", ["two_sizes", "narrow_interval"])
def test_guided_examples_pass_on_a_correct_kernel(check_case, name):
    check_case(name, "false")


def test_inputs_with_a_transform_or_a_computed_bound(check_op, device, kernels):
    def forward(x):
        y = device.empty(x.shape)
        kernels["magic_index<true>"].launch((x.size + 63) // 64, 64, x, y, *x.shape)
        return y

    options = {"dims": {"rows": (1, 3), "cols": (1, 50)}, "reference": lambda x: 2.0 * x}
    check_op(forward, inputs={"x": tensor("rows cols", "int32", low=0, high="2*cols")}, **options)
    with pytest.raises(CheckFailure, match=f"expected {2 * 31337}"):
        check_op(forward, inputs={"x": INDICES.map(np.sort)}, **options)


@pytest.mark.parametrize("seed", [0, 8])
def test_axis_grows_to_hold_a_magic_index(check_op, device, kernels, seed):
    def forward(x, _table):
        y = device.empty(x.shape)
        kernels["magic_index<true>"].launch((x.size + 63) // 64, 64, x, y, *x.shape)
        return y

    inputs = {"x": tensor("rows cols", "int32", high="vocab"), "table": tensor("vocab", "int8")}
    with pytest.raises(CheckFailure) as failure:
        check_op(
            forward,
            lambda x, _: 2.0 * x,
            seed=seed,
            inputs=inputs,
            dims={"rows": 2, "cols": (1, 9), "vocab": (1, 50_000)},
        )
    assert failure.value.sizes["vocab"] == 31338


def test_fault_is_missed_without_guidance(check_case, monkeypatch):
    monkeypatch.setattr(Guidance, "recipes", lambda _: iter(()))
    assert Guidance in stages.STAGES
    check_case("one_value", "true")


@pytest.fixture
def check_sum(device, kernels, check_op):
    def forward(name, a, b):
        y = device.empty(a.shape)
        kernels[name].launch((a.size + 127) // 128, 64, a, b, y, a.size)
        return y

    inputs = dict.fromkeys("ab", tensor("n", low=-1, high=1))
    return lambda name, **options: check_op(
        partial(forward, name), np.add, inputs=inputs, dims={"n": (1, 300)}, **options
    )


def test_kernel_that_tests_alignment_gets_offset_inputs(check_sum):
    check_sum("add_pairs<true>")
    with pytest.raises(CheckFailure, match=r"b \d element\(s\) past its alignment") as failure:
        check_sum("add_pairs<false>")
    assert failure.value.kind == "misaligned"


@pytest.mark.parametrize("divisor", [12, 17])
def test_alignment_test_by_a_division_gets_offset_inputs(device, check_sum, divisor):
    if not device.info.emulated:
        pytest.skip("the card's addresses have other remainders than the rehearsal's, so the fault could end its use")
    with pytest.raises(CheckFailure) as failure:
        check_sum(f"add_pairs_if_divisible<{divisor}>")
    assert failure.value.kind == "misaligned"


@pytest.mark.parametrize("name", ["add_pairs_if_divisible<24>", "add_pairs_if_divisible<0>", "add_twelves"])
def test_correct_kernel_that_divides_a_pointer_passes(check_sum, name):
    check_sum(name)


def test_no_offsets_where_alignment_is_a_stated_condition(check_sum):
    check_sum("add_pairs<false>", unaligned=False)
    check_sum("add_if_aligned")
    check_sum("add_if_divisible")

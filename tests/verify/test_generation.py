"""The examples stay inside the declared domain, and reach its corners on every run."""

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from pytest_gpuops import Unsupported, run_notes, tensor
from pytest_gpuops.strategies import arguments
from pytest_gpuops.verify.generate.examples import DEFAULT_RANKS, Domain
from pytest_gpuops.verify.generate.plan import DEFAULT_MAX_ELEMENTS, Planner
from pytest_gpuops.verify.generate.styles import STYLES, fill


def examples(inputs, dims=None, *, ranks=DEFAULT_RANKS, seed=0, max_elements=DEFAULT_MAX_ELEMENTS, unaligned=False):
    domain = Domain(inputs, dims, ranks)
    return [domain.build(recipe) for recipe in Planner(domain, max_elements).plan(seed, 5, unaligned=unaligned).recipes]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "uint8", "int64", "uint64"])
@pytest.mark.parametrize(
    ("low", "high"), [(-3, 7), (0, 1), (1, 1), (0.1, 100.1), (100, 101), (None, 5), (2, None), (-1e300, 1e300)]
)
def test_every_style_keeps_to_the_bounds(dtype, low, high):
    span = tensor("", dtype, low=low, high=high).span(np.dtype(dtype), {})
    rng = np.random.default_rng(0)
    for style in STYLES:
        for shape in ((), (1,), (0, 3), (3, 40)):
            values = fill(style, span, shape, rng)
            assert (values.shape, values.dtype, values.flags.c_contiguous) == (shape, dtype, True)
            numbers = values.astype(np.float64)
            assert np.isfinite(numbers).all(), style
            assert (numbers >= (-np.inf if low is None else low)).all(), style
            assert (numbers <= (np.inf if high is None else high)).all(), style


@pytest.mark.parametrize("seed", range(3))
def test_the_corners_come_on_every_seed(seed):
    inputs = {"x": tensor("rows cols", low=-7, high=9), "labels": tensor("rows", "int32", high="cols")}
    made = examples(inputs, {"rows": (1, 40), "cols": (2, 3000)}, seed=seed)
    shapes = {example.arguments["x"].shape for example in made}
    assert {(1, 2), (40, 3000)} <= shapes
    assert {2, 3, 31, 32, 33, 255, 256, 257, 1024, 1025, 2999, 3000} <= {cols for _, cols in shapes}
    assert all(rows <= 40 and 2 <= cols <= 3000 for rows, cols in shapes)
    assert min(example.arguments["x"].min() for example in made) == -7
    assert max(example.arguments["x"].max() for example in made) == 9
    assert {example.sizes["cols"] - example.arguments["labels"].max() for example in made} >= {1, 2}
    assert all(example.arguments["labels"].min() >= 0 for example in made)
    assert all(example.arguments["labels"].max() < example.sizes["cols"] for example in made)


def test_no_bounds_means_special_values_and_any_rank():
    made = [example.arguments for example in examples({"a": tensor("..."), "b": tensor("... 2")}, {"...": (0, 999)})]
    assert all(example["b"].shape == (*example["a"].shape, 2) for example in made)
    assert {example["a"].ndim for example in made} == {0, 1, 2, 3, 4}
    assert {0, 1, 999} <= {example["a"].size for example in made}
    values = np.concatenate([example["a"].ravel() for example in made])
    limits = np.finfo(np.float32)
    assert np.isnan(values).any()
    assert np.isin([np.inf, -np.inf, limits.max, limits.smallest_subnormal], values).all()


@pytest.mark.parametrize("ranks", [(0, 0), (2, 3)])
def test_ranks_are_bounded(ranks):
    made = examples({"x": tensor("...")}, {"...": (0, 99)}, ranks=ranks)
    assert {example.arguments["x"].ndim for example in made} == set(ranks)


def test_sizes_may_be_fixed_multiples_chosen_or_derived():
    dims = {"a": 3, "b": range(8, 129, 8), "c": {48, 5}, "d": lambda b: 2 * b, "e": lambda c: (1, c)}
    sizes = [example.sizes for example in examples({"x": tensor("a b c"), "y": tensor("d e")}, dims)]
    assert all(size["a"] == 3 and size["b"] % 8 == 0 and size["d"] == 2 * size["b"] for size in sizes)
    assert all(size["e"] <= size["c"] for size in sizes)
    assert {size["c"] for size in sizes} == {5, 48}
    assert {8, 128} <= {size["b"] for size in sizes}
    assert {1, 48} <= {size["e"] for size in sizes}


def test_inputs_with_one_list_of_dtypes_agree():
    spec = tensor("3", ["float16", "float64"])
    made = examples({"a": spec, "b": spec})
    pairs = {(example.arguments["a"].dtype.name, example.arguments["b"].dtype.name) for example in made}
    assert pairs == {("float16", "float16"), ("float64", "float64")}


def test_the_seed_decides_everything():
    def digest(seed):
        return [example.arguments["x"].tobytes() for example in examples({"x": tensor("n")}, {"n": (1, 9)}, seed=seed)]

    assert digest(1) == digest(1) != digest(2)


def test_pointers_are_offset_only_on_request():
    assert {example.offset for example in examples({"x": tensor("3")})} == {0}
    assert {example.offset for example in examples({"x": tensor("3")}, unaligned=True)} == {0, 1, 2, 3}


def test_large_fixed_shapes_get_fewer_examples_and_a_note():
    made = examples({"x": tensor("1000")}, max_elements=4000)
    assert len(made) == 12
    assert any("ran 12 of its" in note for note in run_notes.drain()["notes"])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(arguments({"x": tensor("rows cols", low=1, high=2), "axis": st.integers(0, 1)}, dims={"rows": (2, 4)}))
def test_the_exported_strategy_keeps_to_the_domain(drawn):
    assert drawn["axis"] in (0, 1)
    assert 2 <= len(drawn["x"]) <= 4
    assert 1 <= drawn["x"].min() <= drawn["x"].max() <= 2


def test_the_exported_strategy_shrinks():
    strategy = arguments({"x": tensor("n")})
    assert find(strategy, lambda drawn: drawn["x"].size > 4, settings=settings(derandomize=True))["x"].size == 5


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"shape": (3, 4)}, TypeError, r"\(3, 4\) is not a string"),
        ({"dtype": "float33"}, TypeError, "Cannot generate the dtype 'float33'"),
        ({"dtype": "datetime64"}, TypeError, "Cannot generate the dtype 'datetime64'"),
        ({"dtype": []}, ValueError, "list of dtypes is empty"),
        ({"low": 2, "high": 1}, ValueError, "No float32 lies between low=2 and high=1"),
        ({"dtype": "int32", "low": 0.2, "high": 0.8}, ValueError, "No int32 lies between"),
        ({"dtype": "float16", "low": 1e6}, ValueError, "No float16 lies between"),
        ({"low": float("nan")}, ValueError, "low=nan is not finite"),
        ({"low": [0]}, TypeError, r"low=\[0] is neither a number nor"),
        ({"high": "n+"}, ValueError, r"high='n\+' has nothing where a name"),
    ],
)
def test_a_bad_tensor_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        tensor(**{"shape": "n", **options})


@pytest.mark.parametrize(
    ("dims", "error", "message"),
    [
        ({"k": (1, 2)}, ValueError, r"dims has 'k', which no input uses. The inputs use \['m', 'n'\]"),
        ({"n": (5, 2)}, ValueError, r"dims\['n'\] = \(5, 2\) allows no size"),
        ({"n": (-1, 2)}, ValueError, "allows a negative size"),
        ((1, 30), TypeError, r"dims=\(1, 30\) must map names"),
        ({"n": (1, "m*")}, ValueError, "has nothing where a name"),
        ({"n": "m-5"}, ValueError, "allows a negative size. This is a mistake in the test"),
        ({"n": (1, "k")}, ValueError, "takes 'k', which is not among"),
        ({"n": (1, 2, 3)}, TypeError, "Use an integer, a tuple"),
        ({"n": lambda k: k}, ValueError, "takes 'k', which is not among"),
        ({"n": lambda m: m, "m": lambda n: n}, ValueError, "depend on each other"),
        ({"n": lambda m: (m + 1, m)}, ValueError, "No sizes satisfy"),
        ({"n": 10**6, "m": (10**6, 10**7)}, Unsupported, "1,000,000,000,000 elements, past the budget"),
    ],
)
def test_bad_dims_are_refused(dims, error, message):
    with pytest.raises(error, match=message):
        examples({"x": tensor("m n")}, dims)


def test_an_unknown_size_in_a_bound_is_refused():
    with pytest.raises(ValueError, match="'ids' needs the size 'vocab'"):
        examples({"ids": tensor("n", "int32", high="vocab")})


def test_a_strategy_that_gives_nothing_is_refused():
    with pytest.raises(ValueError, match="gives no value"):
        examples({"x": tensor("3"), "axis": st.nothing()})


@pytest.mark.parametrize(("shape", "top"), [("...", 2**20 + 7), ("... 4", 2**20 + 7), ("... d", 4096)])
def test_any_rank_beside_a_named_axis_counts_as_one_more_axis(shape, top):
    assert Planner(Domain({"x": tensor(shape), "table": tensor("k")}, None, (0, 4)), 2**25).tops["..."] == top


@pytest.mark.parametrize("seed", range(8))
def test_rows_of_every_size_of_epsilon_come_on_every_seed(seed):
    made = examples({"x": tensor("rows cols", low=-20, high=20)}, {"rows": (1, 8), "cols": (1, 1024)}, seed=seed)
    spreads = np.concatenate([np.abs(example.arguments["x"]).max(axis=1) for example in made])
    for power in range(-8, -2):
        assert ((spreads > 10.0 ** (power - 1)) & (spreads < 10.0 ** (power + 0.5))).any(), power


def test_examples_are_of_one_kind_only_if_nothing_but_generated_floats_differs():
    inputs = {"x": tensor("n", low=-1, high=1), "flag": st.booleans()}
    made = examples(inputs, {"n": {3, 4}})
    assert len({example.kind for example in made}) == 4
    assert len({(example.kind, example.sizes["n"], example.arguments["flag"]) for example in made}) == 4
    for other in (tensor("n", "int32", low=0, high="n"), lambda n: np.ones(n), st.just(object())):
        assert {example.kind for example in examples({**inputs, "other": other}, {"n": {3}})} == {None}


@pytest.mark.parametrize("tile", [3, 24, 96, 192, 384, 768, 128, 1024])
def test_some_size_is_one_past_a_whole_number_of_tiles(tile):
    made = examples({"x": tensor("n", low=0, high=1)}, {"n": (2, 1100)})
    assert any(example.sizes["n"] % tile == 1 for example in made)

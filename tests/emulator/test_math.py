"""CUDA's math library is compiled into each kernel, so it exercises many instructions together."""

import numpy as np
import pytest
from scipy import special

# An expression in x, which is in (0, 1), its reference, and the error in ulps that the CUDA manual allows.
FUNCTIONS = [
    ("exp(64 * x)", lambda x: np.exp(64 * x), 2),
    ("expm1(x)", np.expm1, 1),
    ("log(x)", np.log, 1),
    ("log1p(x)", np.log1p, 1),
    ("pow(x, T(-2.5))", lambda x: x**-2.5, 4),
    ("cbrt(x)", np.cbrt, 1),
    ("rsqrt(x)", lambda x: x**-0.5, 2),
    ("sin(x * T(1ull << 40))", lambda x: np.sin(x * 2.0**40), 2),
    ("cos(8 * x)", lambda x: np.cos(8 * x), 2),
    ("tan(x)", np.tan, 4),
    ("asin(x)", np.arcsin, 2),
    ("atan2(x, T(-0.5))", lambda x: np.arctan2(x, -0.5), 3),
    ("tanh(4 * x)", lambda x: np.tanh(4 * x), 2),
    ("erf(2 * x)", lambda x: special.erf(2 * x), 2),
    ("erfinv(x)", special.erfinv, 5),
    ("tgamma(8 * x)", lambda x: special.gamma(8 * x), 10),
    ("fmod(1024 * x, T(0.375))", lambda x: np.fmod(1024 * x, 0.375), 0),
    ("round(16 * x)", lambda x: np.floor(16 * x + 0.5), 0),
]
REFERENCE_ULPS = 3
X = np.random.default_rng(0).uniform(2.0**-10, 1, 256)


def evaluate(device, load_kernels, expressions, dtype, **options):
    lines = [f"y[{row} * blockDim.x + threadIdx.x] = {text};" for row, text in enumerate(expressions)]
    scalar = "float" if dtype == np.float32 else "double"
    source = f"using T = {scalar}; __global__ void f(const T* xs, T* y) {{ T x = xs[threadIdx.x]; {' '.join(lines)} }}"
    y = device.empty((len(lines), X.size), dtype)
    load_kernels(source=source, **options)["f"].launch(1, X.size, device.array(X.astype(dtype)), y)
    return y.numpy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_keep_their_documented_error(device, load_kernels, dtype):
    results = evaluate(device, load_kernels, [text for text, _, _ in FUNCTIONS], dtype)
    for (text, reference, ulps), got in zip(FUNCTIONS, results, strict=True):
        expected = reference(X.astype(dtype).astype(np.float64)).astype(dtype)
        allowed = ulps + REFERENCE_ULPS * (dtype == np.float64)
        assert (np.abs(got - expected) <= allowed * np.spacing(np.abs(expected))).all(), text


def test_fast_math_is_close_and_flushes_denormals(device, load_kernels):
    expressions = ["exp(x)", "log(x)", "sin(x)", "pow(x, 1.5f)", "tanh(x)", "1 / sqrt(x)", "x * 0x1p-126f"]
    *results, tiny = evaluate(device, load_kernels, expressions, np.float32, fast_math=True)
    expected = [np.exp(X), np.log(X), np.sin(X), X**1.5, np.tanh(X), X**-0.5]
    np.testing.assert_allclose(results, expected, rtol=2**-11, atol=2**-21)
    assert not tiny.any()

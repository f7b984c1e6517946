"""The standard headers, which NVRTC lacks."""

import math

import numpy as np
import pytest

from pytest_gpuops.compiler import headers

_FLOAT, _DOUBLE = np.finfo(np.float32), np.finfo(np.float64)
VALUES = {
    "FLT_MAX": _FLOAT.max,
    "FLT_MIN": _FLOAT.tiny,
    "FLT_TRUE_MIN": _FLOAT.smallest_subnormal,
    "FLT_EPSILON": _FLOAT.eps,
    "DBL_MAX": _DOUBLE.max,
    "DBL_MIN": _DOUBLE.tiny,
    "DBL_TRUE_MIN": _DOUBLE.smallest_subnormal,
    "DBL_EPSILON": _DOUBLE.eps,
    "FLT_MANT_DIG + DBL_MANT_DIG + FLT_MAX_EXP + DBL_MIN_EXP": 24 + 53 + 128 - 1021,
    "-INFINITY": -math.inf,
    "HUGE_VAL": math.inf,
    "NAN != NAN": 1,
    "sizeof(INFINITY) + sizeof(NAN) + sizeof(FLT_MAX)": 12,
    "M_PI": math.pi,
    "M_E": math.e,
    "M_SQRT1_2": math.sqrt(0.5),
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_LOG2E": math.log2(math.e),
    "CUDA_VERSION >= 12000": 1,
    "INT_MIN": -(2**31),
    "UINT_MAX": 2**32 - 1,
    "LLONG_MIN": -(2**63),
    "INT64_MAX - (INT64_MAX - 3)": 3,
    "uint8_t(257) + int16_t(65535)": 0,
    "sizeof(std::int64_t) + sizeof(uintptr_t) + sizeof(std::ptrdiff_t) + sizeof(uint)": 28,
    "offsetof(float4, z)": 8,
    "std::abs(-2.5f) + abs(-0.25) + std::fabs(-1.0)": 3.75,
    "sizeof(std::exp(1.0f)) + sizeof(sqrt(1.0f)) + sizeof(std::pow(1.0f, 2.0f))": 12,
    "std::isinf(INFINITY) + std::isnan(1.0f)": 1,
    "std::max(2, 3) + std::min(2.5f, 3.0f) + std::clamp(7, 0, 4)": 9.5,
    "std::numeric_limits<float>::lowest()": -_FLOAT.max,
}


def test_the_headers_give_what_nvcc_gives(load_kernels, answer, compiler):
    names = "assert.h cfloat climits cmath cstddef cstdint stdio.h stdlib.h string.h algorithm limits cuda.h"
    includes = "".join(f"#include <{name}>\n" for name in names.split())
    body = "".join(f"out[{place}] = {expression};\n" for place, expression in enumerate(VALUES))
    kernels = load_kernels(source=f"{includes}__global__ void k(double* out) {{ {body} }}", compiler=compiler)
    got = answer(kernels["k"], dtype="float64", size=len(VALUES))
    assert dict(zip(VALUES, got, strict=True)) == {expression: float(value) for expression, value in VALUES.items()}


def test_all_of_them_compile_together_and_beside_the_toolkits(load_kernels, answer):
    names = [*headers._STANDARD, "iostream", "vector", "cuda_fp16.h", "cooperative_groups.h"]
    kernel = """template <class T> __global__ void unused(T) {}
    __global__ void k(float* out) {
        std::array<std::conditional_t<std::is_same_v<int, int>, int64_t, void>, 2> pair{{1, 2}};
        *out = std::get<1>(std::make_tuple(0, pair[1])) + cooperative_groups::this_thread_block().size();
    }"""
    kernels = load_kernels(source="".join(f"#include <{name}>\n" for name in names) + kernel, compiler="nvrtc")
    assert answer(kernels["k"]) == 3


def test_what_nvcc_declares_unasked_needs_no_include(load_kernels, answer):
    text = "__global__ void k(float* out) { int64_t n = INT_MAX; *out = fmaxf(-INFINITY, n > 0 ? float(M_PI) : 0); }"
    assert answer(load_kernels(source=text, compiler="nvrtc")["k"]) == pytest.approx(math.pi)


def test_code_written_for_nvrtc_may_declare_its_own(load_kernels, answer):
    text = "typedef long int64_t; constexpr float M_PI = 3; __global__ void k(float* out) { *out = M_PI; }"
    assert answer(load_kernels(source=text, compiler="nvrtc")["k"]) == 3


def test_a_users_header_comes_before_ours(load_kernels, files, answer):
    path = files(
        {"k.cu": "#include <float.h>\n__global__ void k(float* x) { *x = MINE; }", "inc/float.h": "#define MINE 5"}
    )
    assert answer(load_kernels(path, include_dirs=[path.parent / "inc"], compiler="nvrtc")["k"]) == 5

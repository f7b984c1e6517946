"""Host code behaves alike whether its build starts from what `load_kernels` has kept, or from nothing."""

import uuid

import numpy as np
import pytest

from pytest_gpuops import CompileError
from pytest_gpuops.compiler import external, host_code
from pytest_gpuops.compiler.cpp_declarations import always_launches
from pytest_gpuops.compiler.nvcc_passes import Passes

# Nothing in the file calls these launchers, and each is the only user of its kernel's instance.
SOURCE = """
__device__ int offset = 100;
template <int N> __global__ void fill(int* y) { *y = N + offset; }
template <class F> __global__ void apply(int* y, F f) { *y = f(); }
static void is_static(int* y) { fill<1><<<1, 1>>>(y); }
inline void is_inline(int* y) { fill<2><<<1, 1>>>(y); }
namespace {
__global__ void hidden(int* y) { *y = 103; }
void is_anonymous(int* y) { hidden<<<1, 1>>>(y); }
}
void with_lambda(int* y) { apply<<<1, 1>>>(y, [] __device__ { return 104; }); }
template <int N> void general(int* y) { fill<N><<<1, 1>>>(y); }
template void general<5>(int*);
template <int N> struct Functor { void operator()(int* y) { fill<N><<<1, 1>>>(y); } };
template struct Functor<6>;
#ifdef __OPTIMIZE__
void optimised(int* y) { fill<7><<<1, 1>>>(y); }
#else
void optimised(int* y) { fill<0><<<1, 1>>>(y); }
#endif
#if 0
template struct Functor<8>;
#endif
"""
FIRST_BUILD = ["is_static", "is_inline", "is_anonymous", "with_lambda", "general<5>", "Functor<6>", "optimised"]


def never_built(source):
    return f"// {uuid.uuid4()}\n{source}"


@pytest.fixture
def commands(monkeypatch):
    seen, run = [], external.run

    def spy(command, *arguments):
        seen.append(" ".join(map(str, command)))
        return run(command, *arguments)

    monkeypatch.setattr(external, "run", spy)
    return seen


def results(kernels, device, names):
    y = device.zeros(1, "int32")
    return [(kernels.host[name](y), int(y.numpy()[0]))[1] for name in names]


def test_the_kernels_are_not_compiled_again_for_the_host_code(load_kernels, device, commands):
    kernels = load_kernels(source=never_built(SOURCE))
    assert sum("cicc" in command.split()[2] for command in commands if command.startswith("/bin/sh")) == 1
    commands.clear()
    assert results(kernels, device, FIRST_BUILD) == list(range(101, 108))
    assert sum(command.startswith("/bin/sh") for command in commands) == 1
    # This instance needs a kernel that the file does not have.
    kernels.write_variable("offset", np.int32(200))
    assert results(kernels, device, ["Functor<8>", "is_static"]) == [208, 201]


@pytest.mark.parametrize("lacking", [(host_code, "prepared"), (Passes, "of")], ids=["evicted", "unknown passes"])
def test_the_whole_file_is_built_where_nothing_was_kept(load_kernels, device, monkeypatch, lacking):
    monkeypatch.setattr(*lacking, lambda *_: None)
    assert results(load_kernels(source=never_built(SOURCE)), device, FIRST_BUILD) == list(range(101, 108))


def test_an_error_that_only_the_host_sees_waits_until_host_code_is_asked_for(load_kernels, device):
    only_on_the_host = "#ifndef __CUDA_ARCH__\nint broken = nowhere;\n#endif\n"
    kernels, y = load_kernels(source=SOURCE + only_on_the_host), device.zeros(1, "int32")
    kernels["hidden"].launch(1, 1, y)
    assert y.numpy()[0] == 103
    with pytest.raises(CompileError, match=r"source\.cu\(25\).*nowhere"):
        kernels.host["is_static"]


def test_an_error_at_the_end_of_the_file_is_not_blamed_on_our_headers(load_kernels):
    with pytest.raises(CompileError, match="At end of source") as caught:
        load_kernels(source="__global__ void k() {}\nvoid run() { k<<<1, 1>>>(); }\nstruct Open { int a; }")
    assert "probe" not in str(caught.value)


def test_the_message_of_a_bad_status_outlives_the_status(load_kernels):
    source = """#include <string>
    struct Status {
        std::string text;
        bool ok() const { return false; }
        const char* ToString() const { return text.c_str(); }
    };
    struct Refuse { Status operator()() { return {std::string(40, 'x')}; } };
    """
    with pytest.raises(RuntimeError, match="x" * 40):
        load_kernels(source=source).host["Refuse"]()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("void f() { k<<<1, 1>>>(); }", True),
        ("#if A\n#ifdef B\n#endif\n#endif\nvoid f() { k<<<1, 1>>>(); }", True),
        ("#ifndef __CUDACC_RTC__\n#if A\n#endif\nvoid f() { k<<<1, 1>>>(); }\n#endif", False),
        ('// k<<<1, 1>>>();\nauto s = "<<<";\n#define RUN k<<<1, 1>>>()', False),
        ("friend S& operator<<<T>(S&, T);", False),
    ],
)
def test_nvrtc_is_passed_over_only_for_a_launch_that_it_would_see(text, expected):
    assert always_launches(text) == expected

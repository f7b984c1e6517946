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
#if 0
template struct Functor<7>;
#endif
"""
FIRST_BUILD = ["is_static", "is_inline", "is_anonymous", "with_lambda", "general<5>", "Functor<6>"]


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
    assert results(kernels, device, FIRST_BUILD) == list(range(101, 107))
    assert sum(command.startswith("/bin/sh") for command in commands) == 1
    # This instance needs a kernel that the file does not have.
    kernels.write_variable("offset", np.int32(200))
    assert results(kernels, device, ["Functor<7>", "is_static"]) == [207, 201]


@pytest.mark.parametrize("lacking", [(host_code, "prepared"), (Passes, "of")], ids=["evicted", "unknown passes"])
def test_the_whole_file_is_built_where_nothing_was_kept(load_kernels, device, monkeypatch, lacking):
    monkeypatch.setattr(*lacking, lambda *_: None)
    assert results(load_kernels(source=never_built(SOURCE)), device, FIRST_BUILD) == list(range(101, 107))


def test_an_error_that_only_the_host_sees_waits_until_host_code_is_asked_for(load_kernels, device):
    only_on_the_host = "#ifndef __CUDA_ARCH__\nint broken = nowhere;\n#endif\n"
    kernels, y = load_kernels(source=SOURCE + only_on_the_host), device.zeros(1, "int32")
    kernels["hidden"].launch(1, 1, y)
    assert y.numpy()[0] == 103
    with pytest.raises(CompileError, match=r"source\.cu\(20\).*nowhere"):
        kernels.host["is_static"]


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

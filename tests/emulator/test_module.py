import ctypes
import gc
import platform
import re
import threading

import numpy as np
import pytest

from pytest_gpuops.compiler import BuildOptions, Program, Source
from pytest_gpuops.emulator import Allocation, Argument, Module, jit, launch
from pytest_gpuops.emulator.allocation import space
from pytest_gpuops.errors import CheckFailure, Unsupported
from pytest_gpuops.ptx import stored
from pytest_gpuops.spec.launch import LaunchConfig

SOURCE = """
__device__ int counter = 5;
extern "C" __global__ void halve(float* y) { y[blockIdx.x] *= 0.5f; }
extern "C" __global__ void chatter(float* y) { printf("hello\\n"); y[0] = 1; }
extern "C" __global__ void count(float* y) {
    __shared__ char small[3];
    __shared__ double wide[5];
    small[threadIdx.x] = wide[threadIdx.x] = counter++;
    __syncthreads();
    y[0] = small[blockIdx.x] + wide[blockIdx.x];
}
extern "C" __global__ void __cluster_dims__(2, 1, 1) clustered(float* y) { y[blockIdx.x] = 1; }
extern "C" __global__ void slow(float* y) { for (int i = 0; i < 100000000; ++i) y[0] = y[0] * y[0] + 0.1f; }
"""
ONE = (1, 1, 1)


@pytest.fixture(scope="module")
def ptx():
    return Program(Source(SOURCE, "module.cu"), BuildOptions(), "sm_90").base.ptx


@pytest.fixture
def module(ptx):
    return Module(ptx)


def run(module, name, y, blocks=1, **options):
    allocation = Allocation(y.view("uint8"), initialised=True)
    module.launch(
        name, LaunchConfig((blocks, 1, 1), ONE), [Argument("y", allocation.address.to_bytes(8, "little"), 4)], **options
    )
    return y


def test_address_keeps_the_alignment_of_the_hosts_pointer():
    data = np.zeros(300, "uint8")[7:]
    assert Allocation(data, initialised=True).address % 256 == data.ctypes.data % 256


def test_allocation_needs_contiguous_bytes():
    with pytest.raises(ValueError, match="needs contiguous bytes"):
        Allocation(np.zeros(8, "uint8")[::2], initialised=True)


def test_host_marks_an_allocation_initialised():
    allocation = Allocation(np.empty(4, "uint8"), initialised=False)
    assert allocation.uninitialised().all()
    assert allocation.origin(0) is None
    allocation.mark_initialised()
    assert allocation.uninitialised() is None


def test_slots_are_reused():
    data = np.zeros(1, "uint8")
    assert len({Allocation(data, initialised=True).address for _ in range(20_000)}) < 10_000


def test_allocation_that_dies_during_a_launch_stays_mapped_until_it_ends():
    allocation = Allocation(np.zeros(8, "uint8"), initialised=True)
    region = allocation.region
    with space.lock:
        del allocation
        gc.collect()
        assert region.size == 8
    space.unmap_retired()
    assert region.size == 0


def test_read_only_data_is_not_written(module):
    y = np.ones(1, "float32")
    y.flags.writeable = False
    with pytest.raises(CheckFailure, match=r"\[input-modified\] module\.cu:3: .* writes y\[0\]"):
        run(module, "halve", y)
    assert y[0] == 1


def test_variables_are_shared_with_the_host(module):
    module.variable("counter").data.view("int32")[0] += 1
    assert run(module, "count", np.zeros(1, "float32"))[0] == 12
    assert module.variable("counter").data.view("int32")[0] == 7
    with pytest.raises(KeyError):
        module.variable("missing")


def test_static_shared_counts_only_the_kernels_own_arrays(module):
    assert (module.static_shared("halve"), module.static_shared("count")) == (0, 48)


def test_bad_launches_are_refused(module):
    with pytest.raises(KeyError, match=r"no kernel 'missing'\. It has: halve, chatter"):
        module.translate("missing")
    with pytest.raises(TypeError, match=r"halve takes arguments of \[8\] bytes, but got \[4\]"):
        module.launch("halve", LaunchConfig(ONE, ONE), [Argument("y", bytes(4), 0)])
    with pytest.raises(ValueError, match=r"blocks of \(1025, 1, 1\)"):
        module.launch("halve", LaunchConfig(ONE, (1025, 1, 1)), [Argument("y", bytes(8), 4)])


def test_a_grid_must_hold_whole_clusters(module):
    with pytest.raises(ValueError, match=r"cannot be cut into clusters of \(2, 1, 1\)"):
        module.launch("clustered", LaunchConfig((3, 1, 1), (1, 1, 1)), [Argument("y", bytes(8), 4)])


def test_required_block_size_is_kept(ptx):
    demanding = re.sub(r"(\.entry halve\([^)]*\))", r"\1 .reqntid 64", ptx)
    with pytest.raises(ValueError, match=r"blocks of \(64,\) only"):
        run(Module(demanding), "halve", np.ones(1, "float32"))


def test_rehearsal_is_silent(module, capsys):
    assert run(module, "chatter", np.zeros(1, "float32"), rehearsal=True)[0] == 1
    assert capsys.readouterr().out == ""


def test_rehearsal_gives_up_on_long_work(module, monkeypatch):
    monkeypatch.setattr(launch, "REHEARSAL_SECONDS", 0.001)
    with pytest.raises(Unsupported, match="too long to rehearse"):
        run(module, "slow", np.zeros(1, "float32"), rehearsal=True)


def test_warm_run_parses_and_compiles_nothing(ptx, monkeypatch):
    Module(ptx).translate("halve")
    monkeypatch.delattr(jit, "machine_code")
    monkeypatch.delattr(stored, "parse")
    assert run(Module(ptx), "halve", np.ones(1, "float32"))[0] == 0.5


def test_launches_from_several_threads(module):
    arrays = [np.full(20_000, 2.0**20, "float32") for _ in range(4)]
    workers = [threading.Thread(target=lambda y=y: [run(module, "halve", y, y.size) for _ in range(5)]) for y in arrays]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert all((y == 2**15).all() for y in arrays)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets the x86 control register")
def test_denormals_survive_a_caller_that_flushes_them(module):
    libc, original = ctypes.CDLL(None), (ctypes.c_uint32 * 8)()
    y = np.array([2], "uint32").view("float32")
    libc.fegetenv(original)
    flushing = (ctypes.c_uint32 * 8)(*original[:7], original[7] | 0x8040)
    libc.fesetenv(flushing)
    try:
        run(module, "halve", y)
        still_flushing = (y * np.float32(1)).view("uint32")[0] == 0
    finally:
        libc.fesetenv(original)
    assert y.view("uint32")[0] == 1
    assert still_flushing

"""The contract for launches. It runs on the emulator, and on the GPU under --gpu."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pytest_gpuops import CheckFailure


@pytest.mark.parametrize(
    ("cuda_type", "dtype", "value"),
    [
        ("float", "float32", 2.0),
        ("float", "float32", 0.1),
        ("float", "float32", 3),
        ("float", "float32", -np.inf),
        ("float", "float32", np.nan),
        ("float", "float32", 3.4028235e38),
        ("float", "float32", np.float16(1.5)),
        ("double", "float64", np.float32(0.1)),
        ("__half", "float16", 0.1),
        ("__nv_bfloat16", "bfloat16", -3.3),
        ("bool", "bool", True),
        ("int", "int32", -(2**31)),
        ("long long", "int64", np.int32(-1)),
        ("size_t", "uint64", 2**64 - 1),
    ],
)
def test_scalars_arrive_as_the_parameters_type(device, kernels, cuda_type, dtype, value):
    out = device.empty((), dtype)
    kernels[f"put<{cuda_type}>"].launch(1, 1, out, value)
    assert out.numpy().tobytes() == np.array(value, dtype).tobytes()


def test_parameters_of_mixed_sizes_are_laid_out_rightly(device, kernels):
    out = device.empty(8, "float64")
    kernels["mixed"].launch(1, 1, out, True, 2.0, 7, 2**40, 0.5, 1, (3, 4.5))
    assert out.numpy().tolist() == [1, 2, 7, 2**40, 0.5, 1, 3, 4.5]


class Job(ctypes.Structure):
    _fields_ = (
        ("tag", ctypes.c_int8),
        ("scale", ctypes.c_double),
        ("source", ctypes.c_void_p),
        ("count", ctypes.c_int),
    )


@pytest.mark.parametrize(
    "make_job",
    [lambda x: (np.int8(1), np.float64(2), x, np.int32(3)), lambda x: Job(1, 2, x.address, 3)],
    ids=["tuple", "ctypes"],
)
def test_structs_are_passed_by_value(device, kernels, make_job):
    with device.checking():
        source, out = device.array(np.float32([1, 2, 3])), device.empty(3, "float32")
        kernels["run_job"].launch(1, 32, out, make_job(source))
        assert out.numpy().tolist() == [3, 5, 7]


def test_tables_of_pointers_raise_no_alarm(device, kernels):
    with device.checking():
        rows = [device.array(np.float32([value])) for value in (4, 5)]
        out = device.empty(2, "float32")
        kernels["first_of_each"].launch(1, 2, device.array(np.uint64([row.address for row in rows])), out)
        assert out.numpy().tolist() == [4, 5]
        assert out.unwritten() is None


def test_a_write_through_a_stored_pointer_counts(device, kernels):
    with device.checking():
        table, y = device.empty(1, "uint64"), device.empty(1, "float32")
        kernels["point_at"].launch(1, 1, table, y)
        kernels["write_through"].launch(1, 1, table)
        assert (y.numpy().tolist(), y.unwritten()) == ([5], None)


def test_none_is_a_null_pointer(device, kernels):
    out = device.empty((), "int32")
    for maybe, expected in ((None, 1), (device.zeros(1, "float32"), 0)):
        kernels["is_null"].launch(1, 1, out, maybe)
        assert out.numpy() == expected


@pytest.mark.parametrize(("grid", "block"), [(3, 5), ((2, 3), [4, 2]), ((2, 1, 3), (3, 2, 2)), (np.int64(2), 1024)])
def test_every_thread_runs_once(device, kernels, grid, block):
    threads = np.prod(grid) * np.prod(block)
    out = device.empty(threads, "int32")
    kernels["number"].launch(grid, block, out)
    np.testing.assert_array_equal(out.numpy(), np.arange(threads))


@pytest.mark.parametrize(("grid", "block"), [(0, 32), ((4, 0), 32), (0, 0)])
def test_an_empty_grid_does_nothing(device, kernels, grid, block):
    before = device.launches
    kernels["number"].launch(grid, block, None)
    assert device.launches == before


@pytest.mark.parametrize("n", [100, 15_000], ids=["small", "over-48KB"])
def test_dynamic_shared_memory(device, kernels, n):
    data = device.array(np.arange(n, dtype=np.float32))
    kernels["reverse"].launch(1, 128, data, n, shared=4 * n)
    np.testing.assert_array_equal(data.numpy(), np.arange(n)[::-1])


def test_barriers_shuffles_and_atomics(device, kernels):
    x = np.random.default_rng(0).integers(-99, 99, 5 * 128, np.int32)
    result = device.zeros((), "int32")
    with device.checking():
        kernels["total"].launch(5, 128, device.array(x), result)
    assert result.numpy() == x.sum()


def test_constants_can_be_set_and_start_fresh_on_each_load(device, kernels, load_kernels):
    out = device.empty(3, "float32")
    kernels.write_variable("weights", np.float32([7, 8]))
    with device.checking():
        kernels["weigh"].launch(1, 3, out)
    assert out.numpy().tolist() == [7, 8, 3]
    load_kernels("launch.cu")["weigh"].launch(1, 3, out)
    assert out.numpy().tolist() == [1, 2, 3]


def test_template_instances_share_variables(kernels):
    for name in ("count<1>", "count<10>", "count<1>"):
        kernels[name].launch(1, 1)
    assert kernels.read_variable("counter", "int32").tolist() == [12]


def test_misused_variables_are_explained(kernels):
    with pytest.raises(KeyError, match=r"no __device__ or __constant__ variable 'weight'.*counter, weights"):
        kernels.read_variable("weight", "float32")
    with pytest.raises(ValueError, match="holds 12 bytes, and the value has 24"):
        kernels.write_variable("weights", np.zeros(3))
    with pytest.raises(TypeError, match="no dtype"):
        kernels.write_variable("counter", 1)


def test_threads_launch_at_once(device, kernels):
    put = kernels["put<int>"]

    def echo(value):
        out = device.empty((), "int32")
        put.launch(1, 1, out, value)
        return int(out.numpy())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(echo, range(200))) == list(range(200))


@pytest.mark.parametrize("shift", [1, -1])
def test_a_check_sees_a_write_out_of_bounds(device, kernels, shift):
    with pytest.raises(CheckFailure, match=r"launch\.cu:\d+") as failure, device.checking():
        kernels["copy"].launch(1, 8, device.zeros(8, "float32"), device.empty(8, "float32"), shift)
    assert failure.value.kind == "out-of-bounds"
    assert not device.lost


def test_another_librarys_array_is_used_in_place(device, kernels):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(4, 2, dtype=torch.int32, device="cpu" if device.info.emulated else "cuda")
    kernels["number"].launch(1, 8, tensor)
    assert tensor.flatten().tolist() == list(range(8))
    with pytest.raises(ValueError, match=r"Argument 1 of number.*torch array of shape \(2, 4\) is not contiguous"):
        kernels["number"].launch(1, 8, tensor.T)


@pytest.mark.parametrize(
    ("cuda_type", "dtype", "value", "error", "message"),
    [
        ("int", "int32", 2**31, ValueError, r"Argument 2 of put<int>, `int32 value`: 2147483648 does not fit"),
        ("unsigned", "uint32", -1, ValueError, "-1 does not fit, since the range is 0 to 4294967295"),
        ("bool", "bool", 2, ValueError, "2 does not fit"),
        ("int", "int32", 2.0, TypeError, "2.0 is not an integer"),
        ("int", "int32", None, TypeError, "None is not an integer"),
        ("float", "float32", 1e39, ValueError, r"1e\+39 does not fit"),
        ("double", "float64", 10**400, ValueError, "does not fit"),
        ("__half", "float16", 65520, ValueError, "largest is 65504"),
        ("float", "float32", "2", TypeError, "'2' is not a real number"),
        ("float", "float32", np.complex64(1j), TypeError, "not a real number"),
        ("float", "float64", 1.0, TypeError, r"Argument 1 of put<float>, `float32\* out`: .* float64, not float32"),
        ("__half", "bfloat16", 1.0, TypeError, "bfloat16, not float16"),
        ("float2", "float32", 1.0, TypeError, "not a tuple of 2 numbers"),
        ("Job", "uint8", (1, 2.0), TypeError, "1 has no fixed layout"),
        ("Job", "uint8", (np.int32(1),), ValueError, "takes 4 bytes, not 32"),
    ],
)
def test_a_wrong_argument_is_refused(device, kernels, cuda_type, dtype, value, error, message):
    out = device.zeros(32, dtype)
    with pytest.raises(error, match=message):
        kernels[f"put<{cuda_type}>"].launch(1, 1, out, value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), r"number\(int32\* out\) takes 1 arguments after grid and block, not 0"),
        ((None, 1), "not 2"),
        ((np.zeros(4, np.int32),), r"host memory\. Copy it to the device with device\.array\(\)"),
        ((np.zeros(4, np.int32)[::2],), "not contiguous"),
        (([1, 2],), r"\[1, 2\] is not a device array"),
        ((4096,), "4096 is not a device array"),
    ],
)
def test_wrong_arrays_are_refused_even_for_an_empty_grid(kernels, arguments, message):
    with pytest.raises(TypeError, match=message):
        kernels["number"].launch(0, 1, *arguments)


@pytest.mark.parametrize(
    ("name", "grid", "block", "shared", "error", "message"),
    [
        ("count<1>", 1, 1025, 0, ValueError, "block 1025 .* limit of 1024"),
        ("count<1>", 1, (64, 32), 0, ValueError, "2048 threads, past the limit of 1024"),
        ("count<1>", 1, (1, 1, 65), 0, ValueError, "limit of 64 along z"),
        ("count<1>", (1, 65536), 1, 0, ValueError, "limit of 65535 along y"),
        ("count<1>", 2**31, 1, 0, ValueError, "limit of 2147483647 along x"),
        ("count<1>", -1, 1, 0, ValueError, "negative size"),
        ("count<1>", 1, 0, 0, ValueError, "no threads"),
        ("count<1>", 1.5, 1, 0, TypeError, "grid 1.5 .* not an integer"),
        ("count<1>", (1, 1, 1, 1), 1, 0, TypeError, "1 to 3 integers"),
        ("count<1>", 1, 1, 2**20, ValueError, r"shared=1048576 .* outside 0 to \d+ bytes"),
        ("count<1>", 1, 1, -4, ValueError, "shared=-4"),
        ("count<1>", 1, 1, 0.0, TypeError, "not an integer number of bytes"),
        ("hungry", 1, 1024, 0, ValueError, "limit of (384|512) set by this kernel's registers"),
        ("bounded", 1, 65, 0, ValueError, "limit of 64 set by .*__launch_bounds__"),
    ],
)
def test_a_launch_past_the_limits_is_refused(kernels, name, grid, block, shared, error, message):
    with pytest.raises(error, match=message):
        kernels[name].launch(grid, block, shared=shared)


def test_static_shared_memory_counts_towards_the_limit(device, kernels):
    with pytest.raises(ValueError, match=r"static arrays take \d+"):
        kernels["total"].launch(1, 32, None, None, shared=device.info.max_shared_per_block)


def test_other_libraries_ways_to_launch_point_to_ours(load_kernels):
    kernel = load_kernels(source="__global__ void nothing() {}")["nothing"]
    for launch in (lambda: kernel((1,), (1,), ()), lambda: kernel[1, 1]()):
        with pytest.raises(TypeError, match=r"Start nothing with \.launch\(grid, block"):
            launch()

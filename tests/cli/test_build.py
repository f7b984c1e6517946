import ctypes
import re
import struct
from pathlib import Path

import pytest

CUDA = """
extern "C" __global__ void hungry(volatile float* x) {
    __shared__ volatile float staged[8];
    float kept[48];
    for (int i = 0; i < 48; ++i) kept[i] = x[i];
    staged[threadIdx.x] = 1;
    for (int i = 0; i < 48; ++i) x[i] = kept[47 - i] + staged[0];
}
template <class T> __global__ void fill(T* x) { *x = VALUE; }
"""
# With no runtime library, which zig would take minutes to build. So Windows needs an entry point from us.
CPP = """
extern "C" int twice(int x) { return 2 * x; }
extern "C" int DllMainCRTStartup(void*, unsigned, void*) { return 1; }
"""


def architecture_of(cubin):
    assert cubin[:4] == b"\x7fELF"
    assert struct.unpack_from("<H", cubin, 18) == (190,)
    return cubin[49] if cubin[8] >= 8 else cubin[48]  # The place changed with version 8 of the format.


def test_cubins_for_every_architecture_with_no_gpu(command):
    Path("k.cu").write_text(CUDA)
    status, text = command("build", "k.cu", "--kernel", "fill<float>", "-D", "VALUE=1")
    assert status == 0
    for number in (75, 80, 86, 89, 90, 100, 120):
        cubin = Path(f"build/k.sm_{number}.cubin").read_bytes()
        assert architecture_of(cubin) == number
        assert b".text._Z4fillIfEvPT_" in cubin
        assert b"gpuops_probe" not in cubin
    assert len(re.findall(r"fill<float> +[1-9]\d* registers, 0 bytes spilled", text)) == 7


def test_registers_and_spills_are_shown(command):
    Path("k.cu").write_text(CUDA)
    _, text = command("build", "k.cu", "--arch", "80", "--max-registers", "32", "-DVALUE=1", "-o", "out dir")
    assert re.fullmatch(
        r"out dir/k.sm_80.cubin: [\d,]+ bytes\n"
        r"  hungry +32 registers, [1-9]\d* bytes spilled, [1-9]\d* of stack, 32 shared\n",
        text,
    )


@pytest.mark.gpuops_requires(gpu=True)
def test_a_built_cubin_runs(command, device):
    Path("k.cu").write_text(CUDA)
    arch = "sm_{}{}".format(*device.info.compute_capability)
    command("build", "k.cu", "--arch", arch, "--kernel", "fill<int>", "-DVALUE=7")
    out = device.empty(1, "int32")
    device.load_kernels(f"build/k.{arch}.cubin")["_Z4fillIiEvPT_"].launch(1, 1, out)
    assert out.numpy() == 7


def test_a_library_for_this_platform_runs(command):
    Path("k.cpp").write_text(CPP)
    assert command("build", "k.cpp")[0] == 0
    assert ctypes.CDLL(str(Path("build/k.so").absolute())).twice(21) == 42


def is_arm_elf_library(data):
    return data[:5] == b"\x7fELF\x02" and struct.unpack_from("<HH", data, 16) == (3, 183)


def is_x86_64_dll(data):
    (header,) = struct.unpack_from("<I", data, 60)
    signature, machine, characteristics = struct.unpack_from("<4sH16xH", data, header)
    return data[:2] == b"MZ" and (signature, machine) == (b"PE\0\0", 0x8664) and characteristics & 0x2000


def is_arm_dylib(data):
    return struct.unpack_from("<II4xI", data) == (0xFEEDFACF, 0x0100000C, 6)


@pytest.mark.parametrize(
    ("target", "name", "has_right_header"),
    [
        ("aarch64-linux-gnu", "k.so", is_arm_elf_library),
        ("x86_64-windows-gnu", "k.dll", is_x86_64_dll),
        ("aarch64-macos", "k.dylib", is_arm_dylib),
    ],
)
def test_libraries_for_other_platforms(command, target, name, has_right_header):
    pytest.importorskip("ziglang")
    Path("k.cpp").write_text(CPP)
    status, text = command("build", "k.cpp", "--target", target, "--link-flag=-nostdlib")
    assert status == 0, text
    library = Path("build", target, name).read_bytes()
    assert has_right_header(library)
    assert b"twice" in library


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.cu"], "There is no kernel source at"),
        (["k.cu", "--arch", "sm_90,sm_99"], "does not know the architecture sm_99"),
        (["k.cu", "--arch", "ampere"], "unknown architecture 'ampere'"),
        (["k.cu", "--kernel", "fill<int>", "--compiler", "nvrtc"], 'k.cu(9): error: identifier "VALUE" is undefined'),
        (
            ["k.cu", "-DVALUE", "--kernel", "fil<int>"],
            "'fil<int>'. The compiler says: identifier \"fil\" is undefined.\n",
        ),
        (["k.cu", "--target", "aarch64-macos"], "--target is for C++ sources"),
        (["k.cpp", "--arch", "90"], "--arch and --kernel are for CUDA sources"),
        (["k.cpp", "--target", "../windows"], "'../windows' is not a target"),
        (["k.cu", "other/k.cu"], "Two sources have the same name"),
        (["empty.cu"], "has no kernel to build"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(command, arguments, message):
    for name, text in {"k.cu": CUDA, "k.cpp": CPP, "empty.cu": ""}.items():
        Path(name).write_text(text)
    status, text = command("build", *arguments)
    assert status == 1
    assert message in text
    assert not Path("build").exists()

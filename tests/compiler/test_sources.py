"""Files as people save them, and files that are not sources at all."""

import codecs

import pytest

from pytest_gpuops import CompileError, Unsupported
from pytest_gpuops.compiler import Source, source

HEADER = "// Größe\n#pragma once\n#define TWICE(x) \\\n    (2 * (x))\n"
KERNEL = '// Café, naïve\n#include "h.cuh"\n__global__ void k(float* out) { *out = TWICE(__LINE__); }'
SAVED_AS = {
    "a byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "Latin-1": lambda text: text.encode("latin-1"),
    "Latin-1 after a UTF-8 mark": lambda text: codecs.BOM_UTF8 + text.encode("latin-1"),
    "DOS's end of file": lambda text: text.encode() + b"\x1a",
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_every_encoding_gives_the_same_result(load_kernels, files, answer, save):
    path = files({"k.cu": save(KERNEL), "h.cuh": save(HEADER)})
    assert Source.read(path).text == KERNEL
    assert answer(load_kernels(path)["k"]) == 6


def test_paths_and_macros_never_reach_a_shell(load_kernels, files, answer, compiler, tmp_path):
    marker = tmp_path / "ran"
    folder = "my größe, \"$(exit 1)\" `exit 1` 'x';y"
    text = "#include <h.cuh>\n__global__ void k(float* out) { *out = TWICE(sizeof(TEXT)); }"
    path = files({f"{folder}/ké k.cu": text, f"{folder}/inc dir/h.cuh": HEADER})
    value = f"$(touch {marker}), `touch {marker}`"
    options = {"include_dirs": [path.parent / "inc dir"], "defines": {"TEXT": f'"{value}"'}, "compiler": compiler}
    assert answer(load_kernels(path, **options)["k"]) == 2 * (len(value) + 1)
    assert not marker.exists()


@pytest.mark.usefixtures("needs_nvcc")
def test_a_raw_flag_that_nvcc_would_give_to_a_shell_is_refused(load_kernels):
    with pytest.raises(ValueError, match=r"flag '-Xcompiler=\$HOME' through a shell"):
        load_kernels(source="", flags=["-Xcompiler=$HOME"], compiler="nvcc")


def test_includes_are_found_as_a_compiler_finds_them(load_kernels, files, answer, tmp_path):
    text = f'#include "link/a.h"\n#include "{tmp_path}/real/b.h"\n#include <c.h>\n'
    path = files(
        {
            "src/k.cu": text + "__global__ void k(float* out) { *out = A + B + C; }",
            "real/deep/a.h": '#pragma once\n#include "../b.h"\n#include "../deep/a.h"\nconstexpr int A = 1;',
            "real/b.h": "#pragma once\nconstexpr int B = 20;",
            "src/c.h": "#error angle brackets do not look beside the source",
            "inc/c.h": "constexpr int C = 300;",
        }
    )
    (tmp_path / "src/link").symlink_to(tmp_path / "real/deep")
    assert answer(load_kernels(path, include_dirs=[tmp_path / "inc"])["k"]) == 321


def test_text_finds_its_includes_beside_the_test(device, files, answer):
    assert answer(device.load_kernels(source=KERNEL, relative_to=files({"h.cuh": HEADER}).parent)["k"]) == 6


def test_a_missing_file_or_include_is_named(load_kernels, files, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no kernel source at .*compiler/absent\.cu.*starts at the test file"):
        load_kernels("absent.cu")
    with pytest.raises(FileNotFoundError, match="is a folder"):
        load_kernels(tmp_path)
    with pytest.raises(CompileError, match=r"k\.cu.2.*h\.cuh"):
        load_kernels(files({"k.cu": KERNEL}))


@pytest.mark.parametrize("name", ["k.cu", "k.cpp", "k.ptx"])
def test_a_binary_file_is_refused(load_kernels, files, name):
    with pytest.raises(CompileError, match=f"{name} is a binary file"):
        load_kernels(files({name: b"\x7fELF\x02\x01\x01" + bytes(range(256))}))


def test_a_binary_header_matters_only_if_it_is_included(load_kernels, files, answer):
    path = files({"k.cu": f'#if BAD\n#include "blob"\n#endif\n{KERNEL}', "h.cuh": HEADER, "blob": bytes(99)})
    assert answer(load_kernels(path)["k"]) == 12
    with pytest.raises(CompileError, match="blob is a binary file"):
        load_kernels(path, defines={"BAD": 1}, compiler="nvrtc")


def test_a_source_past_the_limit_is_refused_unread(load_kernels, tmp_path):
    with (tmp_path / "huge.cu").open("wb") as file:
        file.truncate(source.MAX_BYTES + 1)
    with pytest.raises(Unsupported, match=r"huge\.cu has 16,777,217 bytes, past the limit of 16 MB"):
        load_kernels(tmp_path / "huge.cu")


def test_a_path_and_text_are_not_confused(load_kernels):
    with pytest.raises(TypeError, match="either a path or source="):
        load_kernels()
    with pytest.raises(ValueError, match="Pass code as source="):
        load_kernels(KERNEL)
    with pytest.raises(TypeError, match="as a string, not bytes"):
        load_kernels(source=b"code")

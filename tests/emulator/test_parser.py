import re

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_gpuops.emulator import Allocation, Argument, Module
from pytest_gpuops.errors import CheckFailure, CompileError, Unsupported
from pytest_gpuops.ptx.parser import parse
from pytest_gpuops.ptx.syntax import TYPES, Address, Immediate
from pytest_gpuops.spec.launch import LaunchConfig

HEADER = ".version 9.0\n.target sm_90\n.address_size 64\n"
PTX = (
    HEADER
    + """
.extern .func (.param .b32 count) vprintf (.param .b64 text, .param .b64 values);
.const .align 4 .b8 table[8] = {1, 0, 0, 0, 2};
.global .align 8 .u64 pointers[2] = {generic(table) + 4, 0};
.extern .shared .align 16 .b8 dynamic[];
.func (.param .b32 result) twice (.param .b32 value) {
    .reg .b32 %r<3>;
    ld.param.u32 %r1, [value];
    shl.b32 %r2, %r1, 1;
    st.param.b32 [result+0], %r2;
    ret;
}
.visible .entry kernel (.param .u64 .ptr .global .align 1 output) .maxntid 32, 1, 1 {
    .local .align 8 .b8 __local_depot0[16];
    .shared .align 4 .b8 tile[128];
    .reg .b64 %SP, %SPL, %rd<6>;
    .reg .b32 %r<8>;
    .reg .f32 %f<3>;
    .reg .pred %p<3>;
    .loc 1 3 5
    mov.u64 %SPL, __local_depot0;
    cvta.local.u64 %SP, %SPL;
    ld.param.u64 %rd1, [output];
    mov.u32 %r1, %tid.x;
    mul.wide.u32 %rd2, %r1, 4;
    mov.u64 %rd3, tile;
    add.s64 %rd3, %rd3, %rd2;
    add.u64 %rd4, %SPL, 8;
    st.local.v2.u32 [%rd4], {%r1, 0x10};
    st.shared.u32 [%rd3], %r1;
    bar.sync 0;
    mov.u32 %r2, 0;
again:
    .loc 1 1 2, function_name $L__info_string0, inlined_at 1 3 5
    ld.shared.u32 %r3, [tile+4];
    add.s32 %r2, %r2, %r3;
    setp.lt.u32 %p1, %r2, 3;
    @%p1 bra again;
    { .param .b32 in; .param .b32 out; st.param.b32 [in], %r2; call.uni (out), twice, (in); ld.param.b32 %r4, [out]; }
    shfl.sync.bfly.b32 %r5|%p2, %r4, 1, 31, -1;
    { .reg .b16 low, high; mov.b32 {low, high}, %r5; cvt.rn.f32.u16 %f1, low; }  /* a comment */
    fma.rn.f32 %f2, %f1, 0f40000000, 1.5;
    add.s64 %rd5, %rd1, %rd2;
    @!%p1 atom.global.add.f32 %f1, [%rd5], %f2;
    ret;
}
.file 1 "/home/someone/k.cu"
.section .debug_str { $L__info_string0: .b8 107,0 }
"""
)
PIECES = re.findall(r"\s+|[\w%$]+|\S", PTX)
PLACES = [place for place, piece in enumerate(PIECES) if not piece.isspace()]
ODD = [
    "",
    "-1",
    "0",
    "99999999999999999999",
    "08",
    "1e999",
    "0f7fc00000",
    "_",
    '"',
    "/*",
    "\0",
    "é",
    "b128",
    "pred",
    "v8",
]
SEEDED = settings(derandomize=True, database=None, deadline=None)


def run(ptx):
    output = Allocation(np.zeros(32, "float32").view("uint8"), initialised=True)
    arguments = [Argument("output", output.address.to_bytes(8, "little"), 4)]
    Module(ptx).launch("kernel", LaunchConfig((1, 1, 1), (32, 1, 1)), arguments, rehearsal=True)
    return output.data.view("float32")


def only_instruction(text):
    (instruction,) = parse(f"{HEADER}.entry k() {{ .reg .b64 %rd<2>; {text} }}").functions["k"].body
    return instruction


def in_kernel(text):
    return f"{HEADER}.entry kernel(.param .u64 p) {{\n.reg .b32 %r<2>; .reg .b64 %rd<2>;\n{text}\n}}"


def test_the_sample_runs():
    assert (run(PTX) == 13.5).all()


@settings(SEEDED, max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(PLACES), st.sampled_from(ODD + sorted(set(PIECES)))), min_size=1, max_size=2))
def test_damaged_ptx_runs_or_gives_a_clear_error(edits):
    pieces = list(PIECES)
    for place, replacement in edits:
        pieces[place] = replacement
    try:
        assert run("".join(pieces)).shape == (32,)
    except CompileError as error:
        assert re.match(r"The PTX is not valid( at its line \d+)?: .+\.$", str(error))  # noqa: PT017
    except (KeyError, TypeError) as error:
        assert re.search("has no kernel 'kernel'|kernel takes arguments of", str(error))  # noqa: PT017
    except (Unsupported, CheckFailure):
        pass  # valid PTX, of a kernel that is now wrong or beyond the emulator


def test_an_empty_modifier_is_refused():
    with pytest.raises(CompileError, match="a dot with no modifier"):
        only_instruction("add..s64 %rd1, %rd1, 1;")


@settings(SEEDED, max_examples=100)
@given(st.integers(PTX.index(".visible") + 1, PTX.index("}\n.file")))
def test_truncated_ptx_is_refused(length):
    with pytest.raises(CompileError, match=r"not valid at its line \d+"):
        parse(PTX[:length])


@settings(SEEDED, max_examples=100)
@given(st.text())
@example("{" * 5000)
@example("mov.b32 a, " + "(" * 5000)
@example("mov.b32 a, " + "9" * 5000)
def test_arbitrary_text_is_refused(text):
    with pytest.raises(CompileError, match=r"not valid at its line \d+"):
        parse(f"{HEADER}.entry k() {{ ) {text}" if len(text) < 5000 else f"{HEADER}.entry k() {{ {text}")


@settings(SEEDED, max_examples=100)
@given(st.integers(-(2**63), 2**63 - 1), st.sampled_from(["{:d}", "{:#x}", "{:#b}", "{:d}U"]))
def test_integers_in_every_base(value, spelling):
    instruction = only_instruction(f"st.u64 [%rd1+{spelling.format(value)}], {spelling.format(value)};")
    assert instruction.operands == (Address(instruction.reads[0], value), Immediate(value))


@pytest.mark.parametrize(
    ("text", "kind", "bits"),
    [
        ("017", "u32", 15),
        ("(1 << 4) + 2 * WARP_SZ | 1", "u32", 81),
        ("-1", "u16", 0xFFFF),
        ("-0f3F800000", "f32", 0xBF800000),
        ("0d3FF0000000000000", "f32", 0x3F800000),
        ("0f3F800000", "f64", 0x3FF0000000000000),
        ("-2.5e-1", "f32", 0xBE800000),
        ("1e300", "f32", 0x7F800000),
    ],
)
def test_constants(text, kind, bits):
    assert only_instruction(f"mov.{kind} %rd1, {text};").operands[1].bits(TYPES[kind]) == bits


def test_file_names_are_unescaped():
    assert parse(HEADER + r'.file 1 "C:\\caf\303\251 \"x\".cu"').files == {1: 'C:\\café "x".cu'}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("add.s32 %r1, %r1 %r1;", "line 6: expected ';', found '%r1'"),
        ("bra nowhere;", "line 6: a branch goes to a label that does not exist"),
        ("add.s32 %r1, %r1;", "line 6: `add.s32` has too few operands"),
        ("add.s64 %rd1, %r1, 1;", "line 6: `add.s64` cannot use the 32-bit register %r1 for 64 bits"),
        ("mov.b32 %r2, 1;", "line 6: `mov.b32` has a result that is not a declared register"),
        ("ld.param.u64 %rd1, [p+4];", "line 6: `ld.param.u64` reaches outside the parameter p"),
    ],
)
def test_errors_name_the_line_and_the_problem(text, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        run(in_kernel(text))


@pytest.mark.parametrize(
    ("text", "what"),
    [
        ("frobnicate.b32 %r1;", "the instruction `frobnicate.b32`"),
        ("ld.global.sideways.u32 %r1, [%rd1];", "`.sideways` in the instruction `ld.global.sideways.u32`"),
        ("not.b32 %r1, %r1, %r1;", "the instruction `not.b32` with 3 operands"),
        ("mov.u32 %r1, %pm0;", "`%pm0` in the instruction `mov.u32`"),
        ("tex.1d.v4.s32.s32 {%r1, %r1, %r1, %r1}, [%rd1, {%r1}];", "the instruction `tex.1d.v4.s32.s32`"),
    ],
)
def test_unknown_parts_are_refused_by_name(text, what):
    with pytest.raises(Unsupported, match=re.escape(f"line 6 of the PTX: the emulator does not support {what}")):
        run(in_kernel(text))

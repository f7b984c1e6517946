"""Bounds and garbage in single launches."""

import pytest
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from triton.language.extra import libdevice

from pytest_gpuops import CheckFailure, Unsupported, tensor
from pytest_gpuops.emulator.views import Footprint

pytestmark = pytest.mark.usefixtures("as_in_a_check")


@triton.jit(do_not_specialize=["offset"], do_not_specialize_on_alignment=["source", "out", "other"])
def peek(source, out, other, offset):
    tl.store(out, tl.load(source + offset))  # peek


@pytest.mark.parametrize(
    ("view", "inside", "outside"),
    [
        (lambda x: x[1], [0, 7], [-1, 8]),
        (lambda x: x[:, 2:5], [0, 2, 8, 26], [-1, 3, 7, 27]),
        (lambda x: x[:, ::2].T, [0, 6, 30], [1, 29, 31]),
        (lambda x: x[0].expand(5, 8), [7], [8]),
        (lambda x: x[:0], [], [0]),
    ],
)
@pytest.mark.parametrize("with_the_whole", [False, True])
def test_a_view_has_its_own_bounds(torch, place, device, line_of, view, inside, outside, with_the_whole):
    whole, out = torch.arange(32.0, device=place).view(4, 8), torch.zeros(1, device=place)
    part, other = view(whole), whole if with_the_whole else out
    for offset in inside:
        peek[(1,)](part, out, other, offset)
        assert out.item() == part.storage_offset() + offset
    for offset in outside:
        report = rf"out-of-bounds.*{line_of('peek')}.* source\[{offset}\]"
        with pytest.raises(CheckFailure, match=report), device.faults.watch():
            peek[(1,)](part, out, other, offset)


@settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=["function_scoped_fixture"])
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 40)), max_size=3))
def test_a_footprint_covers_every_element_and_keeps_its_alignment(axes):
    offsets = {0}
    for count, stride in axes:
        offsets = {offset + 2 * stride * index for offset in offsets for index in range(count)}
    footprint = Footprint.of(tuple(count for count, _ in axes), tuple(stride for _, stride in axes), 2)
    moved = {offset: footprint.offset_in(footprint.compact, offset) for offset in offsets}
    assert footprint.extent == max(offsets) + 2
    assert len(set(moved.values())) == len(offsets)
    assert all((offset - target) % 32 == 0 for offset, target in moved.items())


@triton.jit
def copy_one_each(source, target):
    program = tl.program_id(0)
    tl.store(target + program, tl.load(source + program))


def test_a_race_between_overlapping_views_is_found(torch, place, device):
    x = torch.arange(9.0, device=place)
    copy_one_each[(4,)](x[:4], x[4:8])
    assert x.tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 8]
    with pytest.raises(CheckFailure, match="race"), device.faults.watch():
        copy_one_each[(4,)](x[:4], x[1:5])


@triton.jit
def first_of_each_row(x, out, stride, WIDE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) if WIDE else tl.program_id(0)
    tl.store(out + row, tl.load(x + row * stride))


def test_an_offset_overflows_in_memory_that_is_never_touched(torch, place, device):
    from pytest_gpuops.interop.triton.far_rows import spread_out

    x, out = spread_out(torch.arange(3, dtype=torch.int8, device=place)[:, None]), torch.zeros(3, device=place)
    first_of_each_row[(3,)](x, out, x.stride(0), True)
    assert out.tolist() == [0, 1, 2]
    with pytest.raises(CheckFailure, match="overflowed 32 bits"), device.faults.watch():
        first_of_each_row[(3,)](x, out, x.stride(0), False)


@triton.jit
def gather(table, indices, out, n, HAS_OTHER: tl.constexpr):
    i = tl.arange(0, 8)
    if HAS_OTHER:  # noqa: SIM108
        index = tl.load(indices + i, mask=i < n, other=0)
    else:
        index = tl.load(indices + i, mask=i < n)  # no other
    tl.store(out + i, tl.load(table + index), mask=i < n)


def test_an_integer_other_of_zero_differs_from_none(torch, place, device, line_of):
    table, indices = torch.tensor([5.0, 6.0], device=place), torch.tensor([1, 0, 1], device=place)
    out = torch.zeros(3, device=place)
    gather[(1,)](table, indices, out, 3, True)
    assert out.tolist() == [6, 5, 6]
    with pytest.raises(CheckFailure, match=f"address from an uninit.*{line_of('no other')}"), device.faults.watch():
        gather[(1,)](table, indices, out, 3, False)


@triton.jit
def library_functions(x_ptr, out, n):
    i = tl.arange(0, 32)
    x = tl.load(x_ptr + i, mask=i < n)
    tl.store(out + i, tl.sin(x) + libdevice.pow(x, x) + libdevice.tanh(x) + tl.erf(x), mask=i < n)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_garbage_that_is_masked_off_again_may_go_through_the_math_library(torch, place, dtype):
    x = torch.tensor([0.5, 2.0, 3.0], dtype=getattr(torch, dtype), device=place)
    out = torch.empty_like(x)
    library_functions[(1,)](x, out, 3)
    torch.testing.assert_close(out, x.sin() + x**x + x.tanh() + x.erf())


@triton.jit
def product(a_ptr, b_ptr, out, rows, depth):
    i = tl.arange(0, 32)
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, depth, 32):
        k = start + i
        a = tl.load(a_ptr + i[:, None] * depth + k[None, :], mask=(i[:, None] < rows) & (k[None, :] < depth))  # tile
        b = tl.load(b_ptr + k[:, None] * 32 + i[None, :], mask=k[:, None] < depth, other=0.0)
        total = tl.dot(a, b, total)
    tl.store(out + i[:, None] * 32 + i[None, :], total, mask=i[:, None] < rows)


@pytest.mark.parametrize(("depth", "is_spoilt"), [(64, False), (48, True)])
def test_garbage_in_a_pipelined_product_spoils_only_what_it_enters(torch, place, depth, is_spoilt):
    a, b = (torch.ones(shape, dtype=torch.float16, device=place) for shape in ((5, depth), (depth, 32)))
    out = torch.empty(5, 32, device=place)
    compiled = product[(1,)](a, b, out, 5, depth)
    assert "cp.async" in compiled.asm["ptx"]
    assert out.isnan().all() if is_spoilt else (out == depth).all()


@triton.jit
def add_to(x_ptr, total, n):
    i = tl.arange(0, 16)
    tl.store(total + i, tl.load(total + i, mask=i < n) + tl.load(x_ptr + i, mask=i < n), mask=i < n)  # adds


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_torch_empty_is_uninitialised_until_pytorch_fills_it(check_op, torch, line_of, dtype):
    def check(prepare):
        def op(x):
            total = prepare(x.new_empty(x.shape))
            add_to[(1,)](x.contiguous(), total, x.numel())
            return total

        inputs = {"x": tensor("n", dtype, low=-100, high=100)}
        check_op(op, lambda x: x, framework="torch", inputs=inputs, dims={"n": (2, 3)})

    check(torch.Tensor.zero_)
    with pytest.raises(CheckFailure, match=f"(?s)uninitialised.*{line_of('adds')}.*which nothing had written"):
        check(lambda total: total)


def test_an_element_that_no_program_writes_is_reported(check_op, torch):
    def op(x):
        out = torch.empty_like(x, memory_format=torch.contiguous_format)
        copy_one_each[(x.numel() - 1,)](x.contiguous(), out)
        return out

    with pytest.raises(CheckFailure, match="uninitialised"):
        check_op(op, lambda x: x, framework="torch", inputs={"x": tensor("n", "int32")}, dims={"n": (2, 9)})


@triton.jit
def count(totals, n):
    i = tl.arange(0, 8)
    tl.atomic_add(totals + i, i.to(totals.dtype.element_ty), mask=i < n)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_narrow_atomic_touches_only_its_element(torch, place, device, dtype):
    totals = torch.zeros(5, dtype=getattr(torch, dtype), device=place)
    count[(3,)](totals[1:4], 3)
    count[(3,)](totals, 5)
    assert totals.tolist() == [0, 3, 9, 15, 12]
    with pytest.raises(CheckFailure, match="out-of-bounds"), device.faults.watch():
        count[(1,)](totals, 6)


@triton.jit
def through_a_table(table, out):
    tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))


def test_a_table_of_pointers_is_not_taken_for_a_fault(torch, place, device, notes):
    x, out = torch.full((1,), 7.0, device=place), torch.zeros(1, device=place)
    table = torch.tensor([x.data_ptr()], device=place)
    if device.info.emulated:
        with pytest.raises(Unsupported, match="data_ptr"), device.faults.watch():
            through_a_table[(1,)](table, out)
    else:
        through_a_table[(1,)](table, out)
        assert (out.item(), "not rehearsed" in notes()) == (7, True)

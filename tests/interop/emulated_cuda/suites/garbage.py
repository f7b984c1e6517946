"""Uninitialised values pass through built-in ops, and are reported only once they matter."""

import pytest
import torch

from pytest_gpuops import get_device

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool, torch.complex64]


def half_written(dtype=torch.float32):
    """Elements 0 to 3 of the 8 hold 1."""
    x = torch.empty(8, dtype=dtype, device="cuda")
    x[:4] = 1
    return x


def garbage_in(x):
    unwritten = get_device("emulator").adopt(x.contiguous().view(-1)).unwritten()
    return [] if unwritten is None else unwritten.nonzero()[0].tolist()


def on_device(*values):
    return torch.tensor(values, device="cuda")


CASES = {
    "cat": (lambda x: torch.cat([x[2:6], x[:2]]), [2, 3]),
    "gather": (lambda x: x[on_device(5, 0, 7, 1)], [0, 2]),
    "index_select": (lambda x: x.index_select(0, on_device(3, 4)), [1]),
    "index_put": (lambda x: x.index_put_((on_device(4, 6),), x[:2].clone()), [5, 7]),
    "scatter": (lambda x: x.scatter_(0, on_device(0, 7), x[3:5].flip(0)), [0, 4, 5, 6]),
    "masked_fill": (lambda x: x.masked_fill(torch.arange(8, device="cuda") > 4, 0), [4]),
    "where": (lambda x: torch.where(torch.arange(8, device="cuda") == 6, x, x[0]), [6]),
    "masked_select": (lambda x: x[torch.arange(8, device="cuda") % 4 == 0], [1]),
    "transpose": (lambda x: x.view(2, 4).t().contiguous(), [1, 3, 5, 7]),
    "conversion": (lambda x: x.to(torch.complex128), [4, 5, 6, 7]),
    "row_sums": (lambda x: x.view(2, 4).sum(1), [1]),
    "running_sum": (lambda x: x[2:6].cumsum(0), [2, 3]),
    "product": (lambda x: x[3:5] * x[:2], [1]),
    "equality": (lambda x: x[3:5] == 5, [1]),
    "pad": (lambda x: torch.nn.functional.pad(x[3:5], (1, 1)), [2]),
    "out": (lambda x: torch.mul(x[:2], x[2:4], out=x[5:7])._base, [4, 7]),
    "resize": (lambda x: x[:4].clone().resize_(6), [4, 5]),
    "zero": (lambda x: x.zero_(), []),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_only_what_depends_on_garbage_is_garbage(case, dtype):
    op, expected = CASES[case]
    assert garbage_in(op(half_written(dtype))) == expected


def test_a_beta_of_zero_reads_nothing():
    ones = torch.ones(8, 8, device="cuda")
    assert garbage_in(half_written().addmv_(ones, ones[0], beta=0)) == []
    assert garbage_in(half_written().addmv_(ones, ones[0], beta=1)) == [4, 5, 6, 7]


def test_ops_that_fill_their_own_empty_outputs():
    x = on_device(1.0, -3.0, 2.0)
    assert x.cummax(0).indices.tolist() == [0, 0, 2]
    assert torch.nn.functional.rrelu(x, training=True)[0].item() == 1


def test_comparisons_and_extremes_do_not_launder():
    x = half_written(torch.int32)
    for result in (x > 0, x < 100, x.clamp(0, 1), x - x.flip(0), 100 // x):
        assert 7 in garbage_in(result)
    assert garbage_in(x.max()) == garbage_in(x.min()) == garbage_in(x.argmax()) == [0]


def test_a_random_op_is_not_taken_for_garbage():
    assert garbage_in(torch.nn.functional.dropout(half_written(), 0.0001)) == [4, 5, 6, 7]


def test_the_written_part_of_a_host_copy_may_be_read():
    assert half_written().cpu()[:4].tolist() == [1] * 4
    assert half_written().cpu().numpy()[:4].tolist() == [1] * 4
    assert half_written().tolist()[:4] == half_written().cpu().tolist()[:4] == [1] * 4
    assert "nan" in repr(half_written())


def test_a_sum_reaches_the_host():
    """Fails: uninitialised.*nothing wrote: at .*garbage.py:[0-9]+ aten::sum read 4 of the 8 elements.*first at .4."""
    half_written().sum().item()


def test_a_copy_to_the_host():
    """Fails: uninitialised.*copy to the host.*4 of the 8 elements of a Long tensor"""
    half_written(torch.int64).cpu()


def test_the_unwritten_part_of_a_host_copy():
    """Fails: uninitialised.*copy to the host"""
    copy = half_written().cpu()
    copy[:4], copy[4]


def test_the_unwritten_part_of_a_list():
    """Fails: uninitialised.*copy to the host"""
    half_written().tolist()[:5]


def test_a_whole_list():
    """Fails: uninitialised.*copy to the host"""
    sum(half_written().tolist())


def test_a_comparison_that_nan_would_pass():
    """Fails: uninitialised"""
    assert not ((half_written() - 1).abs() > 0.1).any()


def test_an_index():
    """Fails: aten::index takes indices or sizes from uninitialised"""
    torch.ones(8, device="cuda")[half_written(torch.int64)]


def test_a_size():
    """Fails: aten::nonzero takes indices or sizes from uninitialised"""
    half_written().nonzero()


def test_a_suppressed_use():
    half_written().max().item()  # suppressed

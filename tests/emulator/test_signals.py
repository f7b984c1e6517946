import numpy as np
import pytest

from pytest_gpuops.emulator import launch
from pytest_gpuops.errors import CheckFailure

X = np.arange(1, 257, dtype="int32")
Y = np.zeros(256, "int32")
COUNT = np.zeros(1, "uint32")


def test_waiting_on_the_wrong_flag(suite):
    assert (suite.run("read_an_earlier_block", 4, 64, X, 2, Y, Y, Y)[128:] == X[:128]).all()
    suite.fails("race", "read_an_earlier_block", 4, 64, X, 1, Y, Y, Y)


def test_ticket_speaks_only_for_the_threads_that_were_waited_for(suite):
    assert suite.run("last_block_sums", 4, 64, X, 1, 0, Y, COUNT, Y)[0] == X.sum()
    suite.fails("race", "last_block_sums", 4, 64, X, 0, 0, Y, COUNT, Y)


def test_read_only_cache_may_miss_writes_of_the_same_launch(suite):
    assert "without __ldg()" in suite.fails("race", "last_block_sums", 4, 64, X, 1, 1, Y, COUNT, Y)


def test_atomic_whose_result_is_dropped_needs_a_fence(either_suite):
    assert either_suite.run("total_then_ticket", 4, 1, X, 1, Y, COUNT, Y)[0] == 10
    either_suite.fails("race", "total_then_ticket", 4, 1, X, 0, Y, COUNT, Y)


def test_later_fence_does_not_make_up_for_a_late_one(suite):
    assert (suite.run("ring", 1, 64, X, -1, Y)[:12] == X[:12]).all()
    suite.fails("race", "ring", 1, 64, X, 7, Y)


def test_named_barrier_orders_only_its_own_warps(suite):
    assert suite.run("pairs_of_warps", 1, 128, X, np.int32([1, 0, 3, 2]), Y)[0] == X[32]
    suite.fails("race", "pairs_of_warps", 1, 128, X, np.int32([1, 0, 0, 1]), Y)


@pytest.mark.parametrize("named", [0, 1])
def test_fence_passes_on_what_its_thread_has_learnt(suite, named):
    assert suite.run("relay", 4, 96, X, named, Y, COUNT, Y)[0] == X.sum()


def test_holder_of_a_lock_may_read_the_flag_again(either_suite):
    assert either_suite.run("ticket_lock", 8, 64, COUNT, COUNT, Y, Y)[0] == 2 * 8 * 64


@pytest.mark.parametrize(("grid", "block"), [(1, 64), (2, 1)])
def test_others_come_between_a_read_and_its_update(suite, grid, block):
    suite.fails("race", "lock_without_an_atomic", grid, block, Y, Y)
    assert suite.run("add_by_swapping", grid, block, X, 1, Y)[0] == X[: grid * block].sum()
    assert suite.run("add_by_swapping", grid, block, X, 0, Y)[0] < X[: grid * block].sum()
    assert suite.run("count_first_visits", grid, block, 1, COUNT, Y)[0] == 1
    assert suite.run("count_first_visits", grid, block, 0, COUNT, Y)[0] > 1


def test_plain_read_may_spare_an_atomic_that_has_the_last_word(either_suite):
    assert either_suite.run("guarded_maximum", 4, 64, X, Y)[:2].tolist() == [192, 256]
    assert either_suite.run("append_if_room<true>", 4, 64, Y, Y).sum() == 10


@pytest.mark.parametrize("kernel", ["guarded_store", "guarded_volatile_store", "guarded_exchange"])
def test_read_may_not_decide_an_update(either_suite, kernel):
    either_suite.fails("race", kernel, 4, 64, X, Y)


def test_read_may_not_decide_whether_there_is_room(either_suite):
    with pytest.raises(CheckFailure, match=r"\[race\]"):
        either_suite.run("append_if_room<false>", 4, 64, Y, Y)


def test_flag_may_reach_its_branch_through_shared_memory(either_suite):
    assert (either_suite.run("one_thread_polls", 2, 64, X, Y, Y, Y)[:64] == 7).all()


def test_spin_that_writes_local_memory(suite, monkeypatch):
    monkeypatch.setattr(launch, "BLOCK_SECONDS", 3)
    assert suite.run("wait_through_local_memory", 2, 1, 1, Y, Y)[:2].all()
    suite.fails("hang", "wait_through_local_memory", 2, 1, 2, Y, Y)

import numpy as np
import pytest

Y = np.zeros(128, "int32")
LANES = np.arange(32)


@pytest.mark.parametrize("count", [1, 32, 45, 128])
@pytest.mark.parametrize("kernel", ["return_before_barrier", "store_and_return_before_barrier"])
def test_threads_may_return_before_a_barrier(either_suite, kernel, count):
    assert either_suite.run(kernel, 1, 128, count, Y)[:count].tolist() == list(reversed(range(count)))


@pytest.mark.parametrize("count", [16, 32])
def test_threads_may_not_go_round_a_barrier(either_suite, count):
    assert either_suite.run("go_round_barrier", 1, 64, 64, Y)[:64].all()
    assert f"that thread {count} of block 0 skips" in either_suite.fails("barrier", "go_round_barrier", 1, 64, count, Y)


def test_barrier_in_a_loop_that_some_threads_leave_early(suite):
    assert (suite.run("barrier_in_uneven_loop", 1, 128, 256, Y) == 2).all()
    suite.fails("barrier", "barrier_in_uneven_loop", 1, 128, 200, Y)


def test_barrier_inside_the_condition_of_a_tree_reduction(either_suite):
    either_suite.fails("barrier", "barrier_inside_the_tree", 1, 128, Y)


def test_threads_may_return_from_a_loop_with_barriers(either_suite):
    assert either_suite.run("retire_from_the_tree", 1, 128, 4, Y)[0] == 128


@pytest.mark.parametrize("count", [16, 32])
def test_threads_at_different_barriers(either_suite, count):
    assert "a different one" in either_suite.fails("barrier", "different_barriers", 1, 64, count, Y)


def test_barriers_that_count(either_suite):
    assert either_suite.run("count_at_barriers", 1, 70, Y)[:5].tolist() == [24, 1, 0, 1, 0]


def test_named_barriers_order_memory(suite):
    assert (suite.run("producer_and_consumer", 1, 96, 4, 64, Y)[:32] == 6 + 4 * (31 - LANES)).all()


def test_named_barrier_that_cannot_fill(suite):
    assert "waits for ever at a barrier" in suite.fails("barrier", "producer_and_consumer", 1, 96, 4, 96, Y)
    assert "multiples of 32" in suite.fails("barrier", "producer_and_consumer", 1, 96, 4, 50, Y)


def test_lanes_may_not_go_round_a_shuffle(either_suite):
    assert either_suite.run("go_round_shuffle", 1, 64, 32, Y)[31:33].tolist() == [0, 32]
    assert "thread 16 of block 0 skips" in either_suite.fails("barrier", "go_round_shuffle", 1, 64, 16, Y)


def test_shuffle_that_deadlocks_with_a_barrier(either_suite):
    report = either_suite.fails("barrier", "shuffle_against_barrier", 1, 64, 48, Y)
    assert "thread 32 of block 0 waits for ever at a warp operation with mask 0xffffffff" in report


def test_lane_must_be_in_its_own_mask(suite):
    assert (suite.run("shuffle_with_mask", 1, 16, 0xFFFF, Y)[:16] == 1).all()
    assert "leaves out its own lane, 16" in suite.fails("barrier", "shuffle_with_mask", 1, 32, 0xFFFF, Y)


def test_shuffles_in_different_branches_meet(suite):
    assert suite.run("shuffle_in_both_branches", 1, 32, Y)[:4].tolist() == [1, 100, 3, 102]


@pytest.mark.parametrize("width", [8, 32])
def test_shuffle_modes(suite, width):
    index, up, down, butterfly = suite.run("shuffles", 1, 32, width, Y).reshape(4, 32)
    within = LANES % width
    assert (index == LANES - within + 3).all()
    assert (up == np.where(within >= 2, LANES - 2, LANES)).all()
    assert (down == np.where(within + 2 < width, LANES + 2, LANES)).all()
    assert (butterfly == LANES ^ 5).all()


def test_votes_matches_and_reductions(suite):
    results = suite.run("votes", 1, 32, np.zeros(15, "uint32")).tolist()
    assert results[:6] == [0xFFFFF, 0xAAAAA, 1, 0, 1, 0]
    assert results[6:9] == [0x11111, 0x55555, 0xFFFFF]
    assert results[9:] == [190, 2**32 - 3, 2**32 - 1, 31, 64, 20]


def test_active_mask_holds_the_lanes_in_a_branch(either_suite):
    assert either_suite.run("aggregated_append", 1, 96, Y, Y)[:33].tolist() == [11] * 22 + [10] * 10 + [0]

import numpy as np
import pytest

X = np.arange(256, dtype="int32")
NO_SYNC, SYNC_WARP, SYNC_BLOCK = range(3)


def zeros(size=256, dtype="int32"):
    return np.zeros(size, dtype)


@pytest.mark.parametrize(("distance", "sync"), [(0, NO_SYNC), (1, SYNC_WARP), (1, SYNC_BLOCK), (32, SYNC_BLOCK)])
def test_synchronised_exchange_is_quiet(either_suite, distance, sync):
    assert (either_suite.run("read_after_write", 1, 64, X, distance, sync, zeros(64)) == X[:64] ^ distance).all()


def test_race_within_a_warp_shows_both_accesses(either_suite):
    report = either_suite.fails("race", "read_after_write", 1, 64, X, 1, NO_SYNC, zeros())
    assert "thread 1 of block 0 writes bytes 4 to 7 of tile" in report
    assert "thread 0 of block 0 reads the same memory" in report
    assert "__syncwarp()" in report


def test_syncwarp_does_not_order_other_warps(suite):
    assert "Put __syncthreads()" in suite.fails("race", "read_after_write", 1, 64, X, 32, SYNC_WARP, zeros())


def test_tile_overwritten_while_it_is_read(suite):
    assert suite.run("tile_loop_without_second_barrier", 1, 64, X, 1, zeros())[0] == X[:64].sum()
    suite.fails("race", "tile_loop_without_second_barrier", 1, 64, X, 2, zeros())


def test_shuffle_does_not_order_memory(suite):
    suite.fails("race", "shuffle_is_no_barrier", 1, 32, X, zeros())


def test_syncwarp_orders_only_the_lanes_of_its_mask(suite):
    assert (suite.run("half_warps", 1, 32, X, 8, zeros(32)) == X[:32] ^ 8).all()
    suite.fails("race", "half_warps", 1, 32, X, 16, zeros())


def test_syncwarp_does_not_order_lanes_that_have_exited_outside_its_mask(suite):
    assert (suite.run("lower_half_remains", 1, 32, X, 2**32 - 1, zeros(16)) == X[16:32]).all()
    suite.fails("race", "lower_half_remains", 1, 32, X, 0xFFFF, zeros())


def test_syncwarp_is_transitive(suite):
    assert suite.run("chain_of_pairs", 1, 32, X, zeros())[0] == 5


def test_volatile_does_not_make_a_warp_run_in_step(suite):
    assert "even on volatile memory" in suite.fails("race", "volatile_tail", 1, 64, X, zeros())


def test_warp_tail_needs_a_syncwarp_between_reading_and_writing(suite):
    assert suite.run("syncwarp_tail", 1, 64, X, 0, zeros())[0] == X[:64].sum()
    suite.fails("race", "syncwarp_tail", 1, 64, X, 1, zeros())


def test_in_place_update(suite):
    assert (suite.run("in_place", 4, 64, 0, X) == 2 * X + 1).all()
    assert "y[1] (global memory)" in suite.fails("race", "in_place", 2, 64, 1, X)
    assert "Blocks run in any order" in suite.fails("race", "in_place", 2, 64, 64, X)


def test_arguments_that_alias(suite, emulator):
    x = emulator.array(X)
    assert suite.run("shift_left", 1, 2, x, zeros())[0] == 1
    suite.fails("race", "shift_left", 1, 2, x, x)
    suite.fails("race", "shift_through_a_table", 1, 2, np.array([x.address], "uint64"), x)


def test_separate_launches_do_not_race(suite, emulator):
    y = emulator.zeros(1, "int32")
    assert [suite.run("add_block_totals", 1, 32, y)[0] for _ in range(3)] == [1, 2, 3]


def test_update_from_several_blocks(suite):
    report = suite.fails("race", "add_block_totals", 3, 32, zeros())
    assert "thread 0 of block 1 reads y[0]" in report
    assert "thread 0 of block 0 writes" in report


def test_barrier_orders_only_its_own_block(suite):
    assert suite.run("barrier_is_not_grid_wide", 1, 64, X)[0] == 64
    assert (suite.run("global_scratch_within_a_block", 4, 64, zeros(), zeros()) == X ^ 33).all()
    suite.fails("race", "barrier_is_not_grid_wide", 2, 64, X)


def test_block_scoped_atomic_is_atomic_only_in_its_block(suite):
    assert suite.run("block_scoped_atomic", 1, 64, zeros())[0] == 64
    suite.fails("race", "block_scoped_atomic", 2, 64, zeros())


def test_read_of_a_total_that_is_not_complete(suite):
    suite.fails("race", "read_before_all_atomics", 1, 64, zeros())


def test_writes_of_one_value_are_harmless(suite):
    assert suite.run("raise_flag", 4, 64, X, 0, zeros())[0] == 1
    assert (suite.run("everyone_writes_the_same", 4, 64, X, zeros()) == 7).all()
    suite.fails("race", "raise_flag", 4, 64, X, 1, zeros())


def test_races_are_exact_to_the_byte(suite):
    assert (suite.run("neighbouring_bytes", 2, 64, zeros(128, "uint8")) == 1).all()
    assert suite.run("word_then_byte", 1, 2, 4, zeros())[:2].tolist() == [-1, 7]
    assert suite.run("vector_then_word", 1, 2, 4, zeros())[4] == 7
    suite.fails("race", "word_then_byte", 1, 2, 3, zeros())
    suite.fails("race", "vector_then_word", 1, 2, 3, zeros())


def test_fence_and_counter_reduction_is_quiet(either_suite):
    assert either_suite.run("last_block_done", 40, 64, X, 1, zeros(), zeros(1, "uint32"), zeros())[0] == X[:40].sum()


@pytest.mark.parametrize("fence", [0, 2, 3], ids=["missing", "after the signal", "for the block only"])
def test_counter_without_the_right_fence(suite, fence):
    suite.fails("race", "last_block_done", 2, 64, X, fence, zeros(), zeros(1, "uint32"), zeros())


def test_fence_publishes_what_a_barrier_ordered_before_it(suite):
    assert suite.run("one_fence_for_the_block", 4, 64, X, zeros(), zeros(1, "uint32"), zeros())[0] == X.sum()
    assert suite.run("last_warp_done", 1, 64, X, zeros())[0] == X[:64].sum()


def test_lock_needs_its_fences(either_suite):
    assert either_suite.run("locked_add", 3, 64, zeros(), 1, zeros())[0] == 192
    either_suite.fails("race", "locked_add", 3, 64, zeros(), 0, zeros())


def test_compare_and_swap_loop_may_start_with_a_plain_read(either_suite):
    assert either_suite.run("maximum_by_swapping", 4, 64, X.astype("float32"), zeros(1, "float32"))[0] == 255


def test_volatile_update_is_not_atomic(suite):
    suite.fails("race", "volatile_is_not_atomic", 2, 1, zeros())


def test_atomics_on_neighbouring_halves(either_suite):
    assert either_suite.run("add_halves", 3, 64, zeros(3, "float16")).tolist() == [64, 64, 64]


def test_decoupled_look_back(suite):
    scanned = suite.run("look_back", 20, 64, X, 1, zeros(), zeros(), zeros(), zeros(20))
    assert (scanned == np.cumsum(X[:20]) - X[:20]).all()
    suite.fails("race", "look_back", 20, 64, X, 0, zeros(), zeros(), zeros(), zeros(20))


def test_release_orders_only_what_came_before_it(suite):
    assert suite.run("release_and_acquire", 2, 1, zeros(), zeros(), zeros())[0] == 42
    suite.fails("race", "write_after_signalling", 2, 1, zeros(), zeros(), zeros())


@pytest.mark.parametrize("warp", [0, 1])
def test_load_that_the_compiler_takes_out_of_its_condition(suite, warp):
    assert suite.run("conditional_read", 1, 64, X, 32 * warp, warp, zeros())[32 * warp] == 15
    suite.fails("race", "conditional_read", 1, 64, X, 32 * warp, 1 - warp, zeros())


def test_load_that_the_compiler_takes_out_of_its_loop(suite):
    assert suite.run("conditional_read_in_a_loop", 1, 64, X, 9, 32, zeros())[0] == 24
    suite.fails("race", "conditional_read_in_a_loop", 1, 64, X, 9, 33, zeros())


def test_lanes_may_learn_of_a_signal_through_a_shuffle(suite):
    assert (suite.run("last_warp_of_the_grid", 4, 32, X, zeros(), zeros(1, "uint32"), zeros(32)) == X[:32]).all()


def test_shared_memory_under_other_names(suite):
    suite.fails("race", "two_names_for_dynamic_memory", 1, 32, zeros(), shared=128)
    assert suite.run("swapped_buffers", 1, 32, 1, zeros())[0] == 2
    suite.fails("race", "swapped_buffers", 1, 32, 2, zeros())

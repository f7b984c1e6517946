// Block-wide and named barriers.
#pragma once

#include "ordering.h"

inline u32 warp_count(const Launch* launch) { return (launch->threads_per_block + 31) / 32; }

inline void arrive(Block* block, Thread* thread) {
    if (thread->detail >= BARRIERS || thread->members % 32) {
        gpuops_fail(thread, BAD_BARRIER, thread->site, (u64)thread->members << 32 | thread->detail);
        return;
    }
    Barrier* barrier = block->barriers + thread->detail;
    Thread* first = barrier->first;
    if (!first) {
        barrier->first = thread;
        barrier->expected = thread->members;
        block->active_barriers |= 1u << thread->detail;
    } else if (thread->members != barrier->expected) {
        fail_with_other(thread, DIFFERENT_BARRIERS, first, first->site);
    } else if (thread->instruction != first->instruction) {
        bool must_match = thread->operation & first->operation & SAME_INSTRUCTION;
        if (must_match) fail_with_other(thread, DIFFERENT_BARRIERS, first, first->site);
    }
    barrier->waiting[thread->index / 32] |= 1u << lane_of(thread);
    receive(barrier->signal, thread->signal);
    // A barrier for part of the block orders memory as a fence and a signal would.
    if (thread->members) gpuops_fence(thread, false);
    if (thread->operation & COUNTS_VOTES) {
        barrier->voters += 1;
        barrier->votes.value += thread->result.value;
        barrier->votes.shadow |= thread->result.shadow;
    }
}

// A thread may exit before a barrier, but not go round it and carry on.
static __noinline__ void report_skip(Launch* launch, Block* block, Thread* waiter) {
    LOOP (u32 index = 0; index < launch->threads_per_block; ++index) {
        Thread* other = block->threads + index;
        bool exited = !(other->warp->live >> lane_of(other) & 1);
        if (exited && (other->passed & waiter->landmark)) {
            fail_with_other(waiter, SKIPPED_BARRIER, other, other->passed_site);
        }
    }
}

static __noinline__ void release(Launch* launch, Block* block, u32 number) {
    Barrier* barrier = block->barriers + number;
    u64 now = tick(launch);
    if (!barrier->expected && (block->passed & barrier->first->landmark)) report_skip(launch, block, barrier->first);
    if (barrier->counted == block->live_warps) block->synced = now;
    else barrier->signal.time = now;
    FOR_EACH_BIT(index, barrier->counted) {
        Warp* warp = block->warps + index;
        u32 lanes = barrier->waiting[index];
        warp->ready |= lanes;
        barrier->waiting[index] = 0;
        if (!barrier->signal.time && !barrier->voters) continue;
        FOR_EACH_BIT(lane, lanes) {
            Thread* thread = warp->threads + lane;
            receive(thread->signal, barrier->signal);
            thread->result = barrier->votes;
            thread->group = barrier->voters;
        }
    }
    barrier->first = nullptr;
    barrier->arrived = barrier->counted = barrier->voters = 0;
    barrier->votes = {};
    barrier->signal = {};
    block->active_barriers &= ~(1u << number);
    // Lanes of a warp that is still on its way belong to the barrier's next use.
    LOOP (u32 index = 0; index < warp_count(launch); ++index) {
        if (!barrier->waiting[index]) continue;
        barrier->first = block->warps[index].threads + lowest_bit(barrier->waiting[index]);
        block->active_barriers |= 1u << number;
    }
}

// Counts the warp at each barrier that all its live lanes have reached, and opens the barriers that are full.
inline void settle_barriers(Launch* launch, Block* block, u32 index) {
    Warp* warp = block->warps + index;
    FOR_EACH_BIT(number, block->active_barriers) {
        Barrier* barrier = block->barriers + number;
        u32 lanes = barrier->waiting[index];
        if (lanes && lanes == warp->live && !(barrier->counted >> index & 1)) {
            barrier->arrived += 32;
            if (warp->threads[lowest_bit(lanes)].operation & ARRIVE_ONLY) {
                warp->ready |= lanes;
                barrier->waiting[index] = 0;
            } else {
                barrier->counted |= 1u << index;
            }
        }
        // Exited warps count as arrived at a barrier for the whole block, however that is written.
        bool whole_block = !barrier->expected || barrier->expected == 32 * warp_count(launch);
        bool full = barrier->expected && barrier->arrived >= barrier->expected;
        if (full || (whole_block && barrier->counted == block->live_warps)) release(launch, block, number);
    }
}

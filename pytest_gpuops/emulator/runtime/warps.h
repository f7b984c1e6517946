// Completes warp operations once all their lanes have arrived.
#pragma once

#include "ordering.h"
#include "tiles.h"
#include "warpgroups.h"

inline u32 combine(u32 operation, u32 a, u32 b) {
    switch (operation) {
        case REDUCE_ADD: return a + b;
        case REDUCE_MIN: return min(a, b);
        case REDUCE_MAX: return max(a, b);
        case REDUCE_AND: return a & b;
        case REDUCE_XOR: return a ^ b;
        default: return a | b;
    }
}

static __noinline__ void reduce_lanes(Warp* warp, u32 group, u32 operation) {
    Word total = warp->offered[lowest_bit(group)];
    FOR_EACH_BIT(lane, group & (group - 1)) {
        total.value = combine(operation, total.value, warp->offered[lane].value);
        total.shadow |= warp->offered[lane].shadow;
    }
    if (operation != BALLOT) total.shadow = smeared(total.shadow);
    FOR_EACH_BIT(lane, group) warp->threads[lane].result = total;
}

static __noinline__ void match_lanes(Warp* warp, u32 group) {
    const Word* low = warp->offered;
    const Word* high = warp->offered + 32;
    u32 shadow = 0;
    FOR_EACH_BIT(lane, group) shadow |= low[lane].shadow | high[lane].shadow;
    FOR_EACH_BIT(lane, group) {
        u32 equal = 0;
        FOR_EACH_BIT(other, group) {
            equal |= u32(low[lane].value == low[other].value && high[lane].value == high[other].value) << other;
        }
        warp->threads[lane].result = {equal, smeared(shadow)};
    }
}

inline void multiply(Warp* warp, const MatrixProduct* product) {
    if (!multiply_tiles(warp, product)) multiply_matrices(warp, product);
}

inline void complete(Launch* launch, Warp* warp, Thread* leader, u32 group) {
    // A lane may exit before the operation, but not go round it and carry on.
    FOR_EACH_BIT(lane, leader->members & warp->lanes & ~warp->live) {
        Thread* gone = warp->threads + lane;
        if (gone->passed & leader->meeting_point) fail_with_other(leader, SKIPPED_WARP_OPERATION, gone, gone->passed_site);
    }
    u32 named = group | (leader->members & warp->lanes);
    warp->waiting &= ~group;
    FOR_EACH_BIT(lane, group) warp->threads[lane].group = group;
    if (leader->block->has_signals) {
        Signal pool = {};
        pool_signals(launch, pool, warp, named);
        hand_out_signals(launch, pool, warp, named);
    }
    u32 operation = leader->operation;
    if (operation >= ORDERED_EXCHANGE && ~group) return gpuops_fail(leader, PARTIAL_WARP, leader->site, group);
    // Triton puts no barrier in a reduction within one warp, and relies on the shuffles.
    if (operation == ORDERED_EXCHANGE || (launch->runs_programs && !~group)) order_lanes(launch, warp, group);
    if (operation == EXCHANGE || operation == ORDERED_EXCHANGE)
        host_memcpy(warp->board, warp->offered, leader->detail * 32 * sizeof(Word));
    else if (operation == MULTIPLY) multiply(warp, (const MatrixProduct*)leader->data);
    else if (operation == WARPGROUP_MULTIPLY) multiply_for_warpgroup(launch, warp);
    else if (operation == SYNC_WARP) order_lanes(launch, warp, named);
    else if (operation == MATCH) match_lanes(warp, group);
    else if (operation != CONVERGE) reduce_lanes(warp, group, operation);
}

// The lanes among `candidates` that wait for the same thing as the leader.
inline u32 companions(const Warp* warp, const Thread* leader, u32 candidates) {
    u32 group = 0;
    FOR_EACH_BIT(lane, candidates) {
        const Thread* other = warp->threads + lane;
        group |= u32(other->instruction == leader->instruction && other->members == leader->members) << lane;
    }
    return group;
}

// Returns the lanes that may go on. All lanes that were released earlier have read the board by now.
static __noinline__ u32 complete_warp_operations(Launch* launch, Warp* warp) {
    u32 released = 0;
    Thread* converging = nullptr;
    LOOP (u32 unseen = warp->waiting; unseen;) {
        Thread* leader = warp->threads + lowest_bit(unseen);
        u32 group = unseen == warp->alike ? unseen : companions(warp, leader, unseen);
        unseen &= ~group;
        if (leader->operation == CONVERGE) {
            if (!converging || leader->instruction < converging->instruction) converging = leader;
        } else if (u32 strangers = group & ~leader->members) {
            gpuops_fail(warp->threads + lowest_bit(strangers), NOT_IN_MASK, leader->site, leader->members);
        } else if (group == (leader->members & warp->live)) {
            complete(launch, warp, leader, group);
            released |= group;
        }
    }
    // `activemask` waits until no other lane can catch up. The earliest in the code goes first.
    if (converging && !released) {
        released = companions(warp, converging, warp->waiting);
        complete(launch, warp, converging, released);
    }
    return released;
}

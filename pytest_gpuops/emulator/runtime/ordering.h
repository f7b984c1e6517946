// Decides whether an earlier access happens before what a thread does now.
//
// __syncthreads and __syncwarp are settled by their times alone. All else is left to signals.h.
#pragma once

#include "signals.h"

constexpr u64 THREAD_BITS = 1023ull << THREAD_SHIFT;
constexpr u64 WARP_BITS = 992ull << THREAD_SHIFT;

inline u32 thread_of(u64 stamp) { return (stamp & THREAD_BITS) >> THREAD_SHIFT; }

inline u32 access_of(u64 stamp) { return stamp % (1u << THREAD_SHIFT); }

inline bool same_warp(const Thread* thread, u64 stamp) { return ((stamp ^ thread->identity) & WARP_BITS) == 0; }

inline u64 stamp_now(const Thread* thread, u32 access) { return thread->launch->now | thread->identity | access; }

// Only such a write can have left another in `other_writes` that still matters.
inline bool may_have_company(u64 write) { return write & (STRONG | REPEATED); }

// The quick tests, for an access by the thread's own block. False means "look closer".
struct Synced {
    u64 block, warp, identity;

    Synced(const Thread* thread) : block(thread->block->synced), warp(thread->warp->synced), identity(thread->identity) {}

    bool follows(u64 stamp) const {
        if (stamp < block) return true;
        return stamp < warp ? !((stamp ^ identity) & WARP_BITS) : !((stamp ^ identity) & THREAD_BITS);
    }

    bool settles(u64 write) const { return write < block || (!may_have_company(write) && follows(write)); }
};

inline bool plainly_ordered_in_block(const Thread* thread, u64 stamp) { return Synced(thread).follows(stamp); }

template <bool Shared>
inline bool plainly_ordered(const Thread* thread, u64 stamp) {
    if (Shared) return plainly_ordered_in_block(thread, stamp);
    if (stamp < thread->launch->started) return true;
    return stamp >= thread->block->running_since && plainly_ordered_in_block(thread, stamp);
}

static __noinline__ u64 search_turns(const Launch* launch, u64 stamp) {
    u64 low = 0;
    LOOP (u64 high = launch->turn_count; high - low > 1;) {
        u64 middle = (low + high) / 2;
        if (launch->turns[middle].since <= stamp) low = middle;
        else high = middle;
    }
    return launch->turns[low].block;
}

inline u64 block_of(const Thread* thread, u64 stamp) {
    return stamp >= thread->block->running_since ? thread->block->index : search_turns(thread->launch, stamp);
}

static __noinline__ bool ordered(const Thread* thread, u64 stamp, u64 address, u32 effort) {
    u64 other_block = block_of(thread, stamp);
    u32 other = thread_of(stamp);
    if (other_block == thread->block->index) {
        if (plainly_ordered_in_block(thread, stamp)) return true;
        const Warp* warp = thread->warp;
        bool may_know = same_warp(thread, stamp) && stamp < warp->partly_synced;
        if (may_know && stamp < warp->known[32 * lane_of(thread) + other % 32]) return true;
    }
    // These need no fence: the result came back before the signal was sent, or it is the signal itself.
    bool needs_no_fence = (stamp & STRONG) && ((stamp & READS) || address == thread->signal.address);
    return (needs_no_fence && stamp < thread->signal.time) || has_learnt(thread, other_block, other, stamp, effort);
}

// `group` has the lanes of the mask that have exited too, and no others: those may still be running on a GPU.
static __noinline__ void order_lanes(Launch* launch, Warp* warp, u32 group) {
    u64 now = tick(launch);
    if (group == warp->lanes) {
        warp->synced = now;
        return;
    }
    if (!warp->partly_synced) host_memset(warp->known, 0, sizeof(warp->known));
    warp->partly_synced = now;
    LOOP (u32 other = 0; other < 32; ++other) {
        u64 known = now;
        if (!(group >> other & 1)) {
            known = 0;
            FOR_EACH_BIT(lane, group) known = max(known, warp->known[32 * lane + other]);
        }
        FOR_EACH_BIT(lane, group) warp->known[32 * lane + other] = known;
    }
}

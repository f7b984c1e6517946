// Decides whether an earlier access happens before what a thread does now.
//
// Barriers and __syncwarp are modelled exactly. Signals are approximated in the kernel's favour: an access is
// ordered if a fence has published it and the thread has since seen any later strong write.
#pragma once

#include "support.h"

constexpr u64 THREAD_BITS = 1023ull << THREAD_SHIFT;
constexpr u64 WARP_BITS = 992ull << THREAD_SHIFT;

inline u32 thread_of(u64 stamp) { return (stamp & THREAD_BITS) >> THREAD_SHIFT; }

inline u32 access_of(u64 stamp) { return stamp % (1u << THREAD_SHIFT); }

inline bool same_warp(const Thread* thread, u64 stamp) { return ((stamp ^ thread->identity) & WARP_BITS) == 0; }

inline u64 stamp_now(const Thread* thread, u32 access) { return thread->launch->now | thread->identity | access; }

// The quick test, for an access by the thread's own block. False means "look closer".
inline bool plainly_ordered_in_block(const Thread* thread, u64 stamp) {
    if (stamp < thread->block->synced) return true;
    if (!same_warp(thread, stamp)) return false;
    return (stamp & THREAD_BITS) == thread->identity || stamp < thread->warp->synced;
}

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

inline Publication* publications_of(const Launch* launch, u64 block) {
    return launch->published + block * (launch->threads_per_block + 1);
}

inline bool reaches(const Publication& publication, u64 stamp, const Thread* thread) {
    return stamp < publication.until && publication.since < thread->signal.time;
}

static __noinline__ bool ordered(const Thread* thread, u64 stamp, u64 address) {
    const Launch* launch = thread->launch;
    const Block* block = thread->block;
    u64 other_block = block_of(thread, stamp);
    u32 other = thread_of(stamp);
    if (other_block == block->index) {
        if (plainly_ordered_in_block(thread, stamp)) return true;
        const Warp* warp = thread->warp;
        bool may_know = same_warp(thread, stamp) && stamp < warp->partly_synced;
        if (may_know && stamp < warp->known[32 * lane_of(thread) + other % 32]) return true;
    }
    if (stamp >= thread->signal.time) return false;
    // These need no fence: the result came back before the signal was sent, or it is the signal itself.
    if ((stamp & STRONG) && ((stamp & READS) || address == thread->signal.address)) return true;
    if (other_block == block->index && reaches(block->threads[other].published, stamp, thread)) return true;
    if (!launch->published) return false;
    const Publication* published = publications_of(launch, other_block);
    return reaches(published[other], stamp, thread) || reaches(published[launch->threads_per_block], stamp, thread);
}

inline void receive(Signal& known, const Signal& signal) {
    if (signal.time > known.time) known = signal;
}

inline void publish(Publication& publication, u64 until, const Thread* by) {
    if (publication.since < by->block->started) publication.since = by->launch->now;
    if (until > publication.until) publication.until = until;
}

// Publishes the thread's accesses, and those that barriers have ordered before it.
EXPORT void gpuops_fence(Thread* thread, u32 whole_device) {
    Launch* launch = thread->launch;
    Block* block = thread->block;
    Warp* warp = thread->warp;
    u64 now = tick(launch);
    Publication* to_device = nullptr;
    if (whole_device) {
        u64 count = launch->blocks * (launch->threads_per_block + 1);
        if (!launch->published) launch->published = (Publication*)host_calloc(count, sizeof(Publication));
        if (!checked(launch, launch->published)) return;
        to_device = publications_of(launch, block->index);
        publish(to_device[launch->threads_per_block], block->synced, thread);
    }
    bool warp_has_met = warp->synced > block->synced || warp->partly_synced > block->synced;
    FOR_EACH_BIT(lane, warp_has_met ? warp->lanes : 1u << lane_of(thread)) {
        Thread* other = warp->threads + lane;
        u64 until = other == thread ? now : warp->synced;
        if (warp->partly_synced) until = max(until, warp->known[32 * lane_of(thread) + lane]);
        publish(other->published, until, thread);
        if (to_device) publish(to_device[other->index], until, thread);
    }
}

// Lanes that meet can tell each other that a signal has come, as when one lane broadcasts its ticket.
static __noinline__ void share_signals(Warp* warp, u32 group) {
    Signal signal = {};
    FOR_EACH_BIT(lane, group) receive(signal, warp->threads[lane].signal);
    FOR_EACH_BIT(lane, group) warp->threads[lane].signal = signal;
}

static __noinline__ void order_lanes(Launch* launch, Warp* warp, u32 group) {
    u64 now = tick(launch);
    if (group == warp->live) {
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

// Tells a block that can never finish from one that is only slow.
//
// A block is cycling when the registers and local memory that decide its branches return to earlier values while
// no other memory has changed. Then it will repeat itself until another block changes something.
#pragma once

#include "support.h"

constexpr u64 WORK_PER_THREAD_BETWEEN_SAMPLES = 64;

inline u64 mix(u64 hash, u64 value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

// A thread's local memory follows its frames.
inline u32 steering_end(const Kernel* kernel) {
    return kernel->frame_bytes + (kernel->steered_by_memory ? kernel->local_bytes : 0);
}

inline u64 steering_state(const Launch* launch, const Block* block) {
    const Kernel* kernel = launch->kernel;
    u64 hash = 1;
    LOOP (u32 index = 0; index < launch->threads_per_block; ++index) {
        const Thread* thread = block->threads + index;
        if (!(thread->warp->live >> lane_of(thread) & 1)) continue;
        hash = mix(hash, (u64)thread->warp->ready << 32 | *(const u32*)thread->frames);
        LOOP (u32 i = 0; i < kernel->steering_count; ++i) {
            hash = mix(hash, *(const u64*)(thread->frames + kernel->steering_offsets[i]));
        }
        LOOP (u32 offset = kernel->own_frame_bytes; offset < steering_end(kernel); offset += sizeof(u64)) {
            hash = mix(hash, *(const u64*)(thread->frames + offset));
        }
    }
    return hash;
}

inline void note_progress(Launch* launch) {
    launch->version += 1;
    launch->version_work = launch->work;
    launch->blocks_cycling = 0;
}

static __noinline__ bool is_cycling(Launch* launch, Block* block) {
    CycleSearch& search = block->cycle;
    if (search.version != launch->version) {
        search = {launch->version, 0, 0, 1, launch->work, false};
        return false;
    }
    if (search.found) return true;
    u64 interval = (WORK_PER_THREAD_BETWEEN_SAMPLES + steering_end(launch->kernel) / 8) * launch->threads_per_block;
    if (launch->work - search.sampled_at < interval) return false;
    search.sampled_at = launch->work;
    u64 state = steering_state(launch, block);
    if (state == search.state) {
        launch->blocks_cycling += 1;
        return search.found = true;
    }
    if (++search.samples == search.period) {
        search.state = state;
        search.samples = 0;
        search.period *= 2;
    }
    return false;
}

// Time passes, so a loop that watches the clock is not stuck.
EXPORT u64 gpuops_clock(Thread* thread) {
    note_progress(thread->launch);
    return thread->launch->clock += 64;
}

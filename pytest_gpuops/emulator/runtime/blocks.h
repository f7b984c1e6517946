// Creates, starts and frees the blocks that are resident.
#pragma once

#include "barriers.h"
#include "clusters.h"
#include "order.h"

inline u32 shared_array_size(const Launch* launch, u32 index) {
    const Kernel* kernel = launch->kernel;
    return index + 1 == kernel->shared_count ? launch->dynamic_shared : kernel->shared_arrays[index].size;
}

inline u64 shared_bytes(const Launch* launch) {
    return launch->kernel->shared_arrays[launch->kernel->shared_count - 1].offset + launch->dynamic_shared;
}

static __noinline__ void free_block(const Launch* launch, Block* block) {
    if (block->hopper.is_used) clear_hopper_state(launch, block);
    host_free(block->threads);
    host_free(block->warps);
    host_free(block->shared);
    host_free(block->shared_data);
    host_free(block->stacks);
    host_free(block->copies);
    host_free(block);
}

inline void map_shared_arrays(const Launch* launch, Block* block) {
    block->shared_shadow = block->shared_data + shared_bytes(launch);
    block->shared_count = launch->kernel->shared_count;
    LOOP (u32 index = 0; index < block->shared_count; ++index) {
        Region* region = block->shared + index + 1;
        u32 offset = launch->kernel->shared_arrays[index].offset;
        region->start = SHARED_BASE + ((u64)(index + 1) << WINDOW_SHIFT) + WINDOW_MIDDLE + offset;
        region->size = shared_array_size(launch, index);
        region->data = block->shared_data + offset;
        region->shadow = block->shared_shadow + offset;
        region->writable = region->has_undefined = true;
    }
}

inline void create_threads(Launch* launch, Block* block, u64 stack_bytes) {
    u32 x = 0, y = 0, z = 0;
    LOOP (u32 index = 0; index < launch->threads_per_block; ++index) {
        Thread* thread = block->threads + index;
        Warp* warp = block->warps + index / 32;
        if (index % 32 == 0) {
            warp->threads = thread;
            warp->lanes = 0;
            warp->synced = warp->partly_synced = 0;
        }
        warp->lanes |= 1u << index % 32;
        thread->launch = launch;
        thread->block = block;
        thread->warp = warp;
        thread->index = index;
        thread->fuel = FUEL;
        thread->identity = (u64)index << THREAD_SHIFT;
        thread->frames = block->stacks + index * stack_bytes;
        thread->locals = thread->frames + launch->kernel->frame_bytes;
        thread->tid[0] = x;
        thread->tid[1] = y;
        thread->tid[2] = z;
        if (++x < launch->ntid[0]) continue;
        x = 0;
        if (++y < launch->ntid[1]) continue;
        y = 0;
        ++z;
    }
}

static __noinline__ Block* create_block(Launch* launch) {
    const Kernel* kernel = launch->kernel;
    Block* block = (Block*)host_calloc(1, sizeof(Block));
    if (!checked(launch, block)) return nullptr;
    u64 stack_bytes = kernel->frame_bytes + 2 * kernel->local_bytes;
    block->threads = checked(launch, (Thread*)host_calloc(launch->threads_per_block, sizeof(Thread)));
    block->warps = checked(launch, (Warp*)host_malloc(warp_count(launch) * sizeof(Warp)));
    block->shared = checked(launch, (Region*)host_calloc(kernel->shared_count + 1, sizeof(Region)));
    block->shared_data = checked(launch, (u8*)host_calloc(2, shared_bytes(launch) + MAX_ACCESS_BYTES));
    block->stacks = checked(launch, (u8*)host_calloc(launch->threads_per_block, stack_bytes));
    if (launch->fault.kind) {
        free_block(launch, block);
        return nullptr;
    }
    map_shared_arrays(launch, block);
    create_threads(launch, block, stack_bytes);
    return block;
}

// Logs the change of block, so that a stamp's time tells which block made it.
static __noinline__ void switch_to(Launch* launch, Block* block) {
    launch->running = block;
    block->gave_way = false;
    if (launch->turn_count && launch->turns[launch->turn_count - 1].block == block->index) return;
    if (launch->turn_count == launch->turn_capacity) {
        u64 capacity = 2 * launch->turn_capacity + 16;
        Turn* turns = (Turn*)host_realloc(launch->turns, capacity * sizeof(Turn));
        if (!checked(launch, turns)) return;
        launch->turns = turns;
        launch->turn_capacity = capacity;
    }
    block->running_since = tick(launch);
    launch->turns[launch->turn_count++] = {block->running_since, block->index};
}

// Prepares a thread that has exited for the next block, while its record is still in the processor's cache.
inline void rewind(Thread* thread) {
    *(u32*)thread->frames = 0;
    thread->fuel = FUEL;
    thread->turns = thread->gave_way = 0;
}

// Does what `rewind` has left, since other threads may ask where an exited one has been.
inline void reset_threads(const Launch* launch, Block* block) {
    LOOP (u32 index = 0; index < warp_count(launch); ++index) {
        Warp* warp = block->warps + index;
        warp->live = warp->ready = warp->lanes;
        warp->waiting = 0;
    }
    if (!block->passed && !block->copy_count && !block->has_signals) return;
    LOOP (Thread *thread = block->threads, *end = thread + launch->threads_per_block; thread < end; ++thread) {
        thread->passed = thread->first_copy = 0;
        if (!block->has_signals) continue;
        host_memset(&thread->signal, 0, sizeof(Signal));
        thread->released = 0;
    }
    block->passed = block->copy_count = 0;
    block->has_signals = false;
}

// Starts the next block of the grid, after the running one in the ring.
inline Block* start_block(Launch* launch) {
    Block* block = launch->spare_blocks ? launch->spare_blocks : create_block(launch);
    if (!block) return nullptr;
    if (block == launch->spare_blocks) launch->spare_blocks = block->next;
    if (block->hopper.is_used) clear_hopper_state(launch, block);
    block->number = launch->blocks_started++;
    block->index = block_started_at(launch, block->number);
    block->ctaid[0] = block->index % launch->nctaid[0];
    block->ctaid[1] = block->index / launch->nctaid[0] % launch->nctaid[1];
    block->ctaid[2] = block->index / launch->nctaid[0] / launch->nctaid[1];
    block->live_warps = all_warps(launch);
    block->next_turn = block->polled = block->spun = block->favoured = 0;
    block->spare_copy = 0;
    block->looping = nullptr;
    // Only arrivals that nobody waited for can be left over.
    if (block->active_barriers) host_memset(block->barriers, 0, sizeof(block->barriers));
    block->active_barriers = 0;
    host_memset(block->shared_shadow, INHERITED, shared_bytes(launch));
    host_memset(block->shared_shadow, 0, launch->kernel->defined_shared_bytes);
    reset_threads(launch, block);
    block->previous = launch->running ? launch->running : block;
    block->next = launch->running ? launch->running->next : block;
    block->previous->next = block->next->previous = block;
    switch_to(launch, block);
    block->started = block->synced = launch->now;
    return block;
}

// The blocks of a cluster start together. Without clusters, this starts one block.
static __noinline__ void start_cluster(Launch* launch) {
    Cluster* cluster = nullptr;
    LOOP (u32 rank = 0; rank < launch->cluster_size; ++rank) {
        Block* block = start_block(launch);
        if (!block) return;
        if (!rank) {
            cluster = &block->own_cluster;
            cluster->phase = cluster->arriving = cluster->arrived = 0;
            cluster->idle_polls = cluster->idle_rounds = 0;
        }
        block->rank = rank;
        block->cluster = cluster;
        cluster->blocks[rank] = block;
        cluster->size = cluster->live_blocks = rank + 1;
    }
    // In turn order, so that either end of a cluster can be the one that runs ahead.
    if (cluster->size > 1) switch_to(launch, cluster->blocks[launch->thread_order / 32 % 2 ? cluster->size - 1 : 0]);
}

// Takes a block out of the ring. Its records are kept for as long as others in its cluster may look at them.
inline void remove_block(Launch* launch, Block* block) {
    block->previous->next = block->next;
    block->next->previous = block->previous;
    launch->running = block->next == block ? nullptr : block->next;
    Cluster* cluster = block->cluster;
    if (--cluster->live_blocks) return;
    LOOP (u32 rank = 0; rank < cluster->size; ++rank) {
        cluster->blocks[rank]->next = launch->spare_blocks;
        launch->spare_blocks = cluster->blocks[rank];
    }
}

inline void retire_block(Launch* launch, Block* block) {
    if (block->hopper.is_used) check_end_of_block(launch, block);
    if (launch->fault.kind) return;
    launch->blocks_finished += 1;
    remove_block(launch, block);
    if (launch->running) return switch_to(launch, launch->running);
    drop_private_links(launch);
    if (!launch->hopper.accesses.count) launch->hopper.mbarriers.count = 0;
}

// The emulator's runtime. It is compiled to PTX by NVRTC and then translated, without checks, like any kernel,
// so it needs no host compiler. One thread runs at a time, until it pauses.
//
// Blocks run one after another, in the order that order.h gives. The next one starts early only if the resident ones
// wait for something, or to overtake one that is in the middle of an update.

#include "blocks.h"
#include "bulk_copies.h"
#include "copies.h"
#include "hangs.h"
#include "shortcuts.h"
#include "warps.h"

constexpr u64 WORK_BETWEEN_RETURNS = 1ull << 20;
constexpr u64 WORK_TO_FIND_A_WRITER = 1ull << 21;
constexpr u64 WORK_TO_CONFIRM_A_HANG = 1ull << 24;
// One looping thread gets most of the time, so that it reaches MAX_TURNS_OF_A_THREAD soon if it is endless.
constexpr i64 FUEL_FOR_THE_FIRST = 256 * FUEL;
// A second resident block costs memory, and a few are enough to make an update fail.
constexpr u64 BLOCKS_THAT_OVERTAKE = 16;
// As on an H100.
constexpr u64 MULTIPROCESSORS = 132;
constexpr u32 BLOCKS_PER_MULTIPROCESSOR = 32;
constexpr u32 WARPS_PER_MULTIPROCESSOR = 64;

static __noinline__ void refuel(Launch* launch, Block* block, Thread* thread) {
    bool runs_alone = !thread->instruction && !block->spun;  // it has met nobody since it was last refuelled
    thread->instruction = 0;
    thread->fuel = runs_alone && !block->favoured ? FUEL_FOR_THE_FIRST : FUEL;
    block->favoured |= runs_alone;
    bool had_one = block->looping && (block->looping->warp->live >> lane_of(block->looping) & 1);
    if (!had_one || block->looping == thread) {
        block->looping = thread;
        block->loop_site = thread->site;
    }
    launch->work += thread->fuel;
    if (thread->turns > MAX_TURNS_OF_A_THREAD) gpuops_fail(thread, TOO_MANY_TURNS, thread->site, 0);
    if (!block->spun) thread->turns += thread->fuel;
}

// Garbage is often read only because its writer has not run yet, and then the fault is a race. So a thread
// that uses garbage is stopped, and the others run on for a while to see whether they write there.
static __noinline__ bool postpone_fault(Launch* launch) {
    u32 kind = launch->fault.kind;
    if (kind != UNDEFINED_BRANCH && kind != UNDEFINED_ADDRESS && kind != UNDEFINED_OPERAND) return false;
    if (!launch->postponed.kind) {
        host_memcpy(&launch->postponed, &launch->fault, sizeof(Fault));
        launch->postponed_until = launch->work + WORK_TO_FIND_A_WRITER;
    }
    launch->fault.kind = NO_FAULT;
    return true;
}

inline bool explains_garbage(const Launch* launch) {
    const Fault& fault = launch->fault;
    if (fault.kind != RACE) return false;
    LOOP (u32 index = 0; index < launch->origin_count; ++index) {
        const Origin& origin = launch->origins[index];
        if (origin.site == fault.other_access >> SITE_SHIFT || origin.address == fault.address) return true;
    }
    return false;
}

inline void retire_thread(Launch* launch, Block* block, Thread* thread) {
    block->passed |= thread->passed;
    if (thread->fuel != FUEL) launch->work += max(FUEL - thread->fuel, 0ll);
    rewind(thread);
}

// What to do about a thread's pause. Returns false if Python is needed first.
inline bool handle_pause(Launch* launch, Thread* thread, u32 pause, u32& postponed) {
    Block* block = thread->block;
    u32 bit = 1u << lane_of(thread);
    if (launch->fault.kind) {
        if (!postpone_fault(launch)) return false;
        pause = EXITED;
    }
    if (pause == AT_WARP_OPERATION) {
        thread->warp->waiting |= thread->warp->alike = bit;
    } else if (pause <= EXITED) {
        thread->warp->live &= ~bit;
        retire_thread(launch, block, thread);
    } else if (pause == AT_BARRIER) {
        arrive(block, thread);
    } else if (pause == AT_PRINT) {
        launch->printing = thread;
        return false;
    } else {
        if (pause == OUT_OF_FUEL) refuel(launch, block, thread);
        else if (pause == POLLING) count_poll(block, thread);
        else block->gave_way = true;
        postponed |= bit;
    }
    return true;
}

// Two words of a thread's record say what it waits for.
inline bool waits_alike(const Thread* one, const Thread* other) {
    const u64 *first = (const u64*)&one->instruction, *second = (const u64*)&other->instruction;
    return first[0] == second[0] && first[1] == second[1];
}

// Lanes usually pause alike. This runs the lanes in `turns` for as long as they do just what `leader` did, which needs
// no decisions. Returns the turns that are left. If there are any, the first of them has run, and paused with `pause`.
template <u32 Pause>
static __noinline__ u32 run_followers(Launch* launch, const Thread* leader, u32 turns, u32& pause) {
    u8* entry = launch->kernel->entry;
    Thread* threads = leader->warp->threads;
    u32 first_lane = lane_at_turn(launch, 0);
    LOOP (; turns; turns &= turns - 1) {
        Thread* thread = threads + (lowest_bit(turns) ^ first_lane);
        u32 own = host_resume(entry, thread, thread->frames);
        if (own != Pause || launch->fault.kind || (Pause != RETURNED && !waits_alike(thread, leader))) {
            pause = own;
            break;
        }
        if (Pause == RETURNED) retire_thread(launch, thread->block, thread);
    }
    return turns;
}

// Runs each ready lane to its next pause. Returns false if Python is needed first.
inline bool run_lanes(Launch* launch, Block* block, Warp* warp, u32& postponed) {
    u32 pause = NOT_RUN;
    LOOP (u32 turns = in_turn_order(launch, warp->ready); turns;) {
        Thread* thread = warp->threads + lane_at_turn(launch, lowest_bit(turns));
        u32 led = pause == NOT_RUN ? host_resume(launch->kernel->entry, thread, thread->frames) : pause;
        if (!handle_pause(launch, thread, led, postponed)) {
            if (launch->printing) warp->ready = in_turn_order(launch, turns) | postponed;
            return false;
        }
        u32 later = turns &= turns - 1;
        pause = NOT_RUN;
        if (launch->fault.kind || launch->postponed.kind) continue;
        if (led == RETURNED) {
            turns = run_followers<RETURNED>(launch, thread, later, pause);
            warp->live &= ~in_turn_order(launch, later ^ turns);
        } else if (led == AT_WARP_OPERATION) {
            turns = run_followers<AT_WARP_OPERATION>(launch, thread, later, pause);
            warp->waiting |= warp->alike |= in_turn_order(launch, later ^ turns);
        } else if (led == AT_BARRIER && !(thread->operation & COUNTS_VOTES)) {
            turns = run_followers<AT_BARRIER>(launch, thread, later, pause);
            block->barriers[thread->detail].waiting[thread->index / 32] |= in_turn_order(launch, later ^ turns);
        }
    }
    return true;
}

inline bool run_warp(Launch* launch, Block* block, u32 index) {
    Warp* warp = block->warps + index;
    u32 postponed = 0;
    LOOP (; warp->ready && !postponed;) {
        launch->work += 32;
        if (!run_lanes(launch, block, warp, postponed)) return false;
        warp->ready = postponed | (warp->waiting ? complete_warp_operations(launch, warp) : 0);
    }
    if (!warp->live) block->live_warps &= ~(1u << index);
    settle_barriers(launch, block, index);
    return !launch->fault.kind;
}

inline bool can_run(const Block* block) {
    FOR_EACH_BIT(index, block->live_warps) {
        if (block->warps[index].ready) return true;
    }
    return false;
}

// Names a waiting thread and, if there is one, a thread that it waits for.
static __noinline__ void report_deadlock(Block* block) {
    Warp* warp = block->warps + lowest_bit(block->live_warps);
    FOR_EACH_BIT(index, block->live_warps) {
        if (block->warps[index].waiting && !warp->waiting) warp = block->warps + index;
    }
    Thread* waiter = warp->threads + lowest_bit(warp->waiting ? warp->waiting : warp->live);
    Thread* other = waiter;
    if (warp->waiting) {
        u32 missing = waiter->members & warp->live & ~companions(warp, waiter, warp->waiting);
        other = warp->threads + lowest_bit(missing);
    } else {
        FOR_EACH_BIT(index, block->live_warps) {
            FOR_EACH_BIT(lane, block->warps[index].live) {
                Thread* thread = block->warps[index].threads + lane;
                if (other == waiter && thread->detail != waiter->detail) other = thread;
            }
        }
    }
    fail_with_other(waiter, DEADLOCK, other, other->site);
    waiter->launch->fault.detail = warp->waiting ? waiter->members : 0;
}

inline bool has_room_for_a_block(const Launch* launch) {
    u64 room = MULTIPROCESSORS * min(BLOCKS_PER_MULTIPROCESSOR, WARPS_PER_MULTIPROCESSOR / warp_count(launch));
    return launch->blocks_started < launch->blocks && launch->blocks_started - launch->blocks_finished < room;
}

// After each round of a block that has a long loop: go on, try another block, or give up.
static __noinline__ void watch_loops(Launch* launch, Block* block) {
    bool idle = block->spun && !launch->changed;
    if (launch->changed && launch->kernel->steered_by_memory) note_progress(launch);
    launch->changed = block->spun = block->favoured = 0;
    if (!is_cycling(launch, block) && !idle) return;
    bool is_newest = block->number + launch->cluster_size >= launch->blocks_started || block->next == block;
    bool has_overtaken = block->next != block && block->next->gave_way;
    if (block->polled && !has_overtaken && has_room_for_a_block(launch) && (is_newest || block->cycle.found)) {
        note_progress(launch);
        start_cluster(launch);
        return;
    }
    bool all_cycling = launch->blocks_cycling == launch->blocks_started - launch->blocks_finished;
    if (all_cycling && launch->work - launch->version_work > WORK_TO_CONFIRM_A_HANG) {
        gpuops_fail(block->looping, ENDLESS_LOOP, block->loop_site, block->polled);
    } else {
        switch_to(launch, block->next);
    }
}

// After a round in which threads have polled. What they wait for may have to come from another block.
static __noinline__ void watch_polls(Launch* launch, Block* block, Thread* poller) {
    bool stands_in = !block->looping;
    if (stands_in) {
        block->looping = poller;
        block->loop_site = poller->site;
    }
    watch_loops(launch, block);
    if (stands_in) block->looping = nullptr;
    if (launch->running == block && launch->cluster_size > 1) switch_to(launch, block->next);
}

inline void end_round(Launch* launch, Block* block) {
    block->next_turn = 0;
    Thread* poller = block->hopper.is_used || launch->cluster_size > 1 ? review_polls(launch, block) : nullptr;
    if (!block->live_warps) {
        note_progress(launch);
        retire_block(launch, block);
    } else if (!can_run(block)) {
        report_deadlock(block);
    } else if (block->gave_way && block->next == block && block->number + 1 == launch->blocks_started &&
               launch->blocks_started < min(launch->blocks, BLOCKS_THAT_OVERTAKE)) {
        start_cluster(launch);
    } else if (poller) {
        watch_polls(launch, block, poller);
    } else if (block->looping) {
        watch_loops(launch, block);
    }
}

inline void begin(Launch* launch) {
    Machine* machine = launch->machine;
    if (machine->now >> 62) {  // long before time can wrap, forget all stamps and start again
        free_spare_stamps(machine);
        machine->now = 0;
    }
    launch->regions = machine->regions;
    launch->now = machine->now;
    launch->started = tick(launch);
    launch->cluster_size = cluster_extent(launch, 0) * cluster_extent(launch, 1) * cluster_extent(launch, 2);
    launch->round_turns = turns_in_a_round(warp_count(launch));
    if (!launch->blocks) launch->blocks = (u64)launch->nctaid[0] * launch->nctaid[1] * launch->nctaid[2];
    launch->version = 1;
}

// Beside the kernel's code, where a single load reaches them, go the head of the launch's record, the parameters, and
// for each word of those the region that it would point into.
inline void publish_constants(const Launch* launch) {
    const Kernel* kernel = launch->kernel;
    host_memcpy(kernel->constants, launch, LAUNCH_HEAD_BYTES);
    u64* words = (u64*)(kernel->constants + LAUNCH_HEAD_BYTES);
    LOOP (u32 word = 0; word < kernel->parameter_words; ++word) {
        words[word] = ((const u64*)launch->parameters)[word];
        words[kernel->parameter_words + word] = (u64)(launch->regions + (words[word] >> SLOT_SHIFT) % SLOTS);
    }
}

// Returns false if Python is needed before the turn can end.
inline bool take_turn(Launch* launch, Block* block) {
    u32 index = warp_at_turn(launch, block->next_turn);
    return index >= warp_count(launch) || !block->warps[index].ready || run_warp(launch, block, index);
}

inline u32 work_for_a_while(Launch* launch) {
    LOOP (u64 limit = launch->work + WORK_BETWEEN_RETURNS; launch->work < limit && !launch->fault.kind;) {
        Block* block = launch->running;
        if (!block) {
            if (launch->blocks_started >= launch->blocks) return FINISHED;
            start_cluster(launch);
        } else if (block->next_turn == launch->round_turns) {
            end_round(launch, block);
        } else if (take_turn(launch, block)) {
            block->next_turn += 1;
        } else if (launch->printing) {
            return PRINTING;
        }
    }
    return launch->fault.kind ? FAULTED : RUNNING;
}

// Does a bounded amount of work, so that Python can handle Ctrl-C. Returns a Status.
EXPORT u32 gpuops_run(Launch* launch) {
    if (!launch->started) begin(launch);
    publish_constants(launch);
    launch->printing = nullptr;
    u32 status = work_for_a_while(launch);
    if (status == FINISHED && launch->hopper.accesses.count) merge_async_histories(launch);
    if (!launch->postponed.kind || explains_garbage(launch)) return status;
    if (status != FINISHED && status != FAULTED && launch->work < launch->postponed_until) return status;
    host_memcpy(&launch->fault, &launch->postponed, sizeof(Fault));
    return FAULTED;
}

EXPORT void gpuops_end(Launch* launch) {
    LOOP (; launch->running;) remove_block(launch, launch->running);
    LOOP (; Block* block = launch->spare_blocks;) {
        launch->spare_blocks = block->next;
        free_block(launch, block);
    }
    free_hopper_pools(launch);
    LOOP (Region* region = launch->touched; region; region = region->next_touched) {
        region->unwatched_size = region->whole_cells_end = 0;
        region->writes = region->signals = region->cached_lines = nullptr;
        host_free(region->async_cells);
        region->async_cells = nullptr;
        region->read_at = region->got_garbage = region->touched = false;
    }
    give_back_stamps(launch);
    host_free(launch->links);
    host_free(launch->search.horizons);
    host_free(launch->turns);
    if (launch->started) launch->machine->now = launch->now;
}

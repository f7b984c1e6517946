// Keeps each region's history of accesses, and finds the pairs that race.
//
// A cell remembers two writes and two reads. The second of each is kept only while the two are unordered,
// so any later access differs in thread from at least one. Cells start as wide as the first access to the
// region and are split when a narrower one comes, so the check is exact to the byte.
#pragma once

#include "ordering.h"
#include "programs.h"

constexpr u32 COARSEST_GRAIN = 4;
// To choose what a cell remembers, which no verdict waits for, a short search of the signals will do.
constexpr u32 GLANCE = 8;
constexpr u64 CACHE_LINE = 128;

inline u64 cell_of(const Region* region, u64 address) { return (address >> region->grain) - region->first_cell; }

inline u64 cell_count(const Region* region, u32 grain) {
    return ((region->start + region->size - 1) >> grain) - (region->start >> grain) + 1;
}

static __noinline__ void split_row(const Launch* launch, const Region* region, u32 grain, const u64* from, u64* to) {
    LOOP (u64 cell = 0; cell < cell_count(region, grain); ++cell) {
        u64 stamp = from[cell_of(region, ((region->start >> grain) + cell) << grain)];
        if (stamp >= launch->started) to[cell] = stamp;
    }
}

// Starts the history, or splits its cells.
static __noinline__ bool set_grain(Launch* launch, Region* region, u32 grain) {
    u64 cells = cell_count(region, grain);
    u64* stamps = take_stamps(launch, 4 * cells);
    if (!stamps) return false;
    LOOP (u32 row = 0; region->writes && row < 4; ++row) {
        const u64* old_row = region->writes + row * cell_count(region, region->grain);
        split_row(launch, region, grain, old_row, stamps + row * cells);
    }
    if (const u64* signals = region->signals) {
        region->signals = take_stamps(launch, cells);
        if (region->signals) split_row(launch, region, grain, signals, region->signals);
    }
    region->writes = stamps;
    region->other_writes = stamps + cells;
    region->reads = stamps + 2 * cells;
    region->other_reads = stamps + 3 * cells;
    region->grain = grain;
    region->first_cell = region->start >> grain;
    region->whole_cells_end = region->size + 1 - (1u << grain);
    region->unwatched_size = 0;
    return true;
}

// Every access before this time is ordered before the thread, whoever made it.
template <bool Shared>
inline u64 settled_until(const Thread* thread) { return Shared ? thread->block->synced : thread->launch->started; }

template <bool Shared>
inline bool write_is_settled(const Thread* thread, u64 write) {
    return write < settled_until<Shared>(thread) || (!may_have_company(write) && plainly_ordered<Shared>(thread, write));
}

// No barrier or fence brings the cache for read-only data up to date.
inline bool is_stale(const Thread* thread, u64 write, u32 access) {
    return (access & NON_COHERENT) && write >= thread->launch->started;
}

template <bool Shared>
inline void record_plain_read(const Thread* thread, Region* region, u64 cell, u32 access) {
    region->read_at = thread->launch->now;
    u64* slot = region->reads + cell;
    if (!plainly_ordered<Shared>(thread, *slot)) slot = region->other_reads + cell;
    *slot = stamp_now(thread, access);
}

template <bool Shared>
inline bool may_write_plainly(const Thread* thread, const Region* region, u64 cell) {
    if (!write_is_settled<Shared>(thread, region->writes[cell])) return false;
    if (region->read_at < settled_until<Shared>(thread)) return true;
    return plainly_ordered<Shared>(thread, region->reads[cell]) &&
           plainly_ordered<Shared>(thread, region->other_reads[cell]);
}

// One access to one region, on the slow path.
struct Visit {
    Thread* thread;
    Region* region;
    u64 address;
    u32 size;
    u32 access;
    u64 floor;  // older stamps are another launch's or, in shared memory, another block's

    bool follows(u64 stamp, u32 effort = UNLIMITED) const {
        return stamp < floor || ordered(thread, stamp, address, effort);
    }

    bool in_block(u64 stamp) const { return block_of(thread, stamp) == thread->block->index; }

    // A stamp has one flag for the scopes .cta and .cluster. In a kernel that uses the second, it means that.
    bool in_scope(u64 stamp) const {
        if (!thread->launch->hopper.has_cluster_scope) return in_block(stamp);
        return in_one_cluster(thread->launch, block_of(thread, stamp), thread->block->index);
    }

    void require_after(u64 stamp) const {
        bool both_atomic = (access & stamp & STRONG) && !((access | stamp) & BLOCK_SCOPED);
        if (stamp >= floor && !both_atomic) look_closer(stamp);
    }

    __noinline__ void look_closer(u64 stamp) const {
        if ((access & stamp & STRONG) && in_scope(stamp)) return;
        bool may_lack_acquire = thread->signal.acquired != thread->signal.learnt && (stamp & ~access & WRITES);
        if (may_lack_acquire && has_acquired(stamp)) return;
        if (!follows(stamp)) report(RACE, stamp);
        else if (may_lack_acquire) report_no_acquire(stamp);
    }

    bool has_acquired(u64 write) const {
        Signal& signal = thread->signal;
        u32 learnt = signal.learnt;
        if (write >= signal.acquired_in_block || !in_block(write)) signal.learnt = signal.acquired;
        bool acquired = follows(write);
        signal.learnt = learnt;
        return acquired;
    }

    // The writer's own cache sees its write. Any other block may have run where the reader does now.
    bool is_cached_before(u64 read, u64 write) const {
        if (read < floor || read >= write || (read & (WRITES | STRONG))) return false;
        return block_of(thread, read) != block_of(thread, write);
    }

    // A plain load that brought this cache line in before the write, or 0. Also records this load as one.
    __noinline__ u64 stale_line(u64 write) const {
        if (is_shared(address) || (access & STRONG) || (thread->load_mode & UNCACHED) || in_block(write)) return 0;
        if (!region->cached_lines) region->cached_lines = take_stamps(thread->launch, region->size / CACHE_LINE + 2);
        if (!region->cached_lines) return 0;
        u64& first = region->cached_lines[address / CACHE_LINE - region->start / CACHE_LINE];
        if (first < floor) first = stamp_now(thread, access);
        if (is_cached_before(first, write)) return first;
        u64 start = address / CACHE_LINE * CACHE_LINE;
        u64 last = cell_of(region, min(start + CACHE_LINE, region->start + region->size) - 1);
        LOOP (u64 cell = cell_of(region, max(start, region->start)); cell <= last; ++cell) {
            if (is_cached_before(region->reads[cell], write)) return region->reads[cell];
            if (is_cached_before(region->other_reads[cell], write)) return region->other_reads[cell];
        }
        return 0;
    }

    // Hardware forgives this unless a cache holds the old value. If so, it is only kept for a note.
    __noinline__ void report_no_acquire(u64 write) const {
        Launch* launch = thread->launch;
        u64 stale = stale_line(write);
        bool is_fault = stale || launch->is_strict;
        if (launch->fault.kind || (!is_fault && launch->not_acquired.kind)) return;
        i64 fuel = thread->fuel;
        report(NOT_ACQUIRED, write);
        launch->fault.detail = access_of(stale);
        if (is_fault) return;
        host_memcpy(&launch->not_acquired, &launch->fault, sizeof(Fault));
        launch->fault.kind = NO_FAULT;
        thread->fuel = fuel;
    }

    // CUB and Thrust select in place: a block overwrites what earlier blocks have read, once their counts arrive. They
    // put no fence after those reads, as the counts depend on them. Site 0 is code with no line of the user's.
    bool is_library_in_place(u64 read) const {
        bool in_library = thread->launch->kernel->has_lines && !((access | access_of(read)) >> SITE_SHIFT);
        return in_library && (access & WRITES) && !(read & WRITES) && read < thread->signal.time;
    }

    __noinline__ void report(u32 kind, u64 stamp) const {
        if (is_excused(thread->launch, LETS_RACE, access_of(stamp))) return;
        if (kind == RACE && is_library_in_place(stamp)) return;
        bool in_program = kind == RACE && thread->launch->runs_programs;
        if (in_program && program_allows(thread, address, size, access, stamp)) return;
        if (Fault* fault = fail(thread, kind, access)) {
            fault->address = address;
            fault->size = size;
            fault->other_block = block_of(thread, stamp);
            fault->other_thread = thread_of(stamp);
            fault->other_access = access_of(stamp);
        }
    }

    // Of several writes of one value, any one serves a reader. Only two are remembered, so a lane of
    // the same warp is taken to be among the writers.
    bool is_served_by(u64 write) const { return follows(write) || (same_warp(thread, write) && in_block(write)); }

    // A strong read races with less than the access before it might, so it does not take that one's place.
    void record_read(u64 cell, u64 stamp) const {
        u64 first = region->reads[cell];
        bool weaker = (stamp & STRONG) && !(first & STRONG) && first >= floor;
        (!weaker && follows(first, GLANCE) ? region->reads : region->other_reads)[cell] = stamp;
        region->read_at = thread->launch->now;
    }

    void read(u64 cell) const {
        u64 write = region->writes[cell];
        if (is_stale(thread, write, access)) return report(STALE_READ, write);
        bool is_simple = !(access & STRONG) && write_is_settled<false>(thread, write);
        if (is_simple) return record_plain_read<false>(thread, region, cell, access);
        if (!(write & REPEATED) || !(is_served_by(write) || is_served_by(region->other_writes[cell]))) {
            require_after(write);
            if (write & STRONG) require_after(region->other_writes[cell]);
        }
        record_read(cell, stamp_now(thread, access));
    }

    void write(u64 cell, bool same_value) const {
        u64 write = region->writes[cell];
        u64& other = region->other_writes[cell];
        bool has_company = may_have_company(write) && write >= floor;
        bool contended = !(access & STRONG) && (!follows(write) || ((write & REPEATED) && !follows(other)));
        bool repeats = same_value && contended && !(write & STRONG);
        if (!repeats) {
            require_after(write);
            if (has_company) require_after(other);
            if (region->read_at) {
                require_after(region->reads[cell]);
                require_after(region->other_reads[cell]);
                // Whatever follows a plain write follows those reads too.
                if (!(access & STRONG)) region->reads[cell] = region->other_reads[cell] = 0;
            }
        }
        // Other threads' atomics must follow a plain write too, and they check the reads.
        if ((access & STRONG) && !(write & STRONG) && write >= floor) {
            record_read(cell, write);
        }
        if ((repeats || (access & STRONG)) && (!has_company || follows(other, GLANCE))) other = write;
        region->writes[cell] = stamp_now(thread, access) | (repeats ? REPEATED : 0);
    }

    bool prepare() const {
        u32 grain = min(lowest_bit(size), COARSEST_GRAIN);
        return (region->writes && region->grain <= grain) || set_grain(thread->launch, region, grain);
    }
};

// What the cell's last write has left for its readers.
inline u32 link_in(const Visit& visit, u64 cell) {
    const Region* region = visit.region;
    u64 write = region->writes[cell];
    if (!region->signals || !(write & STRONG) || write < visit.floor) return 0;
    return region->signals[cell] / TICK == write / TICK ? region->signals[cell] % TICK : 0;
}

// A strong read of a strong write is a signal from the writer.
inline void listen(const Visit& visit, u64 cell) {
    Thread* thread = visit.thread;
    u64 write = visit.region->writes[cell];
    if (!(write & STRONG) || write < visit.floor) return;
    thread->block->has_signals = true;
    u64 time = write / TICK * TICK + TICK;
    if (thread->load_mode & RELAXED) hear(thread->launch, thread->signal, time, visit.address, link_in(visit, cell));
    else receive(thread->launch, thread->signal, time, visit.address, link_in(visit, cell));
}

// An atomic passes on what it found, and a store replaces that. Nobody can wait for a write that changes nothing.
static __noinline__ void send(const Visit& visit, u64 cell, bool same_value) {
    Thread* thread = visit.thread;
    Launch* launch = thread->launch;
    Region* region = visit.region;
    u32 link = same_value ? link_in(visit, cell) : join(launch, thread->passed_on, knowledge(launch, thread->signal));
    if (!same_value && visit.address == thread->released_address) link = join(launch, link, thread->released);
    if (!link) return;
    if (!region->signals) region->signals = take_stamps(launch, cell_count(region, region->grain));
    if (region->signals) region->signals[cell] = launch->now + link;
    if (!is_shared(visit.address)) launch->last_global_link = max(launch->last_global_link, (u64)link);
}

inline void note_read(const Visit& visit) {
    if (!(visit.access & (READS | WRITES)) || !visit.prepare()) return;
    Thread* thread = visit.thread;
    Region* region = visit.region;
    u64 first = cell_of(region, visit.address);
    LOOP (u64 cell = first; cell < first + (visit.size >> region->grain); ++cell) {
        if ((visit.access & STRONG) && (visit.access & READS)) listen(visit, cell);
        if (visit.access & WRITES) {  // the first half of an atomic: its store does the checking
            if (region->signals) thread->passed_on = join(thread->launch, thread->passed_on, link_in(visit, cell));
        } else {
            visit.read(cell);
        }
    }
}

inline void note_write(const Visit& visit, bool same_value) {
    if (!visit.prepare()) return;
    Thread* thread = visit.thread;
    bool is_strong = visit.access & STRONG;
    u64 first = cell_of(visit.region, visit.address);
    LOOP (u64 cell = first; cell < first + (visit.size >> visit.region->grain); ++cell) {
        if (is_strong && thread->launch->link_count) send(visit, cell, same_value);
        visit.write(cell, same_value);
    }
    thread->passed_on = 0;
    if (is_strong) tick(thread->launch);
}

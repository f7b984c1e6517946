// Short paths for the commonest plain accesses, one for each space and size. Whatever one of them cannot
// settle at once, it leaves to memory.h, having changed nothing.
#pragma once

#include "memory.h"

template <u32 Size>
struct Shortcut {
    static constexpr u32 LAST_PIECE = Size > 8 ? Size - 8 : 0;

    static u64 any(const u8* bytes) { return read_piece(bytes, Size) | read_piece(bytes + LAST_PIECE, Size); }

    // Returns nonzero if that changed anything.
    static u64 copy(u8* to, const u8* from) {
        u64 first = read_piece(from, Size), last = read_piece(from + LAST_PIECE, Size);
        u64 difference = (read_piece(to, Size) ^ first) | (read_piece(to + LAST_PIECE, Size) ^ last);
        write_piece(to, Size, first);
        write_piece(to + LAST_PIECE, Size, last);
        return difference;
    }

    static bool is_inside(const Region* region, u64 address, u64 limit) {
        return address % Size == 0 && fits(address - region->start, Size, limit);
    }

    static bool is_one_cell(const Region* region, u64 address) {
        return address % Size == 0 && address - region->start < region->whole_cells_end && 1u << region->grain == Size;
    }

    static u8* deliver(Thread* thread, u8* data, const u8* shadow, u64 address, u32 access) {
        if (any(shadow) & INHERITED * EVERY_BYTE) return gpuops_load(thread, address, Size, access);
        copy(thread->shadow, shadow);
        return data;
    }

    static u8* deliver(Thread* thread, const Region* region, u64 address, u32 access, bool shared) {
        u64 offset = address - region->start;
        if (shared || region->has_undefined) {
            return deliver(thread, region->data + offset, region->shadow + offset, address, access);
        }
        write_piece(thread->shadow, Size, 0);
        write_piece(thread->shadow + LAST_PIECE, Size, 0);
        return region->data + offset;
    }

    template <bool Shared>
    static u8* load_watched(Thread* thread, Region* region, u64 address, u32 access) {
        u64 cell = address / Size - region->first_cell;
        if (!is_one_cell(region, address) || !write_is_settled<Shared>(thread, region->writes[cell]) ||
            (!Shared && is_stale(thread, region->writes[cell], access))) {
            return gpuops_load(thread, address, Size, access);
        }
        record_plain_read<Shared>(thread, region, cell, access);
        return deliver(thread, region, address, access, Shared);
    }

    static __noinline__ u8* load_watched_global(Thread* thread, u64 address, u32 access) {
        return load_watched<false>(thread, global_region(thread, address), address, access);
    }

    static u8* load_global(Thread* thread, u64 address, u32 access) {
        const Region* region = global_region(thread, address);
        if (!is_inside(region, address, region->unwatched_size)) return load_watched_global(thread, address, access);
        return deliver(thread, region, address, access, false);
    }

    static u8* load_shared(Thread* thread, u64 address, u32 access) {
        return load_watched<true>(thread, shared_region(thread, address), address, access);
    }

    // For shared memory that no thread can write between the barriers around this load.
    static u8* load_still(Thread* thread, u64 address, u32 access) {
        const Region* region = shared_region(thread, address);
        if (!is_inside(region, address, region->size)) return gpuops_load(thread, address, Size, access);
        return deliver(thread, region, address, access, true);
    }

    static u8* load_local(Thread* thread, u64 address, u32 access) {
        u8* data = local_bytes(thread, address, Size);
        if (address % Size || !data) return gpuops_load(thread, address, Size, access);
        return deliver(thread, data, local_shadow(thread, data), address, access);
    }

    template <bool Shared>
    static void store_watched(Thread* thread, Region* region, u64 address, u32 access) {
        u64 cell = address / Size - region->first_cell;
        bool spoils = !Shared && any(thread->shadow);
        if (spoils || !is_one_cell(region, address) || !may_write_plainly<Shared>(thread, region, cell)) {
            return gpuops_store(thread, address, Size, access);
        }
        region->writes[cell] = stamp_now(thread, access);
        u64 offset = address - region->start;
        if (Shared || region->has_undefined) copy(region->shadow + offset, thread->shadow);
        thread->launch->changed |= copy(region->data + offset, thread->data);
    }

    static void store_global(Thread* thread, u64 address, u32 access) {
        store_watched<false>(thread, global_region(thread, address), address, access);
    }

    static void store_shared(Thread* thread, u64 address, u32 access) {
        store_watched<true>(thread, shared_region(thread, address), address, access);
    }

    static void store_local(Thread* thread, u64 address, u32 access) {
        u8* data = local_bytes(thread, address, Size);
        if (address % Size || !data) return gpuops_store(thread, address, Size, access);
        copy(local_shadow(thread, data), thread->shadow);
        copy(data, thread->data);
    }
};

// Checks for races `count` reads of shared memory, `stride` bytes apart, which are known to be in bounds.
EXPORT void gpuops_watch_reads(Thread* thread, u64 address, u32 size, u32 access, u32 count, u32 stride) {
    Region* region = shared_region(thread, address);
    if (region->whole_cells_end && size >> region->grain) {
        const Synced synced(thread);
        u64 cell = cell_of(region, address), cells = size >> region->grain, step = stride >> region->grain;
        u64 *writes = region->writes, *reads = region->reads, *other_reads = region->other_reads;
        u64 stamp = stamp_now(thread, access);
        region->read_at = thread->launch->now;
        LOOP (u64 end = cell + cells; count && synced.settles(writes[cell]);) {
            (synced.follows(reads[cell]) ? reads : other_reads)[cell] = stamp;
            if (++cell < end) continue;
            end += step, cell = end - cells;
            address += stride, --count;
        }
    }
    LOOP (; count; --count, address += stride) gpuops_load(thread, address, size, access);
}

#define SHORTCUT(Result, name, size)                                                  \
    EXPORT Result gpuops_##name##_##size(Thread* thread, u64 address, u32 access) {  \
        return Shortcut<size>::name(thread, address, access);                         \
    }

#define SHORTCUTS(size)                \
    SHORTCUT(u8*, load_global, size)   \
    SHORTCUT(u8*, load_shared, size)   \
    SHORTCUT(u8*, load_still, size)    \
    SHORTCUT(u8*, load_local, size)    \
    SHORTCUT(void, store_global, size) \
    SHORTCUT(void, store_shared, size) \
    SHORTCUT(void, store_local, size)

SHORTCUTS(1)
SHORTCUTS(2)
SHORTCUTS(4)
SHORTCUTS(8)
SHORTCUTS(16)

// Checked loads and stores. A load returns where the bytes are and leaves their shadow in the thread;
// a store takes both from the thread. Each has a quick path for every space and size, and one slow path.
#pragma once

#include "races.h"

constexpr i64 FUEL = 4096;
constexpr i64 FUEL_FOR_A_SPIN = FUEL / 8;
constexpr u64 SHARED_BASE = SHARED_SLOT << SLOT_SHIFT;
constexpr u64 EVERY_BYTE = 0x0101010101010101;

// The shadow for garbage that enters the launch at this read.
static __noinline__ u32 origin_shadow(Thread* thread, u32 site, u64 array, u64 address, u32 size, u32 inherited) {
    Launch* launch = thread->launch;
    u32 index = 0;
    LOOP (; index < launch->origin_count; ++index) {
        const Origin& known = launch->origins[index];
        if (known.site == site && known.array == array && known.inherited == inherited) break;
    }
    if (index == launch->origin_count && index < MAX_ORIGINS) {
        launch->origins[launch->origin_count++] = {
            site, inherited, array, address, thread->block->index, thread->index, size};
    }
    return 1u << index % ORIGIN_BITS;
}

EXPORT u32 gpuops_absent_lane(Thread* thread, u32 site, u32 lane) {
    return origin_shadow(thread, site, 0, lane, 0, 0) * (u32)EVERY_BYTE;
}

static __noinline__ void load_shadow(Thread* thread, const u8* shadow, u64 array, u64 address, u32 size, u32 access) {
    u32 last_seen = 0, last_origin = 0;
    LOOP (u32 i = 0; i < size; ++i) {
        u32 state = shadow[i];
        if ((state & INHERITED) && state != last_seen) {
            last_seen = state;
            last_origin = origin_shadow(thread, access >> SITE_SHIFT, array, address + i, size, state - INHERITED);
        }
        thread->shadow[i] = state & INHERITED ? last_origin : state;
    }
}

static __noinline__ u8* refuse_access(Thread* thread, u32 kind, u64 address, u32 size, u32 access) {
    if (Fault* fault = fail(thread, kind, access)) {
        fault->address = address;
        fault->size = size;
    }
    return thread->launch->nowhere;
}

inline bool fits(u64 offset, u32 size, u64 limit) { return offset < limit && offset + size <= limit; }

inline bool is_local(u64 address) { return address / LOCAL_MARK == 1; }

inline bool is_shared(u64 address) { return address >> 32 == SHARED_BASE >> 32; }

inline Region* global_region(const Thread* thread, u64 address) {
    return thread->launch->regions + (address >> SLOT_SHIFT) % SLOTS;
}

// Window 0 is empty, and stands for every address that is in no array.
inline Region* shared_region(const Thread* thread, u64 address) {
    u64 window = (u32)address >> WINDOW_SHIFT;
    return thread->block->shared + (window <= thread->block->shared_count ? window : 0);
}

inline Region* region_of(const Thread* thread, u64 address) {
    return is_shared(address) ? shared_region(thread, address) : global_region(thread, address);
}

// Null unless all the bytes are inside the array that the address was derived from.
inline u8* local_bytes(const Thread* thread, u64 address, u32 size) {
    u64 start = (address >> LOCAL_START_SHIFT) % LOCAL_LIMIT;
    u64 end = (address >> LOCAL_END_SHIFT) % LOCAL_LIMIT;
    u64 offset = address % (2 * WINDOW_MIDDLE) - WINDOW_MIDDLE;
    bool inside = offset >= start && fits(offset, size, end) && end <= thread->launch->kernel->local_bytes;
    return inside ? thread->locals + offset : nullptr;
}

inline u8* local_shadow(const Thread* thread, u8* bytes) { return bytes + thread->launch->kernel->local_bytes; }

struct Place {
    u8* data;
    u8* shadow;
    Region* region;  // null in local memory
};

inline Place locate(const Thread* thread, u64 address, u32 size) {
    if (is_local(address)) {
        u8* data = local_bytes(thread, address, size);
        return {data, local_shadow(thread, data), nullptr};
    }
    Region* region = region_of(thread, address);
    u64 offset = address - region->start;
    return {fits(offset, size, region->size) ? region->data + offset : nullptr, region->shadow + offset, region};
}

inline u32 access_fault(const Place& place, u64 address, u32 size) {
    return address & (size - 1) ? MISALIGNED : place.data ? NO_FAULT : OUT_OF_BOUNDS;
}

inline void touch(Launch* launch, Region* region) {
    if (region->touched) return;
    region->touched = true;
    region->next_touched = launch->touched;
    launch->touched = region;
}

// Reads cannot race in an allocation that no store of this kernel reaches.
inline bool needs_watching(const Launch* launch, const Region* region) {
    bool may_be_written = launch->kernel->stores_anywhere || region->written_in == launch->number;
    return region->writes || (region->writable && may_be_written);
}

// A thread that reads the same signal again is waiting, so let the others run soon.
inline void note_poll(Thread* thread, u64 address, const u8* data, u32 size) {
    u64 value = 0;
    LOOP (u32 i = 0; i < size; ++i) value = value * 257 + data[i];
    thread->block->polled |= !is_shared(address);
    if (address == thread->polled_address && value == thread->polled_value) {
        thread->fuel = min(thread->fuel, FUEL) - FUEL_FOR_A_SPIN;
        thread->block->spun = true;
    }
    thread->polled_address = address;
    thread->polled_value = value;
}

// Takes a generic address. `size` is a power of two, up to MAX_ACCESS_BYTES.
EXPORT u8* gpuops_load(Thread* thread, u64 address, u32 size, u32 access) {
    Place place = locate(thread, address, size);
    if (u32 kind = access_fault(place, address, size)) return refuse_access(thread, kind, address, size, access);
    Region* region = place.region;
    if (region) {
        bool shared = is_shared(address);
        if (!shared) touch(thread->launch, region);
        if (shared || ((access & WRITES) && region->writable) || needs_watching(thread->launch, region)) {
            note_read({thread, region, address, size, access, shared});
        } else {
            region->unwatched_size = region->size;
        }
        if ((access & STRONG) && (access & READS)) note_poll(thread, address, place.data, size);
    }
    u64 array = region ? region->start : address >> LOCAL_END_SHIFT;
    load_shadow(thread, place.shadow, array, address, size, access);
    return place.data;
}

EXPORT void gpuops_store(Thread* thread, u64 address, u32 size, u32 access) {
    Place place = locate(thread, address, size);
    Region* region = place.region;
    u32 kind = access_fault(place, address, size);
    if (!kind && region && !region->writable) kind = READ_ONLY;
    if (kind) {
        refuse_access(thread, kind, address, size, access);
        return;
    }
    u32 changed = 0, old_shadow = 0, new_shadow = 0;
    LOOP (u32 i = 0; i < size; ++i) {
        changed |= place.data[i] ^ thread->data[i];
        old_shadow |= place.shadow[i];
        new_shadow |= thread->shadow[i];
        place.data[i] = thread->data[i];
        place.shadow[i] = thread->shadow[i];
    }
    Launch* launch = thread->launch;
    launch->changed |= changed;
    if (!region) return;
    bool shared = is_shared(address);
    if (!shared) touch(launch, region);
    if (!shared && new_shadow) launch->got_garbage = region->got_garbage = region->has_undefined = true;
    note_write({thread, region, address, size, access, shared}, !changed && !old_shadow == !new_shadow);
}

// For printf and assert: the byte at a generic address, or -1.
EXPORT i64 gpuops_peek(Thread* thread, u64 address) {
    const u8* data = locate(thread, address, 1).data;
    return data ? *data : -1;
}

// `Count` values of type T, moved as a whole.
template <typename T, u32 Count>
struct Bytes {
    static constexpr u32 SIZE = sizeof(T) * Count;

    static u64 any(const u8* bytes) { return ((const T*)bytes)[0] | ((const T*)bytes)[Count - 1]; }

    static void clear(u8* bytes) { ((T*)bytes)[0] = ((T*)bytes)[Count - 1] = 0; }

    // Returns nonzero if that changed anything.
    static u64 copy(u8* to, const u8* from) {
        u64 difference = 0;
        for (u32 i = 0; i < Count; ++i) {
            difference |= ((T*)to)[i] ^ ((const T*)from)[i];
            ((T*)to)[i] = ((const T*)from)[i];
        }
        return difference;
    }

    static bool take_shadow(Thread* thread, const u8* shadow) {
        if (any(shadow) & INHERITED * EVERY_BYTE) return false;
        copy(thread->shadow, shadow);
        return true;
    }

    static bool is_watched(const Region* region, u64 address) {
        return fits(address - region->start, SIZE, region->watched_size) && SIZE >> region->grain;
    }

    template <bool Shared>
    static bool note_reads(Thread* thread, Region* region, u64 address, u32 access) {
        if (!is_watched(region, address)) return false;
        u64 stamp = stamp_now(thread, access);
        u64 cell = cell_of(region, address);
        region->was_read = true;
        LOOP (u32 left = SIZE >> region->grain;; ++cell) {
            if (!read_quickly<Shared>(thread, region, cell, stamp)) return false;
            if (--left == 0) return true;
        }
    }

    template <bool Shared>
    static u8* load(Thread* thread, Region* region, u64 address, u32 access) {
        u64 offset = address - region->start;
        if (address % SIZE) return nullptr;
        bool unwatched = !Shared && fits(offset, SIZE, region->unwatched_size);
        if (!unwatched && !note_reads<Shared>(thread, region, address, access)) return nullptr;
        if (!Shared && !region->has_undefined) clear(thread->shadow);
        else if (!take_shadow(thread, region->shadow + offset)) return nullptr;
        return region->data + offset;
    }

    template <bool Shared>
    static bool store(Thread* thread, Region* region, u64 address, u32 access) {
        if (address % SIZE || !is_watched(region, address) || (!Shared && any(thread->shadow))) return false;
        u64 stamp = stamp_now(thread, access);
        u64 cell = cell_of(region, address);
        LOOP (u32 left = SIZE >> region->grain; left; --left, ++cell) {
            if (!may_write_quickly<Shared>(thread, region, cell)) return false;
            region->writes[cell] = stamp;
        }
        u64 offset = address - region->start;
        if (Shared || region->has_undefined) copy(region->shadow + offset, thread->shadow);
        thread->launch->changed |= copy(region->data + offset, thread->data);
        return true;
    }

    static u8* load_local(Thread* thread, u64 address) {
        u8* data = address % SIZE ? nullptr : local_bytes(thread, address, SIZE);
        return data && take_shadow(thread, local_shadow(thread, data)) ? data : nullptr;
    }

    static bool store_local(Thread* thread, u64 address) {
        u8* data = address % SIZE ? nullptr : local_bytes(thread, address, SIZE);
        if (!data) return false;
        copy(local_shadow(thread, data), thread->shadow);
        thread->launch->changed |= copy(data, thread->data);
        return true;
    }
};

#define ACCESSORS(space, size, try_load, try_store)                                         \
    EXPORT u8* gpuops_load_##space##_##size(Thread* thread, u64 address, u32 access) {     \
        u8* data = try_load;                                                                \
        return data ? data : gpuops_load(thread, address, size, access);                    \
    }                                                                                       \
    EXPORT void gpuops_store_##space##_##size(Thread* thread, u64 address, u32 access) {   \
        if (!try_store) gpuops_store(thread, address, size, access);                        \
    }

#define REGION_ACCESSORS(space, size, shared)                                                       \
    ACCESSORS(space, size,                                                                          \
              Bytes##size::load<shared>(thread, space##_region(thread, address), address, access),  \
              Bytes##size::store<shared>(thread, space##_region(thread, address), address, access))

#define ALL_ACCESSORS(size, T, count)                                                                        \
    typedef Bytes<T, count> Bytes##size;                                                                     \
    REGION_ACCESSORS(global, size, false)                                                                    \
    REGION_ACCESSORS(shared, size, true)                                                                     \
    ACCESSORS(local, size, Bytes##size::load_local(thread, address), Bytes##size::store_local(thread, address)) \
    EXPORT u8* gpuops_load_generic_##size(Thread* thread, u64 address, u32 access) {                        \
        if (is_shared(address)) return gpuops_load_shared_##size(thread, address, access);                   \
        if (is_local(address)) return gpuops_load_local_##size(thread, address, access);                     \
        return gpuops_load_global_##size(thread, address, access);                                           \
    }                                                                                                        \
    EXPORT void gpuops_store_generic_##size(Thread* thread, u64 address, u32 access) {                      \
        if (is_shared(address)) gpuops_store_shared_##size(thread, address, access);                         \
        else if (is_local(address)) gpuops_store_local_##size(thread, address, access);                      \
        else gpuops_store_global_##size(thread, address, access);                                            \
    }

ALL_ACCESSORS(1, u8, 1)
ALL_ACCESSORS(2, u16, 1)
ALL_ACCESSORS(4, u32, 1)
ALL_ACCESSORS(8, u64, 1)
ALL_ACCESSORS(16, u64, 2)

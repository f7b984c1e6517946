// wgmma: the product that the four warps of a warpgroup make together, from matrices in shared memory.
//
// Each warp works out its own 16 rows when it issues the instruction, through the checks of async_memory.h. The four
// share one completion for each group, which nobody can observe before all have issued their part. So one thread's
// wait frees the buffers for the whole warpgroup, as CUTLASS's pipelines assume.
#pragma once

#include "shortcuts.h"
#include "tensor_maps.h"
#include "tiles.h"

// The words that each lane offers.
enum { RIGHT_DESCRIPTOR = 0, ADDS_TO_SUM = 2, LEFT_OPERAND = 3 };

// A matrix in shared memory. Its lines are the rows of the left factor, or the columns of the right one.
struct SharedMatrix {
    u32 start;
    u32 leading;
    u32 stride;
    u32 swizzle;
    u32 first_line;
    u32 format;
    u32 is_transposed;  // 16 bytes hold one step of 8 lines, rather than several steps of one
};

inline u64 descriptor_at(const Warp* warp, u32 word, u32 lane) {
    return warp->offered[32 * word + lane].value | (u64)warp->offered[32 * word + 32 + lane].value << 32;
}

inline SharedMatrix described_by(u64 descriptor, u32 format, u32 is_transposed) {
    u32 swizzle = (4 - (descriptor >> 62)) % 4;
    return {u32(descriptor & 0x3fff) * 16, u32(descriptor >> 16 & 0x3fff) * 16, u32(descriptor >> 32 & 0x3fff) * 16,
            swizzle, u32(descriptor >> 49 & 7), format, is_transposed};
}

// Each tile of 8 lines has 16 pieces of 16 bytes. These are the "canonical layouts" of the PTX ISA.
inline u32 piece_offset(const SharedMatrix& matrix, u32 tile, u32 piece) {
    u32 across = 1u << matrix.swizzle, half = piece / 8, offset = matrix.start + piece % 8 * 16 * across;
    if (!matrix.swizzle) offset += tile * matrix.stride + half * matrix.leading;
    else if (!matrix.is_transposed) offset += tile * matrix.stride + half * 16;
    else offset += tile % across * 16 + tile / across * matrix.leading + half * matrix.stride;
    return swizzled(offset, matrix.swizzle, matrix.first_line) % (1u << PEER_SHIFT);
}

// A descriptor has only an offset in the block's shared memory. This finds the array there.
inline u64 address_at_offset(const Thread* thread, u32 offset) {
    const Kernel* kernel = thread->launch->kernel;
    u32 index = kernel->shared_count - 1;
    LOOP (; index && (offset < kernel->shared_arrays[index].offset || !thread->block->shared[index + 1].size);
          --index) {
    }
    return thread->block->shared[index + 1].start + offset - kernel->shared_arrays[index].offset;
}

template <typename Bits>
inline void unpack_piece(const Thread* thread, u32 piece, bool is_transposed, Tile& tile) {
    constexpr u32 count = 16 / sizeof(Bits);
    u32* first = is_transposed ? tile.bits[piece] : tile.bits[piece / 8 * count] + piece % 8;
    u32 stride = is_transposed ? 1 : 8;
    _Pragma("unroll") for (u32 i = 0; i < count; ++i) first[i * stride] = ((const Bits*)thread->data)[i];
    LOOP (u32 i = Shortcut<16>::any(thread->shadow) ? 0 : 16; i < 16; ++i) {
        tile.shadows[is_transposed ? i / 2 : piece % 8] |= thread->shadow[i];
    }
}

static __noinline__ void read_tile(AsyncSide& reader, const SharedMatrix& matrix, u32 number, Tile& tile) {
    const Thread* thread = reader.thread;
    u32 bits = element_bits(matrix.format);
    host_memset(tile.shadows, 0, sizeof(tile.shadows));
    LOOP (u32 piece = 0; piece < 16; ++piece) {
        reader.read(address_at_offset(thread, piece_offset(matrix, number, piece)), 16);
        if (bits == 16) unpack_piece<u16>(thread, piece, matrix.is_transposed, tile);
        else if (bits == 8) unpack_piece<u8>(thread, piece, false, tile);
        else unpack_piece<u32>(thread, piece, false, tile);
    }
}

// The completion of the warpgroup's open group, to which this warp adds a product.
static __noinline__ u32 join_open_group(Launch* launch, Warp* warp) {
    Thread* leader = warp->threads;
    Block* block = leader->block;
    const GroupQueue& queue = leader->hopper.products;
    u32 number = queue.newest;
    if (!number || completion_at(launch, number)->group != queue.commits) {
        u32& first = hopper_of(block).first_products[leader->index / 128];
        u32 next = number ? completion_at(launch, number)->next : first;
        number = next ? next : add_completion(launch, block->index, number, queue.commits);
        if (!first) first = number;
    }
    if (!number) return 0;
    LOOP (u32 lane = 0; lane < 32; ++lane) {
        GroupQueue& own = warp->threads[lane].hopper.products;
        own.newest = number;
        if (!own.oldest) own.oldest = number;
    }
    Completion* completion = completion_at(launch, number);
    completion->issued[leader->index / 32 % 4] += 1;
    completion->link = add_link(launch, completion->link, 0, warp_slot(launch, leader->index), tick(launch));
    if (completion->link) launch->links[completion->link].is_private = true;
    stir(launch, block->cluster);
    return number;
}

inline bool is_well_formed(const Warp* warp, const WarpgroupProduct& product) {
    Thread* leader = warp->threads;
    u32 access = access_at(leader->site);
    if ((leader->index | 127) >= leader->launch->threads_per_block) fail_with(leader, PARTIAL_WARPGROUP, access, 0, 0);
    if (!leader->hopper.has_wgmma_fence) fail_with(leader, NO_WGMMA_FENCE, access, 0, 0);
    LOOP (u32 lane = 1; lane < 32; ++lane) {
        bool left_differs = !product.left_in_registers &&
                            descriptor_at(warp, LEFT_OPERAND, lane) != descriptor_at(warp, LEFT_OPERAND, 0);
        if (left_differs || descriptor_at(warp, RIGHT_DESCRIPTOR, lane) != descriptor_at(warp, RIGHT_DESCRIPTOR, 0)) {
            fail_with(warp->threads + lane, DESCRIPTORS_DIFFER, access, 0, 0);
        }
    }
    return !leader->launch->fault.kind;
}

inline u32 kept_bits_of(u32 format) { return format == E4M3 || format == E5M2 ? KEPT_BITS_OF_FP8 : KEPT_BITS; }

// Adds the products of the chosen rows with 8 columns, one sum at a time. It takes any type and any value.
static __noinline__ void add_slowly(const WarpgroupProduct& product, const Tile* left, const Tile& right, u32 rows,
                                    u32* sums) {
    u32 depth = depth_of(product.left);
    Element row[MAX_DEPTH], columns[8][MAX_DEPTH];
    LOOP (u32 i = 0; i < 8 * depth; ++i) columns[i % 8][i / 8] = decode(right.bits[i / 8][i % 8], product.right);
    FOR_EACH_BIT(line, rows) {
        LOOP (u32 k = 0; k < depth; ++k) row[k] = decode(left[line / 8].bits[k][line % 8], product.left);
        LOOP (u32 column = 0; column < 8; ++column) {
            u32& sum = sums[8 * line + column];
            if (product.sum == S32) sum = add_integers((int)sum, row, columns[column], depth, product.saturates);
            else
                sum = add_floats(decode(sum, product.sum), row, columns[column], depth, product.sum,
                                 kept_bits_of(product.left));
        }
    }
}

// Returns the rows that it could not do.
static __noinline__ u32 add_quickly(const WarpgroupProduct& product, const Tile* left, const Tile& right, u32* sums) {
    if (product.sum != F32 || !left[0].is_finite || !left[1].is_finite || !right.is_finite) return 0xffff;
    u32 depth = depth_of(product.left), kept = kept_bits_of(product.left), rest = 0;
    u32 fraction = fraction_bits(product.left) + fraction_bits(product.right);
    LOOP (u32 line = 0; line < 16; ++line, sums += 8) {
        rest |= !add_row(left[line / 8], line % 8, right, depth, sums, kept, fraction) << line;
    }
    return rest;
}

// Updates the accumulators for 8 columns. A lane holds two neighbouring sums in each of two rows, 8 rows apart.
template <typename Bits>
inline void add_tile(const WarpgroupProduct& product, u8* const* frames, bool adds, const Tile* left, const Tile& right,
                     u32 number) {
    constexpr u32 in_a_word = 4 / sizeof(Bits);
    u32 sums[128], offsets[4];
    _Pragma("unroll") for (u32 i = 0; i < 4; ++i) {
        offsets[i] = product.offsets[(4 * number + i) / in_a_word] + i % in_a_word * sizeof(Bits);
    }
    LOOP (u32 lane = 0; lane < 32; ++lane) {
        _Pragma("unroll") for (u32 i = 0; i < 4; ++i) {
            sums[i / 2 * 64 + 2 * lane + i % 2] = adds ? *(const Bits*)(frames[lane] + offsets[i]) : 0;
        }
    }
    if (u32 rest = add_quickly(product, left, right, sums)) add_slowly(product, left, right, rest, sums);
    LOOP (u32 lane = 0; lane < 32; ++lane) {
        _Pragma("unroll") for (u32 i = 0; i < 4; ++i) {
            Bits* sum = (Bits*)(frames[lane] + offsets[i]);
            Bits& shadow = sum[in_a_word];  // a register is a Word
            *sum = sums[i / 2 * 64 + 2 * lane + i % 2];
            shadow = smeared((adds ? shadow : 0) | left[i / 2].shadows[lane / 4] | right.shadows[lane % 4 * 2 + i % 2]);
        }
    }
}

// All 32 lanes have saved their accumulators in their frames.
static __noinline__ void multiply_for_warpgroup(Launch* launch, Warp* warp) {
    Thread* leader = warp->threads;
    WarpgroupProduct product;
    host_memcpy(&product, leader->data, sizeof(product));
    u8* frames[32];
    LOOP (u32 lane = 0; lane < 32; ++lane) frames[lane] = ((const WarpgroupProduct*)warp->threads[lane].data)->frame;
    if (!is_well_formed(warp, product)) return;
    order_lanes(launch, warp, warp->lanes);
    AsyncSide reader = {leader, access_at(leader->site) | (u32)READS, BY_WGMMA, join_open_group(launch, warp)};
    Tile rows[2], columns;
    bool is_float = product.sum != S32, adds = warp->offered[32 * ADDS_TO_SUM].value;
    SharedMatrix left = described_by(descriptor_at(warp, LEFT_OPERAND, 0), product.left, product.transposes_left);
    LOOP (u32 half = 0; half < 2; ++half) {
        // In registers, the left factor is laid out as for `mma`.
        if (product.left_in_registers) gather_tile(warp->offered + 32 * (LEFT_OPERAND + half), 2, 2, product.left, rows[half]);
        else read_tile(reader, left, leader->index / 32 % 4 * 2 + half, rows[half]);
        if (is_float) split_floats(rows[half], depth_of(product.left), product.left, product.negates);
    }
    SharedMatrix right =
        described_by(descriptor_at(warp, RIGHT_DESCRIPTOR, 0), product.right, product.transposes_right);
    LOOP (u32 number = 0; number < product.columns / 8 && !launch->fault.kind; ++number) {
        read_tile(reader, right, number, columns);
        if (is_float) split_floats(columns, depth_of(product.right), product.right, false);
        if (product.sum == F16) add_tile<u16>(product, frames, adds, rows, columns, number);
        else add_tile<u32>(product, frames, adds, rows, columns, number);
    }
    launch->work += 8 * product.columns;
}

EXPORT void gpuops_fence_products(Thread* thread) { hopper_of(thread).has_wgmma_fence = true; }

EXPORT void gpuops_commit_products(Thread* thread) { hopper_of(thread).products.commits += 1; }

EXPORT u32 gpuops_wait_for_products(Thread* thread, u32 pending, u32 site) {
    GroupQueue& queue = thread->hopper.products;
    LOOP (; is_due(thread->launch, queue, pending);) {
        const Completion* completion = completion_at(thread->launch, queue.oldest);
        const u32* issued = completion->issued;
        u32 fewest = min(min(issued[0], issued[1]), min(issued[2], issued[3]));
        if (fewest < issued[thread->index / 32 % 4]) return end_wait(thread, false, FOR_WARPGROUP, site);
        learn(thread, completion->link);
        finish_oldest(thread, queue);
    }
    return end_wait(thread, true, FOR_WARPGROUP, site);
}

// Before an access to a register of the wgmma whose latest run has this completion. It may be stale if that never ran.
EXPORT void gpuops_require_product(Thread* thread, u32 number, u32 access, u32 site_of_product) {
    if (!number || number > thread->launch->hopper.completions.count) return;
    const Completion* completion = completion_at(thread->launch, number);
    const GroupQueue& queue = thread->hopper.products;
    bool is_own = queue.oldest && completion->chain == completion_at(thread->launch, queue.oldest)->chain;
    if (is_own && !has_seen_itself(thread, completion))
        fail_with(thread, REGISTER_IN_FLIGHT, access, 0, site_of_product);
}

// setmaxnreg. A warp can have more registers than it was launched with only if others have given theirs up.
EXPORT u32 gpuops_set_registers(Thread* thread, u32 count, u32 at_launch, u32 site) {
    HopperBlock& block = hopper_of(thread->block);
    u32& own = block.warps[thread->index / 32].registers;
    u32 available = block.spare_registers + (own ? own : at_launch);
    thread->hopper.awaited = count;
    if (count > available) return end_wait(thread, false, FOR_REGISTERS, site);
    block.spare_registers = available - count;
    own = count;
    stir(thread->launch, thread->block->cluster);
    return end_wait(thread, true, FOR_REGISTERS, site);
}

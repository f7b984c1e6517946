// The products of matrices.h, 8 sums at a time. It takes finite factors and float32 sums, and gives the same bits.
#pragma once

#include "matrices.h"

// One step along K of 8 lines. A number is its whole mantissa, times 2 to its exponent less its fraction's width.
struct Step {
    float mantissas[8];
    int exponents[8];
};

// 8 lines of a factor.
struct Tile {
    u32 bits[MAX_DEPTH][8];
    Step steps[MAX_DEPTH];
    u32 shadows[8];
    u32 is_finite;
};

// Defined in translation/vectors.py. A number at the end of a name is the depth.
extern "C" {
u32 host_split_floats(u32* bits, Step* step, u32 sign, u32 flip, u32 unused_bits, u32 fraction_bits);
u32 host_add_products_8(const float* row, const Step* columns, u32* sums, u32 kept_bits, u32 fraction_bits);
u32 host_add_products_16(const float* row, const Step* columns, u32* sums, u32 kept_bits, u32 fraction_bits);
u32 host_add_products_32(const float* row, const Step* columns, u32* sums, u32 kept_bits, u32 fraction_bits);
}

inline u32 depth_of(u32 format) { return 256 / element_bits(format); }

inline u32 fraction_bits(u32 format) { return format == E4M3 ? 3 : format == E5M2 ? 2 : format == BF16 ? 7 : 10; }

static __noinline__ void split_floats(Tile& tile, u32 depth, u32 format, bool negates) {
    u32 sign = 1u << (element_bits(format) - 1), unused = format == TF32 ? 13 : 0;
    u32 fraction = fraction_bits(format), largest_field = (sign - 1) >> unused >> fraction, largest = 0;
    LOOP (u32 k = 0; k < depth; ++k) {
        largest = max(largest, host_split_floats(tile.bits[k], tile.steps + k, sign, negates ? sign : 0, unused, fraction));
    }
    tile.is_finite = largest < (format == E4M3 ? sign - 1 : largest_field << fraction);
}

// From `count` words of each lane, which are `stride` words apart.
static __noinline__ void gather_tile(const Word* words, u32 count, u32 stride, u32 format, Tile& tile) {
    u32 bits = element_bits(format);
    host_memset(tile.shadows, 0, sizeof(tile.shadows));
    LOOP (u32 quad = 0; quad < 4 * count; ++quad) {
        const Word* word = words + quad / 4 * 32 * stride + quad % 4;
        _Pragma("unroll") for (u32 line = 0; line < 8; ++line) tile.shadows[line] |= word[4 * line].shadow;
        LOOP (u32 start = 0, k = quad * 32 / bits; start < 32; start += bits, ++k) {
            _Pragma("unroll") for (u32 line = 0; line < 8; ++line) tile.bits[k][line] = word[4 * line].value >> start;
        }
    }
}

// Adds one line of `rows`, times the 8 columns, to 8 sums. Returns false, having changed nothing, if it cannot.
inline bool add_row(const Tile& rows, u32 line, const Tile& columns, u32 depth, u32* sums, u32 kept, u32 fraction) {
    const float* row = rows.steps->mantissas + line;
    return depth == 16  ? host_add_products_16(row, columns.steps, sums, kept, fraction)
           : depth == 8 ? host_add_products_8(row, columns.steps, sums, kept, fraction)
                        : host_add_products_32(row, columns.steps, sums, kept, fraction);
}

// Does what `multiply_matrices` does, or returns false.
static __noinline__ bool multiply_tiles(Warp* warp, const MatrixProduct* request) {
    const MatrixProduct product = *request;
    u32 depth = product.depth_tiles * 128 / element_bits(product.left), fraction = 2 * fraction_bits(product.left);
    if (product.sum != F32 || product.left < F16 || product.step != depth || depth < 8) return false;
    Tile tiles[MAX_LINES / 8];
    const Word* offered = warp->offered;
    LOOP (u32 tile = 0; tile < product.row_tiles + product.column_tiles; ++tile, offered += 32 * product.depth_tiles) {
        gather_tile(offered, product.depth_tiles, 1, product.left, tiles[tile]);
        split_floats(tiles[tile], depth, product.left, false);
        if (!tiles[tile].is_finite) return false;
    }
    LOOP (u32 pair = 0; pair < product.row_tiles * product.column_tiles; ++pair) {
        const Tile &rows = tiles[pair % product.row_tiles], &columns = tiles[product.row_tiles + pair / product.row_tiles];
        LOOP (u32 line = 0; line < 8; ++line) {
            // Four lanes hold a row, each two neighbouring sums in two words.
            const Word* old = offered + 64 * pair + 4 * line;
            Word* result = warp->board + 64 * pair + 4 * line;
            u32 sums[8];
            _Pragma("unroll") for (u32 i = 0; i < 8; ++i) sums[i] = old[i % 2 * 32 + i / 2].value;
            if (!add_row(rows, line, columns, depth, sums, KEPT_BITS, fraction)) return false;
            _Pragma("unroll") for (u32 i = 0; i < 8; ++i) {
                u32 shadow = old[i % 2 * 32 + i / 2].shadow | rows.shadows[line] | columns.shadows[i];
                result[i % 2 * 32 + i / 2] = {sums[i], smeared(shadow)};
            }
        }
    }
    return true;
}

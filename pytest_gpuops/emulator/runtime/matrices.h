// Multiplies matrices that are spread over a warp, with the arithmetic of an H100's tensor cores.
//
// They take a step's products exactly, align them and the running sum to the largest exponent, drop every bit more
// than 25 places below it, and add. A float32 sum is then truncated, and a float16 sum rounded.
#pragma once

#include "support.h"

constexpr int KEPT_BITS = 25;
constexpr int LOWEST_ALIGNMENT = -133;
constexpr int EXPONENT_OF_ZERO = -1000;
constexpr u32 MAX_LINES = 40;  // rows of the left factor and columns of the right one
constexpr u32 MAX_DEPTH = 32;

struct Element {
    double value;
    int exponent;
    u32 shadow;
};

inline u32 element_bits(u32 format) { return format <= U8 ? 8 : format <= BF16 ? 16 : 32; }

inline double power_of_two(int exponent) { return __longlong_as_double((i64)(1023 + exponent) << 52); }

// The element at bit `start` of a word.
static __noinline__ void decode(Element* element, const Word* word, u32 start, u32 format) {
    u32 unused = 32 - element_bits(format);
    u32 bits = word->value >> start << unused;
    element->shadow = word->shadow >> start << unused;
    if (format <= U8 || format == S32) {
        element->value = format == U8 ? int(bits >> unused) : int(bits) >> unused;
        return;
    }
    float value = __uint_as_float(format == TF32 ? bits & 0xffffe000 : bits);
    if (format == F16) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(bits >> 16)));
    int exponent = max(int(__float_as_uint(value) >> 23 & 255) - 127, format == F16 ? -14 : -126);
    element->value = value;
    element->exponent = value == 0 ? EXPONENT_OF_ZERO : exponent;
}

inline u32 encode(double sum, u32 format) {
    if (format == F16) {
        u16 half;
        asm("cvt.rn.f16.f64 %0, %1;" : "=h"(half) : "d"(sum));
        return sum != sum ? 0x7fff : half == 0x8000 ? 0 : half;
    }
    u32 bits = __float_as_uint(fabs(sum) >= power_of_two(128) ? (float)sum : __double2float_rz(sum));
    return sum != sum ? 0x7fffffff : bits == 0x80000000 ? 0 : bits;
}

inline u32 add_floats(const Element& start, const Element* row, const Element* column, u32 depth, u32 format) {
    int largest = max(start.exponent, LOWEST_ALIGNMENT);
    _Pragma("unroll 4") for (u32 k = 0; k < depth / 4 * 4; ++k) {
        largest = max(largest, row[k].exponent + column[k].exponent);
    }
    double scale = power_of_two(KEPT_BITS - largest);
    double sum = trunc(start.value * scale);
    _Pragma("unroll 4") for (u32 k = 0; k < depth / 4 * 4; ++k) sum += trunc(row[k].value * column[k].value * scale);
    return encode(sum * power_of_two(largest - KEPT_BITS), format);
}

inline u32 add_integers(double sum, const Element* row, const Element* column, u32 depth, bool saturates) {
    LOOP (u32 k = 0; k < depth; ++k) sum += row[k].value * column[k].value;
    return saturates ? __double2int_rz(sum) : (u32)__double2ll_rz(sum);
}

// A word of the 32 lanes is a tile of 8 lines, each held by 4 lanes. Returns the line's shadow.
inline u32 gather(Element* line, const Word* quad, u32 depth_tiles, u32 format) {
    u32 shadow = 0;
    LOOP (u32 place = 0; place < 4 * depth_tiles; ++place) {
        const Word* word = quad + place / 4 * 32 + place % 4;
        shadow |= word->shadow;
        LOOP (u32 start = 0; start < 32; start += element_bits(format)) decode(line++, word, start, format);
    }
    return shadow;
}

// The lanes have offered the tiles of the left factor, of the right one, and then each of their sums in a word.
// Leaves the new sums on the board.
static __noinline__ void multiply_matrices(Warp* warp, const MatrixProduct* product) {
    Element lines[MAX_LINES][MAX_DEPTH];
    u32 shadows[MAX_LINES];
    u32 rows = 8 * product->row_tiles, line_count = rows + 8 * product->column_tiles;
    LOOP (u32 line = 0; line < line_count; ++line) {
        const Word* quad = warp->offered + line / 8 * product->depth_tiles * 32 + line % 8 * 4;
        shadows[line] = gather(lines[line], quad, product->depth_tiles, line < rows ? product->left : product->right);
    }
    const Word* sums = warp->offered + line_count / 8 * product->depth_tiles * 32;
    u32 depth = product->depth_tiles * 128 / element_bits(product->left);
    LOOP (u32 place = 0; place < rows * (line_count - rows); ++place) {
        u32 lane = place % 32, tile = place / 64;
        u32 row = tile % product->row_tiles * 8 + lane / 4;
        u32 column = rows + tile / product->row_tiles * 8 + lane % 4 * 2 + place / 32 % 2;
        Word sum = sums[place];
        LOOP (u32 k = 0; k < depth; k += product->step) {
            Element start;
            decode(&start, &sum, 0, product->sum);
            const Element *left = lines[row] + k, *right = lines[column] + k;
            sum.value = product->sum == S32 ? add_integers(start.value, left, right, depth, product->saturates)
                                            : add_floats(start, left, right, product->step, product->sum);
        }
        warp->board[place] = {sum.value, smeared(sum.shadow | shadows[row] | shadows[column])};
    }
}

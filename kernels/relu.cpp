// max(x, 0) and its gradient on the CPU. As on a GPU, the forward pass can save one bit an element for the backward.
// Values are judged by their bits, so no type needs converting, and NaN stays NaN.
#include <limits>

#include "cpu.h"

// Element i of a tile has bit i / ROW of the tile's mask byte i % ROW, so a row of elements sets a row of bytes.
constexpr size_t ROW = 128;
constexpr size_t TILE = 8 * ROW;

template <class T> struct Format;
template <> struct Format<__half> { using Bits = int16_t; static constexpr Bits INFINITY_BITS = 0x7c00; };
template <> struct Format<__nv_bfloat16> { using Bits = int16_t; static constexpr Bits INFINITY_BITS = 0x7f80; };
template <> struct Format<float> { using Bits = int32_t; static constexpr Bits INFINITY_BITS = 0x7f800000; };
template <> struct Format<double> { using Bits = int64_t; static constexpr Bits INFINITY_BITS = 0x7ff0000000000000; };

// Calls row(first element, length, first mask byte, bit) for each row.
template <class Row> static void for_rows(size_t n, int threads, Row row) {
    in_parallel(pieces_of(n, TILE), threads, [=](size_t tile) {
        for (size_t bit = 0, first = tile * TILE; bit < 8 && first < n; ++bit, first += ROW)
            row(first, std::min(ROW, n - first), tile * ROW, bit);
    });
}

// mask is null, or has ROW bytes for each tile.
template <class T> static void relu(const T* x, T* y, uint8_t* mask, size_t n, int threads) {
    using Bits = typename Format<T>::Bits;
    constexpr Bits INFINITY_BITS = Format<T>::INFINITY_BITS;
    constexpr Bits MINUS_INFINITY = INFINITY_BITS | std::numeric_limits<Bits>::min();
    for_rows(n, threads, [=](size_t first, size_t length, size_t mask_start, size_t bit) {
        const Bits* __restrict from = reinterpret_cast<const Bits*>(x + first);
        Bits* __restrict to = reinterpret_cast<Bits*>(y + first);
        for (size_t i = 0; i < length; ++i) to[i] = from[i] <= MINUS_INFINITY ? 0 : from[i];
        if (!mask) return;
        uint8_t* __restrict bytes = mask + mask_start;
        if (bit == 0) std::memset(bytes, 0, ROW);
        const uint8_t flag = 1 << bit;
        for (size_t i = 0; i < length; ++i) bytes[i] |= (from[i] > 0) & (from[i] <= INFINITY_BITS) ? flag : 0;
    });
}

template <class T> static void relu_grad(const uint8_t* mask, const T* grad_y, T* grad_x, size_t n, int threads) {
    using Bits = typename Format<T>::Bits;
    for_rows(n, threads, [=](size_t first, size_t length, size_t mask_start, size_t bit) {
        const Bits* __restrict from = reinterpret_cast<const Bits*>(grad_y + first);
        Bits* __restrict to = reinterpret_cast<Bits*>(grad_x + first);
        const uint8_t* __restrict bytes = mask + mask_start;
        for (size_t i = 0; i < length; ++i) to[i] = from[i] & -Bits(bytes[i] >> bit & 1);
    });
}

#define FOR_TYPE(name, T)                                                                                        \
    extern "C" void relu_##name(const T* x, T* y, uint8_t* mask, size_t n, int threads) {                        \
        relu(x, y, mask, n, threads);                                                                            \
    }                                                                                                            \
    extern "C" void relu_grad_##name(const uint8_t* mask, const T* grad_y, T* grad_x, size_t n, int threads) {   \
        relu_grad(mask, grad_y, grad_x, n, threads);                                                             \
    }
FOR_TYPE(float16, __half)
FOR_TYPE(bfloat16, __nv_bfloat16)
FOR_TYPE(float32, float)
FOR_TYPE(float64, double)

// sum(a * (b + 1)) and its gradients on the CPU. The arrays are cut into pieces of a fixed size, whose sums are added
// in order, so no bit of the result depends on the number of threads.
#include "cpu.h"

constexpr size_t PIECE = 4096;
// Independent sums: the compiler may not reorder one sum, but it can put these side by side in vectors.
constexpr size_t LANES = 64;

template <class T> static double sum_piece(const T* a, const T* b, size_t n) {
    Wide<T> sums[LANES] = {};
    for (size_t first = 0; first < n; first += LANES) {
        size_t length = std::min(LANES, n - first);
        for (size_t i = 0; i < length; ++i) sums[i] += Wide<T>(a[first + i]) * (Wide<T>(b[first + i]) + 1);
    }
    for (size_t half = LANES / 2; half > 0; half /= 2)
        for (size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
    return sums[0];
}

template <class T> static void foo(const T* a, const T* b, T* result, size_t n, int threads) {
    std::vector<double> sums(pieces_of(n, PIECE));
    in_parallel(sums.size(), threads, [&](size_t piece) {
        size_t first = piece * PIECE;
        sums[piece] = sum_piece(a + first, b + first, std::min(PIECE, n - first));
    });
    in_parallel(1, 1, [&](size_t) {  // For its floating-point environment.
        double total = 0;
        for (double sum : sums) total += sum;
        *result = T(Wide<T>(total));
    });
}

template <class T>
static void foo_grad(const T* a, const T* b, const T* grad_result, T* grad_a, T* grad_b, size_t n, int threads) {
    in_parallel(pieces_of(n, PIECE), threads, [=](size_t piece) {
        const Wide<T> scale = *grad_result;
        size_t first = piece * PIECE, last = std::min(first + PIECE, n);
        for (size_t i = first; i < last; ++i) grad_a[i] = T((Wide<T>(b[i]) + 1) * scale);
        for (size_t i = first; i < last; ++i) grad_b[i] = T(Wide<T>(a[i]) * scale);
    });
}

#define FOR_TYPE(name, T)                                                                                         \
    extern "C" void foo_##name(const T* a, const T* b, T* result, size_t n, int threads) {                        \
        foo(a, b, result, n, threads);                                                                            \
    }                                                                                                             \
    extern "C" void foo_grad_##name(const T* a, const T* b, const T* grad_result, T* grad_a, T* grad_b, size_t n, \
                                    int threads) {                                                                \
        foo_grad(a, b, grad_result, grad_a, grad_b, n, threads);                                                  \
    }
FOR_TYPE(float16, __half)
FOR_TYPE(bfloat16, __nv_bfloat16)
FOR_TYPE(float32, float)
FOR_TYPE(float64, double)

// How the memory-bound kernels walk an array: a block takes a tile, and each thread takes 8 of its elements,
// in 16-byte packs that neighbouring threads read side by side. The including file chooses THREADS.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr int PER_THREAD = 8;
constexpr int TILE = THREADS * PER_THREAD;

// The type that arithmetic is done in.
template <class T> struct Widened { using type = float; };
template <> struct Widened<double> { using type = double; };
template <class T> using Wide = typename Widened<T>::type;

// One thread's share of a tile. Which elements it holds never depends on alignment,
// so a sum or a saved mask is the same wherever the array lies.
template <class T> struct alignas(16) Share {
    static constexpr int PACK = 16 / sizeof(T);
    T values[PER_THREAD];

    __device__ static size_t place(size_t tile, int i) {
        return tile * TILE + (i / PACK * THREADS + threadIdx.x) * PACK + i % PACK;
    }

    __device__ static bool in_packs(const T* array, size_t tile, size_t n) {
        return (tile + 1) * TILE <= n && reinterpret_cast<size_t>(array) % 16 == 0;
    }

    // Elements past the end read as zero.
    __device__ Share(const T* array, size_t tile, size_t n) {
        if (in_packs(array, tile, n)) {
#pragma unroll
            for (int i = 0; i < PER_THREAD; i += PACK)
                *reinterpret_cast<int4*>(values + i) = __ldg(reinterpret_cast<const int4*>(array + place(tile, i)));
        } else {
#pragma unroll
            for (int i = 0; i < PER_THREAD; ++i) values[i] = place(tile, i) < n ? array[place(tile, i)] : T(0.0f);
        }
    }

    __device__ void store(T* array, size_t tile, size_t n) const {
        if (in_packs(array, tile, n)) {
#pragma unroll
            for (int i = 0; i < PER_THREAD; i += PACK)
                *reinterpret_cast<int4*>(array + place(tile, i)) = *reinterpret_cast<const int4*>(values + i);
        } else {
#pragma unroll
            for (int i = 0; i < PER_THREAD; ++i)
                if (place(tile, i) < n) array[place(tile, i)] = values[i];
        }
    }
};

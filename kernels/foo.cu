// sum(a * (b + 1)) and its gradients. Each block sums its tiles, and one more block sums the blocks.
// No atomics are used, so the order of the additions, and with it every bit of the result, is fixed.
constexpr int THREADS = 512;
#include "tile.cuh"

// Thread 0 gets the total.
template <class T> __device__ T block_sum(T value) {
    __shared__ T of_warp[THREADS / 32];
    for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(0xffffffffu, value, step);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0)
        for (int warp = 1; warp < THREADS / 32; ++warp) value += of_warp[warp];
    return value;
}

// A grid of one block writes the result itself, and needs no partials.
template <class T>
__global__ void __launch_bounds__(THREADS) foo(const T* a, const T* b, Wide<T>* partials, T* result, size_t n) {
    Wide<T> sum = 0;
    for (size_t tile = blockIdx.x; tile * TILE < n; tile += gridDim.x) {
        Share<T> left(a, tile, n), right(b, tile, n);
        Wide<T> of_tile = 0;
#pragma unroll
        for (int i = 0; i < PER_THREAD; ++i) of_tile += Wide<T>(left.values[i]) * (Wide<T>(right.values[i]) + 1);
        sum += of_tile;
    }
    sum = block_sum(sum);
    if (threadIdx.x != 0) return;
    if (gridDim.x == 1)
        *result = T(sum);
    else
        partials[blockIdx.x] = sum;
}

template <class T>
__global__ void __launch_bounds__(THREADS) foo_finish(const Wide<T>* partials, T* result, int count) {
    Wide<T> sum = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < count; i += THREADS) sum += partials[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) *result = T(sum);
}

template <class T>
__global__ void __launch_bounds__(THREADS)
    foo_grad(const T* a, const T* b, const T* grad_result, T* grad_a, T* grad_b, size_t n) {
    Wide<T> scale = *grad_result;
    Share<T> left(a, blockIdx.x, n), right(b, blockIdx.x, n);
#pragma unroll
    for (int i = 0; i < PER_THREAD; ++i) {
        left.values[i] = T(Wide<T>(left.values[i]) * scale);
        right.values[i] = T((Wide<T>(right.values[i]) + 1) * scale);
    }
    right.store(grad_a, blockIdx.x, n);
    left.store(grad_b, blockIdx.x, n);
}

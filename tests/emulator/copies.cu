#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline.h>

namespace cg = cooperative_groups;

// Each kernel runs in one block of 64 threads. These add up 4 tiles of x, each reversed.
enum { THREADS = 64, TILES = 4 };

enum Mistake { NONE, ONE_GROUP_TOO_MANY, NO_COMMIT, NO_BARRIER_AFTER_WAIT, NO_BARRIER_BEFORE_REUSE };

__global__ void double_buffered(int mistake, const float* x, float* y) {
    __shared__ float tiles[2][THREADS];
    int own = threadIdx.x;
    float sum = 0;
    __pipeline_memcpy_async(&tiles[0][own], x + own, 4);
    __pipeline_commit();
    for (int tile = 0; tile < TILES; ++tile) {
        if (tile + 1 < TILES) __pipeline_memcpy_async(&tiles[(tile + 1) % 2][own], x + (tile + 1) * THREADS + own, 4);
        if (mistake != NO_COMMIT) __pipeline_commit();
        if (mistake == ONE_GROUP_TOO_MANY) __pipeline_wait_prior(2);
        else __pipeline_wait_prior(1);
        if (mistake != NO_BARRIER_AFTER_WAIT) __syncthreads();
        sum += tiles[tile % 2][THREADS - 1 - own];
        if (mistake != NO_BARRIER_BEFORE_REUSE) __syncthreads();
    }
    y[own] = sum;
}

__global__ void with_pipeline(const float* x, float* y) {
    __shared__ float tiles[2][THREADS];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto block = cg::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, &state);
    float sum = 0;
    for (int tile = 0, fetched = 0; tile < TILES; ++tile) {
        for (; fetched < TILES && fetched < tile + 2; ++fetched) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, tiles[fetched % 2], x + fetched * THREADS, sizeof(tiles[0]), pipeline);
            pipeline.producer_commit();
        }
        pipeline.consumer_wait();
        sum += tiles[tile % 2][THREADS - 1 - threadIdx.x];
        pipeline.consumer_release();
    }
    y[threadIdx.x] = sum;
}

// An aligned size makes it one bulk copy.
__global__ void with_barrier(bool in_bulk, bool waits, int arrivals, const float* x, float* y) {
    __shared__ alignas(16) float values[THREADS];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    auto block = cg::this_thread_block();
    if (threadIdx.x == 0 && arrivals) init(&barrier, arrivals);
    block.sync();
    float sum = 0;
    for (int tile = 0; tile < TILES; ++tile, x += THREADS) {
        if (in_bulk) cuda::memcpy_async(block, values, x, cuda::aligned_size_t<16>(sizeof(values)), barrier);
        else cuda::memcpy_async(block, values, x, sizeof(values), barrier);
        if (waits) barrier.arrive_and_wait();
        sum += values[THREADS - 1 - threadIdx.x];
        barrier.arrive_and_wait();
    }
    y[threadIdx.x] = sum;
}

__global__ void expects_too_many() {
    __shared__ __mbarrier_t barrier;
    if (threadIdx.x == 0) __mbarrier_init(&barrier, THREADS + 1);
    __syncthreads();
    __mbarrier_token_t token = __mbarrier_arrive(&barrier);
    while (!__mbarrier_test_wait(&barrier, token)) {}
}

__global__ void reads_before_the_wait(const float* x, float* y) {
    __shared__ float values[THREADS];
    values[threadIdx.x] = 0;
    __pipeline_memcpy_async(values + threadIdx.x, x + threadIdx.x, 4);
    __pipeline_commit();
    y[threadIdx.x] = *(volatile float*)(values + threadIdx.x);  // here
    __pipeline_wait_prior(0);
}

__global__ void copies_four(int from, int to, int source_size, const float* x, float* y) {
    __shared__ alignas(16) float values[8];
    unsigned target = __cvta_generic_to_shared(values + to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(x + from), "r"(source_size));  // here
    asm volatile("cp.async.wait_all;" ::: "memory");
    for (int i = 0; i < 4; ++i) y[i] = values[to + i];
}

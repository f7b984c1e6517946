#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cuda/atomic>

namespace cg = cooperative_groups;

__global__ void groups_reduce(const float* x, float* y) {
    __shared__ float partial[16];
    cg::thread_block block = cg::this_thread_block();
    auto tile = cg::tiled_partition<8>(block);
    float total = cg::reduce(tile, x[block.thread_rank()], cg::plus<float>());
    if (tile.thread_rank() == 0) partial[tile.meta_group_rank()] = total;
    block.sync();
    y[block.thread_rank()] = partial[tile.meta_group_rank() ^ 5] + cg::inclusive_scan(tile, 1);
}

__global__ void groups_wide_tile(const float* x, float* y) {
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    y[threadIdx.x] = cg::reduce(tile, x[threadIdx.x], cg::plus<float>());
}

__global__ void groups_coalesced(const float* x, float* y) {
    if (threadIdx.x % 3) return;
    cg::coalesced_group group = cg::coalesced_threads();
    y[threadIdx.x] = cg::reduce(group, x[threadIdx.x], cg::plus<float>()) + group.thread_rank();
}

__global__ void groups_grid_sync(float* y) {
    cg::this_grid().sync();
}

__global__ void cub_reduce(const float* x, int count, float* y) {
    using Reduce = cub::BlockReduce<float, 128>;
    __shared__ Reduce::TempStorage storage;
    float total = Reduce(storage).Sum(x[threadIdx.x], count);
    if (threadIdx.x == 0) y[0] = total;
}

__global__ void cub_raking_reduce(const float* x, int count, float* y) {
    using Reduce = cub::BlockReduce<float, 128, cub::BLOCK_REDUCE_RAKING>;
    __shared__ Reduce::TempStorage storage;
    float total = Reduce(storage).Sum(x[threadIdx.x], count);
    if (threadIdx.x == 0) y[0] = total;
}

__global__ void cub_warp_reduce(const float* x, int count, float* y) {
    using Reduce = cub::WarpReduce<float, 12>;
    __shared__ Reduce::TempStorage storage;
    if (threadIdx.x >= 12) return;
    float total = Reduce(storage).Sum(x[threadIdx.x], count);
    if (threadIdx.x == 0) y[0] = total;
}

__global__ void cub_storage_reused(const float* x, int sync, float* y) {
    using Reduce = cub::BlockReduce<float, 128>;
    __shared__ Reduce::TempStorage storage;
    float total = Reduce(storage).Sum(x[threadIdx.x]);
    if (sync) __syncthreads();
    total += Reduce(storage).Sum(2 * x[threadIdx.x]);  // here
    if (threadIdx.x == 0) y[0] = total;
}

__global__ void cub_scan(const float* x, int count, float* y) {
    using Load = cub::BlockLoad<float, 32, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Scan = cub::BlockScan<float, 32>;
    __shared__ union {
        Load::TempStorage load;
        Scan::TempStorage scan;
    } storage;
    float items[4];
    Load(storage.load).Load(x, items, count);
    __syncthreads();
    Scan(storage.scan).InclusiveSum(items, items);
    for (int i = 0; i < 4; ++i) {
        if (4 * threadIdx.x + i < count) y[4 * threadIdx.x + i] = items[i];
    }
}

__global__ void cub_sort(const float* x, float* y) {
    using Sort = cub::BlockRadixSort<float, 64, 2>;
    __shared__ Sort::TempStorage storage;
    float keys[2] = {x[2 * threadIdx.x], x[2 * threadIdx.x + 1]};
    Sort(storage).Sort(keys);
    y[2 * threadIdx.x] = keys[0];
    y[2 * threadIdx.x + 1] = keys[1];
}

__global__ void atomic_ref_signal(int* flag, float* y) {
    cuda::atomic_ref<int, cuda::thread_scope_device> ready(*flag);
    if (blockIdx.x == 1) {
        y[1] = 42.0f;
        ready.store(1, cuda::memory_order_release);
    } else {
        while (!ready.load(cuda::memory_order_acquire)) {}
        y[0] = y[1];
    }
}

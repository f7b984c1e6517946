// Kernels of five usual kinds, for measuring the emulator.
#include <cuda_fp16.h>
#include <mma.h>

__global__ void relu(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = fmaxf(x[i], 0.0f);
}

// A warp for each row.
__global__ void row_sum(const float* x, float* y, int cols) {
    float total = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 32) total += x[blockIdx.x * cols + c];
    for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
    if (threadIdx.x == 0) y[blockIdx.x] = total;
}

// b is n x n, and a block has 16 x 16 threads.
__global__ void tiled_product(const float* a, const float* b, float* y, int n) {
    __shared__ float left[16][16], right[16][16];
    int tx = threadIdx.x, ty = threadIdx.y, r = blockIdx.y * 16 + ty, c = blockIdx.x * 16 + tx;
    float total = 0.0f;
    for (int k = 0; k < n; k += 16) {
        left[ty][tx] = a[r * n + k + tx];
        right[ty][tx] = b[(k + ty) * n + c];
        __syncthreads();
        for (int j = 0; j < 16; ++j) total += left[ty][j] * right[j][tx];
        __syncthreads();
    }
    y[r * n + c] = total;
}

// The same product, with a warp for each 16 x 16 tile.
__global__ void tensor_core_product(const half* a, const half* b, float* y, int n) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> total;
    fill_fragment(total, 0.0f);
    for (int k = 0; k < n; k += 16) {
        load_matrix_sync(left, a + blockIdx.y * 16 * n + k, n);
        load_matrix_sync(right, b + k * n + blockIdx.x * 16, n);
        mma_sync(total, left, right, total);
    }
    store_matrix_sync(y + blockIdx.y * 16 * n + blockIdx.x * 16, total, n, mem_row_major);
}

// Heads of 64 channels. Each of a block's four warps has a query, and they share tiles of 32 keys and values.
__global__ void attention(const float* q, const float* k, const float* v, float* y, int keys) {
    __shared__ float queries[4][64], key_tile[32][65], value_tile[32][64], weights[4][32];
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, row = blockIdx.x * 4 + warp;
    for (int c = lane; c < 64; c += 32) queries[warp][c] = q[row * 64 + c] / 8;
    float top = -1e30f, denominator = 0.0f, low = 0.0f, high = 0.0f;
    for (int start = 0; start < keys; start += 32) {
        for (int i = threadIdx.x; i < 32 * 64; i += 128) {
            key_tile[i / 64][i % 64] = k[start * 64 + i];
            value_tile[i / 64][i % 64] = v[start * 64 + i];
        }
        __syncthreads();
        float score = 0.0f;
        for (int c = 0; c < 64; ++c) score += queries[warp][c] * key_tile[lane][c];
        float new_top = fmaxf(top, score);
        for (int step = 16; step; step /= 2) new_top = fmaxf(new_top, __shfl_xor_sync(~0u, new_top, step));
        float shrink = __expf(top - new_top);
        weights[warp][lane] = __expf(score - new_top);
        __syncwarp();
        top = new_top, denominator *= shrink, low *= shrink, high *= shrink;
        for (int j = 0; j < 32; ++j) {
            denominator += weights[warp][j];
            low += weights[warp][j] * value_tile[j][lane];
            high += weights[warp][j] * value_tile[j][lane + 32];
        }
        __syncthreads();
    }
    y[row * 64 + lane] = low / denominator;
    y[row * 64 + lane + 32] = high / denominator;
}

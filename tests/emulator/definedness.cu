#include <cuda_fp16.h>

__global__ void fill(int count, float* y) {
    if (threadIdx.x < count) y[threadIdx.x] = threadIdx.x;
}

__global__ void scale(const float* x, float factor, float* y) {
    y[threadIdx.x] = factor * x[threadIdx.x];  // here
}

__global__ void accumulate(float* y) {
    y[threadIdx.x] += 1.0f;  // here
}

__global__ void accumulate_atomically(float* y) {
    atomicAdd(y, 1.0f);  // here
}

__global__ void sum_shared(int filled, int count, float* y) {
    __shared__ float tile[32];
    if (threadIdx.x < filled) tile[threadIdx.x] = 1.0f;
    __syncthreads();
    float total = 0.0f;
    for (int i = 0; i < count; ++i) total += tile[i];  // here
    if (threadIdx.x == 0) y[blockIdx.x] = total;
}

__global__ void sum_global(const float* x, int count, float* y) {
    float total = 0.0f;
    for (int i = 0; i < count; ++i) total += x[i];  // here
    y[0] = total;
}

__global__ void only_first_block_fills(float* y) {
    __shared__ float value;
    if (blockIdx.x == 0 && threadIdx.x == 0) value = y[0] + 1.0f;
    __syncthreads();
    if (threadIdx.x == 0) y[blockIdx.x + 1] = *(volatile float*)&value;  // here
}

__global__ void branch_on(const float* x, float* y) {
    if (x[threadIdx.x] > 0.0f) atomicAdd(y, 1.0f);  // here
}

__global__ void gather(const int* indices, float* y) {
    y[threadIdx.x] = y[32 + indices[threadIdx.x] % 4];  // here
}

__global__ void local_array(int filled, int at, float* y) {
    float values[8];
    for (int i = 0; i < filled; ++i) values[i] = i;
    y[0] = values[at];  // here
}

__global__ void unset_variable(const float* x, int count, float* y) {
    float last;
    for (int i = 0; i < count; ++i) last = x[i];
    y[0] = last;
}

__global__ void reduce_warp(const float* x, float* y) {
    float total = x[threadIdx.x];
    for (int step = 16; step; step /= 2) total += __shfl_down_sync(~0u, total, step);
    if (threadIdx.x == 0) y[0] = total;
}

__global__ void reduce_after_returning(const float* x, int count, float* y) {
    if (threadIdx.x >= count) return;
    float total = x[threadIdx.x];
    for (int step = 16; step; step /= 2) total += __shfl_down_sync(~0u, total, step);  // here
    if (threadIdx.x == 0) y[0] = total;
}

__global__ void reduce_present_lanes(const float* x, int count, float* y) {
    if (threadIdx.x >= count) return;
    float total = x[threadIdx.x];
    for (int step = 16; step; step /= 2) {
        float other = __shfl_down_sync(~0u, total, step);
        if (threadIdx.x + step < count) total += other;
    }
    if (threadIdx.x == 0) y[0] = total;
}

__global__ void masked_vector(const float* x, int count, float* y) {
    float4 four = reinterpret_cast<const float4*>(x)[threadIdx.x];  // here
    int first = 4 * threadIdx.x;
    y[threadIdx.x] = (first < count ? four.x : 0.0f) + (first + 1 < count ? four.y : 0.0f) +
                     (first + 2 < count ? four.z : 0.0f) + (first + 3 < count ? four.w : 0.0f);
}

__global__ void transpose_edge(const float* x, int size, float* y) {
    __shared__ float tile[8][9];
    int r = threadIdx.y, c = threadIdx.x;
    bool inside = r < size && c < size;
    if (inside) tile[r][c] = x[r * size + c];
    __syncthreads();
    float doubled = 2.0f * *(volatile float*)&tile[c][r];
    __syncthreads();
    tile[r][c] = doubled;
    __syncthreads();
    if (inside) y[r * size + c] = tile[r][c];
}

__global__ void condition_after_bounds(const float* x, int count, float* y) {
    float value = *(const volatile float*)(x + threadIdx.x);
    if ((threadIdx.x < count) & (value >= 0.0f)) atomicAdd(y, 1.0f);
}

__global__ void fill_bytes(int count, unsigned char* y) {
    if (threadIdx.x < count) y[threadIdx.x] = 0x3c;
}

__global__ void square_pairs(const __half2* x, __half2* y) {
    y[threadIdx.x] = __hmul2(x[threadIdx.x], x[threadIdx.x]);  // here
}

__global__ void widen_pairs(const __half2* x, float2* y) {
    y[threadIdx.x] = __half22float2(x[threadIdx.x]);  // here
}

__global__ void unpack_bytes(const unsigned* x, int* y) {
    unsigned word = *x;  // here
    y[0] = word & 0xff;
    y[1] = (signed char)(word >> 8);
    y[2] = word >> 16 & 0xff;
    y[3] = (int)word >> 24;
    y[4] = __byte_perm(word, 0, 0x4401);
    y[5] = word << 16;
    y[6] = word << 15;
    y[7] = word >> 4 & 0xff;
}

// `powf` and `tanhf` branch on their argument, and so does the search for the largest.
__global__ void branches_that_choose(const float* x, int count, float* y) {
    float best = powf(x[threadIdx.x], 1.5f) + tanhf(x[threadIdx.x]);  // here
    int index = threadIdx.x;
    for (int step = count / 2; step; step /= 2) {
        float other = __shfl_down_sync(~0u, best, step);
        int other_index = __shfl_down_sync(~0u, index, step);
        if (other > best || (other == best && other_index < index)) best = other, index = other_index;
    }
    if (threadIdx.x == 0) y[0] = index;
}

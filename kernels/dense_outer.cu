// hidden = relu(x @ w1 + bias), z = hidden @ w2, out[b] = outer(z[b]^2, z[b]^2), in three ways:
//   naive_*       one plain kernel a stage, one thread an element;
//   all_stages    one block a batch item and one launch in all, for sizes where launches are the cost;
//   product, outer
//                 products on the tensor cores, then writes at the speed of memory.
#include "outer_grad.cuh"
#include "product.cuh"

enum { THREADS = 256, WARPS = THREADS / 32 };

__device__ inline size_t thread_in_grid() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// Not fmaxf, which would turn NaN into 0.
__device__ inline float relu(float value) { return value < 0 ? 0.0f : value; }

__device__ inline float dot(const float* row, const float* column, int depth, int stride) {
    float sum = 0;
#pragma unroll 8
    for (int k = 0; k < depth; ++k) sum += row[k] * column[size_t(k) * stride];
    return sum;
}

__global__ void naive_dense_square(const float* hidden, const float* w2, float* z, float* squares, int batch,
                                   int width, int n) {
    size_t at = thread_in_grid(), item = at / n;
    if (item >= batch) return;
    z[at] = dot(hidden + item * width, w2 + at % n, width, n);
    squares[at] = square(z[at]);
}

__global__ void naive_outer(const float* squares, float* out, int batch, int n) {
    size_t at = thread_in_grid(), line = at / n, item = line / n;
    if (item < batch) out[at] = squares[line] * squares[item * n + at % n];
}

// Takes width + n floats of shared memory.
__global__ void __launch_bounds__(THREADS) all_stages(const float* x, const float* w1, const float* bias, const float* w2,
                                                      float* hidden, float* z, float* out, int inputs, int width, int n) {
    extern __shared__ float stages[];
    float* squares = stages + width;
    size_t item = blockIdx.x;
    for (int col = threadIdx.x; col < width; col += THREADS) {
        stages[col] = relu(dot(x + item * inputs, w1 + col, inputs, width) + bias[col]);
        hidden[item * width + col] = stages[col];
    }
    __syncthreads();
    for (int col = threadIdx.x; col < n; col += THREADS) {
        float sum = dot(stages, w2 + col, width, n);
        squares[col] = square(sum);
        z[item * n + col] = sum;
    }
    __syncthreads();
    for (int at = threadIdx.x; at < n * n; at += THREADS) out[item * n * n + at] = squares[at / n] * squares[at % n];
}

// What follows a product: with a bias, relu(sum + bias); with a gate, the sum where the gate is positive.
struct Finish {
    const float* __restrict__ bias;
    const float* __restrict__ gate;
    float* __restrict__ result;
    int cols;

    __device__ void operator()(int row, int col, float sum) const {
        size_t at = size_t(row) * cols + col;
        if (bias) sum = relu(sum + __ldg(bias + col));
        if (gate && !(__ldg(gate + at) > 0)) sum = 0;
        result[at] = sum;
    }
};

// For a product that a library has left in result.
__global__ void finish_product(const float* bias, const float* gate, float* result, int rows, int cols) {
    size_t at = thread_in_grid();
    if (at / cols < rows) Finish{bias, gate, result, cols}(at / cols, at % cols, result[at]);
}

template <bool TransposedA, bool TransposedB>
__global__ void naive_product(const float* a, const float* b, const float* bias, const float* gate, float* result,
                              int rows, int cols, int depth) {
    size_t at = thread_in_grid(), row = at / cols, col = at % cols;
    Factors<TransposedA, TransposedB> factors{a, b, rows, cols, depth};
    if (row < rows) Finish{bias, gate, result, cols}(row, col, factors.element(row, col));
}

// Needs compute capability 8.0.
template <int Stages, bool TransposedA, bool TransposedB>
__global__ void __launch_bounds__(PRODUCT_THREADS) product(const float* a, const float* b, const float* bias,
                                                           const float* gate, float* result, int rows, int cols, int depth) {
    product_tile<Stages>(Factors<TransposedA, TransposedB>{a, b, rows, cols, depth}, Finish{bias, gate, result, cols});
}

// Each block writes 8 * blockDim.x consecutive elements of one item. Memory is fastest when all blocks together sweep
// it once, in order: warps that each streamed a long run of their own took a sixth longer.
__global__ void outer(const float* __restrict__ z, float* __restrict__ out, unsigned n, unsigned blocks_an_item) {
    size_t item = blockIdx.x / blocks_an_item;
    unsigned first = blockIdx.x % blocks_an_item * blockDim.x * 8;
    z += item * n;
    out += item * n * n;
    if (n % 4 == 0 && (reinterpret_cast<size_t>(z) | reinterpret_cast<size_t>(out)) % 16 == 0) {
#pragma unroll
        for (int pack = 0; pack < 2; ++pack) {
            unsigned at = first + (pack * blockDim.x + threadIdx.x) * 4;
            if (at >= n * n) return;
            float scale = square(z[at / n]);
            float4 v = *reinterpret_cast<const float4*>(z + at % n);
            v = {square(v.x) * scale, square(v.y) * scale, square(v.z) * scale, square(v.w) * scale};
            *reinterpret_cast<float4*>(out + at) = v;
        }
    } else {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            unsigned at = first + i * blockDim.x + threadIdx.x;
            if (at < n * n) out[at] = square(z[at / n]) * square(z[at % n]);
        }
    }
}

// blockIdx.x picks the batch item. The blocks along y share its rows, and each leaves its part of the gradient in
// grad_z[blockIdx.y]. Takes n floats of shared memory.
__global__ void __launch_bounds__(THREADS, 4) outer_grad(const float* z, const float* grad_out, float* grad_z, int n) {
    extern __shared__ float totals[];
    __shared__ float of_warp[WARPS][STRIP];
    z += size_t(blockIdx.x) * n;
    grad_out += size_t(blockIdx.x) * n * n;
    grad_z += (size_t(blockIdx.y) * gridDim.x + blockIdx.x) * n;
    for (int i = threadIdx.x; i < n; i += THREADS) totals[i] = 0;
    __syncthreads();
    if (n % 4 == 0 && (reinterpret_cast<size_t>(z) | reinterpret_cast<size_t>(grad_out)) % 16 == 0)
        add_outer_sums<4>(z, grad_out, totals, of_warp, n, blockIdx.y, gridDim.y);
    else
        add_outer_sums<1>(z, grad_out, totals, of_warp, n, blockIdx.y, gridDim.y);
    for (int i = threadIdx.x; i < n; i += THREADS) grad_z[i] = 2 * z[i] * totals[i];
}

// Blocks are 32 wide, and up to 32 high.
__global__ void column_sums(const float* __restrict__ matrix, float* __restrict__ sums, int rows, size_t cols) {
    __shared__ float partial[32][32];
    size_t col = size_t(blockIdx.x) * 32 + threadIdx.x;
    float sum = 0;
    if (col < cols)
#pragma unroll 8
        for (int row = threadIdx.y; row < rows; row += blockDim.y) sum += matrix[row * cols + col];
    partial[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y > 0 || col >= cols) return;
    for (int other = 1; other < blockDim.y; ++other) sum += partial[other][threadIdx.x];
    sums[col] = sum;
}

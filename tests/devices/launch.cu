#include <cuda_bf16.h>
#include <cuda_fp16.h>

enum class Mode : short { off, on };
struct Job { char tag; double scale; const float* source; int count; };

__constant__ float weights[3] = {1, 2, 3};
__device__ int counter;

template <class T> __global__ void put(T* out, T value) { *out = value; }
template <int Step> __global__ void count() { counter += Step; }

__global__ void mixed(double* out, bool flag, float f, char c, long long big, __half h, Mode mode, float2 pair) {
    double values[] = {double(flag), f, double(c), double(big), __half2float(h), double(short(mode)), pair.x, pair.y};
    for (int i = 0; i < 8; ++i) out[i] = values[i];
}

__global__ void run_job(float* out, Job job) {
    if (threadIdx.x < job.count) out[threadIdx.x] = job.source[threadIdx.x] * job.scale + job.tag;
}

__global__ void is_null(int* out, const float* maybe) { *out = maybe == nullptr; }

__global__ void number(int* out) {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int place = block * blockDim.x * blockDim.y * blockDim.z + thread;
    out[place] = place;
}

__global__ void reverse(float* data, int n) {
    extern __shared__ float staged[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = data[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) data[i] = staged[n - 1 - i];
}

__global__ void total(const int* x, int* sum) {
    __shared__ int of_block;
    if (threadIdx.x == 0) of_block = 0;
    __syncthreads();
    int value = x[blockIdx.x * blockDim.x + threadIdx.x];
    for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(0xffffffffu, value, step);
    if (threadIdx.x % 32 == 0) atomicAdd(&of_block, value);
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(sum, of_block);
}

__global__ void weigh(float* out) { out[threadIdx.x] = weights[threadIdx.x]; }

__global__ void __launch_bounds__(64) bounded() {}

__global__ void hungry(volatile float* x) {
    float held[100];
#pragma unroll
    for (int i = 0; i < 100; ++i) held[i] = x[i];
#pragma unroll
    for (int i = 0; i < 100; ++i) x[i] = held[99 - i];
}

__global__ void point_at(float** table, float* y) { *table = y; }
__global__ void write_through(float** table) { **table = 5; }

__global__ void copy(const float* x, float* y, int shift) { y[int(threadIdx.x) + shift] = x[threadIdx.x]; }

__global__ void first_of_each(const float* const* rows, float* out) { out[threadIdx.x] = rows[threadIdx.x][0]; }

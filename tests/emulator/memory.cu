__global__ void read_at(const float* x, long long at, float* y) {
    y[0] = x[at];  // here
}

__global__ void write_at(long long at, float* y) {
    y[at] = 1.0f;  // here
}

__global__ void atomic_at(int at, int* y) {
    atomicAdd(y + at, 1);  // here
}

__global__ void read_four_at(const float* x, int at, float* y) {
    float4 four = *reinterpret_cast<const float4*>(x + at);  // here
    y[0] = four.x + four.y + four.z + four.w;
}

__global__ void sum_strided(const float* x, int count, int stride, float* y) {
    float total = 0.0f;
    for (int i = 0; i < count; ++i) total += *(const float*)((const char*)x + i * stride);  // here
    y[0] = total;
}

__global__ void two_shared_arrays(int at, float* y) {
    __shared__ float first[32], second[32];
    first[threadIdx.x] = 1.0f;
    second[threadIdx.x] = 2.0f;
    __syncthreads();
    y[threadIdx.x] = second[threadIdx.x] + first[at];  // here
}

__global__ void sum_shared(int count, int stride, float* y) {
    __shared__ float tile[32];
    tile[threadIdx.x] = 1.0f;
    __syncthreads();
    float total = 0.0f;
    for (int i = 0; i < count; ++i) total += *(float*)((char*)tile + i * stride);  // here
    y[threadIdx.x] = total;
}

__global__ void dynamic_shared(float* y) {
    extern __shared__ float buffer[];
    buffer[threadIdx.x] = threadIdx.x;  // here
    __syncthreads();
    y[threadIdx.x] = buffer[blockDim.x - 1 - threadIdx.x];
}

__global__ void two_local_arrays(int count, int at, float* y) {
    float first[8], second[8];
    for (int i = 0; i < count; ++i) first[i] = i, second[i] = 10 * i;
    y[0] = first[at];  // here
    y[1] = second[count - 1];
}

__constant__ float weights[4] = {1.0f, 2.0f, 3.0f, 4.0f};

__global__ void constant_at(int at, float* y) {
    y[0] = weights[at];  // here
}

__global__ void write_constant(int chosen, float* y) {
    float* pointer;
    asm("mov.b64 %0, %1;" : "=l"(pointer) : "l"(chosen ? weights : y));
    *pointer = y[0];  // here
}

__device__ float element(const float* x, int at) {
    return __ldg(x + at);
}

__global__ void through_a_helper(const float* x, int at, float* y) {
    y[0] = element(x, at);
}

__global__ void through_a_table(const unsigned long long* table, int at, float* y) {
    y[0] = reinterpret_cast<const float*>(table[0])[at];  // here
}

__global__ void by_coordinates(float* y) {
    bool chosen = blockIdx.x == 1 && blockIdx.y == 2 && threadIdx.x == 3 && threadIdx.y == 1 && threadIdx.z == 2;
    if (chosen) y[-1] = 0.0f;  // here
}

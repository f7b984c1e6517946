// One warp a chunk.
extern "C" __global__ void sum(const float* x, float* total, int n) {
    int chunk = max(4096, (n + gridDim.x - 1) / gridDim.x);
    int end = min(n, (blockIdx.x + 1) * chunk);
    float partial = 0.0f;
    for (int i = blockIdx.x * chunk + threadIdx.x; i < end; i += 32) partial += x[i];
    for (int step = 16; step > 0; step >>= 1) partial += __shfl_down_sync(0xffffffffu, partial, step);
    if (threadIdx.x == 0) atomicAdd(total, partial);
}

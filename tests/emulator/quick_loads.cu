// Unrolled loops, whose loads share one check of bounds. Each thread runs its loop twice, since the first load from an
// array is always checked in full.

__global__ void sum_of_eight(const float* x, int first, int second, float* y) {
    float total = 0;
    #pragma unroll 1
    for (int turn = 0; turn < 2; ++turn) {
        const float* part = x + (turn ? second : first);
        #pragma unroll
        for (int i = 0; i < 8; ++i) total += part[i];  // here
    }
    y[0] = total;
}

__global__ void sum_of_shared(int filled, int first, int second, float* y) {
    __shared__ float tile[32];
    if (threadIdx.x < filled) tile[threadIdx.x] = threadIdx.x;
    __syncthreads();
    float total = 0;
    #pragma unroll 1
    for (int turn = 0; turn < 2; ++turn) {
        const float* part = tile + (turn ? second : first);
        #pragma unroll
        for (int i = 0; i < 8; ++i) total += part[i];  // here
    }
    y[threadIdx.x] = total;
}

// Both addresses come from the same two pointers, and lie in different arrays.
__global__ void either_array(const float* a, const float* b, int turns, float* y) {
    float total = 0;
    #pragma unroll 1
    for (int turn = 0; turn < turns; ++turn) total += (turn % 2 ? a : b)[turn] - 2 * (turn % 2 ? b : a)[turn];
    y[0] = total;
}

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

// Reads a run of shared memory in the phase in which it is written, so the reads are checked for races together.
// WIDE reads pairs. Each warp fills its own 32 elements, and then reads from `first` on.
template <bool WIDE> __device__ float sum_of_run(const float* part) {
    float total = 0;
    #pragma unroll
    for (int i = 0; i < 4; ++i) total += WIDE ? ((const float2*)part)[2 * i].y : part[3 * i];
    return total;
}

template <bool WIDE> __global__ void watched_run(int first, int waits_after, float* y) {
    __shared__ __align__(8) float tile[64];
    float total = 0;
    #pragma unroll 1
    for (int turn = 0; turn < 2; ++turn) {
        tile[threadIdx.x] = threadIdx.x + turn;
        __syncwarp();
        total += sum_of_run<WIDE>(tile + (threadIdx.x < 32 ? first : 32));
        if (waits_after) __syncwarp();
    }
    y[threadIdx.x] = total;
}

// The first store to an array is always checked in full, so the later threads take the quick way.
__global__ void store_each(const int* places, const float* x, float* y) {
    __shared__ float tile[32];
    int place = places[threadIdx.x];
    tile[place % 64] = x[threadIdx.x];
    __syncthreads();
    y[place / 64] = tile[place % 64];
}

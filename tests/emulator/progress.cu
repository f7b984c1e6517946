// The threads take turns, the last first.
__global__ void take_turns(int* y) {
    __shared__ volatile int turn;
    if (threadIdx.x == 0) turn = blockDim.x - 1;
    __syncthreads();
    while (turn != threadIdx.x) {}
    y[0] = 3 * y[0] % 1000 + threadIdx.x;
    __threadfence_block();
    turn = threadIdx.x - 1;
}

__global__ void grid_barrier(int* arrived, int* values, int* y) {
    if (threadIdx.x == 0) {
        values[blockIdx.x] = blockIdx.x;
        __threadfence();
        atomicAdd(arrived, 1);
        while (atomicAdd(arrived, 0) < gridDim.x) __nanosleep(10);  // here
    }
    __syncthreads();
    if (threadIdx.x == 1) y[blockIdx.x] = values[gridDim.x - 1 - blockIdx.x];
}

__global__ void wait_for_nobody(volatile int* flag, int* y) {
    int turns = 0;
    while (*flag == 0) ++turns;  // here
    y[blockIdx.x * blockDim.x + threadIdx.x] = turns;
}

__global__ void lock_never_released(int* lock) {
    while (atomicCAS(lock, 0, 1) != 0) {}  // here
}

__global__ void strided_sum(const float* x, int count, int stride, float* y) {
    float total = 0.0f;
    for (int i = threadIdx.x; i < count; i += stride) total += x[i];  // here
    y[threadIdx.x] = total;
}

__global__ void halve_until_zero(int* y) {
    for (int live = blockDim.x; live > 0; live = (live + 1) / 2) {  // here
        y[threadIdx.x] += 1;
        __syncthreads();
    }
}

__global__ void count_to(unsigned long long end, unsigned long long step, unsigned* y) {
    unsigned state = 1;
#pragma unroll 1
    for (unsigned long long i = 0; i != end; i += step) state = state * 3 + 1;  // here
    y[threadIdx.x] = state;
}

__global__ void count_in_memory(int end, volatile int* y) {
    while (y[0] < end) y[0] = y[0] + 1;
}

__global__ void watch_the_clock(long long cycles, int* y) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
    y[0] = 1;
}

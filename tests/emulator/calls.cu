struct Mixed {
    signed char small;
    short medium;
    float large;
};

__device__ Mixed make(int value) {
    if (value % 2) return {(signed char)-value, (short)-value, 1.0f};
    return {0, 0, 2.0f};
}

__device__ signed char negated(int value) { return -value; }

__device__ int total(Mixed mixed, float2 pair) { return mixed.small + mixed.medium + mixed.large + pair.x - pair.y; }

__global__ void pass_values(int* y) {
    y[threadIdx.x] = total(make(threadIdx.x), make_float2(5, 2)) + negated(threadIdx.x) + make(0).large;
}

__device__ void fill(int* tile) {
    tile[threadIdx.x] = threadIdx.x;
    __syncthreads();
}

__global__ void barrier_in_two_calls(int* y) {
    __shared__ int tile[64];
    if (threadIdx.x < 32) {
        fill(tile);  // here
        y[threadIdx.x] = tile[63 - threadIdx.x];
    } else {
        fill(tile);  // here
    }
}

__global__ void discard_a_choice(const float* x, int count, float* y) {
    float value = x[threadIdx.x];
    value = value > 0 ? sqrtf(value) : fabsf(value);
    if (threadIdx.x < count) y[threadIdx.x] = value;
}

struct Flags {
    unsigned low : 3, high : 5, unset : 8;
    __device__ Flags(int value) : low(value), high(0) {}
};

__global__ void read_bit_fields(int all, int* y) {
    Flags flags(threadIdx.x + 5);
    y[0] = flags.low + flags.high + (all ? flags.unset : 0);
}

__device__ __noinline__ int cached(const int* address) { return __ldg(address); }

__global__ void cached_read_of_shared_memory(int* y) {
    __shared__ int value;
    value = cached(y);
    y[1] = cached(&value);
}

__device__ __noinline__ void count(int* counter) { atomicAdd(counter, 1); }

__global__ void atomic_on_local_memory(int* y) {
    int counter = 0;
    count(y);
    count(&counter);
    y[1] = counter;
}

__global__ void ask_for_the_space(int* y) {
    __shared__ int value;
    y[0] = __isClusterShared(&value);
    y[1] = __isClusterShared(y);
}

#include <cuda_fp16.h>

#define GLOBAL_INDEX (blockIdx.x * blockDim.x + threadIdx.x)

// Writes, then reads the element of the thread `distance` further on.
__global__ void read_after_write(const int* x, int distance, int sync, int* y) {
    __shared__ int tile[64];
    tile[threadIdx.x] = x[threadIdx.x];  // here
    if (sync == 1) __syncwarp();
    if (sync == 2) __syncthreads();
    y[threadIdx.x] = tile[threadIdx.x ^ distance];  // here
}

__global__ void tile_loop_without_second_barrier(const int* x, int tiles, int* y) {
    __shared__ int tile[64];
    int total = 0;
#pragma unroll 1
    for (int t = 0; t < tiles; ++t) {
        tile[threadIdx.x] = x[threadIdx.x] + t;  // here
        __syncthreads();
        for (int i = 0; i < 64; ++i) total += tile[i];  // here
    }
    y[threadIdx.x] = total;
}

__global__ void shuffle_is_no_barrier(const int* x, int* y) {
    __shared__ int tile[32];
    tile[threadIdx.x] = x[threadIdx.x];  // here
    int other = __shfl_xor_sync(~0u, x[0], 1);
    y[threadIdx.x] = other + tile[threadIdx.x ^ 1];  // here
}

__global__ void half_warps(const int* x, int distance, int* y) {
    __shared__ int tile[32];
    tile[threadIdx.x] = x[threadIdx.x];  // here
    __syncwarp(threadIdx.x < 16 ? 0x0000ffff : 0xffff0000);
    y[threadIdx.x] = tile[threadIdx.x ^ distance];  // here
}

__global__ void lower_half_remains(const int* x, unsigned mask, int* y) {
    __shared__ int tile[32];
    tile[threadIdx.x] = x[threadIdx.x];  // here
    if (threadIdx.x >= 16) return;
    __syncwarp(mask);
    y[threadIdx.x] = tile[threadIdx.x + 16];  // here
}

__global__ void chain_of_pairs(const int* x, int* y) {
    __shared__ int value;
    int t = threadIdx.x;
    if (t == 0) value = x[5];
    if (t < 2) __syncwarp(0b011);
    if (t == 1 || t == 2) __syncwarp(0b110);
    if (t == 2) y[0] = value;
}

__global__ void volatile_tail(const int* x, int* y) {
    __shared__ volatile int tile[64];
    int t = threadIdx.x;
    tile[t] = x[t];
    __syncthreads();
    for (int step = 32; step && t < 32; step /= 2) tile[t] += tile[t + step];  // here
    if (t == 0) y[0] = tile[0];
}

// Reads and writes are kept apart unless `lazy`, as in NVIDIA's own example of the mistake.
__global__ void syncwarp_tail(const int* x, int lazy, int* y) {
    __shared__ int tile[64];
    int t = threadIdx.x;
    tile[t] = x[t];
    __syncthreads();
    if (t >= 32) return;
    for (int step = 32; step; step /= 2) {
        int sum = tile[t] + tile[t + step];  // here
        if (!lazy) __syncwarp();
        tile[t] = sum;  // here
        __syncwarp();
    }
    if (t == 0) y[0] = tile[0];
}

__global__ void in_place(int distance, int* y) {
    y[GLOBAL_INDEX] = 2 * y[GLOBAL_INDEX + distance] + 1;  // here
}

__global__ void shift_left(const int* x, int* y) {
    y[GLOBAL_INDEX] = x[GLOBAL_INDEX + 1];  // here
}

__global__ void shift_through_a_table(const unsigned long long* table, const int* x) {
    reinterpret_cast<int*>(table[0])[GLOBAL_INDEX] = x[GLOBAL_INDEX + 1];  // here
}

__global__ void add_block_totals(int* y) {
    if (threadIdx.x == 0) y[0] += blockIdx.x + 1;  // here
}

__global__ void barrier_is_not_grid_wide(int* y) {
    if (GLOBAL_INDEX == 0) y[0] = 0;  // here
    __syncthreads();
    atomicAdd(y, 1);  // here
}

__global__ void global_scratch_within_a_block(int* scratch, int* y) {
    scratch[GLOBAL_INDEX] = GLOBAL_INDEX;
    __syncthreads();
    y[GLOBAL_INDEX] = scratch[GLOBAL_INDEX ^ 33];
}

__global__ void block_scoped_atomic(int* y) {
    atomicAdd_block(y, 1);  // here
}

__global__ void read_before_all_atomics(int* y) {
    __shared__ int total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, 1);  // here
    if (threadIdx.x == blockDim.x - 1) y[0] = *(volatile int*)&total;  // here
}

__global__ void raise_flag(const int* x, int scale, int* y) {
    if (x[GLOBAL_INDEX] > 10) y[0] = 1 + scale * x[GLOBAL_INDEX];  // here
}

__global__ void everyone_writes_the_same(const int* x, int* y) {
    __shared__ int values[2];
    values[blockIdx.x % 2] = x[7];
    y[GLOBAL_INDEX] = values[x[0] + blockIdx.x % 2];
}

__global__ void neighbouring_bytes(unsigned char* y) {
    y[GLOBAL_INDEX] += 1;
}

__global__ void word_then_byte(int byte, int* y) {
    if (threadIdx.x == 0) y[0] = -1;  // here
    if (threadIdx.x == 1) reinterpret_cast<char*>(y)[byte] = 7;  // here
}

__global__ void vector_then_word(int word, int* y) {
    if (threadIdx.x == 0) y[word] = 7;  // here
    if (threadIdx.x == 1) y[8] = reinterpret_cast<int4*>(y)->x + reinterpret_cast<int4*>(y)->w;  // here
}

// The last block to finish adds up the others' results. `fence` is 1 for the right place, 2 for too late.
__global__ void last_block_done(const int* x, int fence, int* partials, unsigned* count, int* y) {
    __shared__ bool is_last;
    if (threadIdx.x == 0) {
        partials[blockIdx.x] = x[blockIdx.x];  // here
        if (fence == 1) __threadfence();
        if (fence == 3) __threadfence_block();
        is_last = atomicInc(count, gridDim.x) == gridDim.x - 1;
        if (fence == 2) __threadfence();
    }
    __syncthreads();
    if (!is_last) return;
    if (threadIdx.x < gridDim.x) atomicAdd(y, partials[threadIdx.x]);  // here
    if (threadIdx.x == 5) *count = 0;
}

__global__ void one_fence_for_the_block(const int* x, int* copy, unsigned* count, int* y) {
    copy[GLOBAL_INDEX] = x[GLOBAL_INDEX];
    __syncthreads();
    bool is_last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicAdd(count, 1) == gridDim.x - 1;
    }
    if (!__syncthreads_or(is_last)) return;
    for (int i = threadIdx.x; i < gridDim.x * blockDim.x; i += blockDim.x) atomicAdd(y, copy[i]);
}

__global__ void last_warp_done(const int* x, int* y) {
    __shared__ int tile[64], count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    tile[threadIdx.x] = x[threadIdx.x];
    __syncwarp();
    int ticket = 0;
    if (threadIdx.x % 32 == 0) {
        __threadfence_block();
        ticket = atomicAdd(&count, 1);
    }
    ticket = __shfl_sync(~0u, ticket, 0);
    __syncwarp();
    if (ticket == 1) atomicAdd(y, tile[threadIdx.x % 32] + tile[32 + threadIdx.x % 32]);
}

__global__ void locked_add(int* lock, int fence, int* y) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    if (fence) __threadfence();
    y[0] += 1;  // here
    if (fence) __threadfence();
    atomicExch(lock, 0);
}

__global__ void maximum_by_swapping(const float* x, float* y) {
    int* address = reinterpret_cast<int*>(y);
    int old = *address, assumed;
    do {
        assumed = old;
        old = atomicCAS(address, assumed, __float_as_int(fmaxf(x[GLOBAL_INDEX], __int_as_float(assumed))));
    } while (old != assumed);
}

__global__ void volatile_is_not_atomic(volatile int* y) {
    y[0] = y[0] + 1;  // here
}

__global__ void add_halves(__half* y) {
    atomicAdd(y + GLOBAL_INDEX % 3, __float2half(1.0f));
}

// A scan with decoupled look-back: a block publishes its own total, then the total of all up to itself.
__global__ void look_back(const int* x, int fence, volatile int* status, int* totals, int* prefixes, int* y) {
    __shared__ int before;
    int block = blockIdx.x;
    if (threadIdx.x == 0) {
        totals[block] = x[block];
        if (fence) __threadfence();
        status[block] = 1;
        int sum = 0;
        for (int other = block - 1; other >= 0; --other) {
            int state;
            while ((state = status[other]) == 0) {}
            __threadfence();
            sum += state == 2 ? prefixes[other] : totals[other];
            if (state == 2) break;
        }
        prefixes[block] = sum + x[block];  // here
        if (fence) __threadfence();
        status[block] = 2;
        before = sum;
    }
    __syncthreads();
    if (threadIdx.x == 40) y[block] = before;
}

__global__ void release_and_acquire(int* flag, int* data, int* y) {
    if (blockIdx.x == 0) {
        *data = 42;
        asm volatile("st.release.gpu.b32 [%0], 1;" ::"l"(flag) : "memory");
        return;
    }
    int seen;
    do asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
    while (!seen);
    y[0] = *data;
}

__global__ void write_after_signalling(int* flag, int* data, int* y) {
    if (blockIdx.x == 0) {
        __threadfence();
        atomicExch(flag, 1);
        *data = 42;  // here
    } else {
        while (atomicAdd(flag, 0) == 0) {}
        y[0] = *data;  // here
    }
}

// The compiler loads `value` for every thread, and selects afterwards.
__global__ void conditional_read(const int* x, int writer, int readers, int* y) {
    __shared__ int value;
    if (threadIdx.x == writer) value = x[7];  // here
    __syncwarp();
    y[threadIdx.x] = threadIdx.x / 32 == readers ? 2 * value + 1 : 0;  // here
}

// The compiler loads `tile[3]` before the loop, for every thread.
__global__ void conditional_read_in_a_loop(const int* x, int count, int readers, int* y) {
    __shared__ int tile[32];
    if (threadIdx.x < 32) tile[threadIdx.x] = x[threadIdx.x];  // here
    __syncwarp();
    int total = 0;
    for (int i = 0; i < count; ++i) {
        if (threadIdx.x < readers && x[i] > 0) total += tile[3];
    }
    y[threadIdx.x] = total;
}

__global__ void last_warp_of_the_grid(const int* x, int* copy, unsigned* count, int* y) {
    copy[GLOBAL_INDEX] = x[GLOBAL_INDEX];
    __threadfence();
    unsigned ticket = __ballot_sync(~0u, true);
    if (threadIdx.x == 0) ticket = atomicAdd(count, 1);
    if (__shfl_sync(~0u, ticket, 0) == gridDim.x - 1) y[threadIdx.x] = copy[threadIdx.x];
}

__global__ void two_names_for_dynamic_memory(int* y) {
    extern __shared__ int first[];
    extern __shared__ int second[];
    first[threadIdx.x] = threadIdx.x;  // here
    y[threadIdx.x] = second[threadIdx.x ^ 1];  // here
}

__global__ void swapped_buffers(int rounds, int* y) {
    __shared__ int one[32], other[32];
    int *source = one, *target = other;
    one[threadIdx.x] = threadIdx.x;
    __syncthreads();
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
        target[threadIdx.x] = source[threadIdx.x ^ 1] + 1;  // here
        int* written = target;
        target = source;
        source = written;
    }
    y[threadIdx.x] = source[threadIdx.x];
}

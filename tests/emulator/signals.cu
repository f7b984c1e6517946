#define GLOBAL_INDEX (blockIdx.x * blockDim.x + threadIdx.x)

// Each block waits for the one `awaited` before it, and reads from the one two before it.
__global__ void read_an_earlier_block(const int* x, int awaited, int* flags, int* copy, int* y) {
    copy[GLOBAL_INDEX] = x[GLOBAL_INDEX];  // here
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) atomicExch(flags + blockIdx.x, 1);
    if (blockIdx.x < 2) return;
    while (threadIdx.x == 0 && !atomicAdd(flags + blockIdx.x - awaited, 0)) {}
    __syncthreads();
    y[GLOBAL_INDEX] = copy[GLOBAL_INDEX - 2 * blockDim.x];  // here
}

// The last thread takes the ticket, so in the emulator's order the others have written by then.
__global__ void last_block_sums(const int* x, int sync, int cached, int* copy, unsigned* count, int* y) {
    copy[GLOBAL_INDEX] = x[GLOBAL_INDEX];  // here
    __threadfence();
    if (sync) __syncthreads();
    bool is_last = threadIdx.x == blockDim.x - 1 && atomicAdd(count, 1) == gridDim.x - 1;
    if (!__syncthreads_or(is_last)) return;
    __threadfence();
    int sum = 0;
    for (int i = threadIdx.x; i < gridDim.x * blockDim.x; i += blockDim.x) {
        sum += cached ? __ldg(copy + i) : copy[i];  // here
    }
    atomicAdd(y, sum);
}

__global__ void total_then_ticket(const int* x, int fence, int* total, unsigned* count, int* y) {
    atomicAdd(total, x[blockIdx.x]);  // here
    if (fence) __threadfence();
    if (atomicAdd(count, 1) == gridDim.x - 1) y[0] = *total;  // here
}

// A queue from thread 0 to thread 32. The item numbered `late` gets its fence after its flag.
__global__ void ring(const int* x, int late, int* y) {
    __shared__ int items[4];
    __shared__ volatile int head, tail;
    if (threadIdx.x == 0) head = tail = 0;
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < 12; ++i) {
        if (threadIdx.x == 0) {
            while (i - tail >= 4) {}
            items[i % 4] = x[i];  // here
            if (i != late) __threadfence_block();
            head = i + 1;
            if (i == late) __threadfence_block();
        } else if (threadIdx.x == 32) {
            while (head <= i) {}
            y[i] = items[i % 4];  // here
            __threadfence_block();
            tail = i + 1;
        }
    }
}

// Warps meet in pairs, and each reads from the warp `source` gives it.
__global__ void pairs_of_warps(const int* x, const int* source, int* y) {
    __shared__ int tile[128];
    tile[threadIdx.x] = x[threadIdx.x];  // here
    asm volatile("bar.sync %0, 64;" ::"r"(1 + threadIdx.x / 64) : "memory");
    y[threadIdx.x] = tile[32 * source[threadIdx.x / 32] + threadIdx.x % 32];  // here
}

// One thread's fence publishes what its block has told it, here through a counter or a named barrier.
__global__ void relay(const int* x, int named, int* copy, unsigned* count, int* y) {
    __shared__ unsigned arrived;
    if (threadIdx.x == 0) arrived = 0;
    __syncthreads();
    bool is_last = threadIdx.x == 0;
    if (threadIdx.x < 64) {
        copy[64 * blockIdx.x + threadIdx.x] = x[64 * blockIdx.x + threadIdx.x];
        if (named) {
            asm volatile("bar.sync 1, 64;" ::: "memory");
        } else {
            __threadfence_block();
            is_last = atomicAdd(&arrived, 1) == 63;
        }
    }
    if (is_last) {
        __threadfence();
        if (atomicAdd(count, 1) == gridDim.x - 1) for (int i = 0; i < 64 * gridDim.x; ++i) y[0] += copy[i];
    }
    __syncthreads();
}

// The first holder leaves a value that all the others read.
__global__ void ticket_lock(unsigned* next, volatile unsigned* serving, int* step, int* y) {
    unsigned ticket = atomicAdd(next, 1);
    while (*serving != ticket) {}
    __threadfence();
    if (ticket == 0) *step = 2;
    y[0] += *step;
    __threadfence();
    *serving = *serving + 1;
}

__global__ void lock_without_an_atomic(volatile int* lock, int* y) {
    if (threadIdx.x % 32) return;
    while (*lock) {}
    *lock = 1;
    __threadfence();
    y[0] += 1;  // here
    __threadfence();
    *lock = 0;
}

__global__ void add_by_swapping(const int* x, int retry, int* y) {
    int old = *y, assumed;
    do {
        assumed = old;
        old = atomicCAS(y, assumed, assumed + x[GLOBAL_INDEX]);
    } while (retry && old != assumed);
}

__device__ void raise_to(int* maximum, int value) {
    if (value > *maximum) atomicMax(maximum, value);
}

__global__ void guarded_maximum(const int* x, int* y) {
    __shared__ int largest;
    if (threadIdx.x == 0) largest = 0;
    __syncthreads();
    if (x[GLOBAL_INDEX] > largest) atomicMax(&largest, x[GLOBAL_INDEX]);
    __syncthreads();
    raise_to(y + blockIdx.x % 2, largest);
}

__global__ void count_first_visits(int tests_again, unsigned* visited, int* y) {
    if (*visited & 1) return;
    unsigned old = atomicOr(visited, 1);
    if (!tests_again || !(old & 1)) atomicAdd(y, 1);
}

__global__ void guarded_store(const int* x, int* y) {
    if (x[GLOBAL_INDEX] > y[0]) y[0] = x[GLOBAL_INDEX];  // here
}

__global__ void guarded_volatile_store(const int* x, volatile int* y) {
    if (x[GLOBAL_INDEX] > y[0]) y[0] = x[GLOBAL_INDEX];  // here
}

__global__ void guarded_exchange(const int* x, int* y) {
    if (x[GLOBAL_INDEX] > y[0]) atomicExch(y, x[GLOBAL_INDEX]);  // here
}

template <bool TestsAgain>
__global__ void append_if_room(int* count, int* y) {
    if (*count >= 10) return;
    int slot = atomicAdd(count, 1);
    if (!TestsAgain || slot < 10) y[slot] = 1;
}

__global__ void one_thread_polls(const int* x, volatile int* flag, int* data, int* y) {
    __shared__ int seen;
    if (blockIdx.x == 1) {
        if (threadIdx.x) return;
        *data = x[6];
        __threadfence();
        *flag = 1;
        return;
    }
    do {
        __syncthreads();
        if (threadIdx.x == 0) seen = *flag;
        __syncthreads();
    } while (!seen);
    y[threadIdx.x] = *data;
}

// Its writes to local memory are no sign of progress.
__device__ __noinline__ int poll(volatile int* flag, int place) {
    volatile int scratch[2];
    scratch[place] = -1;
    scratch[place] = *flag;
    return scratch[place];
}

__global__ void wait_through_local_memory(int sender, int* flag, int* y) {
    if (blockIdx.x == sender) atomicExch(flag, 1);
    while (!poll(flag, threadIdx.x)) {}
    y[blockIdx.x] = 1;
}

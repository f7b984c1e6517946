__global__ void return_before_barrier(int count, int* y) {
    __shared__ int tile[128];
    if (threadIdx.x >= count) return;
    tile[threadIdx.x] = threadIdx.x;
    __syncthreads();
    y[threadIdx.x] = tile[count - 1 - threadIdx.x];
}

__global__ void store_and_return_before_barrier(int count, int* y) {
    __shared__ int tile[128];
    if (threadIdx.x >= count) {
        y[threadIdx.x] = -1;
        return;
    }
    tile[threadIdx.x] = threadIdx.x;
    __syncthreads();
    y[threadIdx.x] = tile[count - 1 - threadIdx.x];
}

__global__ void go_round_barrier(int count, int* y) {
    if (threadIdx.x < count) {
        __syncthreads();  // here
    }
    y[threadIdx.x] = 1;  // here
}

__global__ void barrier_in_uneven_loop(int count, int* y) {
    int turns = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x, ++turns) __syncthreads();  // here
    y[threadIdx.x] = turns;
}

__global__ void barrier_inside_the_tree(int* y) {
    __shared__ int tile[128];
    tile[threadIdx.x] = 1;
    __syncthreads();
    for (int step = blockDim.x / 2; step; step /= 2) {
        if (threadIdx.x < step) {
            tile[threadIdx.x] += tile[threadIdx.x + step];
            __syncthreads();  // here
        }
    }
    if (threadIdx.x == 0) y[0] = tile[0];
}

__global__ void retire_from_the_tree(int every, int* y) {
    __shared__ int tile[128];
    tile[threadIdx.x] = 1;
    for (int step = blockDim.x / 2; step; step /= 2) {
        if (step % every == 0) __syncthreads();
        if (threadIdx.x >= step) return;
        __syncthreads();
        tile[threadIdx.x] += tile[threadIdx.x + step];
    }
    y[0] = tile[0];
}

__global__ void different_barriers(int count, int* y) {
    if (threadIdx.x < count) {
        y[threadIdx.x] = 1;
        __syncthreads();  // here
        y[threadIdx.x] += 1;
    }
    __syncthreads();  // here
}

__global__ void count_at_barriers(int* y) {
    int t = threadIdx.x;
    int results[] = {__syncthreads_count(t % 3 == 0), __syncthreads_and(t < 70), __syncthreads_and(t < 69),
                     __syncthreads_or(t == 69), __syncthreads_or(t == 70)};
    if (t < 5) y[t] = results[t];
}

// Warp 0 produces and warp 1 consumes, through two named barriers. Warp 2 takes no part.
__global__ void producer_and_consumer(int rounds, int expected, int* y) {
    __shared__ int slots[32];
    int lane = threadIdx.x % 32, total = 0;
    for (int round = 0; round < rounds; ++round) {
        if (threadIdx.x < 32) {
            slots[lane] = round + lane;
            asm volatile("bar.arrive 1, %0;" ::"r"(expected) : "memory");
            asm volatile("bar.sync 2, 64;" ::: "memory");
        } else if (threadIdx.x < 64) {
            asm volatile("bar.sync 1, %0;" ::"r"(expected) : "memory");
            total += slots[31 - lane];
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
    __syncthreads();
    if (threadIdx.x / 32 == 1) y[lane] = total;
}

__global__ void go_round_shuffle(int count, int* y) {
    int value = threadIdx.x;
    if (threadIdx.x < count) value = __shfl_sync(~0u, value, 0);  // here
    if (value != 5) y[threadIdx.x] = value;  // here
}

__global__ void shuffle_against_barrier(int count, int* y) {
    int value = threadIdx.x;
    if (threadIdx.x < count) value = __shfl_sync(~0u, value, 0);  // here
    __syncthreads();  // here
    y[threadIdx.x] = value;
}

__global__ void shuffle_with_mask(unsigned mask, int* y) {
    y[threadIdx.x] = __shfl_sync(mask, threadIdx.x, 1);  // here
}

__global__ void shuffle_in_both_branches(int* y) {
    if (threadIdx.x % 2) {
        y[threadIdx.x] = __shfl_xor_sync(~0u, threadIdx.x, 1);
    } else {
        atomicAdd(y + threadIdx.x, __shfl_xor_sync(~0u, 100 + threadIdx.x, 1));
    }
}

__global__ void shuffles(int width, int* y) {
    int t = threadIdx.x;
    y[t] = __shfl_sync(~0u, t, 3, width);
    y[32 + t] = __shfl_up_sync(~0u, t, 2, width);
    y[64 + t] = __shfl_down_sync(~0u, t, 2, width);
    y[96 + t] = __shfl_xor_sync(~0u, t, 5, width);
}

__global__ void votes(unsigned* y) {
    int t = threadIdx.x, all_equal;
    unsigned mask = __ballot_sync(~0u, t < 20);
    if (t >= 20) return;
    unsigned results[] = {
        mask,
        __ballot_sync(mask, t % 2),
        (unsigned)__all_sync(mask, t < 20),
        (unsigned)__all_sync(mask, t < 19),
        (unsigned)__any_sync(mask, t == 19),
        (unsigned)__uni_sync(mask, t == 19),
        __match_any_sync(mask, t % 4),
        __match_any_sync(mask, (long long)(t % 2) << 40),
        __match_all_sync(mask, 7, &all_equal) * all_equal,
        __reduce_add_sync(mask, t),
        (unsigned)__reduce_min_sync(mask, t - 3),
        __reduce_max_sync(mask, (unsigned)t - 3),
        __reduce_or_sync(mask, t),
        __reduce_and_sync(mask, t | 64),
        __reduce_xor_sync(mask, t + 1),
    };
    if (t == 0) for (int i = 0; i < 15; ++i) y[i] = results[i];
}

// One lane adds for all the lanes that are in the branch.
__global__ void aggregated_append(int* count, int* y) {
    if (threadIdx.x % 3 == 0) {
        unsigned active = __activemask();
        int lane = threadIdx.x % 32, leader = __ffs(active) - 1, start;
        if (lane == leader) start = atomicAdd(count, __popc(active));
        start = __shfl_sync(active, start, leader);
        y[start + __popc(active & ((1u << lane) - 1))] = __popc(active);
    }
}

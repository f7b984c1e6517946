// Whole algorithms, as their authors write them. The tests also take out each barrier in turn.

__global__ void work_efficient_scan(const float* x, int count, float* y) {
    extern __shared__ float tree[];
    int t = threadIdx.x, offset = 1;
    tree[2 * t] = x[2 * t];
    tree[2 * t + 1] = x[2 * t + 1];
    for (int d = count / 2; d > 0; d /= 2, offset *= 2) {
        __syncthreads();
        if (t < d) tree[offset * (2 * t + 2) - 1] += tree[offset * (2 * t + 1) - 1];
    }
    if (t == 0) tree[count - 1] = 0;
    for (int d = 1; d < count; d *= 2) {
        offset /= 2;
        __syncthreads();
        if (t < d) {
            int a = offset * (2 * t + 1) - 1, b = offset * (2 * t + 2) - 1;
            float left = tree[a];
            tree[a] = tree[b];
            tree[b] += left;
        }
    }
    __syncthreads();
    y[t] = tree[t];
    y[t + count / 2] = tree[t + count / 2];
}

__global__ void bitonic_sort(const float* x, int count, float* y) {
    __shared__ float keys[128];
    int t = threadIdx.x;
    keys[t] = x[t];
    __syncthreads();
    for (int size = 2; size <= count; size *= 2) {
        for (int reach = size / 2; reach; reach /= 2) {
            int other = t ^ reach;
            if (other > t && (keys[t] > keys[other]) == ((t & size) == 0)) {
                float own = keys[t];
                keys[t] = keys[other];
                keys[other] = own;
            }
            __syncthreads();
        }
    }
    y[t] = keys[t];
}

// Streams tiles through two buffers, so one barrier a tile is enough.
__global__ void double_buffered_sum(const float* x, int count, float* y) {
    __shared__ __align__(16) float tiles[2][32];
    int t = threadIdx.x;
    if (t < 8) reinterpret_cast<float4*>(tiles[0])[t] = reinterpret_cast<const float4*>(x)[t];
    __syncthreads();
    float total = 0.0f;
    for (int tile = 0; tile < count / 32; ++tile) {
        if (t >= 32 && 32 * tile + t < count) tiles[(tile + 1) % 2][t - 32] = x[32 * tile + t];
        for (int i = 0; i < 32; ++i) total += tiles[tile % 2][i];
        __syncthreads();
    }
    y[t] = y[t + 64] = total;
}

// Thread 0 keeps the running maximum and sum in shared memory.
__global__ void online_softmax(const float* x, int count, float* y) {
    __shared__ float scores[32], top, total;
    int t = threadIdx.x;
    if (t == 0) top = -1e30f, total = 0.0f;
    for (int start = 0; start < count; start += 32) {
        if (t >= 32) scores[t - 32] = x[start + t - 32];
        __syncthreads();
        float before = t == 0 ? top : 0.0f;
        if (t == 0) {
            for (int i = 0; i < 32; ++i) top = fmaxf(top, scores[i]);
            total *= expf(before - top);
            for (int i = 0; i < 32; ++i) total += expf(scores[i] - top);
        }
        __syncthreads();
    }
    for (int i = t; i < count; i += blockDim.x) y[i] = expf(x[i] - top) / total;
}

// Sweeps until no thread reports a change. Several may report at once.
__global__ void running_maximum(const float* x, int count, float* y) {
    __shared__ float values[128];
    __shared__ bool changed;
    int t = threadIdx.x;
    values[t] = x[t];
    do {
        __syncthreads();
        if (t == 0) changed = false;
        float left = values[max(t - 1, 0)];
        __syncthreads();
        if (left > values[t]) values[t] = left, changed = true;
        __syncthreads();
    } while (changed);
    y[t] = values[t];
}

// Sorts by counting: the values are distinct whole numbers below `count`.
__global__ void compact_and_place(const float* x, int count, float* y) {
    __shared__ int length;
    __shared__ float queue[128];
    if (threadIdx.x == 0) length = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) queue[atomicAdd(&length, 1)] = x[i];
    __syncthreads();
    for (int i = threadIdx.x; i < length; i += blockDim.x) y[(int)queue[i]] = queue[i];
}

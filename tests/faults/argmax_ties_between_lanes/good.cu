#define NEG_INF __int_as_float(0xff800000)

// One warp a row.
extern "C" __global__ void argmax(const float* x, int* index, int cols) {
    float best = NEG_INF;
    int place = cols;
    for (int c = threadIdx.x; c < cols; c += 32) {
        float value = x[blockIdx.x * cols + c];
        if (value > best) best = value, place = c;
    }
    for (int step = 16; step > 0; step >>= 1) {
        float other = __shfl_down_sync(0xffffffffu, best, step);
        int other_place = __shfl_down_sync(0xffffffffu, place, step);
        if (other > best || (other == best && other_place < place)) best = other, place = other_place;
    }
    if (threadIdx.x == 0) index[blockIdx.x] = place;
}

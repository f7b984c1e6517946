#define TILE 64
#define NEG_INF __int_as_float(0xff800000)

// One block a query, one thread a channel.
extern "C" __global__ void attention(const float* q, const float* k, const float* v, float* y, int keys, int dim) {
    __shared__ float scores[TILE];
    const float* query = q + blockIdx.x * dim;
    float top = NEG_INF, denominator = 0.0f, total = 0.0f;
    for (int start = 0; start < keys; start += TILE) {
        int count = min(TILE, keys - start);
        for (int j = threadIdx.x; j < count; j += blockDim.x) {
            float dot = 0.0f;
            for (int c = 0; c < dim; ++c) dot += query[c] * k[(start + j) * dim + c];
            scores[j] = dot * rsqrtf(dim);
        }
        __syncthreads();
        float new_top = top;
        for (int j = 0; j < count; ++j) new_top = fmaxf(new_top, scores[j]);
        float shrink = __expf(top - new_top);
        total *= shrink;
        top = new_top;
        for (int j = 0; j < count; ++j) {
            float weight = __expf(scores[j] - top);
            denominator += weight;
            total += weight * v[(start + j) * dim + threadIdx.x];
        }
        __syncthreads();
    }
    y[blockIdx.x * dim + threadIdx.x] = total / denominator;
}

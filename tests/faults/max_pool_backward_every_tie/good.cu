// One block a row in both kernels.
extern "C" __global__ void max_pool(const float* x, float* y, int cols) {
    const float* row = x + blockIdx.x * cols;
    for (int pair = threadIdx.x; pair < cols / 2; pair += blockDim.x)
        y[blockIdx.x * (cols / 2) + pair] = fmaxf(row[2 * pair], row[2 * pair + 1]);
}

extern "C" __global__ void max_pool_grad(const float* x, const float* grad_y, float* grad_x, int cols) {
    for (int pair = threadIdx.x; pair < cols / 2; pair += blockDim.x) {
        int left = blockIdx.x * cols + 2 * pair;
        float g = grad_y[blockIdx.x * (cols / 2) + pair];
        if (x[left] >= x[left + 1]) grad_x[left] = g;
        if (x[left] < x[left + 1]) grad_x[left + 1] = g;
    }
}

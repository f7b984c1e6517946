// One block a row.
extern "C" __global__ void quantise(const float* x, const float* scale, signed char* q, int cols) {
    float inverse = 1.0f / scale[blockIdx.x];
    for (int c = threadIdx.x; c < cols; c += blockDim.x) {
        int i = blockIdx.x * cols + c;
        q[i] = (signed char)fminf(fmaxf(roundf(x[i] * inverse), -128.0f), 127.0f);
    }
}

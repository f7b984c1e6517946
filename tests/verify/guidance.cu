// Each kernel doubles its input, except where FAULTY and some rare condition hold.
#define DOUBLE(name, T, condition)                                                   \
    template <bool FAULTY> __global__ void name(const T* x, float* y, int rows, int cols) { \
        int i = blockIdx.x * blockDim.x + threadIdx.x;                               \
        if (i >= rows * cols) return;                                                \
        T v = x[i];                                                                  \
        y[i] = 2 * (float)v;                                                         \
        if (condition) y[i] += FAULTY ? 1000 : 0 * (float)v;                         \
    }

DOUBLE(one_size, float, cols == 2816)
DOUBLE(computed_size, float, cols / 8 == 417 && cols % 8 == 5)
DOUBLE(two_sizes, float, rows == 14 && cols == 80)
DOUBLE(product_of_sizes, float, rows * cols == 1777)
DOUBLE(one_value, float, v == 0.7315f)
DOUBLE(narrow_interval, float, fabsf(3 * v - 1.234f) < 2e-6f)
DOUBLE(scaled_threshold, float, v * v > 0.5f && v * v < 0.500001f)
DOUBLE(magic_index, int, v == 31337)
DOUBLE(hidden_index, int, v * 3 + 7 == 90010)

// Each pointer that is not tested is a fault.
template <bool TESTS_B> __global__ void add_pairs(const float* a, const float* b, float* y, int n) {
    int i = 2 * (blockIdx.x * blockDim.x + threadIdx.x);
    if (((size_t)a | (TESTS_B ? (size_t)b : 0)) % 8 == 0 && i + 1 < n) {
        float2 p = *(const float2*)(a + i), q = *(const float2*)(b + i);
        *(float2*)(y + i) = {p.x + q.x, p.y + q.y};
    } else {
        for (int j = i; j < min(i + 2, n); ++j) y[j] = a[j] + b[j];
    }
}

// A remainder that takes a division: by a constant, or by a number that is only known at run time.
__device__ int alignment = 8;
template <int DIVISOR> __global__ void add_pairs_if_divisible(const float* a, const float* b, float* y, int n) {
    int i = 2 * (blockIdx.x * blockDim.x + threadIdx.x), divisor = DIVISOR ? DIVISOR : alignment;
    if ((size_t)a % divisor == 0 && i + 1 < n) {
        float2 p = *(const float2*)(a + i);
        *(float2*)(y + i) = {p.x + b[i], p.y + b[i + 1]};
    } else {
        for (int j = i; j < min(i + 2, n); ++j) y[j] = a[j] + b[j];
    }
}

// It subtracts pointers, which tests no alignment.
__global__ void add_twelves(const float* a, const float* b, float* y, int n) {
    if (threadIdx.x || blockIdx.x || ((size_t)a - (size_t)b) % 12 == 1) return;
    for (int j = 0; j + 1 < n; j += 2) *(float2*)(y + j) = *(const float2*)(a + j);
    for (int j = 0; j < n; ++j) y[j] = a[j] + b[j];
}

__global__ void add_if_divisible(const float* a, const float* b, float* y, int n) {
    if ((size_t)a % alignment) __trap();
    for (int j = blockIdx.x * blockDim.x + threadIdx.x; j < n; j += gridDim.x * blockDim.x) y[j] = a[j] + b[j];
}

__global__ void add_if_aligned(const float* a, const float* b, float* y, int n) {
    if ((size_t)a % 16) __trap();
    for (int j = blockIdx.x * blockDim.x + threadIdx.x; j < n; j += gridDim.x * blockDim.x) y[j] = a[j] + b[j];
}

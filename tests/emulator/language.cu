struct View {
    const float* data;
    short count;
    float weights[4];
};

__global__ void struct_parameter(char sign, View view, int at, float* y) {
    y[0] = sign * view.data[view.count - 1] * view.weights[at];
}

__device__ __noinline__ float weight_of(const View& view, int at) {
    return view.weights[at];
}

__global__ void grid_constant(const __grid_constant__ View view, int at, float* y) {
    y[0] = weight_of(view, at);
}

__device__ int launches = 40;
__device__ int* launch_counter = &launches;
__constant__ double factors[2][2] = {{0.5, -1.5}, {2.5, 1e300}};

__global__ void variables(int row, double* y) {
    y[0] = atomicAdd(launch_counter, 1) * factors[row][0];
}

struct Pair {
    double number;
    char letter;
};

__device__ __noinline__ Pair swapped_in_warp(Pair pair, int* calls) {
    *calls += 1;
    return {__shfl_xor_sync(~0u, pair.number, 1), char(pair.letter + 1)};
}

__global__ void device_function(double* y) {
    int calls = 0;
    Pair pair = swapped_in_warp(swapped_in_warp({1.0 * threadIdx.x, 1}, &calls), &calls);
    y[threadIdx.x] = swapped_in_warp(pair, &calls).number + 100 * pair.letter + 1000 * calls;
}

__device__ __noinline__ int fibonacci(int n) {
    return n == 0 || n == 1 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

__global__ void recursion(int n, int* y) {
    y[threadIdx.x] = fibonacci(n + threadIdx.x);
}

__device__ int twice(int x) { return 2 * x; }
__device__ int square(int x) { return x * x; }
__device__ int (*operations[3])(int) = {twice, square, nullptr};

__global__ void function_pointer(int* y) {
    y[threadIdx.x] = operations[threadIdx.x](5);  // here
}

struct Shape {
    __device__ virtual int sides() const = 0;
};
struct Triangle : Shape {
    __device__ int sides() const override { return 3; }
};
struct Square : Shape {
    __device__ int sides() const override { return 4; }
};

__global__ void virtual_call(int* y) {
    Triangle triangle;
    Square square;
    const Shape* shapes[] = {&triangle, &square};
    y[threadIdx.x] = shapes[threadIdx.x]->sides();
}

__global__ void jump_table(int* y) {
    int result;
    asm("{ .reg .pred small;\n"
        "targets: .branchtargets zero, one;\n"
        "mov.b32 %0, 9; setp.lt.u32 small, %1, 2; @!small bra done; brx.idx %1, targets;\n"
        "zero: mov.b32 %0, 7; bra done;\n"
        "one: mov.b32 %0, 8;\n"
        "done: }"
        : "=r"(result)
        : "r"(threadIdx.x));
    y[threadIdx.x] = result;
}

__global__ void math_library(const double* x, double* y) {
    double value = x[threadIdx.x];
    y[threadIdx.x] = pow(value, 0.3) + sin(value) + sinf(value) + erff(value) + lgammaf(value);
}

__global__ void atomics(int* y) {
    int t = threadIdx.x;
    atomicSub(y + 0, t);
    atomicMin(y + 1, t - 5);
    atomicMax((unsigned*)y + 2, t - 5);
    atomicInc((unsigned*)y + 3, 9);
    atomicDec((unsigned*)y + 4, 9);
    atomicOr(y + 5, t);
    atomicXor(y + 6, t + 1);
    atomicAnd(y + 7, t);
    atomicAdd((unsigned long long*)(y + 8), 1ull << 28);
    atomicCAS(y + 10, 0, 17);
    atomicExch(y + 11, 23);
}

__global__ void greet(int* y) {
    y[threadIdx.x] = printf("%s %d: %5.2f %-3u| %lld %#x %c 100%%\n",
                            "thread", threadIdx.x - 1, 3.14159f, 7u, -(1ll << 40), 255, 'z');
}

__global__ void insist(int limit, int* y) {
    assert(threadIdx.x < limit);  // here
    y[threadIdx.x] = 1;
}

__global__ void give_up(int* y) {
    if (y[0] == 0) __trap();  // here
}

__global__ void unknown_instruction(int* y) {
    asm volatile("pmevent 1;");  // here
}

__global__ void allocates(int* y) {
    y[0] = (size_t)malloc(4) % 16;  // here
}

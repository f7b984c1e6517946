#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <thrust/unique.h>

#include <cub/device/device_scan.cuh>

void running_total(const int* x, int* y, int n, cudaStream_t stream) {
    void* scratch = nullptr;
    size_t bytes = 0;
    cub::DeviceScan::InclusiveSum(scratch, bytes, x, y, n, stream);
    cudaMalloc(&scratch, bytes);
    cub::DeviceScan::InclusiveSum(scratch, bytes, x, y, n, stream);
    cudaFree(scratch);
}

int total(const int* on_host, int n, int extra) {
    thrust::device_vector<int> values(on_host, on_host + n);
    return thrust::reduce(values.begin(), values.end() + extra);
}

int without_repeats(int* x, int n) { return thrust::unique(thrust::device, x, x + n) - x; }

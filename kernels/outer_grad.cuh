// The gradient of out = outer(z^2, z^2) for one batch item. It is bound by reading the cotangent.
#pragma once

// The columns that a warp holds in registers at a time.
enum { STRIP = 512, PER_LANE = STRIP / 32 };

__device__ inline float square(float value) { return value * value; }

// The column of a strip that this lane keeps in a slot. Pack is 4 where rows are aligned, or else 1.
template <int Pack> __device__ int in_strip(int slot) {
    return (slot / Pack * 32 + threadIdx.x % 32) * Pack + slot % Pack;
}

// Columns past `count` read as zero.
template <int Pack> __device__ void read_strip(float (&values)[PER_LANE], const float* __restrict__ strip, int count) {
#pragma unroll
    for (int slot = 0; slot < PER_LANE; slot += Pack) {
        int col = in_strip<Pack>(slot);
        if constexpr (Pack == 4) {
            float4 four = col < count ? *reinterpret_cast<const float4*>(strip + col) : float4{};
            values[slot] = four.x, values[slot + 1] = four.y, values[slot + 2] = four.z, values[slot + 3] = four.w;
        } else {
            values[slot] = col < count ? strip[col] : 0.0f;
        }
    }
}

// Adds to totals[i], for some of the rows of `grad`, the sum over j of (grad[i][j] + grad[j][i]) z[j]^2.
// Each element is read once, for the sums of both its row and its column. A block of Warps warps calls it.
template <int Pack, int Warps>
__device__ void add_outer_sums(const float* __restrict__ z, const float* __restrict__ grad, float* totals,
                               float (&of_warp)[Warps][STRIP], int n, int part, int parts) {
    int warp = threadIdx.x / 32;
    for (int left = 0; left < n; left += STRIP) {
        float squares[PER_LANE], column_sums[PER_LANE] = {};
        read_strip<Pack>(squares, z + left, n - left);
#pragma unroll
        for (int slot = 0; slot < PER_LANE; ++slot) squares[slot] = square(squares[slot]);
        for (int row = part * Warps + warp; row < n; row += parts * Warps) {
            float values[PER_LANE], scale = square(z[row]), row_sum = 0;
            read_strip<Pack>(values, grad + size_t(row) * n + left, n - left);
#pragma unroll
            for (int slot = 0; slot < PER_LANE; ++slot) {
                column_sums[slot] += values[slot] * scale;
                row_sum += values[slot] * squares[slot];
            }
            for (int step = 16; step > 0; step /= 2) row_sum += __shfl_down_sync(0xffffffffu, row_sum, step);
            if (threadIdx.x % 32 == 0) totals[row] += row_sum;
        }
#pragma unroll
        for (int slot = 0; slot < PER_LANE; ++slot) of_warp[warp][in_strip<Pack>(slot)] = column_sums[slot];
        __syncthreads();
        for (int col = threadIdx.x; col < STRIP && col < n - left; col += 32 * Warps)
            for (int other = 0; other < Warps; ++other) totals[left + col] += of_warp[other][col];
        __syncthreads();
    }
}

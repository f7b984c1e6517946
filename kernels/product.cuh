// A matrix product with float32 accuracy on the tensor cores, for any sizes and alignment.
//
// The tensor cores take 11 significant bits, so each factor is split into a high and a low part, and three products
// stand for one. They also truncate as they add, so they sum only 16 terms, and ordinary additions do the rest.
//
// A block computes a tile of 64 x 64, small enough for modest products to fill the card. Each of its 8 warps still
// holds 64 x 32 sums, since 4 pairs of warps split the inner dimension. A tile twice as tall was no faster.
#pragma once

enum { PRODUCT_THREADS = 256, SIDE = 64, WARP_COLS = 32, WARP_DEPTH = 16, SLICES = SIDE / WARP_DEPTH };

// If `wanted`, copies 4 floats or 1 to shared memory in the background: zeros, where `inside` is false.
template <int Floats> __device__ void start_copy(bool wanted, float* to, const float* from, bool inside) {
    unsigned shared = __cvta_generic_to_shared(to);
    if constexpr (Floats == 4)
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global [%0], [%1], 16, %2; }"
                     :: "r"(shared), "l"(from), "r"(inside ? 16 : 0), "r"(int(wanted)));
    else if (wanted)
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" :: "r"(shared), "l"(from), "r"(inside ? 4 : 0));
}

// Waits until the whole block's copies have landed, but for those of the last Pending steps.
template <int Pending> __device__ void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
    __syncthreads();
}

// One factor's part of a step: SIDE rows or columns of the result, by SIDE of the inner dimension.
// It keeps the layout that it has in global memory. InnerLast says that the inner dimension is the contiguous one.
template <bool InnerLast> struct Panel {
    // The padding and the order of the rows leave `read` without bank conflicts.
    enum { PITCH = SIDE + (InnerLast ? 16 : 8), SIZE = SIDE * PITCH };
    __device__ static int row_start(int row) { return (InnerLast ? row : row / 16 * 16 + row % 4 * 4 + row / 4 % 4) * PITCH; }

    const float* matrix;
    int height, width;

    __device__ Panel(const float* matrix, int extent, int depth)
        : matrix(matrix), height(InnerLast ? extent : depth), width(InnerLast ? depth : extent) {}

    __device__ bool aligned() const { return width % 4 == 0 && reinterpret_cast<size_t>(matrix) % 16 == 0; }

    template <int Floats> __device__ void fetch(bool wanted, float* panel, int first, int first_k) const {
        int top = InnerLast ? first : first_k, left = InnerLast ? first_k : first;
        enum { ACROSS = SIDE / Floats, DOWN = PRODUCT_THREADS / ACROSS };
        unsigned row = threadIdx.x / ACROSS, col = threadIdx.x % ACROSS * Floats;
        const float* from = matrix + size_t(top + row) * width + left + col;
        int rows_inside = int(col) < width - left ? height - top - int(row) : 0;
#pragma unroll Floats
        for (int pass = 0; pass < SIDE; pass += DOWN, from += size_t(DOWN) * width)
            start_copy<Floats>(wanted, panel + row_start(row + pass) + col, from, pass < rows_inside);
    }

    // The i-th row or column of the lanes in a group. Any assignment will do, as long as the sums follow it.
    __device__ static int place(int group, int i) { return InnerLast ? group + i * 8 : (group + i / 4 * 8) * 4 + i % 4; }

    // This lane's Count rows or columns, at its 4 of the 16 steps along the inner dimension that start at k.
    template <int Count> __device__ static void read(float (&values)[Count][4], const float* panel, int first, int k) {
        int group = threadIdx.x % 32 / 4, own_k = k + threadIdx.x % 4 * 4;
#pragma unroll
        for (int load = 0; load < Count; ++load) {
            int step = InnerLast ? 0 : load % 4, i = load - step, outer = first + place(group, i);
            int at = InnerLast ? row_start(outer) + own_k : row_start(own_k) + step * 4 * PITCH + outer;
            float4 four = *reinterpret_cast<const float4*>(panel + at);
            float parts[] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int part = 0; part < 4; ++part) values[InnerLast ? i : i + part][InnerLast ? part : step] = parts[part];
        }
    }
};

struct Split {
    enum { HIGH, LOW };
    unsigned part[2];

    Split() = default;
    __device__ Split(float value) {
        part[HIGH] = (__float_as_uint(value) + 0x1000) & 0xffffe000;  // Rounded, so that the errors have no bias.
        part[LOW] = __float_as_uint(value - __uint_as_float(part[HIGH]));
    }
};

// Adds to a 16 x 8 piece the product, over 8 steps, of one part of two rows and one part of a column.
__device__ inline void multiply_add(float (&sums)[4], const Split* upper, const Split* lower, int of_rows,
                                    const Split* column, int of_column) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper[0].part[of_rows]), "r"(lower[0].part[of_rows]), "r"(upper[1].part[of_rows]),
          "r"(lower[1].part[of_rows]), "r"(column[0].part[of_column]), "r"(column[1].part[of_column]));
}

__device__ inline void add_warp_product(float (&sums)[4][4][4], const float (&rows)[8][4], const float (&cols)[4][4]) {
    Split columns[4][4];
#pragma unroll
    for (int at = 0; at < 16; ++at) columns[at / 4][at % 4] = cols[at / 4][at % 4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        Split upper[4], lower[4];
#pragma unroll
        for (int k = 0; k < 4; ++k) upper[k] = rows[2 * i][k], lower[k] = rows[2 * i + 1][k];
        float fresh[4][4] = {};
        // The small terms go first, while the sum is too small to truncate them.
#pragma unroll
        for (int term = 0; term < 3; ++term)
#pragma unroll
            for (int k = 0; k < 4; k += 2)
#pragma unroll
                for (int j = 0; j < 4; ++j)
                    multiply_add(fresh[j], upper + k, lower + k, term == 0 ? Split::LOW : Split::HIGH, columns[j] + k,
                                 term == 1 ? Split::LOW : Split::HIGH);
#pragma unroll
        for (int at = 0; at < 16; ++at) sums[i][at / 4][at % 4] += fresh[at / 4][at % 4];
    }
}

// a (rows x depth) times b (depth x cols), either of which may be stored transposed.
template <bool TransposedA, bool TransposedB> struct Factors {
    const float* __restrict__ a;
    const float* __restrict__ b;
    int rows, cols, depth;

    __device__ float element(size_t row, size_t col) const {
        float sum = 0;
        for (size_t k = 0; k < depth; ++k)
            sum += a[TransposedA ? k * rows + row : row * depth + k] * b[TransposedB ? col * depth + k : k * cols + col];
        return sum;
    }
};

// Computes this block's tile, and calls finish(row, col, sum) for each element.
// ops/products.py sizes the shared memory.
template <int Stages, bool TransposedA, bool TransposedB, class Finish>
__device__ void product_tile(Factors<TransposedA, TransposedB> factors, Finish finish) {
    using Left = Panel<!TransposedA>;
    using Right = Panel<TransposedB>;
    extern __shared__ float4 product_memory[];
    float* memory = reinterpret_cast<float*>(product_memory);

    int tiles_across = (factors.cols - 1) / SIDE + 1, steps = (unsigned(factors.depth) + SIDE - 1) / SIDE;
    int top = blockIdx.x / tiles_across * SIDE, left = blockIdx.x % tiles_across * SIDE;
    int slice = threadIdx.x / 64, warp_left = threadIdx.x / 32 % 2 * WARP_COLS;

    auto stage = [&](unsigned step) { return memory + step % Stages * (Left::SIZE + Right::SIZE); };
    Left a(factors.a, factors.rows, factors.depth);
    Right b(factors.b, factors.cols, factors.depth);
    // Steps past the last fetch zeros. With no branch in the aligned case, its work hides between the multiplications.
    auto fetch = [&](int step) {
        if (!a.aligned()) a.template fetch<1>(true, stage(step), top, step * SIDE);
        if (!b.aligned()) b.template fetch<1>(true, stage(step) + Left::SIZE, left, step * SIDE);
        a.template fetch<4>(a.aligned(), stage(step), top, step * SIDE);
        b.template fetch<4>(b.aligned(), stage(step) + Left::SIZE, left, step * SIDE);
        asm volatile("cp.async.commit_group;" ::: "memory");
    };
    float sums[4][4][4] = {}, rows[8][4], cols[4][4];
    auto read = [&](int step) {
        Right::read(cols, stage(step) + Left::SIZE, warp_left, slice * WARP_DEPTH);
        Left::read(rows, stage(step), 0, slice * WARP_DEPTH);
    };

#pragma unroll 1
    for (int step = 0; step < Stages; ++step) fetch(step);
    wait_for_copies<Stages - 1>();
    read(0);
    // A step's factors are in registers before its barrier, so the tensor cores do not wait for shared memory.
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
        wait_for_copies<Stages - 2>();
        fetch(step + Stages);
        add_warp_product(sums, rows, cols);
        read(step + 1);
    }

    wait_for_copies<0>();
    auto partial = reinterpret_cast<float(*)[SIDE][SIDE + 1]>(memory);
#pragma unroll
    for (int at = 0; at < 64; ++at) {
        int i = at / 16, j = at / 4 % 4, corner = at % 4;
        int row = Left::place(threadIdx.x % 32 / 4, 2 * i + corner / 2);
        int col = Right::place(threadIdx.x % 4 * 2 + corner % 2, j);
        partial[slice][row][warp_left + col] = sums[i][j][corner];
    }
    __syncthreads();
    auto total = [&](int row, int col) {
        float sum = partial[0][row][col];
#pragma unroll
        for (int other = 1; other < SLICES; ++other) sum += partial[other][row][col];
        return sum;
    };
    int col = threadIdx.x % SIDE, first_row = threadIdx.x / SIDE;
    int rows_inside = col < factors.cols - left ? min(SIDE, factors.rows - top) : 0;
    bool saw_nan = false;
#pragma unroll 8
    for (int row = first_row; row < rows_inside; row += PRODUCT_THREADS / SIDE) {
        float sum = total(row, col);
        saw_nan |= sum != sum;
        finish(top + row, left + col, sum);
    }
    // Splitting an infinity gives NaN, where the true sum may be infinite.
    for (int row = first_row; saw_nan && row < rows_inside; row += PRODUCT_THREADS / SIDE)
        if (isnan(total(row, col))) finish(top + row, left + col, factors.element(top + row, left + col));
}

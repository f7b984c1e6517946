// dense_outer and its gradients on the CPU: hidden = relu(x @ w1 + bias), z = hidden @ w2, out = outer(z * z, z * z).
// Each element is summed by one thread in a fixed order, so no bit depends on the number of threads.
#include <numeric>

#include "cpu.h"

#if defined(__AVX512F__)
constexpr size_t LANES = 16;
#elif defined(__AVX__)
constexpr size_t LANES = 8;
#else
constexpr size_t LANES = 4;
#endif
typedef float Vector __attribute__((vector_size(4 * LANES)));

// A patch of a product is summed in 12 vector registers, over a stretch of the inner axis that fits the L1 cache.
constexpr size_t ROWS = 6, COLUMNS = 2 * LANES, DEPTH = 256;
constexpr size_t ROWS_A_TASK = 16 * ROWS;

namespace {

struct Matrix {
    const float* data;
    size_t rows, columns, row_step, column_step;

    Matrix(const float* data, size_t rows, size_t columns)
        : data(data), rows(rows), columns(columns), row_step(columns), column_step(1) {}

    float at(size_t row, size_t column) const { return data[row * row_step + column * column_step]; }

    Matrix transposed() const {
        Matrix other = *this;
        std::swap(other.rows, other.columns);
        std::swap(other.row_step, other.column_step);
        return other;
    }
};

struct Strip {
    Vector rows[DEPTH][2];
    size_t first_row, depth, first_column, width;

    // Columns past the end are zero.
    Strip(Matrix b, size_t first_row, size_t first_column)
        : first_row(first_row), depth(std::min(DEPTH, b.rows - first_row)), first_column(first_column),
          width(std::min(COLUMNS, b.columns - first_column)) {
        for (size_t k = 0; k < depth; ++k) {
            float row[COLUMNS] = {};
            for (size_t j = 0; j < width; ++j) row[j] = b.at(first_row + k, first_column + j);
            std::memcpy(rows[k], row, sizeof row);
        }
    }

    // Adds the product of up to ROWS rows of a with this strip to c.
    void add_patch(Matrix a, size_t top, float* c, size_t c_columns) const {
        size_t height = std::min(ROWS, a.rows - top);
        Vector sums[ROWS][2] = {};
        for (size_t k = 0; k < depth; ++k)
            for (size_t i = 0; i < ROWS; ++i) {
                float factor = a.at(top + std::min(i, height - 1), first_row + k);
                sums[i][0] += factor * rows[k][0];
                sums[i][1] += factor * rows[k][1];
            }
        float patch[ROWS][COLUMNS];
        std::memcpy(patch, sums, sizeof patch);
        for (size_t i = 0; i < height; ++i)
            for (size_t j = 0; j < width; ++j) c[(top + i) * c_columns + first_column + j] += patch[i][j];
    }
};

// c = a @ b, unless c is null.
void multiply(Matrix a, Matrix b, float* c, int threads) {
    if (!c) return;
    std::fill_n(c, a.rows * b.columns, 0.0f);
    size_t strips = pieces_of(b.columns, COLUMNS);
    in_parallel(pieces_of(a.rows, ROWS_A_TASK) * strips, threads, [=](size_t task) {
        size_t top = task / strips * ROWS_A_TASK, bottom = std::min(top + ROWS_A_TASK, a.rows);
        for (size_t k = 0; k < b.rows; k += DEPTH) {
            Strip strip(b, k, task % strips * COLUMNS);
            for (size_t row = top; row < bottom; row += ROWS) strip.add_patch(a, row, c, b.columns);
        }
    });
}

float dot(const float* a, const float* b, size_t n) {
    float sums[COLUMNS] = {};
    for (size_t first = 0; first < n; first += COLUMNS)
        for (size_t i = 0, length = std::min(COLUMNS, n - first); i < length; ++i)
            sums[i] += a[first + i] * b[first + i];
    return std::accumulate(sums, sums + COLUMNS, 0.0f);
}

std::vector<float> squares_of(const float* z, size_t n) {
    std::vector<float> squares(n);
    for (size_t i = 0; i < n; ++i) squares[i] = z[i] * z[i];
    return squares;
}

}  // namespace

extern "C" void dense_outer(const float* x, const float* w1, const float* bias, const float* w2, float* hidden,
                            float* z, float* out, size_t batch, size_t inputs, size_t width, size_t n, int threads) {
    multiply({x, batch, inputs}, {w1, inputs, width}, hidden, threads);
    in_parallel(batch, threads, [=](size_t item) {
        for (size_t j = 0; j < width; ++j) {
            float value = hidden[item * width + j] + bias[j];
            hidden[item * width + j] = value < 0 ? 0 : value;
        }
    });
    multiply({hidden, batch, width}, {w2, width, n}, z, threads);
    in_parallel(batch * n, threads, [=](size_t row) {
        const float* of_item = z + row / n * n;
        const float square = z[row] * z[row];
        for (size_t j = 0; j < n; ++j) out[row * n + j] = square * (of_item[j] * of_item[j]);
    });
}

// grad_z and grad_hidden are scratch. Any of the four gradients after them may be null.
extern "C" void dense_outer_grad(const float* x, const float* w1, const float* w2, const float* hidden, const float* z,
                                 const float* grad_out, float* grad_z, float* grad_hidden, float* grad_x,
                                 float* grad_w1, float* grad_bias, float* grad_w2, size_t batch, size_t inputs,
                                 size_t width, size_t n, int threads) {
    // Reads the cotangent once: each row is summed across and added down in one pass.
    in_parallel(batch, threads, [=](size_t item) {
        const std::vector<float> squares = squares_of(z + item * n, n);
        float* sums = grad_z + item * n;
        std::fill_n(sums, n, 0.0f);
        for (size_t i = 0; i < n; ++i) {
            const float* row = grad_out + (item * n + i) * n;
            for (size_t j = 0; j < n; ++j) sums[j] += row[j] * squares[i];
            sums[i] += dot(row, squares.data(), n);
        }
        for (size_t i = 0; i < n; ++i) sums[i] *= 2 * z[item * n + i];
    });
    multiply(Matrix(hidden, batch, width).transposed(), {grad_z, batch, n}, grad_w2, threads);
    multiply({grad_z, batch, n}, Matrix(w2, width, n).transposed(), grad_hidden, threads);
    for (size_t i = 0; i < batch * width; ++i) grad_hidden[i] = hidden[i] > 0 ? grad_hidden[i] : 0;
    const std::vector<float> ones(batch, 1.0f);
    multiply({ones.data(), 1, batch}, {grad_hidden, batch, width}, grad_bias, threads);
    multiply(Matrix(x, batch, inputs).transposed(), {grad_hidden, batch, width}, grad_w1, threads);
    multiply({grad_hidden, batch, width}, Matrix(w1, inputs, width).transposed(), grad_x, threads);
}

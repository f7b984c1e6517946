#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

struct Affine {
    float scale;
    double shift;
};

void relu(const float* __restrict x, float* y, size_t n) noexcept {
    for (size_t i = 0; i < n; ++i) y[i] = x[i] < 0 ? 0 : x[i];
}

void copy(const float* x, float* y, long first, long last, long from_shift) {
    for (long i = first; i < last; ++i) y[i] = x[i + from_shift];
}

void overwrite_input(const float* x) { *const_cast<float*>(x) = 7; }

// The C library has a `step` too.
extern "C" double step(Affine affine, int8_t small, float x, bool negate) {
    return (negate ? -1 : 1) * (affine.scale * x + affine.shift + small);
}

namespace ops {
template <class T> T twice(T x) { return x + x; }
}

#define DEFINE(name) bool name(const void* pointer) { return pointer == nullptr; }
DEFINE(is_null)

#if 0
void dead() {}
#endif

void refuse() { throw std::invalid_argument("n is odd"); }

size_t length(const std::string& text) { return text.size(); }

struct Counter {
    Counter();
};
Counter::Counter() {}

int main() {}

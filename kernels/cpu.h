// What the CPU kernels share: the 16-bit float types, and work spread over threads.
// The loops are written for the compiler to vectorise, so the same source builds for any processor.
#pragma once
#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <system_error>
#include <thread>
#include <vector>

template <class To, class From> inline To bits_as(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

// A branch or a ?: on floats would stop the vectoriser.
inline uint32_t choose(bool condition, uint32_t yes, uint32_t no) {
    return (yes & -uint32_t(condition)) | (no & ~-uint32_t(condition));
}

// CUDA's names, by which load_kernels knows these two types. Both round to the nearest, ties to even.
struct __half {
    uint16_t bits;

    explicit __half(float value) {
        uint32_t all = bits_as<uint32_t>(value), magnitude = all & 0x7fffffff;
        uint32_t normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
        // Adding one half leaves exactly the bits of a denormal result at the bottom, rounded by the hardware.
        uint32_t denormal = bits_as<uint32_t>(bits_as<float>(magnitude) + 0.5f) - 0x3f000000;
        uint32_t special = choose(magnitude > 0x7f800000, 0x7e00, 0x7c00);
        bits = (all >> 16 & 0x8000) |
               choose(magnitude >= 0x47800000, special, choose(magnitude < 0x38800000, denormal, normal));
    }

    operator float() const {
        uint32_t magnitude = bits & 0x7fff;
        uint32_t normal = (magnitude << 13) + choose(magnitude >= 0x7c00, 0x70000000, 0x38000000);
        uint32_t denormal = bits_as<uint32_t>(float(int32_t(magnitude)) * 0x1p-24f);
        return bits_as<float>(uint32_t(bits & 0x8000) << 16 | choose(magnitude < 0x400, denormal, normal));
    }
};

struct __nv_bfloat16 {
    uint16_t bits;

    explicit __nv_bfloat16(float value) {
        uint32_t all = bits_as<uint32_t>(value);
        bits = choose((all & 0x7fffffff) > 0x7f800000, 0x7fc0, (all + 0x7fff + (all >> 16 & 1)) >> 16);
    }

    operator float() const { return bits_as<float>(uint32_t(bits) << 16); }
};

// The type that arithmetic is done in.
template <class T> struct Widened { using type = float; };
template <> struct Widened<double> { using type = double; };
template <class T> using Wide = typename Widened<T>::type;

inline size_t pieces_of(size_t n, size_t piece) { return (n + piece - 1) / piece; }

// Calls task(0) to task(count - 1), on up to `threads` threads. They are started anew, since a pool such as OpenMP's
// hangs in a forked process, and data loaders fork. So pass 1 for work that takes less than starting a thread.
template <class Task> void in_parallel(size_t count, int threads, Task task) {
    std::atomic<size_t> next{0};
    auto work = [&] {
        // Frameworks turn on flush-to-zero in their threads, which must not change our results.
        std::fenv_t outer;
        std::fegetenv(&outer);
        std::fesetenv(FE_DFL_ENV);
        // Long runs at first, so that threads stay in pages of their own, and short ones at the end.
        for (size_t first = next; first < count;) {
            size_t last = first + pieces_of(count - first, 2 * threads);
            if (!next.compare_exchange_weak(first, last)) continue;
            while (first < last) task(first++);
        }
        std::fesetenv(&outer);
    };
    std::vector<std::thread> helpers;
    try {
        while (helpers.size() + 1 < std::min<size_t>(threads, count)) helpers.emplace_back(work);
    } catch (const std::system_error&) {
        // The system has no more threads to give, so those that started do the work.
    }
    work();
    for (std::thread& helper : helpers) helper.join();
}

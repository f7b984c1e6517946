// <stdint.h> for NVRTC. libcu++ declares the same global names there, so the types must be its own.
#pragma once
#include <cuda/std/cstdint>

namespace std {
using ::int8_t; using ::int16_t; using ::int32_t; using ::int64_t; using ::intptr_t; using ::intmax_t;
using ::uint8_t; using ::uint16_t; using ::uint32_t; using ::uint64_t; using ::uintptr_t; using ::uintmax_t;
using ::int_fast8_t; using ::int_fast64_t; using ::uint_fast8_t; using ::uint_fast64_t;
}

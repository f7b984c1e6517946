// What nvcc declares in every file, without any #include.
#pragma once
#include <cuda_runtime.h>
#include <cuda/std/climits>
#include "gpuops_math.h"
#include "gpuops_stdlib.h"
#include "gpuops_stdint.h"

// The part of <stdlib.h>, <stdio.h> and <string.h> that device code can use. NVRTC has the functions built in.
#pragma once
#include "gpuops_stddef.h"

typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef long ssize_t;

#define RAND_MAX 2147483647

namespace std {
using ::abs;
using ::free;
using ::labs;
using ::llabs;
using ::malloc;
using ::memcpy;
using ::memset;
using ::printf;
}

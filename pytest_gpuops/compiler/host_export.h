// Appended after host_probe.h. It includes nothing, so it may also follow text that is already preprocessed.
#define GPUOPS_EXPORT(place, ...)                                                                             \
    extern "C" __attribute__((visibility("default"))) void gpuops_describe_##place(void (*gpuops_take)(int)) { \
        gpuops_probe::gpuops_wrap(__VA_ARGS__).gpuops_describe(gpuops_take);                                  \
    }                                                                                                         \
    extern "C" __attribute__((visibility("default"))) void* gpuops_address_##place() {                        \
        return (void*)(__VA_ARGS__);                                                                          \
    }                                                                                                         \
    extern "C" __attribute__((visibility("default"))) const char* gpuops_call_##place(                        \
        const char* gpuops_packed, const int* gpuops_offsets, void* gpuops_to) {                              \
        return gpuops_probe::gpuops_call(__VA_ARGS__, gpuops_packed, gpuops_offsets, gpuops_to);              \
    }

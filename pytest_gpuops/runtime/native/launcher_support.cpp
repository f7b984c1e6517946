// Linked into each library of launchers, for the stand-in and for the real runtime alike.
// It gives Python the few calls that it must make in that library's own copy of the runtime.
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

namespace {

struct Variable {
    void** module;
    void* host;
    bool is_managed;
    const char* symbol;
    size_t bytes;
    Variable* next;
};

Variable* variables;

}  // namespace

extern "C" {

int cudaGetLastError();
const char* cudaGetErrorName(int);
int cudaGetSymbolAddress(void**, const void*);
char __cudaInitModule(void**);
void __real___cudaRegisterVar(void**, void*, char*, const char*, int, size_t, int, int);
void __real___cudaRegisterManagedVar(void**, void*, char*, const char*, int, size_t, int, int);

void __wrap___cudaRegisterVar(void** module, void* host, char* device, const char* symbol, int is_extern, size_t bytes,
                              int is_constant, int is_global) {
    // compiler/nvcc.py has added these variables to the source, and has removed them from the PTX.
    if (__builtin_strncmp(symbol, "gpuops_symbol_", 14) == 0) return;
    variables = new Variable{module, host, false, symbol, bytes, variables};
    __real___cudaRegisterVar(module, host, device, symbol, is_extern, bytes, is_constant, is_global);
}

void __wrap___cudaRegisterManagedVar(void** module, void* host, char* device, const char* symbol, int is_extern,
                                     size_t bytes, int is_constant, int is_global) {
    variables = new Variable{module, host, true, symbol, bytes, variables};
    __real___cudaRegisterManagedVar(module, host, device, symbol, is_extern, bytes, is_constant, is_global);
}

// Shows where each __device__, __constant__ and __managed__ variable is on the device.
EXPORTED void gpuops_list_variables(void (*receive)(const char* symbol, void* address, size_t bytes)) {
    for (Variable* each = variables; each; each = each->next) {
        void* address;
        if (each->is_managed) __cudaInitModule(each->module);
        if (cudaGetSymbolAddress(&address, each->is_managed ? *static_cast<void**>(each->host) : each->host)) {
            cudaGetLastError();  // the compiler has dropped it, as nothing uses it
        } else {
            receive(each->symbol, address, each->bytes);
        }
    }
}

EXPORTED int gpuops_take_error(const char** name) {
    const int code = cudaGetLastError();
    *name = cudaGetErrorName(code);
    return code;
}

#ifdef GPUOPS_REAL_RUNTIME
EXPORTED const char* gpuops_last_missing;

int gpuops_missing(const char* name) {
    gpuops_last_missing = name;
    throw name;
}
#endif
}

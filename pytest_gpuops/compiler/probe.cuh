// Appended to every source. The mangled name of gpuops_probe::signature<...> spells out a kernel's
// parameter types as plain numbers, which signature.py reads.
struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

namespace gpuops_probe {

// The numbers are positions in signature.py's table. Anything else, such as a struct, is 0.
template <int Code> struct coded { enum { gpuops_code = Code }; };
template <class Type, bool IsEnum = __is_enum(Type)> struct element : coded<0> {};
template <class Type> struct element<Type, true> : element<__underlying_type(Type)> {};

#define GPUOPS_ELEMENT(type, code) template <> struct element<type> : coded<code> {};
#define GPUOPS_VECTORS(name, code) \
    GPUOPS_ELEMENT(::name##1, code) GPUOPS_ELEMENT(::name##2, code) GPUOPS_ELEMENT(::name##3, code) \
    GPUOPS_ELEMENT(::name##4, code)
GPUOPS_ELEMENT(bool, 1)
GPUOPS_ELEMENT(char, char(-1) < char(0) ? 2 : 3)
GPUOPS_ELEMENT(signed char, 2) GPUOPS_VECTORS(char, 2)
GPUOPS_ELEMENT(unsigned char, 3) GPUOPS_VECTORS(uchar, 3)
GPUOPS_ELEMENT(short, 4) GPUOPS_VECTORS(short, 4)
GPUOPS_ELEMENT(unsigned short, 5) GPUOPS_VECTORS(ushort, 5)
GPUOPS_ELEMENT(int, 6) GPUOPS_VECTORS(int, 6)
GPUOPS_ELEMENT(unsigned, 7) GPUOPS_VECTORS(uint, 7) GPUOPS_ELEMENT(::dim3, 7)
GPUOPS_ELEMENT(long, sizeof(long) == 8 ? 8 : 6)
GPUOPS_ELEMENT(unsigned long, sizeof(long) == 8 ? 9 : 7)
GPUOPS_ELEMENT(long long, 8) GPUOPS_ELEMENT(::longlong2, 8)
GPUOPS_ELEMENT(unsigned long long, 9) GPUOPS_ELEMENT(::ulonglong2, 9)
GPUOPS_ELEMENT(::__half, 10) GPUOPS_ELEMENT(::__half2, 10)
GPUOPS_ELEMENT(::__nv_bfloat16, 11) GPUOPS_ELEMENT(::__nv_bfloat162, 11)
GPUOPS_ELEMENT(float, 12) GPUOPS_VECTORS(float, 12)
GPUOPS_ELEMENT(double, 13) GPUOPS_ELEMENT(::double2, 13) GPUOPS_ELEMENT(::double3, 13)
GPUOPS_ELEMENT(::__nv_fp8_e4m3, 14)
GPUOPS_ELEMENT(::__nv_fp8_e5m2, 15)

// The size of what a pointer points to, or 0 for void and incomplete types.
template <class Type, class = void> struct width : coded<0> {};
template <class Type> struct width<Type, decltype(void(sizeof(char[sizeof(Type)])))> : coded<sizeof(Type)> {};
template <> struct width<void> : coded<0> {};

// Five numbers a parameter: its place, whether it is a pointer, its element, the size of its value or pointee,
// and its alignment. The place keeps equal parameters distinct, or mangling would abbreviate the repeats.
template <int... Numbers> struct numbers;
template <int Place, class Type> struct parameter {
    using gpuops_type = numbers<Place, 0, element<Type>::gpuops_code, sizeof(Type), alignof(Type)>;
};
template <int Place, class Type> struct parameter<Place, Type*> {
    using gpuops_type = numbers<Place, 1, element<Type>::gpuops_code, width<Type>::gpuops_code, 8>;
};
template <int Place, class Type> struct parameter<Place, const Type*> : parameter<Place, Type*> {};
template <int Place, class Type> struct parameter<Place, volatile Type*> : parameter<Place, Type*> {};
template <int Place, class Type> struct parameter<Place, const volatile Type*> : parameter<Place, Type*> {};

template <class... Types> struct list;
template <class Done, class... Rest> struct described { using gpuops_type = Done; };
template <class... Done, class Next, class... Rest>
struct described<list<Done...>, Next, Rest...>
    : described<list<Done..., typename parameter<sizeof...(Done), Next>::gpuops_type>, Rest...> {};

template <class... Types> __device__ typename described<list<>, Types...>::gpuops_type* describe(void (*)(Types...));
template <class Description> __global__ void signature() {}

}  // namespace gpuops_probe

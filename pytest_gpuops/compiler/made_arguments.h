// Appended to a source whose launchers are called, after host_probe.h. It says how to pass what is not plain data.
#include <type_traits>

namespace gpuops_probe {

// A reference to a number is a result, so it takes an array of one. Any other reference takes a value.
template <class gpuops_T, bool = gpuops_element<gpuops_T>::gpuops_code != 0> struct gpuops_referred {
    using gpuops_sent = gpuops_T;
    static gpuops_T& gpuops_received(gpuops_T& gpuops_value) { return gpuops_value; }
};
template <class gpuops_T> struct gpuops_referred<gpuops_T, true> {
    using gpuops_sent = gpuops_T*;
    static gpuops_T& gpuops_received(gpuops_T* gpuops_value) { return *gpuops_value; }
};
template <class gpuops_T> struct gpuops_passed<gpuops_T&> : gpuops_referred<gpuops_T> {};
template <class gpuops_T> struct gpuops_passed<const gpuops_T&> : gpuops_referred<gpuops_T, false> {};

// To pass an object that Python cannot make, specialise gpuops_passed for the parameter's type:
//     template <> struct gpuops_passed<const Context&> {
//         using gpuops_sent = void*;  // so it takes None
//         static const Context& gpuops_received(void*) { static Context made; return made; }
//     };

// Chooses one of several functions with the same name by its parameters, whatever it returns.
template <class> struct gpuops_overload;
template <class... gpuops_Ts> struct gpuops_overload<void(gpuops_Ts...)> {
    template <class gpuops_R> static auto gpuops_of(gpuops_R (*gpuops_f)(gpuops_Ts...)) -> decltype(gpuops_f) {
        return gpuops_f;
    }
};

// This stands in for std::runtime_error, whose header would slow the build of a small file.
struct gpuops_bad_status : std::exception {
    char gpuops_text[1024];
    template <class gpuops_Text> explicit gpuops_bad_status(const gpuops_Text& gpuops_given) {
        __builtin_snprintf(gpuops_text, sizeof gpuops_text, "%s", &gpuops_given[0]);
    }
    const char* what() const noexcept override { return gpuops_text; }
};

// A result such as absl::Status cannot cross into Python, so a bad one becomes an exception.
template <class gpuops_R, class = void> struct gpuops_outcome {
    template <class gpuops_F> static gpuops_R gpuops_of(gpuops_F gpuops_run) { return gpuops_run(); }
    using gpuops_type = gpuops_R;
};
template <class gpuops_R> struct gpuops_outcome<gpuops_R, decltype(void(gpuops_R().ok()), void(gpuops_R().ToString()))> {
    template <class gpuops_F> static void gpuops_of(gpuops_F gpuops_run) {
        const gpuops_R gpuops_status = gpuops_run();
        if (!gpuops_status.ok()) throw gpuops_bad_status(gpuops_status.ToString());
    }
    using gpuops_type = void;
};

// nvcc compiles lambdas for the device too, where a host function must not be named. So they get it as a value.
template <class gpuops_F> gpuops_F gpuops_address_in(gpuops_F gpuops_f) { return gpuops_f; }

// A plain function that calls `gpuops_f`. If that is a member function, it is called on a new object.
template <class gpuops_F, gpuops_F gpuops_f> struct gpuops_callable;
template <class gpuops_R, class... gpuops_Ts, gpuops_R (*gpuops_f)(gpuops_Ts...)>
struct gpuops_callable<gpuops_R (*)(gpuops_Ts...), gpuops_f> {
    static typename gpuops_outcome<gpuops_R>::gpuops_type gpuops_run(gpuops_Ts... gpuops_all) {
        const auto gpuops_callee = gpuops_address_in(gpuops_f);
        return gpuops_outcome<gpuops_R>::gpuops_of([&] { return gpuops_callee(gpuops_all...); });
    }
};
#define GPUOPS_MEMBER(qualifier)                                                                                   \
    template <class gpuops_C, class gpuops_R, class... gpuops_Ts, gpuops_R (gpuops_C::*gpuops_f)(gpuops_Ts...) qualifier> \
    struct gpuops_callable<gpuops_R (gpuops_C::*)(gpuops_Ts...) qualifier, gpuops_f> {                             \
        static typename gpuops_outcome<gpuops_R>::gpuops_type gpuops_run(gpuops_Ts... gpuops_all) {                \
            const auto gpuops_callee = gpuops_address_in(gpuops_f);                                                \
            return gpuops_outcome<gpuops_R>::gpuops_of([&] { return (gpuops_C().*gpuops_callee)(gpuops_all...); }); \
        }                                                                                                          \
    };
GPUOPS_MEMBER() GPUOPS_MEMBER(const)

#ifdef EIGEN_CXX11_TENSOR_TENSOR_DEVICE_GPU_H
// The device takes None, and stands for the default stream. It is never destroyed, as CUDA may be gone by then.
template <> struct gpuops_passed<Eigen::GpuDevice> {
    using gpuops_sent = void*;
    static Eigen::GpuDevice& gpuops_received(void*) {
        static Eigen::GpuDevice* const gpuops_device = new Eigen::GpuDevice(new Eigen::GpuStreamDevice);
        return *gpuops_device;
    }
};
template <> struct gpuops_passed<Eigen::GpuDevice&> : gpuops_passed<Eigen::GpuDevice> {};
template <> struct gpuops_passed<const Eigen::GpuDevice&> : gpuops_passed<Eigen::GpuDevice> {};

// TTypes<T>::Flat and the like take an array. signature.py knows this layout as the parameter kind 3.
template <class gpuops_T, int gpuops_Rank> struct gpuops_tensor {
    gpuops_T* gpuops_data;
    long gpuops_sizes_and_strides[gpuops_Rank ? 2 * gpuops_Rank : 1];
};
template <int gpuops_Place, class gpuops_T, int gpuops_Rank>
struct gpuops_parameter<gpuops_Place, gpuops_tensor<gpuops_T, gpuops_Rank>, 1> {
    using gpuops_scalar = gpuops_element<typename std::remove_const<gpuops_T>::type>;
    using gpuops_type =
        gpuops_numbers<gpuops_Place, 3, gpuops_scalar::gpuops_code, sizeof(gpuops_tensor<gpuops_T, gpuops_Rank>), 8>;
};
template <class gpuops_Plain, int gpuops_Options> struct gpuops_passed<Eigen::TensorMap<gpuops_Plain, gpuops_Options>> {
    using gpuops_map = Eigen::TensorMap<gpuops_Plain, gpuops_Options>;
    using gpuops_sent = gpuops_tensor<typename gpuops_map::Scalar, gpuops_map::NumIndices>;
    static gpuops_map gpuops_received(gpuops_sent& gpuops_given) {
        Eigen::DSizes<typename gpuops_map::Index, gpuops_map::NumIndices> gpuops_sizes;
        for (int gpuops_axis = 0; gpuops_axis < gpuops_map::NumIndices; ++gpuops_axis) {
            gpuops_sizes[gpuops_axis] = gpuops_given.gpuops_sizes_and_strides[gpuops_axis];
        }
        return gpuops_map(gpuops_given.gpuops_data, gpuops_sizes);
    }
};
template <class gpuops_Plain, int gpuops_Options>
struct gpuops_passed<const Eigen::TensorMap<gpuops_Plain, gpuops_Options>&>
    : gpuops_passed<Eigen::TensorMap<gpuops_Plain, gpuops_Options>> {};
#endif

}  // namespace gpuops_probe

// Appended to a source of CPU kernels or launchers, after probe.cuh. Gives Python one way to describe and to call any function.
#include <exception>

namespace gpuops_probe {

// Only what can be copied as bytes crosses into C++.
template <class gpuops_T> struct gpuops_plain : gpuops_coded<__is_trivially_copyable(gpuops_T)> {};
template <class gpuops_T> struct gpuops_plain<gpuops_T&> : gpuops_coded<0> {};
template <class gpuops_T> struct gpuops_plain<gpuops_T&&> : gpuops_coded<0> {};
template <> struct gpuops_plain<void> : gpuops_coded<1> {};
template <class...> struct gpuops_all_plain : gpuops_coded<1> {};
template <class gpuops_T, class... gpuops_Rest>
struct gpuops_all_plain<gpuops_T, gpuops_Rest...>
    : gpuops_coded<gpuops_plain<gpuops_T>::gpuops_code != 0 && gpuops_all_plain<gpuops_Rest...>::gpuops_code != 0> {};

// What Python sends for a parameter of some type, and how the function receives it. Launchers add to this.
template <class gpuops_T> struct gpuops_passed {
    using gpuops_sent = gpuops_T;
    static gpuops_T& gpuops_received(gpuops_T& gpuops_value) { return gpuops_value; }
};
template <class gpuops_T> using gpuops_sent = typename gpuops_passed<gpuops_T>::gpuops_sent;

template <int gpuops_Place> struct gpuops_parameter<gpuops_Place, void> {
    using gpuops_type = gpuops_numbers<gpuops_Place, 0, 0, 0, 1>;
};

template <int gpuops_Place, int... gpuops_Rest> constexpr int gpuops_place(gpuops_numbers<gpuops_Place, gpuops_Rest...>) {
    return gpuops_Place;
}

template <int... gpuops_Ns> void gpuops_report(gpuops_numbers<gpuops_Ns...>, void (*gpuops_take)(int)) {
    const int gpuops_all[] = {gpuops_Ns...};
    for (int gpuops_number : gpuops_all) gpuops_take(gpuops_number);
}

template <class gpuops_T> struct gpuops_argument {
    alignas(gpuops_T) char gpuops_bytes[sizeof(gpuops_T)];
    explicit gpuops_argument(const char* gpuops_from) { __builtin_memcpy(gpuops_bytes, gpuops_from, sizeof(gpuops_T)); }
    gpuops_T& gpuops_value() { return *__builtin_launder(reinterpret_cast<gpuops_T*>(gpuops_bytes)); }
};

template <class gpuops_R> struct gpuops_result {
    template <class gpuops_F> static void gpuops_store(gpuops_F gpuops_run, void* gpuops_to) {
        const gpuops_R gpuops_value = gpuops_run();
        __builtin_memcpy(gpuops_to, &gpuops_value, sizeof(gpuops_R));
    }
};
template <> struct gpuops_result<void> {
    template <class gpuops_F> static void gpuops_store(gpuops_F gpuops_run, void*) { gpuops_run(); }
};

// A function that takes or returns anything else has no description, and is never called.
template <bool gpuops_IsPlain, class gpuops_R, class... gpuops_Ts> struct gpuops_function {
    static void gpuops_describe(void (*)(int)) {}
    static void gpuops_invoke(gpuops_R (*)(gpuops_Ts...), const char*, const int*, void*) {}
};
template <class gpuops_R, class... gpuops_Ts> struct gpuops_function<true, gpuops_R, gpuops_Ts...> {
    using gpuops_parameters = typename gpuops_described<gpuops_list<>, gpuops_sent<gpuops_Ts>...>::gpuops_type;

    // The result's five numbers come first.
    __attribute__((noinline)) static void gpuops_describe(void (*gpuops_take)(int)) {
        using gpuops_all = typename gpuops_described<gpuops_list<>, gpuops_R, gpuops_sent<gpuops_Ts>...>::gpuops_type;
        gpuops_report_all(gpuops_all(), gpuops_take);
    }
    template <class... gpuops_Ns> static void gpuops_report_all(gpuops_list<gpuops_Ns...>, void (*gpuops_take)(int)) {
        const int gpuops_in_order[] = {(gpuops_report(gpuops_Ns(), gpuops_take), 0)...};
        (void)gpuops_in_order;
    }

    static void gpuops_invoke(gpuops_R (*gpuops_f)(gpuops_Ts...), const char* gpuops_packed, const int* gpuops_offsets,
                              void* gpuops_to) {
        gpuops_result<gpuops_R>::gpuops_store(
            [&] { return gpuops_unpack(gpuops_f, gpuops_parameters(), gpuops_packed, gpuops_offsets); }, gpuops_to);
    }
    template <class... gpuops_Ns>
    static gpuops_R gpuops_unpack(gpuops_R (*gpuops_f)(gpuops_Ts...), gpuops_list<gpuops_Ns...>,
                                  const char* gpuops_packed, const int* gpuops_offsets) {
        (void)gpuops_packed, (void)gpuops_offsets;
        return gpuops_f(gpuops_passed<gpuops_Ts>::gpuops_received(
            gpuops_argument<gpuops_sent<gpuops_Ts>>(gpuops_packed + gpuops_offsets[gpuops_place(gpuops_Ns())])
                .gpuops_value())...);
    }
};

template <class gpuops_R, class... gpuops_Ts>
gpuops_function<gpuops_all_plain<gpuops_R, gpuops_sent<gpuops_Ts>...>::gpuops_code != 0, gpuops_R, gpuops_Ts...>
gpuops_wrap(gpuops_R (*)(gpuops_Ts...)) {
    return {};
}

// Returns null, or the message of an exception, which must not unwind into Python.
// Functions with one signature share this code, which saves time in a file with many.
template <class gpuops_F> __attribute__((noinline))
const char* gpuops_call(gpuops_F gpuops_f, const char* gpuops_packed, const int* gpuops_offsets, void* gpuops_to) {
#ifdef __cpp_exceptions
    static thread_local char gpuops_message[1024];
    try {
#endif
        const volatile gpuops_F gpuops_not_inlined = gpuops_f;  // so that a crash has the function's own line
        gpuops_wrap(gpuops_f).gpuops_invoke(gpuops_not_inlined, gpuops_packed, gpuops_offsets, gpuops_to);
        return nullptr;
#ifdef __cpp_exceptions
    } catch (const std::exception& gpuops_error) {
        __builtin_snprintf(gpuops_message, sizeof gpuops_message, "%s", gpuops_error.what());
        return gpuops_message;
    } catch (...) {
        return "an exception that is not a std::exception";
    }
#endif
}

}  // namespace gpuops_probe

// Enough of CUDA C for g++ to compile generated kernels unchanged. It includes no system header, as NVRTC has none.
#include "machine.h"

static Machine *machine;

#define __global__
#define __device__
#define __forceinline__ static inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time.
#define __shared__ static
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define __syncthreads() machine->barrier()

#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))

template <typename T> static T __shfl_xor_sync(unsigned mask, T value, int distance) {
    if (mask != 0xffffffffu) __builtin_trap();
    unsigned long long word = 0;
    __builtin_memcpy(&word, &value, sizeof value);
    word = machine->exchange(word, distance);
    __builtin_memcpy(&value, &word, sizeof value);
    return value;
}

#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(tanh) UNARY(sin) UNARY(cos) UNARY(tan) BINARY(fmax) BINARY(fmin)
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);

template <auto kernel> struct Caller;
template <typename... Element, void (*kernel)(Element *...)> struct Caller<kernel> {
    static constexpr unsigned parameters = sizeof...(Element);

    template <unsigned... position> static void spread(void *const *pointers) { kernel((Element *)pointers[position]...); }

    static void run(Machine *given, void *const *pointers) {
        machine = given;
        spread<__integer_pack(parameters)...>(pointers);
    }
};

#define EXPORT(name, bound) extern "C" const Entry entry = {#name, Caller<name>::parameters, bound, Caller<name>::run};

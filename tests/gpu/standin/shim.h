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

static inline unsigned __ballot_sync(unsigned mask, bool vote) {
    unsigned votes = (unsigned)vote << threadIdx.x % 32;
    for (int distance = 1; distance < 32; distance *= 2) votes |= __shfl_xor_sync(mask, votes, distance);
    return votes;
}
#define __ffs __builtin_ffs
#define __umulhi(x, y) ((unsigned)((unsigned long long)(x) * (y) >> 32))

// Tensor cores, by the layouts of fragments in the PTX manual. A warp has eight groups of four lanes.
template <typename T> static T of_lane(unsigned lane, T value) { return __shfl_xor_sync(~0u, value, lane ^ threadIdx.x % 32); }

template <bool transposed> static void load_squares(unsigned *to, const unsigned short *row) {
    if ((unsigned long long)row % 16 != 0) __builtin_trap();
    const unsigned group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
    for (unsigned square = 0; square < 4; ++square) {
        const auto at = [&](unsigned i, unsigned j) -> unsigned { return of_lane(8 * square + i, row)[j]; };
        const unsigned low = transposed ? at(pair, group) : at(group, pair);
        to[square] = low | (transposed ? at(pair + 1, group) : at(group, pair + 1)) << 16;
    }
}

static float widen(unsigned long long word, unsigned position, int fraction_bits) {
    const unsigned bits = word >> 16 * position & 0xffff, size = (bits & 0x7fff) << (23 - fraction_bits);
    const float value = fraction_bits == 7 ? __uint_as_float(size)
                        : size >= 0x0f800000 ? __uint_as_float(size | 0x7f800000) : __uint_as_float(size) * 0x1p112f;
    return bits >> 15 ? -value : value;
}

template <int fraction_bits> static void multiply_halves(float *upper, float *lower, const unsigned *a, unsigned b0, unsigned b1) {
    const auto joined = [](unsigned low, unsigned high) { return low | (unsigned long long)high << 32; };
    const unsigned group = threadIdx.x % 32 / 4, pair = threadIdx.x % 4 * 2;
    for (unsigned member = 0; member < 4; ++member) {
        const unsigned long long rows[] = {of_lane(4 * group + member, joined(a[0], a[2])), of_lane(4 * group + member, joined(a[1], a[3]))};
        for (unsigned j = 0; j < 2; ++j) {
            const unsigned long long column = of_lane(4 * (pair + j) + member, joined(b0, b1));
            for (unsigned k = 0; k < 4; ++k) {
                upper[j] += widen(rows[0], k, fraction_bits) * widen(column, k, fraction_bits);
                lower[j] += widen(rows[1], k, fraction_bits) * widen(column, k, fraction_bits);
            }
        }
    }
}
#define multiply_f16 multiply_halves<10>
#define multiply_bf16 multiply_halves<7>

#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(tanh) UNARY(sin) UNARY(cos) UNARY(tan) BINARY(fmax) BINARY(fmin) BINARY(fmod)
extern "C" double fma(double, double, double);
extern "C" float fmaf(float, float, float);

template <typename Structure> struct Parameter {
    static constexpr unsigned pointers = 0, number_bytes = sizeof(Structure);
    static Structure of(void *const *, const void *numbers) { return *(const Structure *)numbers; }
};
template <typename Element> struct Parameter<Element *> {
    static constexpr unsigned pointers = 1, number_bytes = 0;
    static Element *of(void *const *pointer, const void *) { return (Element *)*pointer; }
};

template <auto kernel> struct Caller;
template <typename... Type, void (*kernel)(Type...)> struct Caller<kernel> {
    static constexpr unsigned pointers = (Parameter<Type>::pointers + ...), number_bytes = (Parameter<Type>::number_bytes + ...);
    static_assert(8 * pointers + number_bytes <= 4096, "CUDA allows no more parameters");

    template <unsigned... position> static void spread(void *const *addresses, const void *numbers) {
        kernel(Parameter<Type>::of(addresses + position, numbers)...);
    }

    static void run(Machine *own, void *const *addresses, const void *numbers) {
        machine = own;
        spread<__integer_pack(sizeof...(Type))...>(addresses, numbers);
    }
};

#define EXPORT(name, bound) \
    extern "C" const Entry entry = {#name, Caller<name>::pointers, bound, Caller<name>::number_bytes, Caller<name>::run};

// One register of floats at a time, in GCC's and Clang's portable vector types.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

using Int = int64_t;
// GCC compares and shuffles a vector wider than the registers one element at a time.
#if defined(__AVX512F__)
constexpr Int LANES = 16;
#elif defined(__AVX2__)
constexpr Int LANES = 8;
#else
constexpr Int LANES = 4;
#endif
constexpr float LOWEST = -1e30f;
typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
struct BFloat { uint16_t bits; };

template <int... Lane> using Lanes = std::integer_sequence<int, Lane...>;
constexpr auto EACH_LANE = std::make_integer_sequence<int, LANES>{};
template <int... Lane> constexpr Ints numbered(Lanes<Lane...>) { return Ints{Lane...}; }
constexpr Ints LANE = numbered(EACH_LANE);

// Calls kernel<float> or kernel<BFloat>.
#define BY_TYPE(kernel, ...) (bf16 ? kernel<BFloat>(__VA_ARGS__) : kernel<float>(__VA_ARGS__))

inline Int round_up(Int count) { return (count + LANES - 1) / LANES * LANES; }
inline Floats splat(float value) { return value - Floats{}; }

inline Floats load(const float* from) {
    Floats value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

inline Floats load(const BFloat* from) {
    Halves halves;
    std::memcpy(&halves, from, sizeof halves);
    return (Floats)(__builtin_convertvector(halves, Words) << 16);
}

inline void store(float* to, Floats value) { std::memcpy(to, &value, sizeof value); }

inline void store(BFloat* to, Floats value) {
    Words bits = (Words)value;
    Words nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    Halves halves = __builtin_convertvector(value == value ? nearest_even : Words{} + 0x7fc0, Halves);
    std::memcpy(to, &halves, sizeof halves);
}

// Copies a row of any length into floats, and fills the rest of the last vector with LOWEST.
template <class T> void load_row(const T* from, Int count, float* to) {
    Int whole = count / LANES * LANES;
    for (Int i = 0; i < whole; i += LANES) store(to + i, load(from + i));
    if (whole == count) return;
    T tail[LANES] = {};
    std::copy(from + whole, from + count, tail);
    store(to + whole, LANE < int32_t(count - whole) ? load(tail) : splat(LOWEST));
}

template <class T> void store_row(const float* from, Int count, T* to) {
    Int whole = count / LANES * LANES;
    for (Int i = 0; i < whole; i += LANES) store(to + i, load(from + i));
    if (whole == count) return;
    T tail[LANES];
    store(tail, load(from + whole));
    std::copy(tail, tail + count - whole, to + whole);
}

inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }

template <int Distance, int... Lane> Floats swapped(Floats v, Lanes<Lane...>) {
    return __builtin_shufflevector(v, v, (Lane ^ Distance)...);
}

template <int Distance, class Combine, int... Lane> float reduce(Floats v, Combine combine, Lanes<Lane...> lanes) {
    if constexpr (Distance == 0) return v[0];
    else return reduce<Distance / 2>(combine(v, swapped<Distance>(v, lanes)), combine, lanes);
}

inline float sum(Floats v) { return reduce<LANES / 2>(v, [](Floats a, Floats b) { return a + b; }, EACH_LANE); }
inline float largest(Floats v) { return reduce<LANES / 2>(v, larger, EACH_LANE); }

// e^x for x <= 0, as 2^n times a Taylor series. Below e^-60 it gives 0, which keeps slow denormals out.
inline Floats exponential(Floats x) {
    Floats bounded = x < -60.f ? splat(-60.f) : x;
    Ints n = __builtin_convertvector(bounded * 1.44269504f - 0.5f, Ints);
    Floats r = bounded - __builtin_convertvector(n, Floats) * 0.69314718f;
    Floats series = 1.f + r * (1.f + r * (.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    return x < -60.f ? Floats{} : series * (Floats)((n + 127) << 23);
}

// Replaces a padded row by exp(row - its maximum). Returns the log of the sum of exp(row), and the new row's sum.
struct Exponentiated { float log_sum, total; };
inline Exponentiated exponentiate(float* row, Int padded) {
    Floats most = splat(LOWEST), total = {};
    for (Int i = 0; i < padded; i += LANES) most = larger(most, load(row + i));
    float peak = largest(most);
    for (Int i = 0; i < padded; i += LANES) {
        Floats value = exponential(load(row + i) - peak);
        store(row + i, value);
        total += value;
    }
    return {peak + std::log(sum(total)), sum(total)};
}

// A dropout mask is a hash of the seed and the element's position, so the backward pass needs no stored mask.
struct Dropout {
    uint32_t seed, threshold;
    float scale;
    Dropout(double rate, Int seed) : seed(seed), threshold(uint32_t(rate * 4294967296.0)), scale(1 / (1 - rate)) {}

    Floats apply(Floats value, Int position) const {
        if (!threshold) return value;
        Words hash = ((Words)LANE + uint32_t(position)) * 0x9e3779b1u + seed;
        hash = (hash ^ (hash >> 16)) * 0x85ebca6bu;
        hash = (hash ^ (hash >> 13)) * 0xc2b2ae35u;
        return hash >= threshold ? value * scale : Floats{};
    }
};

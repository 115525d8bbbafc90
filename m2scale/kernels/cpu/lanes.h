// Sixteen floats at a time, in GCC's and Clang's portable vector types.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

using Int = int64_t;
constexpr Int LANES = 16;
constexpr float LOWEST = -1e30f;
typedef float Floats __attribute__((vector_size(64)));
typedef int32_t Ints __attribute__((vector_size(64)));
typedef uint32_t Words __attribute__((vector_size(64)));
typedef uint16_t Halves __attribute__((vector_size(32)));
struct BFloat { uint16_t bits; };
constexpr Ints LANE = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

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

template <class Combine> float reduce(Floats v, Combine combine) {
    v = combine(v, __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7));
    v = combine(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11));
    v = combine(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13));
    v = combine(v, __builtin_shufflevector(v, v, 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14));
    return v[0];
}

inline float sum(Floats v) { return reduce(v, [](Floats a, Floats b) { return a + b; }); }
inline float largest(Floats v) { return reduce(v, larger); }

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

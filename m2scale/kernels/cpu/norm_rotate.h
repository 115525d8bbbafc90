// RMS normalisation and rotary positions for each head of the queries and keys, in one pass over their projection.
#pragma once
#include "lanes.h"

constexpr float QK_NORM_EPSILON = 1e-5f;

// Multiplies each pair of lanes, as a complex number, by its (cosine, sine). A Direction of -1 turns them back.
template <int Direction, int... Lane> Floats rotate(Floats value, Floats rotation, Lanes<Lane...>) {
    Floats cosines = __builtin_shufflevector(rotation, rotation, (Lane & ~1)...);
    Floats sines = __builtin_shufflevector(rotation, rotation, (Lane | 1)...);
    Floats partners = __builtin_shufflevector(value, value, (Lane ^ 1)...);
    return value * cosines + partners * sines * Floats{float(Lane % 2 ? Direction : -Direction)...};
}

// Returns what the head was multiplied by.
template <class T> inline float norm_rotate_head(const T* from, T* to, Int width, float gain, const float* rotation) {
    Floats squares = {};
    for (Int i = 0; i < width; i += LANES) squares += load(from + i) * load(from + i);
    float scale = gain ? gain / std::sqrt(sum(squares) / width + QK_NORM_EPSILON) : 1;
    for (Int i = 0; i < width; i += LANES) {
        Floats value = load(from + i);
        store(to + i, (rotation ? rotate<1>(value, load(rotation + i), EACH_LANE) : value) * scale);
    }
    return scale;
}

// The first `columns` of each row are heads, and the others are copied. A gain of 0 leaves out the normalisation.
struct NormRotate {
    const float* rotations;  // [period, head_width], or null; row r takes rotations[r % period]
    Int period, rows, width, columns, head_width;
    float gain;

    const float* rotation_of(Int row) const { return rotations ? rotations + row % period * head_width : nullptr; }
};

// `scales` is [rows, heads]: what each head was multiplied by. It is kept for the backward pass, if given.
template <class T> void norm_rotate(const void* x, Int stride, void* out, float* scales, NormRotate call) {
    Int head_width = call.head_width, heads = call.columns / head_width;
#pragma omp parallel for
    for (Int r = 0; r < call.rows; r++) {
        const T* from = (const T*)x + r * stride;
        T* to = (T*)out + r * call.width;
        const float* rotation = call.rotation_of(r);
        for (Int h = 0; h < heads; h++, from += head_width, to += head_width) {
            float scale = norm_rotate_head(from, to, head_width, call.gain, rotation);
            if (scales) scales[r * heads + h] = scale;
        }
        std::copy_n(from, call.width - call.columns, to);
    }
}

// A rotation keeps dot products, so the output serves in place of the input, which need not be kept.
template <class T>
void norm_rotate_backward(const void* grad, const void* out, const float* scales, void* grad_x, NormRotate call) {
    Int head_width = call.head_width, heads = call.columns / head_width;
    float inverse_square = call.gain ? 1 / (head_width * call.gain * call.gain) : 0;  // of a normalised head's length
#pragma omp parallel for
    for (Int r = 0; r < call.rows; r++) {
        const T *g = (const T*)grad + r * call.width, *y = (const T*)out + r * call.width;
        T* to = (T*)grad_x + r * call.width;
        const float* rotation = call.rotation_of(r);
        for (Int h = 0; h < heads; h++, g += head_width, y += head_width, to += head_width) {
            Floats along = {};
            for (Int i = 0; i < head_width; i += LANES) along += load(g + i) * load(y + i);
            float slope = sum(along) * inverse_square;
            for (Int i = 0; i < head_width; i += LANES) {
                Floats value = (load(g + i) - load(y + i) * slope) * scales[r * heads + h];
                store(to + i, rotation ? rotate<-1>(value, load(rotation + i), EACH_LANE) : value);
            }
        }
        std::copy_n(g, call.width - call.columns, to);
    }
}

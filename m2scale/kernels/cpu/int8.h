// A linear layer on 8-bit integers. Each input row has its own scale, so no row depends on its neighbours.
#pragma once
#include "lanes.h"

#ifdef __AVX512VNNI__
#include <immintrin.h>
constexpr bool HAS_INT8 = true;
inline Ints add_products(Ints total, int32_t four_inputs, Ints weights) {
    return (Ints)_mm512_dpbusd_epi32((__m512i)total, _mm512_set1_epi32(four_inputs), (__m512i)weights);
}
#else
constexpr bool HAS_INT8 = false;
inline Ints add_products(Ints total, int32_t, Ints) { return total; }  // never called
#endif

constexpr Int TILE_ROWS = 6, TILE_VECTORS = 4, PANEL = TILE_VECTORS * LANES, ROW_BLOCK = 8 * TILE_ROWS;

// The instruction takes unsigned inputs, so they are stored plus 128. Returns the row's scale.
inline float quantize(const float* row, Int width, int32_t* out) {
    typedef uint8_t Bytes __attribute__((vector_size(LANES)));
    Floats most = splat(1e-20f);
    for (Int i = 0; i < width; i += LANES) most = larger(most, larger(load(row + i), -load(row + i)));
    float scale = largest(most) / 127, inverse = 1 / scale;
    for (Int i = 0; i < width; i += LANES) {
        Bytes bytes = __builtin_convertvector(__builtin_convertvector(load(row + i) * inverse + 128.5f, Ints), Bytes);
        std::memcpy(out + i / 4, &bytes, sizeof bytes);
    }
    return scale;
}

// `weights` is [outputs / PANEL, inputs / 4, PANEL, 4] bytes, and `offsets` is 128 × each output's sum of weights.
inline void int8_linear(const float* x, const Ints* weights, const Ints* offsets, const float* scales, const float* bias,
                        float* out, Int rows, Int inputs, Int outputs) {
    Int groups = inputs / 4;
#pragma omp parallel
    {
        std::vector<int32_t> quantized(ROW_BLOCK * groups);
        float row_scales[ROW_BLOCK];
#pragma omp for
        for (Int first = 0; first < rows; first += ROW_BLOCK) {
            Int count = std::min(ROW_BLOCK, rows - first);
            for (Int r = 0; r < count; r++) row_scales[r] = quantize(x + (first + r) * inputs, inputs, &quantized[r * groups]);
            for (Int column = 0; column < outputs; column += PANEL)
                for (Int top = 0; top < count; top += TILE_ROWS) {
                    const Ints* panel = weights + column / LANES * groups;
                    const int32_t* tile = &quantized[top * groups];
                    Ints totals[TILE_ROWS][TILE_VECTORS] = {};
                    for (Int g = 0; g < groups; g++)
#pragma GCC unroll 6
                        for (Int r = 0; r < TILE_ROWS; r++)
#pragma GCC unroll 4
                            for (Int v = 0; v < TILE_VECTORS; v++)
                                totals[r][v] = add_products(totals[r][v], tile[r * groups + g], panel[g * TILE_VECTORS + v]);
#pragma GCC unroll 6
                    for (Int r = 0; r < TILE_ROWS; r++)
#pragma GCC unroll 4
                        for (Int v = 0; v < TILE_VECTORS; v++) {
                            if (top + r >= count) continue;
                            Int at = column + v * LANES;
                            Floats total = __builtin_convertvector(totals[r][v] - offsets[at / LANES], Floats);
                            store(out + (first + top + r) * outputs + at,
                                  total * row_scales[top + r] * load(scales + at) + load(bias + at));
                        }
                }
        }
    }
}

// Linear layers over prepacked fp32 or int8 weights, made for few rows.
// Each output is summed in one fixed order, so a row's result depends neither on the other rows nor on the threads.
#pragma once
#include "threads.h"

// Assembly, since <immintrin.h> takes longer to compile than all of these kernels.
#if defined(__AVX512VNNI__) || (defined(__AVXVNNI__) && !defined(__AVX512F__))
constexpr bool HAS_INT8 = true, HAS_VNNI = true;
inline Ints add_four_products(Ints total, Ints inputs, Ints weights) {
#ifdef __AVX512VNNI__
    asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(inputs), "v"(weights));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(inputs), "x"(weights));
#endif
    return total;
}

// Each lane gains the products of its eight unsigned input bytes and eight signed weight bytes.
inline Ints add_products(Ints total, Ints inputs, Ints weights, Ints more_inputs, Ints more_weights) {
    return add_four_products(add_four_products(total, inputs, weights), more_inputs, more_weights);
}
#elif defined(__AVX512BW__) || (defined(__AVX2__) && !defined(__AVX512F__))
constexpr bool HAS_INT8 = true, HAS_VNNI = false;
// Four products at a time are summed in 16 bits. `int8_scale` keeps that sum from overflowing.
inline Ints add_products(Ints total, Ints inputs, Ints weights, Ints more_inputs, Ints more_weights) {
    Ints sums, more_sums, ones = Ints{} + 0x10001;
    asm("vpmaddubsw %2, %1, %0" : "=v"(sums) : "v"(inputs), "v"(weights));
    asm("vpmaddubsw %2, %1, %0" : "=v"(more_sums) : "v"(more_inputs), "v"(more_weights));
    asm("vpaddw %2, %1, %1\n\tvpmaddwd %3, %1, %1\n\tvpaddd %1, %0, %0" : "+v"(total), "+&v"(sums) : "v"(more_sums), "v"(ones));
    return total;
}
#else
constexpr bool HAS_INT8 = false, HAS_VNNI = false;
inline Ints add_products(Ints total, Ints, Ints, Ints, Ints) { return total; }  // never called
#endif

// A tile of outputs fills the registers. The weights of its columns are a panel, and lie together.
constexpr Int TILE_VECTORS = LANES == 16 ? 4 : 2, PANEL = TILE_VECTORS * LANES;
constexpr Int FP32_TILE_ROWS = 6, INT8_TILE_ROWS = HAS_VNNI && LANES == 16 ? 4 : 3;
constexpr Int ROW_BLOCK = 96;  // rows that go through a layer together: enough to hide the loading of its weights

// Python allocates the arrays, for outputs that are rounded up to whole panels.
struct Linear {
    void* panels;   // [panels, inputs, PANEL] floats, or [panels, words, PANEL] words of four weights
    float* bias;    // LOWEST beyond the outputs
    float* scales;  // of each output's integer weights; null in fp32
    float* sums;    // of each output's weights, as rounded
    Int inputs, outputs;

    Int words() const { return parts_of(inputs, 4 * LANES) * LANES; }
    Int steps() const { return scales ? words() : inputs; }  // in a panel, each of TILE_VECTORS vectors
    Int work(Int rows) const { return (rows + 4) * steps() * outputs; }  // loading the weights costs about four rows
};

// The input that a byte of a word stands for. In this order, `quantize` needs no shuffles.
constexpr Int input_of(Int word, Int byte) { return word / LANES * 4 * LANES + byte * LANES + word % LANES; }

// The step between one output's integer weights. Without VNNI, the positive weights among four that are summed
// together may total 128 after rounding, and so may the negative ones: 128 × 255 still fits in 16 bits.
inline float int8_scale(const float* weights, Int words) {
    Floats most = splat(1e-20f);
    for (const float* at = weights; at < weights + 4 * words; at += 2 * LANES) {
        Floats a = load(at), b = load(at + LANES), zero = {};
        if (HAS_VNNI) most = larger(most, larger(larger(a, -a), larger(b, -b)));
        else for (float sign : {1.f, -1.f}) {
            Floats pairs = larger(sign * a, zero) + larger(sign * b, zero);
            most = larger(most, pairs + swapped<1>(pairs, EACH_LANE));
        }
    }
    return largest(most) / (HAS_VNNI ? 127 : 126);
}

// Fills `layer` from weights [outputs, inputs].
inline void pack(const Linear& layer, const float* weights, const float* bias, Int threads) {
    Int inputs = layer.inputs, steps = layer.steps();
    in_shares(threads_for(layer.work(0), threads), parts_of(layer.outputs, PANEL), [&](Int first, Int end, Int) {
        Scratch<float> padded;
        float* row = padded.fit(4 * layer.words());
        for (Int output = first * PANEL; output < end * PANEL; output++) {
            bool is_real = output < layer.outputs;
            std::memset(row, 0, 4 * layer.words() * sizeof(float));
            if (is_real) std::memcpy(row, weights + output * inputs, inputs * sizeof(float));
            layer.bias[output] = is_real ? bias[output] : LOWEST;
            Int column = output / PANEL * PANEL * steps + output % PANEL;
            if (!layer.scales) {
                for (Int i = 0; i < inputs; i++) ((float*)layer.panels)[column + i * PANEL] = row[i];
                continue;
            }
            float scale = layer.scales[output] = int8_scale(row, steps), inverse = 1 / scale;
            Int total = 0;
            for (Int word = 0; word < steps; word++)
                for (Int byte = 0; byte < 4; byte++) {
                    int rounded = std::rint(row[input_of(word, byte)] * inverse);
                    ((int8_t*)layer.panels)[4 * (column + word * PANEL) + byte] = rounded;
                    total += rounded;
                }
            layer.sums[output] = total * scale;
        }
    });
}

// An input is low + scale × its byte. Each row has its own range, and a ReLU's output gets all eight bits.
struct Range { float low, scale; };

inline Range quantize(const float* row, Int width, int32_t* words) {
    Floats most = load(row), most_negated = -most;
    for (Int i = LANES; i < width; i += LANES) most = larger(most, load(row + i)), most_negated = larger(most_negated, -load(row + i));
    float low = -largest(most_negated), scale = std::max(largest(most) - low, 1e-20f) / 255, inverse = 1 / scale;
    for (Int word = 0; 4 * word < width; word += LANES) {
        Ints bytes = {};
#pragma GCC unroll 4
        for (Int byte = 0; byte < 4; byte++)
            if (Int i = 4 * word + byte * LANES; i < width)
                bytes |= __builtin_convertvector((load(row + i) - low) * inverse + 0.5f, Ints) << 8 * byte;
        std::memcpy(words + word, &bytes, sizeof bytes);
    }
    return {low, scale};
}

// One panel's turn. While it runs, the next panel is fetched from memory, `ahead_step` bytes for each step.
struct Panel {
    const Linear& layer;
    Int column, steps;
    const void* weights;
    Int ahead_step;
    float floor;  // outputs are raised to this: 0 for a ReLU
};

template <Int M, bool Int8>
[[gnu::noinline]] void tile(const Panel& panel, const void* x, const Range* ranges, const char* ahead, float* out, Int stride) {
    using Vector = std::conditional_t<Int8, Ints, Floats>;
    Vector totals[M][TILE_VECTORS] = {};
    auto* w = (const Vector*)panel.weights;
    auto* row = (const std::conditional_t<Int8, int32_t, float>*)x;
    Int steps = panel.steps, ahead_step = panel.ahead_step;
    for (auto* end = row + steps; row < end; row += 1 + Int8, w += (1 + Int8) * TILE_VECTORS, ahead += (1 + Int8) * ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 6
        for (Int r = 0; r < M; r++)
#pragma GCC unroll 4
            for (Int v = 0; v < TILE_VECTORS; v++)
                if constexpr (Int8)
                    totals[r][v] = add_products(totals[r][v], Ints{} + row[r * steps], w[v], Ints{} + row[r * steps + 1], w[TILE_VECTORS + v]);
                else totals[r][v] += row[r * steps] * w[v];
    }
    Floats floor = splat(panel.floor);
#pragma GCC unroll 4
    for (Int v = 0; v < TILE_VECTORS; v++) {
        Int column = panel.column + v * LANES;
        Floats bias = load(panel.layer.bias + column), scales, sums;
        if (Int8) scales = load(panel.layer.scales + column), sums = load(panel.layer.sums + column);
#pragma GCC unroll 6
        for (Int r = 0; r < M; r++) {
            Floats value = __builtin_convertvector(totals[r][v], Floats);
            value = Int8 ? value * (scales * ranges[r].scale) + (sums * ranges[r].low + bias) : value + bias;
            store(out + r * stride + v * LANES, larger(floor, value));
        }
    }
}

constexpr decltype(&tile<1, false>) TILES[2][FP32_TILE_ROWS] = {
    {tile<1, false>, tile<2, false>, tile<3, false>, tile<4, false>, tile<5, false>, tile<6, false>},
    {tile<1, true>, tile<2, true>, tile<3, true>, tile<INT8_TILE_ROWS, true>}};

// Rows of inputs, in the form that a layer multiplies.
class Operand {
    Scratch<int32_t> words;
    Scratch<Range> ranges;
    const void* data;
    Int rows;

  public:
    [[gnu::noinline]] void read(const Linear& layer, const float* x, Int count, Int threads) {
        data = x, rows = count;
        if (!layer.scales) return;
        data = words.fit(rows * layer.words()), ranges.fit(rows);
        in_shares(threads_for(4 * rows * layer.inputs, threads), rows, [&](Int first, Int end, Int) {
            for (Int r = first; r < end; r++) ranges.data[r] = quantize(x + r * layer.inputs, layer.inputs, words.data + r * layer.words());
        });
    }

    // Writes the outputs from `first`, which starts a panel, to `end`. `out` is where output `first` of row 0 goes.
    [[gnu::noinline]] void multiply(const Linear& layer, Int first, Int end, float floor, float* out, Int stride) const {
        bool in_int8 = layer.scales;
        Int steps = layer.steps(), height = in_int8 ? INT8_TILE_ROWS : FP32_TILE_ROWS, bytes = 4 * steps * PANEL;
        Int ahead_step = parts_of(4 * PANEL, parts_of(std::max<Int>(rows, 1), height));
        for (Int column = first; column < end; column += PANEL, out += PANEL) {
            const char *weights = (const char*)layer.panels + column / PANEL * bytes, *ahead = weights + bytes;
            Panel panel{layer, column, steps, weights, ahead_step, floor};
            for (Int r = 0; r < rows; r += height, ahead += steps * ahead_step) {
                Int count = std::min(height, rows - r);
                bool is_whole = column + PANEL <= end;
                float spare[FP32_TILE_ROWS * PANEL], *to = out + r * stride;
                TILES[in_int8][count - 1](panel, (const char*)data + 4 * r * steps, in_int8 ? ranges.data + r : nullptr, ahead,
                                          is_whole ? to : spare, is_whole ? stride : PANEL);
                for (Int i = 0; !is_whole && i < count; i++) std::memcpy(to + i * stride, spare + i * PANEL, 4 * (end - column));
            }
        }
    }

    // out[rows, outputs] = max(floor, layer(x)). The threads share the outputs.
    [[gnu::noinline]] void apply(const Linear& layer, const float* x, Int count, float* out, Int stride, Int threads,
                                 float floor = -INFINITY) {
        read(layer, x, count, threads);
        in_shares(threads_for(layer.work(rows), threads), parts_of(layer.outputs, PANEL), [&](Int first, Int end, Int) {
            multiply(layer, first * PANEL, std::min(end * PANEL, layer.outputs), floor, out + first * PANEL, stride);
        });
    }
};

// How many threads should each take rows of their own. With too few rows for that, all share each layer's outputs.
inline Int workers_for(Int rows, Int threads) { return rows >= threads * ROW_BLOCK / 4 ? threads : 1; }

inline void linear(const Linear& layer, const float* x, Int rows, float* out, Int threads) {
    Int workers = workers_for(rows, threads);
    in_shares(workers, rows, [&](Int first, Int end, Int) {
        Operand operand;
        for (Int r = first; r < end; r += ROW_BLOCK)
            operand.apply(layer, x + r * layer.inputs, std::min(ROW_BLOCK, end - r), out + r * layer.outputs, layer.outputs, threads / workers);
    });
}

// A stack of Transformer sublayers at inference: an encoder, a bridge, or one step of a decoder.
#pragma once
#include "gemm.h"
#include "norm_rotate.h"

struct Norm { const float *weight, *bias; };

enum Kind : Int { SELF_ATTENTION, CROSS_ATTENTION, RELU, GELU, SWISH };  // the last three are feed-forward blocks

struct Sublayer {
    Kind kind;
    Linear input, output, key_value;  // only cross-attention has the last
    Norm norm;
};

struct Stack {
    const Sublayer* sublayers;
    Int count, depth, width, head_width, pre_norm;  // `depth` counts layers
    double qk_gain;
    const float* rotations;  // [positions, head_width], or null
};

// What a query attends to. Each row holds [key | value] for one layer after another.
struct Keys {
    float* const* rows;
    Int count;
};

// A row of states. Its own keys and values are written to `key_values`, which is among `own`.
struct Token {
    Int position;
    float* key_values;
    Keys own, memory;
};

// out = layer_norm(x + update), where `update` may be null.
[[gnu::noinline]] inline void layer_norm(const float* x, const float* update, Norm norm, Int width, float* out) {
    Floats total = {}, squares = {};
    for (Int i = 0; i < width; i += LANES) {
        Floats value = update ? load(x + i) + load(update + i) : load(x + i);
        store(out + i, value);
        total += value;
    }
    float mean = sum(total) / width;
    for (Int i = 0; i < width; i += LANES) squares += (load(out + i) - mean) * (load(out + i) - mean);
    float scale = 1 / std::sqrt(sum(squares) / width + 1e-5f);
    for (Int i = 0; i < width; i += LANES) store(out + i, (load(out + i) - mean) * scale * load(norm.weight + i) + load(norm.bias + i));
}

// The normal distribution's tail is from Abramowitz and Stegun, 7.1.26, and is right to 1e-7.
inline Floats gelu(Floats x) {
    Floats t = 1.f / (1.f + 0.3275911f * 0.70710678f * larger(x, -x));
    Floats series = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    Floats tail = 0.5f * series * exponential(-0.5f * x * x);
    return x * (x > 0.f ? 1.f - tail : tail);
}

inline Floats swish(Floats x) {
    Floats small = exponential(-larger(x, -x));
    return x * (x > 0.f ? splat(1) : small) / (1.f + small);
}

// Lane j of the result is the sum of vectors[j]. Each round halves the number of vectors.
template <int Distance = 1, int... Lane> inline Floats sums(Floats (&vectors)[LANES], Lanes<Lane...> lanes) {
    if constexpr (Distance == LANES) return vectors[0];
    else {
#pragma GCC unroll 8
        for (int j = 0; j < LANES; j += 2 * Distance) {
            Floats a = vectors[j], b = vectors[j + Distance];
            vectors[j] = __builtin_shufflevector(a, b, (Lane & Distance ? LANES + Lane : Lane)...) +
                         __builtin_shufflevector(a, b, (Lane & Distance ? LANES + Lane - Distance : Lane + Distance)...);
        }
        return sums<2 * Distance>(vectors, lanes);
    }
}

template <Int Vectors> inline void mix_values(Keys keys, Int offset, const float* weights, float share, float* out) {
    Floats totals[Vectors] = {};
    for (Int j = 0; j < keys.count; j++)
#pragma GCC unroll 4
        for (Int v = 0; v < Vectors; v++) totals[v] += weights[j] * load(keys.rows[j] + offset + v * LANES);
#pragma GCC unroll 4
    for (Int v = 0; v < Vectors; v++) store(out + v * LANES, totals[v] * share);
}

// One query over the keys at `offset` in their rows.
inline void attend_one(const float* q, Keys keys, Int offset, Int width, Int head_width, Scratch<float>& scratch, float* out) {
    Int padded = round_up(keys.count);
    float *weights = scratch.fit(padded * (width / head_width)), scale = 1 / std::sqrt(float(head_width));
    for (Int first = 0; first < keys.count; first += LANES) {
        const float* key[LANES];
#pragma GCC unroll 16
        for (Int j = 0; j < LANES; j++) key[j] = keys.rows[std::min(first + j, keys.count - 1)] + offset;
        float* to = weights + first;
        for (Int head = 0; head < width; head += head_width, to += padded) {
            Floats totals[LANES] = {};
            for (Int i = head; i < head + head_width; i += LANES)
#pragma GCC unroll 16
                for (Int j = 0; j < LANES; j++) totals[j] += load(q + i) * load(key[j] + i);
            store(to, LANE < int32_t(keys.count - first) ? sums(totals, EACH_LANE) * scale : splat(LOWEST));
        }
    }
    for (Int head = 0; head < width; head += head_width, weights += padded) {
        float share = 1 / exponentiate(weights, padded).total;
        Int i = head, end = head + head_width;
        for (; i + 4 * LANES <= end; i += 4 * LANES) mix_values<4>(keys, offset + width + i, weights, share, out + i);
        for (; i < end; i += LANES) mix_values<1>(keys, offset + width + i, weights, share, out + i);
    }
}

// Runs rows through a stack, with one worker's scratch space.
class Pass {
    const Stack& stack;
    Int threads;
    Operand operand;
    Scratch<float> inner, mixed, update;

    template <class Body> void each_row(Int rows, Int work_per_value, Body body) {
        in_shares(threads_for(rows * stack.width * work_per_value, threads), rows, [&](Int first, Int end, Int) {
            for (Int r = first; r < end; r++) body(r);
        });
    }

    // Normalises and rotates the queries in place, and stores the keys and values.
    void store_keys(const Token* tokens, Int rows, Int offset) {
        Int width = stack.width, head_width = stack.head_width;
        each_row(rows, 16, [&](Int r) {
            float* q = inner.data + r * 3 * width;
            const float* rotation = stack.rotations ? stack.rotations + tokens[r].position * head_width : nullptr;
            for (Int i = 0; (rotation || stack.qk_gain) && i < 2 * width; i += head_width)
                norm_rotate_head(q + i, q + i, head_width, stack.qk_gain, rotation);
            std::memcpy(tokens[r].key_values + offset, q + width, 2 * width * sizeof(float));
        });
    }

    void attend(const Token* tokens, Int rows, Keys Token::*keys, Int offset, Int stride) {
        in_shares(threads_for(rows * stack.width * 8 * (tokens->*keys).count, threads), rows, [&](Int first, Int end, Int) {
            Scratch<float> weights;
            for (Int r = first; r < end; r++)
                attend_one(inner.data + r * stride, tokens[r].*keys, offset, stack.width, stack.head_width, weights, mixed.data + r * stack.width);
        });
    }

  public:
    Pass(const Stack& stack, Int threads) : stack(stack), threads(threads) {}

    Int key_value_floats() const { return stack.depth * 2 * stack.width; }

    // Each cross-attention's keys and values: out[rows, key_value_floats()].
    [[gnu::noinline]] void project_memory(const float* memory, Int rows, float* out) {
        for (const Sublayer* each = stack.sublayers; each < stack.sublayers + stack.count; each++)
            if (each->kind == CROSS_ATTENTION) {
                operand.apply(each->key_value, memory, rows, out, key_value_floats(), threads);
                out += 2 * stack.width;
            }
    }

    // Updates x[rows, width]. Without `keeps_keys`, each self-attention overwrites the keys of the one before.
    [[gnu::noinline]] void run(float* x, const Token* tokens, Int rows, bool keeps_keys) {
        Int width = stack.width, own = 0, memory = 0;
        mixed.fit(rows * width), update.fit(rows * width);
        for (const Sublayer* each = stack.sublayers; each < stack.sublayers + stack.count; each++) {
            Kind kind = each->kind;
            Int wide = each->input.outputs;
            if (stack.pre_norm) each_row(rows, 8, [&](Int r) { layer_norm(x + r * width, nullptr, each->norm, width, mixed.data + r * width); });
            operand.apply(each->input, stack.pre_norm ? mixed.data : x, rows, inner.fit(rows * wide), wide, threads, kind == RELU ? 0 : -INFINITY);
            if (kind == SELF_ATTENTION) {
                store_keys(tokens, rows, own);
                attend(tokens, rows, &Token::own, own, wide);
                own += keeps_keys * 2 * width;
            } else if (kind == CROSS_ATTENTION) {
                attend(tokens, rows, &Token::memory, memory, wide);
                memory += 2 * width;
            } else if (kind != RELU)
                each_row(rows, 64, [&](Int r) {
                    for (float* at = inner.data + r * wide; at < inner.data + (r + 1) * wide; at += LANES)
                        store(at, kind == GELU ? gelu(load(at)) : swish(load(at)));
                });
            operand.apply(each->output, kind < RELU ? mixed.data : inner.data, rows, update.data, width, threads);
            each_row(rows, 8, [&](Int r) {
                float *row = x + r * width, *change = update.data + r * width;
                if (!stack.pre_norm) return layer_norm(row, change, each->norm, width, row);
                for (Int i = 0; i < width; i += LANES) store(row + i, load(row + i) + load(change + i));
            });
        }
    }
};

// Sentences that lie back to back: sentence s has the rows from edges[s] to edges[s + 1].
struct Packed {
    float* states;
    const Int* edges;
};

// Runs whole sentences through an encoder, or with a `memory` through a bridge, in place. A block of sentences goes
// through all the layers while it is in the cache.
inline void encode(const Stack& stack, Packed text, Packed memory, Int sentences, Int threads) {
    Int workers = sentences < threads ? 1 : workers_for(text.edges[sentences] - text.edges[0], threads), width = stack.width;
    in_shares(workers, sentences, [&](Int first, Int last, Int) {
        Pass pass(stack, threads / workers);
        Scratch<Token> tokens;
        Scratch<float> key_values;
        Scratch<float*> key_rows;
        const Int* key_edges = memory.states ? memory.edges : text.edges;
        Int stride = memory.states ? pass.key_value_floats() : 2 * width;
        for (Int end = first; first < last; first = end) {
            while (end < last && text.edges[end] - text.edges[first] < ROW_BLOCK) end++;
            Int rows = text.edges[end] - text.edges[first], keys = key_edges[end] - key_edges[first];
            key_values.fit(keys * stride), key_rows.fit(keys);
            for (Int j = 0; j < keys; j++) key_rows.data[j] = key_values.data + j * stride;
            Token* token = tokens.fit(rows);
            for (Int s = first; s < end; s++) {
                Keys own{key_rows.data + key_edges[s] - key_edges[first], key_edges[s + 1] - key_edges[s]};
                for (Int position = 0; position < text.edges[s + 1] - text.edges[s]; position++)
                    *token++ = {position, memory.states ? nullptr : own.rows[position], own, own};
            }
            if (memory.states) pass.project_memory(memory.states + key_edges[first] * width, keys, key_values.data);
            pass.run(text.states + text.edges[first] * width, tokens.data, rows, false);
        }
    });
}

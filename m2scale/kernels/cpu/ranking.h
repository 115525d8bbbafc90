// The output projection, log-softmax and top-k in one pass. The logits exist only in chunks that fit in the cache.
#pragma once
#include "gemm.h"

constexpr Int END = 2;                  // as in data/vocabulary.py
constexpr float IMPOSSIBLE = -30000.f;  // as in search/stepper.py

struct Choice {
    float log_prob;
    int32_t token;
};

struct Ban { Int row, token; };

// Puts a choice among the k best, after any that equal it.
inline void insert(Choice* best, Int k, Choice choice) {
    if (!(choice.log_prob > best[k - 1].log_prob)) return;
    Int place = k - 1;
    for (; place > 0 && best[place - 1].log_prob < choice.log_prob; place--) best[place] = best[place - 1];
    best[place] = choice;
}

// 2^x for x <= 0, right to 3e-7, in half the instructions of `exponential`.
inline Floats power_of_two(Floats x) {
    constexpr float ROUNDER = 0x1.8p23f;  // a sum with it has the nearest integer in its lowest bits
    x = larger(splat(-100), x);
    Floats rounded = x + ROUNDER, r = x - (rounded - ROUNDER);
    Floats series = 1.f + r * (0.693146856f + r * (0.240222379f + r * (0.0555089306f + r * (0.00967170723f + r * 0.00132186773f))));
    return (Floats)((Words)series + ((Words)rounded << 23));
}

// Adds a chunk of logits, which starts at token `first`, to the k best. Returns the log of the sum of their exponentials.
inline float scan(const float* logits, Int count, Int first, Choice* best, Int k) {
    constexpr Int GROUP = 2 * LANES;
    Floats most = splat(LOWEST), total = {};
    for (Int i = 0; i < count; i += GROUP) most = larger(most, larger(load(logits + i), load(logits + i + LANES)));
    float peak = largest(most), needed = peak;
#pragma GCC unroll 2
    for (Int i = 0; i < count; i += LANES) total += power_of_two((load(logits + i) - peak) * 1.44269504f);
    if (peak > best[k - 1].log_prob) {
        // Nothing below the k-th largest of the lanes' maxima can be among the best.
        for (Int i = 1; i < k && needed > LOWEST; i++) needed = largest(most = most < needed ? most : splat(LOWEST));
        needed = std::max(needed, best[k - 1].log_prob);
        for (Int i = 0; i < count; i += GROUP)
            if (largest(larger(load(logits + i), load(logits + i + LANES))) >= needed)
                for (Int j = i; j < i + GROUP; j++)
                    if (logits[j] >= needed) insert(best, k, {logits[j], int32_t(first + j)});
    }
    return peak + std::log(sum(total));
}

class Ranking {
    static constexpr Int CHUNK = 512, STRIDE = CHUNK + 16;  // a stride of 512 would crowd a few sets of the cache
    const Linear& layer;
    Int k, threads;
    Operand operand;
    Scratch<float> logits, log_sums, ends;
    Scratch<Choice> choices;

  public:
    Ranking(const Linear& layer, Int k, Int threads) : layer(layer), k(k), threads(threads) {}

    const Choice* best(Int row) const { return choices.data + row * k; }  // the k likeliest, best first
    float end_log_prob(Int row) const { return ends.data[row]; }

    [[gnu::noinline]] void run(const float* states, Int rows, const Ban* bans, Int ban_count) {
        Int columns = parts_of(layer.outputs, PANEL) * PANEL, chunks = parts_of(columns, CHUNK), padded = round_up(chunks);
        Int shares = threads_for(layer.work(rows), threads);
        operand.read(layer, states, rows, threads);
        logits.fit(shares * rows * STRIDE), choices.fit(shares * rows * k), log_sums.fit(rows * padded), ends.fit(rows);
        in_shares(shares, chunks, [&](Int first, Int end, Int share) {
            float* chunk = logits.data + share * rows * STRIDE;
            Choice* own = choices.data + share * rows * k;
            for (Int i = 0; i < rows * k; i++) own[i] = {LOWEST, 0};
            for (Int number = first; number < end; number++) {
                Int column = number * CHUNK, count = std::min(CHUNK, columns - column);
                operand.multiply(layer, column, column + count, -INFINITY, chunk, STRIDE);
                for (const Ban* ban = bans; ban < bans + ban_count; ban++)
                    if (ban->token / CHUNK == number) chunk[ban->row * STRIDE + ban->token % CHUNK] = IMPOSSIBLE;
                for (Int r = 0; r < rows; r++) {
                    if (number == 0) ends.data[r] = chunk[r * STRIDE + END];
                    log_sums.data[r * padded + number] = scan(chunk + r * STRIDE, count, column, own + r * k, k);
                }
            }
        });
        for (Int r = 0; r < rows; r++) {
            Choice* merged = choices.data + r * k;
            for (Int share = 1; share < shares; share++)
                for (Int i = 0; i < k; i++) insert(merged, k, merged[share * rows * k + i]);
            float* parts = log_sums.data + r * padded;
            for (Int i = chunks; i < padded; i++) parts[i] = LOWEST;
            float log_sum = exponentiate(parts, padded).log_sum;
            for (Int i = 0; i < k; i++) merged[i].log_prob -= log_sum;
            ends.data[r] -= log_sum;
        }
    }
};

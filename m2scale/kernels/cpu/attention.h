// Attention over packed sentences. One head of one sentence is small enough to stay in the first-level cache.
#pragma once
#include "lanes.h"

// Rows of queries, keys or values, which may be columns of a wider matrix.
template <class T> struct Rows {
    T* data;
    Int stride;
    T* operator[](Int row) const { return data + row * stride; }
    Rows at(Int row, Int column) const { return {data + row * stride + column, stride}; }
};

// c[m, n] = a[m, k] b[k, n], where a[i, j] is a[i * down + j * across] and n is a multiple of LANES.
template <Int M, class B, class C> void product_rows(const float* a, Int down, Int across, Rows<B> b, Rows<C> c, Int k, Int n) {
    for (Int column = 0; column < n; column += LANES) {
        Floats totals[M] = {};
        for (Int j = 0; j < k; j++) {
            Floats row = load(b[j] + column);
            for (Int i = 0; i < M; i++) totals[i] += a[i * down + j * across] * row;
        }
        for (Int i = 0; i < M; i++) store(c[i] + column, totals[i]);
    }
}

template <class B, class C> void product(const float* a, Int down, Int across, Rows<B> b, Rows<C> c, Int m, Int k, Int n) {
    Int i = 0;
    for (; i + 8 <= m; i += 8) product_rows<8>(a + i * down, down, across, b, c.at(i, 0), k, n);
    for (; i + 4 <= m; i += 4) product_rows<4>(a + i * down, down, across, b, c.at(i, 0), k, n);
    for (; i + 2 <= m; i += 2) product_rows<2>(a + i * down, down, across, b, c.at(i, 0), k, n);
    for (; i < m; i++) product_rows<1>(a + i * down, down, across, b, c.at(i, 0), k, n);
}

template <int First, int... Lane> Floats interleave(Floats a, Floats b, Lanes<Lane...>) {
    return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * LANES)...);
}

// log2(LANES) rounds of interleaving transpose a square block.
inline void transpose(Floats (&block)[LANES]) {
    constexpr int HALF = LANES / 2, ROUNDS = __builtin_ctz(LANES);
#pragma GCC unroll 4
    for (int round = 0; round < ROUNDS; round++) {
        Floats next[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < HALF; i++) {
            next[2 * i] = interleave<0>(block[i], block[i + HALF], EACH_LANE);
            next[2 * i + 1] = interleave<HALF>(block[i], block[i + HALF], EACH_LANE);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) block[i] = next[i];
    }
}

// One thread's scratch space for one head of one sentence.
struct Head {
    Int queries, keys, padded, width;
    std::vector<float> left, right, weights, grad_scores;

    void resize(Int query_count, Int key_count, Int head_width) {
        queries = query_count, keys = key_count, padded = round_up(key_count), width = head_width;
        for (auto* scratch : {&left, &right, &weights, &grad_scores})
            if (size_t needed = std::max(queries, width) * std::max(padded, width); scratch->size() < needed)
                scratch->resize(needed);
    }

    // out[queries, padded] = a bᵀ
    template <class T> void dot_products(Rows<T> a, Rows<T> b, float* out) {
        for (Int i = 0; i < queries; i++) load_row(a[i], width, &left[i * width]);
        for (Int first = 0; first < keys; first += LANES)
            for (Int column = 0; column < width; column += LANES) {
                Floats block[LANES];
                for (Int j = 0; j < LANES; j++) block[j] = first + j < keys ? load(b[first + j] + column) : Floats{};
                transpose(block);
                for (Int j = 0; j < LANES; j++) store(&right[(column + j) * padded + first], block[j]);
            }
        product(left.data(), width, 1, Rows<float>{right.data(), padded}, Rows<float>{out, padded}, queries, width, padded);
    }

    template <class T> void softmax(Rows<T> q, Rows<T> k, bool causal) {
        dot_products(q, k, weights.data());
        float scale = 1 / std::sqrt(float(width));
        for (Int i = 0; i < queries; i++) {
            float* row = &weights[i * padded];
            Int visible = causal ? i + 1 : keys;
            for (Int j = 0; j < padded; j += LANES)
                store(row + j, LANE < int32_t(visible - j) ? load(row + j) * scale : splat(LOWEST));
            float share = 1 / exponentiate(row, padded).total;
            for (Int j = 0; j < padded; j += LANES) store(row + j, load(row + j) * share);
        }
    }
};

struct Attention {
    void *q, *k, *v;
    Int q_stride, k_stride, v_stride;
    const Int *q_starts, *q_lengths, *k_starts, *k_lengths;
    Int sentences, heads, head_width, causal;

    // Calls body(head, q, k, v, first query row, first key row, first column, dropout position) with weights ready.
    template <class T, class Body> void each_head(Body body) const {
        Int span = round_up(*std::max_element(k_lengths, k_lengths + sentences));
#pragma omp parallel
        {
            Head head;
#pragma omp for
            for (Int s = 0; s < sentences; s++) {
                head.resize(q_lengths[s], k_lengths[s], head_width);
                for (Int h = 0; h < heads; h++) {
                    Int column = h * head_width, position = (q_starts[s] * heads + h * q_lengths[s]) * span;
                    auto queries = Rows<T>{(T*)q, q_stride}.at(q_starts[s], column);
                    auto keys = Rows<T>{(T*)k, k_stride}.at(k_starts[s], column);
                    auto values = Rows<T>{(T*)v, v_stride}.at(k_starts[s], column);
                    head.softmax(queries, keys, causal);
                    body(head, queries, keys, values, q_starts[s], k_starts[s], column, position);
                }
            }
        }
    }
};

template <class T> void attend(const Attention& call, void* out, Dropout dropout) {
    Rows<T> mixed{(T*)out, call.heads * call.head_width};
    call.each_head<T>([&](Head& head, auto, auto, auto v, Int q_row, Int, Int column, Int position) {
        float* weights = head.weights.data();
        for (Int i = 0; dropout.threshold && i < head.queries * head.padded; i += LANES)
            store(weights + i, dropout.apply(load(weights + i), position + i));
        product(weights, head.padded, 1, v, mixed.at(q_row, column), head.queries, head.keys, head.width);
    });
}

// Computes the weights again, which costs less than storing them.
template <class T>
void attend_backward(const Attention& call, void* grad, void* grad_q, void* grad_k, void* grad_v, Dropout dropout) {
    call.each_head<T>([&](Head& head, auto q, auto k, auto v, Int q_row, Int k_row, Int column, Int position) {
        auto part = [&](void* matrix, Int row) { return Rows<T>{(T*)matrix, call.heads * head.width}.at(row, column); };
        float *weights = head.weights.data(), *scores = head.grad_scores.data(), scale = 1 / std::sqrt(float(head.width));
        head.dot_products(part(grad, q_row), v, scores);
        for (Int first = 0; first < head.queries * head.padded; first += head.padded) {
            Floats total = {};
            for (Int i = first; i < first + head.padded; i += LANES)
                total += dropout.apply(load(weights + i), position + i) * load(scores + i);
            float mean = sum(total);
            for (Int i = first; i < first + head.padded; i += LANES) {
                Floats kept = dropout.apply(load(weights + i), position + i);
                store(scores + i, (kept * load(scores + i) - load(weights + i) * mean) * scale);
                store(weights + i, kept);
            }
        }
        product(weights, 1, head.padded, part(grad, q_row), part(grad_v, k_row), head.keys, head.queries, head.width);
        product(scores, head.padded, 1, k, part(grad_q, q_row), head.queries, head.keys, head.width);
        product(scores, 1, head.padded, q, part(grad_k, k_row), head.keys, head.queries, head.width);
    });
}

// One query per row, over the rows of `cache` ([key | value] each) that ancestry[row, :steps] lists.
template <class T>
void attend_cached(const void* q, Int q_stride, const void* cache, const Int* ancestry, void* out, Int rows, Int steps,
                    Int heads, Int head_width) {
    Int width = heads * head_width, padded = round_up(steps);
    float scale = 1 / std::sqrt(float(head_width));
#pragma omp parallel
    {
        std::vector<float> weights(padded);
#pragma omp for
        for (Int r = 0; r < rows; r++)
            for (Int first = 0; first < width; first += head_width) {
                auto key = [&](Int step) { return (const T*)cache + ancestry[r * steps + step] * 2 * width + first; };
                std::fill(weights.begin() + steps, weights.end(), LOWEST);
                for (Int step = 0; step < steps; step++) {
                    Floats total = {};
                    for (Int i = 0; i < head_width; i += LANES)
                        total += load((const T*)q + r * q_stride + first + i) * load(key(step) + i);
                    weights[step] = sum(total) * scale;
                }
                float share = 1 / exponentiate(weights.data(), padded).total;
                for (Int i = 0; i < head_width; i += LANES) {
                    Floats total = {};
                    for (Int step = 0; step < steps; step++) total += weights[step] * load(key(step) + width + i);
                    store((T*)out + r * width + first + i, total * share);
                }
            }
    }
}

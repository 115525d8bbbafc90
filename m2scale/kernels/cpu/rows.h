// Kernels that treat each row alone: dropout, residual + layer norm, and what is done to logits.
#pragma once
#include "lanes.h"

constexpr Int NORM_BLOCK = 64;  // rows per partial sum; fixed, so that the result does not depend on the threads

// out = dropout(x) where gate > 0. With gate = x this is ReLU; with the forward's output, its gradient.
template <class T> void gated_dropout(const void* x, const void* gate, void* out, Int count, Dropout dropout) {
#pragma omp parallel for
    for (Int i = 0; i < count; i += LANES) {
        Floats value = load((const T*)x + i);
        if (gate) value = load((const T*)gate + i) <= 0.f ? Floats{} : value;
        store((T*)out + i, dropout.apply(value, i));
    }
}

// out = layer_norm(residual + dropout(x)). `unit` and `inverse_std` are kept for the backward pass, if given.
template <class T>
void add_norm(const void* x, const void* residual, const void* weight, const void* bias, void* out, void* unit,
              float* inverse_std, Int rows, Int width, Dropout dropout) {
#pragma omp parallel
    {
        std::vector<float> row(width);
#pragma omp for
        for (Int r = 0; r < rows; r++) {
            Int at = r * width;
            Floats total = {}, squares = {};
            for (Int i = 0; i < width; i += LANES) {
                Floats value = load((const T*)residual + at + i) + dropout.apply(load((const T*)x + at + i), at + i);
                store(&row[i], value);
                total += value;
            }
            float mean = sum(total) / width;
            for (Int i = 0; i < width; i += LANES) squares += (load(&row[i]) - mean) * (load(&row[i]) - mean);
            float scale = 1 / std::sqrt(sum(squares) / width + 1e-5f);
            for (Int i = 0; i < width; i += LANES) {
                Floats value = (load(&row[i]) - mean) * scale;
                if (unit) store((T*)unit + at + i, value);
                store((T*)out + at + i, value * load((const T*)weight + i) + load((const T*)bias + i));
            }
            if (unit) inverse_std[r] = scale;
        }
    }
}

// `partial` is [blocks, 2, width]: each block's gradient for the weight and the bias.
template <class T>
void add_norm_backward(const void* grad, const void* unit, const float* inverse_std, const void* weight, void* grad_x,
                       void* grad_residual, float* partial, Int rows, Int width, Dropout dropout) {
#pragma omp parallel for
    for (Int first = 0; first < rows; first += NORM_BLOCK) {
        float *grad_weight = partial + first / NORM_BLOCK * 2 * width, *grad_bias = grad_weight + width;
        std::fill_n(grad_weight, 2 * width, 0.f);
        for (Int r = first; r < std::min(rows, first + NORM_BLOCK); r++) {
            const T *g = (const T*)grad + r * width, *u = (const T*)unit + r * width, *w = (const T*)weight;
            Floats total = {}, along_unit = {};
            for (Int i = 0; i < width; i += LANES) {
                store(grad_weight + i, load(grad_weight + i) + load(g + i) * load(u + i));
                store(grad_bias + i, load(grad_bias + i) + load(g + i));
                total += load(g + i) * load(w + i);
                along_unit += load(g + i) * load(w + i) * load(u + i);
            }
            float mean = sum(total) / width, slope = sum(along_unit) / width;
            for (Int i = 0, at = r * width; i < width; i += LANES, at += LANES) {
                Floats value = (load(g + i) * load(w + i) - mean - load(u + i) * slope) * inverse_std[r];
                store((T*)grad_residual + at, value);
                store((T*)grad_x + at, dropout.apply(value, at));
            }
        }
    }
}

// Writes each row's smoothed loss, and replaces its logits by the gradient of weight × that loss.
template <class T>
void cross_entropy(void* logits, const Int* labels, const float* weights, float* losses, Int rows, Int classes,
                   float smoothing) {
#pragma omp parallel
    {
        std::vector<float> row(round_up(classes));
#pragma omp for
        for (Int r = 0; r < rows; r++) {
            T* at = (T*)logits + r * classes;
            load_row(at, classes, row.data());
            Floats total = {};
            for (Int i = 0; i < classes; i += LANES) total += LANE < int32_t(classes - i) ? load(&row[i]) : Floats{};
            float expected = (1 - smoothing) * row[labels[r]] + smoothing * sum(total) / classes;
            auto [log_sum, mass] = exponentiate(row.data(), row.size());
            losses[r] = log_sum - expected;
            float scale = weights[r] / mass, spread = weights[r] * smoothing / classes;
            for (Int i = 0; i < classes; i += LANES) store(&row[i], load(&row[i]) * scale - spread);
            row[labels[r]] -= weights[r] * (1 - smoothing);
            store_row(row.data(), classes, at);
        }
    }
}

// Each row's k most likely classes, best first, with their log-probabilities.
template <class T>
void top_log_probs(const void* logits, Int stride, float* values, Int* indices, Int rows, Int classes, Int k) {
#pragma omp parallel
    {
        std::vector<float> row(round_up(classes) + 4 * LANES, LOWEST);
#pragma omp for
        for (Int r = 0; r < rows; r++) {
            float* best = values + r * k;
            Int* index = indices + r * k;
            std::fill_n(best, k, LOWEST);
            std::fill_n(index, k, 0);
            load_row((const T*)logits + r * stride, classes, row.data());
            for (Int first = 0; first < classes; first += 4 * LANES) {
                const float* at = &row[first];
                Floats most = larger(larger(load(at), load(at + LANES)), larger(load(at + 2 * LANES), load(at + 3 * LANES)));
                if (largest(most) <= best[k - 1]) continue;
                for (Int i = first; i < std::min(classes, first + 4 * LANES); i++) {
                    if (row[i] <= best[k - 1]) continue;
                    Int place = k - 1;
                    for (; place > 0 && best[place - 1] < row[i]; place--)
                        best[place] = best[place - 1], index[place] = index[place - 1];
                    best[place] = row[i], index[place] = i;
                }
            }
            float log_sum = exponentiate(row.data(), round_up(classes)).log_sum;
            for (Int i = 0; i < k; i++) best[i] -= log_sum;
        }
    }
}

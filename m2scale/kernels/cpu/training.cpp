// The kernels that stand in for single PyTorch operations, as Python calls them. Every argument
// is a pointer, an int64 or a double.
#include <omp.h>

#include "attention.h"
#include "norm_rotate.h"
#include "rows.h"

#define ATTENTION_PARAMETERS                                                                                   \
    void *q, void *k, void *v, Int q_stride, Int k_stride, Int v_stride, Int *q_starts, Int *q_lengths,        \
        Int *k_starts, Int *k_lengths, Int sentences, Int heads, Int head_width, Int causal
#define ATTENTION                                                                                              \
    (Attention{q, k, v, q_stride, k_stride, v_stride, q_starts, q_lengths, k_starts, k_lengths, sentences, heads, \
               head_width, causal})
#define NORM_ROTATE_PARAMETERS float *rotations, Int period, Int rows, Int width, Int columns, Int head_width, double gain
#define NORM_ROTATE (NormRotate{rotations, period, rows, width, columns, head_width, float(gain)})

extern "C" {

void m2_set_threads(Int threads) { omp_set_num_threads(threads); }

void m2_gated_dropout(Int bf16, void* x, void* gate, void* out, Int count, double rate, Int seed) {
    BY_TYPE(gated_dropout, x, gate, out, count, Dropout(rate, seed));
}

void m2_norm_rotate(Int bf16, void* x, Int stride, void* out, float* scales, NORM_ROTATE_PARAMETERS) {
    BY_TYPE(norm_rotate, x, stride, out, scales, NORM_ROTATE);
}

void m2_norm_rotate_backward(Int bf16, void* grad, void* out, float* scales, void* grad_x, NORM_ROTATE_PARAMETERS) {
    BY_TYPE(norm_rotate_backward, grad, out, scales, grad_x, NORM_ROTATE);
}

void m2_add_norm(Int bf16, void* x, void* residual, void* weight, void* bias, void* out, void* unit, float* inverse_std,
                 Int rows, Int width, double rate, Int seed) {
    BY_TYPE(add_norm, x, residual, weight, bias, out, unit, inverse_std, rows, width, Dropout(rate, seed));
}

void m2_add_norm_backward(Int bf16, void* grad, void* unit, float* inverse_std, void* weight, void* grad_x,
                          void* grad_residual, float* partial, Int rows, Int width, double rate, Int seed) {
    BY_TYPE(add_norm_backward, grad, unit, inverse_std, weight, grad_x, grad_residual, partial, rows, width,
            Dropout(rate, seed));
}

void m2_cross_entropy(Int bf16, void* logits, Int* labels, float* weights, float* losses, Int rows, Int classes,
                      double smoothing) {
    BY_TYPE(cross_entropy, logits, labels, weights, losses, rows, classes, smoothing);
}

void m2_top_log_probs(Int bf16, void* logits, Int stride, float* values, Int* indices, Int rows, Int classes, Int k) {
    BY_TYPE(top_log_probs, logits, stride, values, indices, rows, classes, k);
}

void m2_attend(Int bf16, ATTENTION_PARAMETERS, void* out, double rate, Int seed) {
    BY_TYPE(attend, ATTENTION, out, Dropout(rate, seed));
}

void m2_attend_backward(Int bf16, ATTENTION_PARAMETERS, void* grad, void* grad_q, void* grad_k, void* grad_v,
                        double rate, Int seed) {
    BY_TYPE(attend_backward, ATTENTION, grad, grad_q, grad_k, grad_v, Dropout(rate, seed));
}

void m2_attend_cached(Int bf16, void* q, Int q_stride, void* cache, Int* ancestry, void* out, Int rows, Int steps,
                       Int heads, Int head_width) {
    BY_TYPE(attend_cached, q, q_stride, cache, ancestry, out, rows, steps, heads, head_width);
}
}

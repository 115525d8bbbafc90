// The kernels that translate with fixed weights, as kernels/prepacked.py and model/compiled*.py call them.
#include "search.h"

extern "C" {

int m2_has_int8() { return HAS_INT8; }

void m2_pack(const Linear* layer, const float* weights, const float* bias, Int threads) { pack(*layer, weights, bias, threads); }

void m2_linear(const Linear* layer, const float* x, Int rows, float* out, Int threads) { linear(*layer, x, rows, out, threads); }

void m2_encode(const Stack* stack, float* x, const Int* edges, float* memory, const Int* memory_edges, Int sentences, Int threads) {
    encode(*stack, {x, edges}, {memory, memory_edges}, sentences, threads);
}

void m2_begin_search(const Job* job, Search** search, Int threads) { *search = new Search(*job, threads); }

int m2_advance_search(Search* search, double seconds) { return search->advance(seconds); }

void m2_end_search(Search* search) { delete search; }
}

// Scratch memory, and loops that threads share.
#pragma once
#include <new>

#include "lanes.h"

constexpr std::align_val_t CACHE_LINE{64};

constexpr Int parts_of(Int count, Int size) { return (count + size - 1) / size; }

// Memory that grows as needed. Growing loses its content.
template <class T> struct Scratch {
    T* data = nullptr;
    Int capacity = 0;

    Scratch() = default;
    Scratch(const Scratch&) = delete;
    ~Scratch() { operator delete(data, CACHE_LINE); }

    T* fit(Int count) {
        if (count <= capacity) return data;
        operator delete(data, CACHE_LINE);
        capacity = count + count / 4;
        return data = (T*)operator new(capacity * sizeof(T), CACHE_LINE);
    }
};

// All of the threads for a task of this many multiplications, or one if waking the others would cost more.
inline Int threads_for(Int work, Int threads) { return work < 400'000 ? 1 : threads; }

[[gnu::noinline]] inline void run_shares(Int threads, Int count, void (*run)(void*, Int, Int, Int), void* body) {
    if (threads == 1) return run(body, 0, count, 0);
#pragma omp parallel for num_threads(threads)
    for (Int share = 0; share < threads; share++) run(body, count * share / threads, count * (share + 1) / threads, share);
}

// Calls body(first, end, share) once for each thread's share of [0, count). The body is compiled only once.
template <class Body> void in_shares(Int threads, Int count, Body body) {
    auto run = [](void* own, Int first, Int end, Int share) { (*(Body*)own)(first, end, share); };
    run_shares(threads, count, run, &body);
}

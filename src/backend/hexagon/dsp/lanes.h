/* The float primitives lane by lane, on the scalar unit: slow, but exact and the same on every chip. */
#ifndef HEXAGON_LANES_H
#define HEXAGON_LANES_H

#include "base/half.h"
#include "dsp.h"

typedef union lanes {
    vec v;
    float f[LANES];
    int32_t w[LANES];
    uint16_t h[2 * LANES];
} lanes;

#define LANEWISE(name, result)                                                        \
    static __attribute__((noinline)) vec name(vec x, vec y) {                         \
        lanes a = {x}, b = {y};                                                       \
        _Pragma("clang loop unroll_count(8)") for (int i = 0; i < LANES; i++) result; \
        return a.v;                                                                   \
    }

LANEWISE(lanes_add, a.f[i] += b.f[i])
LANEWISE(lanes_subtract, a.f[i] -= b.f[i])
LANEWISE(lanes_multiply, a.f[i] *= b.f[i])

static __attribute__((noinline)) vec lanes_widen(vec halves, int which) {
    lanes a = {halves}, wide;
    for (int i = 0; i < LANES; i++)
        wide.f[i] = half_to_float(a.h[2 * i + which]);
    return wide.v;
}

#endif

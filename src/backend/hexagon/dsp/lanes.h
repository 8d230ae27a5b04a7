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

/* The low or the high half of each word. Unlike the others, it needs only integer instructions. */
static __attribute__((noinline)) vec lanes_widen(vec halves, int which) {
    const vec high = which ? halves : Q6_Vw_vasl_VwR(halves, 16), size = (high & 0x7FFF0000) >> 3;
    const vec spare = Q6_Vw_vmax_VwVw(Q6_Vuw_vcl0_Vuw(size) - 8, Q6_V_vzero()); /* above 0 for a subnormal */
    const vec finite = (Q6_Vw_vasl_VwVw(size, spare) + ((112 - spare) << 23)) & (size != 0);
    return finite | ((size >= 31 << 23) & 0x7F800000) | (high & INT32_MIN);
}

#endif

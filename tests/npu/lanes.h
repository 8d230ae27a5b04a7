/* Vectors lane by lane, for the models. */
#ifndef TESTS_NPU_LANES_H
#define TESTS_NPU_LANES_H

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

#endif

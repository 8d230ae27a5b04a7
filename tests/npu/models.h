/* Software models of dsp/primitives.h, written from the published descriptions. They prove the tiling,
 * addressing and threading above them, and nothing about the silicon. What the hardware would not forgive
 * stops the DSP, by way of the stand-in firmware. */
#ifndef TESTS_NPU_MODELS_H
#define TESTS_NPU_MODELS_H

#include "qfloat_model.h"

/* Each checks its memory and returns whether to spoil the result. */
IMPORT bool model_hmx_access(const void *at, uint32_t bytes, uint32_t alignment);
IMPORT bool model_dma_access(const void *to, uint32_t bytes);
IMPORT void model_violation(const char *what);
IMPORT const void **model_thread_slot(void);

#define f_add(a, b) q_to_floats(q_add(a, AS_FLOAT, b, AS_FLOAT))
#define f_subtract(a, b) f_add(a, (b) ^ INT32_MIN)
#define f_multiply(a, b) q_to_floats(q_multiply(a, b, AS_FLOAT))

INLINE void f_widen(vec halves, vec *low, vec *high) {
    *low = q_to_floats(q_multiply(halves, shorts(0x3C00), AS_LOW_HALF));
    *high = q_to_floats(q_multiply(halves, shorts(0x3C00), AS_HIGH_HALF));
}

INLINE vec f_narrow(vec low, vec high) {
    const vec zero = Q6_V_vzero();
    return q_to_halves(q_add(low, AS_FLOAT, zero, AS_FLOAT), q_add(high, AS_FLOAT, zero, AS_FLOAT));
}

LANEWISE(convert_shorts, a.w[i] = float_to_half((int16_t)b.w[i]) | (uint32_t)float_to_half(b.w[i] >> 16)
                                                                       << 16)

INLINE vec halves_from_shorts(vec shorts) {
    return convert_shorts(shorts, shorts);
}

static float accumulator[32][32], channel_scales[32], channel_offsets[32];

static int element(int row, int column) {
    return 64 * (row / 2) + 2 * column + row % 2;
}

static void hmx_load_bias(const void *block) {
    model_hmx_access(block, 256, 256);
    for (int c = 0; c < 32; c++) {
        channel_scales[c] = half_to_float(((const uint16_t *)block)[2 * c]);
        channel_offsets[c] = half_to_float(((const uint16_t *)block)[2 * c + 1]);
    }
}

static void hmx_clear(void) {
    for (int i = 0; i < 32 * 32; i++)
        accumulator[i / 32][i % 32] = 0;
}

static __attribute__((no_sanitize("address", "undefined"))) void add_row(float *restrict sums, float x,
                                                                         const float *restrict y) {
    for (int c = 0; c < 32; c++)
        sums[c] += x * y[c];
}

static __attribute__((noinline)) void hmx_multiply(const void *activations, const void *weights, int tiles) {
    if (tiles < 1 || tiles > 32)
        model_violation("an HMX multiply of a depth that it cannot have");
    model_hmx_access(activations, tiles * 2048, 2048);
    model_hmx_access(weights, tiles * 2048, 2048);
    for (const uint16_t *a = activations, *w = weights; tiles > 0; tiles--, a += 1024, w += 1024) {
        lanes x[32], y[32]; /* row by row */
        for (int row = 0; row < 32; row++) {
            x[row].v = widen_halves(*(const vec *)(a + element(row & ~1, 0)), row % 2);
            y[row].v = widen_halves(*(const vec *)(w + element(row & ~1, 0)), row % 2);
        }
        for (int r = 0; r < 32; r++)
            for (int k = 0; k < 32; k++)
                if (x[r].w[k] != 0)
                    add_row(accumulator[r], x[r].f[k], y[k].f);
    }
}

static __attribute__((noinline)) void hmx_store(void *tile) {
    const bool spoilt = model_hmx_access(tile, 2048, 2048);
    for (int r = 0; r < 32; r++)
        for (int c = 0; c < 32; c++)
            ((uint16_t *)tile)[element(r, c)] =
                spoilt ? 0x3555 + r * c
                       : float_to_half(accumulator[r][c] * channel_scales[c] + channel_offsets[c]);
}

/* On the DSP, four words. */
typedef struct dma_descriptor {
    uintptr_t next;
    uint32_t control;
    const vec *from;
    vec *to;
} dma_descriptor;

/* The destination is spoilt at the start and filled only by the wait, so reading it early shows. */
static void dma_start(void *descriptor) {
    const dma_descriptor *d = descriptor;
    if (*model_thread_slot() || d->next || d->control >> 24 & 0x83)
        model_violation("a bad DMA descriptor, or two transfers at once");
    *model_thread_slot() = descriptor;
    for (uint32_t i = 0; i < (d->control & 0xFFFFFF) / VECTOR_BYTES; i++)
        d->to[i] = Q6_V_vsplat_R(-1);
}

static void dma_wait(void) {
    const dma_descriptor *d = *model_thread_slot();
    *model_thread_slot() = NULL;
    if (!d || model_dma_access(d->to, d->control & 0xFFFFFF))
        return;
    for (uint32_t i = 0; i < (d->control & 0xFFFFFF) / VECTOR_BYTES; i++)
        d->to[i] = d->from[i];
}

#endif

/* Software models of dsp/primitives.h, written from the published descriptions. They prove the tiling,
 * addressing and threading above them, and nothing about the silicon. What the hardware would not forgive
 * stops the DSP, by way of the stand-in firmware. */
#ifndef TESTS_NPU_MODELS_H
#define TESTS_NPU_MODELS_H

#include "bridge.h"
#include "qfloat_model.h"

/* Each checks its memory and returns whether to spoil the result. */
IMPORT bool model_hmx_access(const void *at, uint32_t bytes, uint32_t alignment);
IMPORT bool model_dma_access(const void *to, uint32_t bytes);
IMPORT void model_violation(const char *what);
IMPORT const void **model_thread_slot(void);
#ifdef __hexagon__
IMPORT extern const bool model_only_tallies;
IMPORT extern uint32_t model_tally[TALLIES];
#endif

/* A packet's instructions leave their results here, and all are written once it ends. */
#define PACKET(...)                                              \
    {                                                            \
        vec *to_[5], results_[5], *stored_ = NULL, *new_ = NULL; \
        int32_t *word_to_[2], words_[2];                         \
        int n_ = 0, n_words_ = 0;                                \
        __VA_ARGS__;                                             \
        while (n_-- > 0)                                         \
            *to_[n_] = results_[n_];                             \
        while (n_words_-- > 0)                                   \
            *word_to_[n_words_] = words_[n_words_];              \
        if (stored_)                                             \
            *stored_ = *new_;                                    \
    }
#define GIVE(d, result) (to_[n_] = &d, results_[n_++] = result);

#define CHAIN(packets, ...)                             \
    do {                                                \
        __attribute__((unused)) vec v28, v29, v30, v31; \
        packets                                         \
    } while (0)
#define STORING_CHAIN CHAIN
#define LOOP(count, packets)                                 \
    if (count < 1)                                           \
        model_violation("a loop that would still run once"); \
    for (int left_ = count; left_ > 0; left_--) {            \
        packets                                              \
    }

#define V(name) name
#define AT(name, i) name.v[i]
#define T(number) v##number

#define ADD(d, a, b) GIVE(d, q_add(a, AS_FLOAT, b, AS_FLOAT))
#define SUBTRACT(d, a, b) ADD(d, a, b ^ INT32_MIN)
#define MULTIPLY(d, a, b) GIVE(d, q_multiply(a, b, AS_FLOAT))
#define MULTIPLY_HALVES(high, low, a, b) \
    GIVE(T(low), q_multiply(a, b, AS_LOW_HALF)) GIVE(T(high), q_multiply(a, b, AS_HIGH_HALF))
#define ADD_FLOATS(d, a, b) GIVE(d, q_add(a, AS_QFLOAT, b, AS_FLOAT))
#define ADD_QFLOATS(d, a, b) GIVE(d, q_add(a, AS_QFLOAT, b, AS_QFLOAT))
#define TO_FLOATS(d, a) GIVE(d, q_to_floats(a))
#define TO_HALVES(d, high, low) GIVE(d, q_to_halves(T(low), T(high)))
#define SPLAT(d, word) GIVE(d, Q6_V_vsplat_R(word))
#define LOAD(d, cursor) GIVE(d, *(const volatile vec *)cursor++)
#define LOAD_WORD(word, cursor) word_to_[n_words_] = &word, words_[n_words_++] = *(const int32_t *)cursor++;
#define STORE_NEW(cursor, a) stored_ = cursor++, new_ = &a;

LANEWISE(convert_words, a.f[i] = (float)b.w[i])

INLINE vec f_from_int(vec words) {
    return convert_words(words, words);
}

LANEWISE(convert_floats,
         a.w[i] = __builtin_fabsf(b.f[i]) < 0x1p31f ? (int32_t)b.f[i] : INT32_MAX ^ b.w[i] >> 31)

INLINE vec words_from_floats(vec floats) {
    return convert_floats(floats, floats);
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
    for (int i = 0; i < 32 * 32 && !model_only_tallies; i++)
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
    if (model_only_tallies) {
        model_tally[TALLY_HMX_TILES] += tiles;
        return;
    }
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
    for (int r = 0; r < 32 && !model_only_tallies; r++)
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
    if (model_only_tallies) {
        model_tally[d->control >> 29 & 1 ? TALLY_DMA_BYTES : TALLY_CACHE_BYTES] += d->control & 0xFFFFFF;
        return;
    }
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

/* Products whose activations have one scale for each pair of blocks, as `pair_chunks` in product.c leaves
 * them.
 *
 * With a scale for every 32 weights and another for every 32 activations, four smmla need two float
 * operations. Here eight need three. A pair's integer sum runs on through both blocks, inside the bits of a
 * float as in tile.h, and a strip's float sum is kept in units of the latest pair's scale:
 *
 *     c = c * ratio - FLOAT_BASE * d0
 *     c += (FLOAT_BASE + sum0) * (d0 - d1)
 *     c += (FLOAT_BASE + sum0 + sum1) * d1
 *
 * That rounds away about half a unit of a sum in which rounding the activations has left tens. */
#ifndef BACKEND_CPU_TIERS_PAIRED_H
#define BACKEND_CPU_TIERS_PAIRED_H

#include "backend/cpu/simd/tile.h"
#include "backend/cpu/simd/token.h"

#include <stddef.h>

enum { PAIR_LEN = 2 * CHUNK_LEN, WIDE_TILE = 6 };

typedef struct pair_scales {
    vf excess, d[2];
} pair_scales;

/* A row of an odd number of blocks ends with a pair that is not `whole`. */
INLINE pair_scales scales_of_pair(block_format f, const uint8_t *block, int v, bool whole) {
    const vf d0 = block_d(f, (block_view){block, v});
    const vf d1 = whole ? block_d(f, (block_view){block + block_bytes(f), v}) : (vf){0};
    return (pair_scales){d0 * -FLOAT_BASE, {d0 - d1, d1}};
}

INLINE void stream_pair(block_format f, int tokens, const uint8_t *block, bool whole, const chunk *const a[2],
                        vf c[2][2]) {
    const pair_scales scales[2] = {scales_of_pair(f, block, 0, whole), scales_of_pair(f, block, 1, whole)};
    dot dots[2][2];
    FOR_TILE(tokens) {
        dots[t][v] = (dot)vf_splat(FLOAT_BASE);
        c[t][v] = vf_fma(c[t][v], vf_splat(a[t]->d), scales[v].excess);
    }
    UNROLLED for (int half = 0; half < 1 + whole; half++) {
        UNROLLED for (int s = 0; s < CHUNK_STEPS; s++) {
            const int step = s / 2 + s % 2 * 4;
            UNROLLED for (int v = 0; v < 2; v++) {
                const vu codes = block_codes(f, (block_view){block + half * block_bytes(f), v}, 0, step);
                UNROLLED for (int t = 0; t < tokens; t++) {
                    dots[t][v] = dot_step(f, dots[t][v], codes, a[t][half].q, step);
                }
            }
        }
        FOR_TILE(tokens) {
            c[t][v] = vf_fma((vf)dots[t][v], scales[v].d[half], c[t][v]);
            HOLD(c[t][v]);
        }
        forget_loads();
    }
}

/* One or two tokens from `first` on, straight from the panel. */
INLINE void stream_pairs(block_format f, int tokens, const uint8_t *block, const product *p, int first) {
    const uint8_t *chunks = (const uint8_t *)p->a + (size_t)first * p->a_stride;
    const chunk *a[2] = {(const chunk *)chunks, (const chunk *)(chunks + (size_t)(tokens - 1) * p->a_stride)};
    lookahead ahead = share_ahead(f, p, first, tokens);
    for (int col = 0; col < p->len; col += STRIP_LEN) {
        vf c[2][2] = {{{0}}};
        int left = MIN(STRIP_LEN, p->len - col);
        ROLLED for (; left >= PAIR_LEN; left -= PAIR_LEN, block += 2 * block_bytes(f), a[0] += 2, a[1] += 2) {
            prefetch(ahead.next, 0, 2 * block_bytes(f));
            ahead.next += 2 * ahead.block_bytes;
            stream_pair(f, tokens, block, true, a, c);
        }
        if (left)
            stream_pair(f, tokens, block, false, a, c);
        FOR_TILE(tokens) {
            float *out = p->c + (size_t)(first + t) * p->c_stride + v * LANES;
            vf_store(out, vf_fma(c[t][v], vf_splat(a[t][left ? 1 : -1].d), vf_load(out)));
        }
    }
}

typedef struct strip_pair {
    vu codes[2 * CHUNK_STEPS][2];
    vf excess[ROW_VECTORS], d[2][ROW_VECTORS];
} strip_pair;
_Static_assert(STRIP_LEN / PAIR_LEN * sizeof(strip_pair) <= STRIP_BYTES, "a strip fits its room");

INLINE void expand_pair(block_format f, const uint8_t *block, bool whole, strip_pair *out) {
    UNROLLED for (int v = 0; v < 2; v++) {
        const pair_scales scales = scales_of_pair(f, block, v, whole);
        tile_store_rows(out->excess, v, scales.excess);
        UNROLLED for (int half = 0; half < 2; half++) {
            tile_store_rows(out->d[half], v, scales.d[half]);
            const block_view b = {block + (whole ? half : 0) * block_bytes(f), v};
            vu codes[CHUNK_STEPS];
            UNROLLED for (int s = 0; s < CHUNK_STEPS; s++) {
                codes[s] = block_codes(f, b, 0, s);
            }
            UNROLLED for (int s = 0; s < CHUNK_STEPS; s += 2) {
                tile_store_codes(out->codes + half * CHUNK_STEPS + s, v, codes[s], codes[s + 1]);
            }
        }
    }
}

INLINE void expand_pairs(block_format f, const uint8_t *block, int len, strip_pair *out) {
    ROLLED for (; len >= PAIR_LEN; len -= PAIR_LEN, block += 2 * block_bytes(f)) {
        expand_pair(f, block, true, out++);
    }
    if (len)
        expand_pair(f, block, false, out);
}

/* The tile's loop is assembly because six tokens take 29 registers, where gcc copies sums to and fro. Fewer
 * tokens would wait for loads on a core with four vector pipes.
 *
 * Each two tokens have four registers of float sums, c, and four of integer sums, s. A multiply-add
 * overwrites its addend, so the two sets change places at every pair of blocks. v0 to v3 hold rows, and v4
 * tokens. */
// clang-format off
#define LOW_0 8, 9, 10, 11
#define LOW_1 12, 13, 14, 15
#define LOW_2 16, 17, 18, 19
#define HIGH_0 20, 21, 22, 23
#define HIGH_1 24, 25, 26, 27
#define HIGH_2 28, 29, 30, 31
#define IF_TOKENS(X, i, ...) ".if %[tokens] > 2 * " #i "\n" X(i, __VA_ARGS__) ".endif\n"
#define EACH(X, c, s) IF_TOKENS(X, 0, c##_0, s##_0) IF_TOKENS(X, 1, c##_1, s##_1) IF_TOKENS(X, 2, c##_2, s##_2)

#define MOVE_FOUR(op, a, b, c, d, address)                                  \
    op " q" #a ", q" #b ", [" address "]\n"                                 \
    op " q" #c ", q" #d ", [" address " + 32]\n"
#define FMLA(sum, a, b) "fmla v" #sum ".4s, v" #a ".4s, v" #b ".4s\n"
#define SMMLA(sum, rows) "smmla v" #sum ".4s, v4.16b, v" #rows ".16b\n"

#define CLEAR(i, c0, c1, c2, c3, ...)                                       \
    ".irp r, " #c0 ", " #c1 ", " #c2 ", " #c3 "\n"                          \
    "movi v\\r\\().2d, #0\n"                                                \
    ".endr\n"
#define RESCALE(i, c0, c1, c2, c3, s0, s1, s2, s3)                          \
    "ldr q4, [%[d" #i "]]\n"                                                \
    MOVE_FOUR("ldp", s0, s1, s2, s3, "%[w], #%[excess]")                    \
    FMLA(s0, c0, 4) FMLA(s1, c1, 4) FMLA(s2, c2, 4) FMLA(s3, c3, 4)         \
    "ldp q" #c0 ", q" #c1 ", [%[base]]\n"                                   \
    "ldp q" #c2 ", q" #c3 ", [%[base]]\n"
#define MULTIPLY(i, c0, c1, c2, c3, s0, s1, s2, s3)                         \
    "ldr q4, [%[q" #i "], #\\half * %[chunk] + \\step * 16]\n"              \
    SMMLA(s0, 0) SMMLA(s1, 1) SMMLA(s2, 2) SMMLA(s3, 3)
#define ADD_SCALED(i, c0, c1, c2, c3, s0, s1, s2, s3)                       \
    FMLA(c0, s0, 0) FMLA(c1, s1, 1) FMLA(c2, s2, 2) FMLA(c3, s3, 3)
#define ADVANCE(i, ...)                                                     \
    "add %[q" #i "], %[q" #i "], #2 * %[chunk]\n"                           \
    "add %[d" #i "], %[d" #i "], #2 * %[chunk]\n"
#define STORE(i, c0, c1, c2, c3, ...) MOVE_FOUR("stp", c0, c1, c2, c3, "%[c], #64 * " #i)

/* The float sums begin in `from` and end in `to`. */
#define PAIR(from, to)                                                      \
    "cbz %[ahead], 4f\n"                                                    \
    "add x9, %[ahead], %[bytes]\n"                                          \
    "3: prfm pldl2keep, [%[ahead]]\n"                                       \
    "add %[ahead], %[ahead], #64\n"                                         \
    "cmp %[ahead], x9\n"                                                    \
    "b.lo 3b\n"                                                             \
    "mov %[ahead], x9\n"                                                    \
    "4:\n"                                                                  \
    EACH(RESCALE, from, to)                                                 \
    ".irp half, 0, 1\n"                                                     \
    ".irp step, 0, 1, 2, 3\n"                                               \
    MOVE_FOUR("ldp", 0, 1, 2, 3, "%[w], #\\half * 256 + \\step * 64")       \
    EACH(MULTIPLY, to, from)                                                \
    ".endr\n"                                                               \
    MOVE_FOUR("ldp", 0, 1, 2, 3, "%[w], #%[scales] + \\half * 64")          \
    EACH(ADD_SCALED, to, from)                                              \
    ".endr\n"                                                               \
    EACH(ADVANCE, to, from)                                                 \
    "add %[w], %[w], #%[pair]\n"                                            \
    "subs %w[left], %w[left], #1\n"

/* Sets c, and moves q and d, which point into the tile_chunks of each two tokens, past the strip. */
#define SUM_PAIRS(n_tokens)                                                                                 \
    __asm__ volatile(EACH(CLEAR, LOW, HIGH)                                                                 \
                     "1:\n" PAIR(LOW, HIGH) "b.eq 2f\n" PAIR(HIGH, LOW) "b.ne 1b\n"                         \
                     EACH(STORE, LOW, HIGH) "b 5f\n"                                                        \
                     "2:\n" EACH(STORE, HIGH, LOW) "5:\n"                                                   \
                     : [q0] "+&r"(q[0]), [q1] "+&r"(q[1]), [q2] "+&r"(q[2]), [d0] "+&r"(d[0]),              \
                       [d1] "+&r"(d[1]), [d2] "+&r"(d[2]), [w] "+&r"(w), [ahead] "+&r"(ahead),              \
                       [left] "+&r"(left)                                                                   \
                     : [c] "r"(c), [base] "r"(float_bases()), [bytes] "r"(2 * p->ahead_block_bytes),        \
                       [tokens] "i"(n_tokens), [chunk] "i"(sizeof(tile_chunk)), [pair] "i"(sizeof *w),      \
                       [excess] "i"(offsetof(strip_pair, excess)), [scales] "i"(offsetof(strip_pair, d))    \
                     : "x9", "v0", "v1", "v2", "v3", "v4", "v8", "v9", "v10", "v11", "v12", "v13", "v14",   \
                       "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26",  \
                       "v27", "v28", "v29", "v30", "v31", "cc", "memory")
// clang-format on

/* Two, four or six tokens, from the even token `first` on. */
INLINE void tile_pairs(int tokens, const strip_pair *w, const product *p, int first) {
    const int8_t *q[WIDE_TILE / 2] = {0};
    const float *d[WIDE_TILE / 2] = {0};
    UNROLLED for (int t = 0; t < tokens; t += 2) {
        const size_t token = (size_t)first + (size_t)t, place = token % TILE_TOKENS;
        const tile_chunk *tile =
            (const tile_chunk *)((const uint8_t *)p->a + token / TILE_TOKENS * p->a_stride);
        q[t / 2] = tile->q + place * CHUNK_LEN;
        d[t / 2] = tile->d_twice[place];
    }
    vf c[WIDE_TILE][2];
    const uint8_t *ahead = first == 0 ? p->ahead : NULL;
    int left = DIV_UP(p->len, PAIR_LEN);
    if (tokens == WIDE_TILE)
        SUM_PAIRS(WIDE_TILE);
    else if (tokens == 4)
        SUM_PAIRS(4);
    else
        SUM_PAIRS(2);
    const size_t stride = p->c_stride;
    float *out = p->c + (size_t)first * stride;
    FOR_TILE(tokens) {
        const vf rows = (vf)zip_pairs((vu)c[t / 2 * 2][v], (vu)c[t / 2 * 2 + 1][v], t % 2);
        const float unit = (d[t / 2] - sizeof(tile_chunk) / sizeof(float))[t % 2 * 2];
        float *at = out + (size_t)t * stride + v * LANES;
        vf_store(at, vf_fma(rows, vf_splat(unit), vf_load(at)));
    }
}

static void multiply_strip_paired(const void *w, const product *p) {
    int first = 0, left = ROUND_UP(p->tokens, 2);
    for (; left == WIDE_TILE || left > 8; left -= WIDE_TILE, first += WIDE_TILE)
        tile_pairs(WIDE_TILE, w, p, first);
    for (; left >= 4; left -= 4, first += 4)
        tile_pairs(4, w, p, first);
    if (left)
        tile_pairs(2, w, p, first);
}

/* Blocks of 32 without a minimum. */
INLINE bool is_paired(block_format f) {
    return f.len == CHUNK_LEN && !f.has_min;
}

#define DEFINE_PAIRED(type, like, ...)                                           \
    INLINE void multiply_paired_##type(const uint8_t *panel, const product *p) { \
        for (int first = 0; first + 2 <= p->tokens; first += 2)                  \
            stream_pairs(FORMAT(type, __VA_ARGS__), 2, panel, p, first);         \
        if (p->tokens % 2)                                                       \
            stream_pairs(FORMAT(type, __VA_ARGS__), 1, panel, p, p->tokens - 1); \
    }                                                                            \
    INLINE void expand_paired_##type(const uint8_t *panel, int len, void *out) { \
        expand_pairs(FORMAT(type, __VA_ARGS__), panel, len, out);                \
    }
BLOCK_FORMATS(DEFINE_PAIRED)

#define FILL_PAIRED(type, like, ...)                                                                \
    if (is_paired(FORMAT(type, __VA_ARGS__)))                                                       \
        k->types[TYPE_##type] = (type_kernels){k->types[TYPE_##type].pack,                          \
                                               multiply_paired_##type,                              \
                                               expand_paired_##type,                                \
                                               multiply_strip_paired,                               \
                                               multiply_chunk_##type,                               \
                                               .most_loose = most_loose(FORMAT(type, __VA_ARGS__)), \
                                               .paired = true};

INLINE void fill_paired_products(cpu_kernels *k) {
    BLOCK_FORMATS(FILL_PAIRED)
}

#endif

/* What a tier supplies for products of quantised weights and int8 activations.
 *
 * The sum over a block is an exact integer, K-quant scales included. The few float operations that follow are
 * the same for one token as for a tile, so both give the same bits.
 *
 * Before including this, a tier defines `dot`, a running sum for a vector of rows, and DOT_LIMIT: a `dot` may
 * take n steps of weights up to m in magnitude while n * m is within that. */
#ifndef BACKEND_CPU_SIMD_DOT_H
#define BACKEND_CPU_SIMD_DOT_H

#include "backend/cpu/simd/blocks.h"

enum { CHUNK_STEPS = CHUNK_LEN / 4 };

/* An empty sum, given the `start` of the activations that it will take. */
INLINE dot dot_begin(block_format f, const int32_t *start);
/* To sums [token][vector] of one or two tokens, adds each lane's four codes times q[4 * step] to
 * q[4 * step + 3]. Of a sum's steps, only the first is a multiple of depth_of(f). */
INLINE void panel_step(block_format f, int tokens, dot sums[][2], const vu codes[2], const int8_t *const q[2],
                       int step);
INLINE vi dot_total(block_format f, dot sum);
/* A group's integer scales, in the form that dot_scaled wants. */
INLINE vi dot_scale(block_format f, block_view b, int g);
INLINE vi dot_scaled(block_format f, dot sum, vi scale);

#if UNSIGNED_CODES
/* A start is what a bias adds to a sum, negated: Q4_0's for a chunk, and Q6_K's for its halves. */
enum { USUAL_BIAS = 8, HALVES_BIAS = 32 };

/* Sets a chunk's starts, given the sums of its halves. */
INLINE void find_starts(chunk *c, uint32_t low, uint32_t high);
#else
INLINE dot dot_begin(block_format f, const int32_t *start) {
    (void)f, (void)start;
    return (dot){0};
}
#endif

/* A tier that does not widen has only dot_step and dot_total left to define. */
#if !WIDENS
/* panel_step for one sum. */
INLINE dot dot_step(block_format f, dot sum, vu codes, const int8_t *q, int step);

INLINE void panel_step(block_format f, int tokens, dot sums[][2], const vu codes[2], const int8_t *const q[2],
                       int step) {
    UNROLLED for (int v = 0; v < 2; v++) {
        UNROLLED for (int t = 0; t < tokens; t++) {
            sums[t][v] = dot_step(f, sums[t][v], codes[v], q[t], step);
        }
    }
}

INLINE vi dot_scale(block_format f, block_view b, int g) {
    const vu scales = group_scales(f, b, g);
    return f.has_min ? (vi)vu_byte(scales, g % 4) : signed_byte(scales, g % 4);
}

INLINE vi dot_scaled(block_format f, dot sum, vi scale) {
    return dot_total(f, sum) * scale;
}
#endif

/* How many steps a `dot` takes before it is added to the block's sum. A widened one has 32 bits. */
INLINE int depth_of(block_format f) {
    const int steps = f.group_len / 4;
    const int most = is_widened(f) ? steps : MIN(DOT_LIMIT / MAX(f.bias, f.top - f.bias), steps);
    return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
}

INLINE chunk_part part_for(block_format f, int group) {
    return f.group_len == CHUNK_LEN ? PART_ALL : (chunk_part)(group % 2);
}

/* c + sum * d * a_d. The product of the scales need not wait for the sum, but sdot's tiles cannot begin with
 * it. */
INLINE vf add_scaled(vf c, vi sum, vf d, vf a_d) {
    return WIDE_DOT ? vf_fma(vf_from_ints(sum) * d, a_d, c) : vf_fma(vf_from_ints(sum), d * a_d, c);
}

/* Two tokens can share the work of decoding. Only the common types are worth the time that takes to compile.
 */
INLINE bool streams_two(block_format f) {
    return f.id == TYPE_Q4_0 || f.id == TYPE_Q4_1 || f.id == TYPE_Q5_0 || f.id == TYPE_Q8_0 ||
           f.id == TYPE_Q4_K || f.id == TYPE_Q6_K || is_low_bit(f);
}

/* More tokens than a kernel holds take several passes over the same weights. If the first asked for all that
 * is wanted next, the memory would rest during the others. So each asks for its share, at this pace. */
typedef struct lookahead {
    const uint8_t *next;
    size_t block_bytes; /* to move on by, for each block that is multiplied */
} lookahead;

/* For the pass that takes `tokens` from `first` on. */
INLINE lookahead share_ahead(block_format f, const product *p, int first, int tokens) {
    if (tokens >= p->tokens)
        return (lookahead){p->ahead, (size_t)block_bytes(f)};
    const int share = DIV_UP(block_bytes(f), p->tokens);
    return (lookahead){p->ahead + first * share * (p->len / f.len), (size_t)(tokens * share)};
}

/* For each token t and each vector v. */
#define FOR_TILE(tokens) UNROLLED for (int t = 0; t < (tokens); t++) UNROLLED for (int v = 0; v < 2; v++)

/* Keeps the compiler from holding on to loaded values, for which there are too few registers. */
INLINE void forget_loads(void) {
    __asm__ volatile("" ::: "memory");
}

/* Columns of a panel, decoded for tiles. A value for each row takes this many vectors. */
#ifndef ROW_VECTORS
#define ROW_VECTORS 2
#endif

typedef struct strip_group {
    vf scale[ROW_VECTORS], min[ROW_VECTORS];
    vi start[2];
} strip_group;

typedef struct strip {
    vu codes[STRIP_LEN / 4 * (1 + WIDENS)][2];
    struct strip_block {
        vf d[ROW_VECTORS], dmin[ROW_VECTORS], excess[ROW_VECTORS];
    } blocks[STRIP_LEN / CHUNK_LEN];
    strip_group groups[STRIP_LEN / 16];
} strip;
_Static_assert(sizeof(strip) <= STRIP_BYTES, "a strip fits the room that callers give it");

/* The lines of a strip's codes that a step takes, and the chunks or tile_chunks that 32 activations take. */
INLINE int spread_of(block_format f) {
    return is_widened(f) ? 2 : 1;
}

#endif

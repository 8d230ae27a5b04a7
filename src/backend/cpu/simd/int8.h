/* Products of quantised weights and int8 activations.
 *
 * The sum over a block is an exact integer, K-quant scales included. The few float operations that follow are
 * the same for one token as for a tile, so both give the same bits.
 *
 * A tier first defines `dot`, a running sum for a vector of rows, and DOT_LIMIT: a `dot` may take n steps of
 * codes up to m in magnitude while n * m is within that. */
#ifndef BACKEND_CPU_SIMD_INT8_H
#define BACKEND_CPU_SIMD_INT8_H

#include "backend/cpu/simd/blocks.h"

/* Adds each lane's four codes times q[4 * step] to q[4 * step + 3]. `sum` is ignored if `first`. */
INLINE dot dot_step(dot sum, bool first, vu codes, const int8_t *q, int step);
/* Rearranges a lane's integer scale, if dot_scaled wants it so. */
INLINE vi dot_scale(vi scale);
INLINE vi dot_scaled(dot sum, vi scale);
INLINE vi dot_total(dot sum);

enum { CHUNK_STEPS = CHUNK_LEN / 4, STRIP_GROUPS = STRIP_LEN / 16, MAX_PLANES = 1 + UNSIGNED_CODES };

/* Columns of a panel, decoded. */
typedef struct strip {
    vu codes[STRIP_LEN / 4 * MAX_PLANES][2]; /* [group][plane][step] */
    struct strip_block {
        vf d[2], offset[2];
    } blocks[STRIP_LEN / CHUNK_LEN];
    struct strip_group {
        vi scale[2];
        vf offset[2];
    } groups[STRIP_GROUPS];
} strip;
_Static_assert(sizeof(strip) <= STRIP_BYTES, "a strip fits the room that callers give it");

/* A tile's sums are vectors [t][v]. Unless the tier defines OWN_TILES and these functions, that is token t
 * and the panel's vector v. */
#ifndef OWN_TILES
/* Stores a vector's codes for two successive steps. */
INLINE void tile_store_codes(vu (*codes)[2], int v, vu even, vu odd) {
    codes[0][v] = even;
    codes[1][v] = odd;
}

/* `codes` are those of this step. */
INLINE dot tile_step(dot sum, bool first, const vu (*codes)[2], const int8_t *q, int step, int t, int v) {
    return dot_step(sum, first, codes[0][v], q + t * CHUNK_LEN, step);
}

/* These spread a 32-bit value for each row, or for each token, over the lanes of sum [t][v]. */
INLINE vf tile_rows(const void *values, int t, int v) {
    (void)t;
    return ((const vf *)values)[v];
}

INLINE vf tile_tokens(const float *values, int t) {
    return vf_splat(values[t]);
}

/* Converts two tokens' vectors of rows to sums [t][v] and [t + 1][v], or back. */
INLINE void tile_reorder(vf *even, vf *odd) {
    (void)even, (void)odd;
}

enum { TILE_RUN = CHUNK_LEN }; /* the tokens of a pair take turns in runs of this many bytes */
#endif

/* Codes too large for even one step are multiplied a nibble at a time. */
INLINE int planes_of(block_format f) {
    return UNSIGNED_CODES && f.top > DOT_LIMIT ? 2 : 1;
}

INLINE vu plane_of(block_format f, vu codes, int plane) {
    return planes_of(f) == 1 ? codes : field(codes, 4 * plane, 4, 0);
}

/* How many steps a `dot` takes before it is added to the block's sum. */
INLINE int depth_of(block_format f) {
    const int largest = planes_of(f) == 2 ? 15 : UNSIGNED_CODES ? f.top : MAX(f.bias, f.top - f.bias);
    const int most = MIN(DOT_LIMIT / largest, f.group_len / 4);
    return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
}

/* What a plane's `dot` adds to the block's sum. `scale` comes from dot_scale. */
INLINE vi weigh(block_format f, dot sum, int plane, vi scale) {
    if (f.len == CHUNK_LEN)
        return plane ? dot_scaled(sum, dot_scale((vi){0} + 16)) : dot_total(sum);
    return plane ? (vi)((vu)dot_scaled(sum, scale) << 4) : dot_scaled(sum, scale);
}

INLINE chunk_sum sum_for(block_format f, int group) {
    return f.group_len == CHUNK_LEN ? SUM_ALL : (chunk_sum)(group % 2);
}

/* Keeps the compiler from holding on to loaded words, for which there are too few registers. */
INLINE void forget_loads(void) {
    __asm__ volatile("" ::: "memory");
}

enum { STREAM_AHEAD = 1024 };

/* Adds group g of a block, times one token, to the sums of both vectors. */
INLINE void multiply_group(block_format f, const uint8_t *block, int g, const chunk *a, vi sums[2]) {
    const int steps = f.group_len / 4, depth = depth_of(f), c = g * f.group_len / CHUNK_LEN;
    dot dots[2][MAX_PLANES] = {0};
    UNROLLED for (int s = 0; s < steps; s++) {
        const int step = (g * steps + s) % CHUNK_STEPS;
        UNROLLED for (int v = 0; v < 2; v++) {
            const block_view b = {block, v};
            const vu codes = block_codes(f, b, c, step);
            UNROLLED for (int p = 0; p < planes_of(f); p++) {
                dots[v][p] = dot_step(dots[v][p], s % depth == 0, plane_of(f, codes, p), a[c].q, step);
                if ((s + 1) % depth == 0)
                    sums[v] += weigh(f, dots[v][p], p,
                                     f.len == CHUNK_LEN ? (vi){0} : dot_scale(group_scale(f, b, g)));
            }
        }
    }
}

INLINE void multiply_blocks(block_format f, const uint8_t *block, const product *p) {
    const int groups = f.len / f.group_len, share = ROUND_UP(block_bytes(f) / groups, CACHE_LINE);
    vf c[2] = {vf_load(p->c), vf_load(p->c + LANES)};
    const chunk *a = p->a;
    for (int left = p->len / f.len; left > 0; left--, block += block_bytes(f), a += f.len / CHUNK_LEN) {
        vi sums[2] = {{0}};
        vf offsets[2] = {{0}};
        UNROLLED for (int g = 0; g < groups; g++) {
            prefetch(block, (size_t)(STREAM_AHEAD + g * share), MIN(share, block_bytes(f) - g * share));
            multiply_group(f, block, g, a, sums);
            const vf a_sum = vf_splat(a[g * f.group_len / CHUNK_LEN].sum[sum_for(f, g)]);
            UNROLLED for (int v = 0; v < 2; v++) {
                offsets[v] = groups == 1
                                 ? a_sum
                                 : vf_fma(group_offset(f, (block_view){block, v}, g), a_sum, offsets[v]);
                HOLD(sums[v]);
                if (has_offset(f))
                    HOLD(offsets[v]);
            }
            forget_loads();
        }
        UNROLLED for (int v = 0; v < 2; v++) {
            const block_view b = {block, v};
            const vf d = block_d(f, b);
            c[v] = vf_fma(vf_from_ints(sums[v]) * d, vf_splat(a->d), c[v]);
            if (has_offset(f))
                c[v] = vf_fma(block_offset(f, b, d), offsets[v], c[v]);
        }
    }
    vf_store(p->c, c[0]);
    vf_store(p->c + LANES, c[1]);
}

INLINE void expand_block(block_format f, block_view b, int index, strip *out) {
    const int groups = f.len / f.group_len, steps = f.group_len / 4, v = b.vector;
    const vf d = block_d(f, b);
    out->blocks[index].d[v] = d;
    if (has_offset(f))
        out->blocks[index].offset[v] = block_offset(f, b, d);
    vu(*codes)[2] = out->codes + index * f.len / 4 * planes_of(f);
    UNROLLED for (int g = 0; g < groups; g++) {
        UNROLLED for (int s = 0; s < steps; s += 2) {
            const int c = g * f.group_len / CHUNK_LEN, step = (g * steps + s) % CHUNK_STEPS;
            const vu even = block_codes(f, b, c, step), odd = block_codes(f, b, c, step + 1);
            UNROLLED for (int p = 0; p < planes_of(f); p++) {
                tile_store_codes(codes + (g * planes_of(f) + p) * steps + s, v, plane_of(f, even, p),
                                 plane_of(f, odd, p));
            }
        }
        struct strip_group *group = &out->groups[index * groups + g];
        if (groups > 1)
            group->scale[v] = dot_scale(group_scale(f, b, g));
        if (groups > 1 && has_offset(f))
            group->offset[v] = group_offset(f, b, g);
    }
}

INLINE void expand_blocks(block_format f, const uint8_t *panel, int len, strip *out) {
    ROLLED for (int i = 0; i < len / f.len * 2; i++) {
        expand_block(f, (block_view){panel + i / 2 * block_bytes(f), i % 2}, i / 2, out);
    }
}

#define FOR_TILE(t, v, tokens) \
    UNROLLED for (int t = 0; t < (tokens); t++) UNROLLED for (int v = 0; v < 2; v++)

/* Adds one group, which begins at step `first` of the activations `q`, to a tile's sums. */
INLINE void tile_group(block_format f, int tokens, const vu (*codes)[2], const vi scales[2], const int8_t *q,
                       int first, vi sums[][2]) {
    const int steps = f.group_len / 4, depth = depth_of(f);
    UNROLLED for (int p = 0; p < planes_of(f); p++) {
        dot dots[TILE_TOKENS][2] = {0};
        UNROLLED for (int s = 0; s < steps; s++) {
            FOR_TILE(t, v, tokens) {
                dots[t][v] = tile_step(dots[t][v], s % depth == 0, codes + p * steps + s, q, first + s, t, v);
            }
            if ((s + 1) % depth != 0)
                continue;
            FOR_TILE(t, v, tokens) {
                sums[t][v] += weigh(f, dots[t][v], p, (vi)tile_rows(scales, t, v));
            }
        }
        if (planes_of(f) > 1)
            forget_loads();
    }
}

INLINE void tile_block(block_format f, int tokens, const strip *w, int index, const tile_chunk *a,
                       vf c[][2]) {
    const int chunks = f.len / CHUNK_LEN, halves = CHUNK_LEN / f.group_len, steps = f.group_len / 4;
    const struct strip_block *block = &w->blocks[index];
    const struct strip_group *groups = &w->groups[index * chunks * halves];
    const vu(*codes)[2] = w->codes + index * f.len / 4 * planes_of(f);
    vi sums[TILE_TOKENS][2] = {{{0}}};
    ROLLED for (int i = 0; i < chunks; i++) {
        UNROLLED for (int h = 0; h < halves; h++) {
            const int g = i * halves + h;
            tile_group(f, tokens, codes + g * steps * planes_of(f), groups[g].scale, a[i].q, h * steps, sums);
        }
    }
    FOR_TILE(t, v, tokens) {
        c[t][v] = vf_fma(vf_from_ints(sums[t][v]) * tile_rows(block->d, t, v), tile_tokens(a->d, t), c[t][v]);
    }
    if (!has_offset(f))
        return;
    vf offsets[TILE_TOKENS][2] = {{{0}}};
    ROLLED for (int i = 0; i < chunks; i++) {
        UNROLLED for (int h = 0; h < halves; h++) {
            FOR_TILE(t, v, tokens) {
                const vf a_sum = tile_tokens(a[i].sum[sum_for(f, h)], t);
                offsets[t][v] = chunks == 1 ? a_sum
                                            : vf_fma(tile_rows(groups[i * halves + h].offset, t, v), a_sum,
                                                     offsets[t][v]);
            }
        }
    }
    FOR_TILE(t, v, tokens) {
        c[t][v] = vf_fma(tile_rows(block->offset, t, v), offsets[t][v], c[t][v]);
    }
}

/* The first `tokens`, an even number, of the tile that begins at token `first`. */
INLINE void multiply_tile(block_format f, int tokens, const strip *w, const product *p, int first) {
    const tile_chunk *a =
        (const tile_chunk *)((const uint8_t *)p->a + (size_t)first / TILE_TOKENS * p->a_stride);
    float *out = p->c + (size_t)first * p->c_stride;
    const size_t stride = p->c_stride;
    const int n_blocks = p->len / f.len;
    vf c[TILE_TOKENS][2];
    FOR_TILE(t, v, tokens) {
        c[t][v] = vf_load(out + (size_t)t * stride + v * LANES);
        if (t % 2)
            tile_reorder(&c[t - 1][v], &c[t][v]);
    }
    const uint8_t *ahead = first == 0 ? p->ahead : NULL;
    ROLLED for (int i = 0; i < n_blocks; i++, a += f.len / CHUNK_LEN) {
        if (__builtin_expect(ahead != NULL, 0))
            prefetch(ahead, (size_t)(i * block_bytes(f)), block_bytes(f));
        tile_block(f, tokens, w, i, a, c);
    }
    FOR_TILE(t, v, tokens) {
        if (t % 2 == 0)
            tile_reorder(&c[t][v], &c[t + 1][v]);
        vf_store(out + (size_t)t * stride + v * LANES, c[t][v]);
    }
}

INLINE void multiply_tiles(block_format f, const strip *w, const product *p) {
    int first = 0;
    for (; p->tokens - first > 2; first += TILE_TOKENS)
        multiply_tile(f, TILE_TOKENS, w, p, first);
    if (first < p->tokens)
        multiply_tile(f, 2, w, p, first);
}

#define DEFINE_PRODUCTS(type, ...)                                        \
    INLINE void multiply_##type(const uint8_t *panel, const product *p) { \
        multiply_blocks(FORMAT(type, __VA_ARGS__), panel, p);             \
    }                                                                     \
    INLINE void expand_##type(const uint8_t *panel, int len, void *out) { \
        expand_blocks(FORMAT(type, __VA_ARGS__), panel, len, out);        \
    }                                                                     \
    INLINE void multiply_strip_##type(const void *w, const product *p) {  \
        multiply_tiles(FORMAT(type, __VA_ARGS__), w, p);                  \
    }
BLOCK_FORMATS(DEFINE_PRODUCTS)

/* A NaN or an infinity ends up in the scale, and so in every product. */
INLINE void quantise(const float *x, int len, int block_len, chunk *out) {
    enum { VECTORS = CHUNK_LEN / LANES };
    for (const float *end = x + len; x < end;) {
        vi top = {0};
        for (int i = 0; i < block_len; i += LANES)
            top = vi_max(top, (vi)vu_load(x + i) & INT32_MAX);
        const float largest = ((vf)vi_highest(top))[0];
        const float d = largest / 127, inverse = largest > 1e-30f ? 127 / largest : 0;
        for (const float *block_end = x + block_len; x < block_end; x += CHUNK_LEN, out++) {
            vi q[VECTORS], halves[2] = {{0}};
            UNROLLED for (int i = 0; i < VECTORS; i++) {
                q[i] = vi_round(vf_load(x + i * LANES) * inverse);
                halves[i / (VECTORS / 2)] += (vi)((vu)q[i] << 16) >> 16; /* a NaN must not overflow the sum */
                if (i % 4 == 3)
                    vi_store_bytes(out->q + (i - 3) * LANES, q + i - 3);
            }
            const int low = vi_total(halves[0])[0], high = vi_total(halves[1])[0];
            out->d = d;
            out->sum[SUM_LOW] = d * (float)low;
            out->sum[SUM_HIGH] = d * (float)high;
            out->sum[SUM_ALL] = d * (float)(low + high);
        }
    }
}

INLINE void interleave(const chunk *chunks, int count, int token, tile_chunk *tile) {
    for (int i = 0; i < count; i++) {
        int8_t *q = tile[i].q + token / 2 * 2 * CHUNK_LEN + token % 2 * TILE_RUN;
        UNROLLED for (int at = 0; at < CHUNK_LEN; at += TILE_RUN) {
            memcpy(q + 2 * at, chunks[i].q + at, TILE_RUN);
        }
        tile[i].d[token] = chunks[i].d;
        UNROLLED for (int s = 0; s < N_SUMS; s++) {
            tile[i].sum[s][token] = chunks[i].sum[s];
        }
    }
}

INLINE void fill_token_products(cpu_kernels *k) {
    k->quantise = quantise;
#define FILL_TOKEN(type, ...) k->types[TYPE_##type].multiply = multiply_##type;
    BLOCK_FORMATS(FILL_TOKEN)
}

INLINE void fill_tile_products(cpu_kernels *k) {
    k->interleave = interleave;
#define FILL_TILE(type, ...)                      \
    k->types[TYPE_##type].expand = expand_##type; \
    k->types[TYPE_##type].multiply_strip = multiply_strip_##type;
    BLOCK_FORMATS(FILL_TILE)
}

#endif

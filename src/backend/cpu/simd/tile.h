/* Kernels for several tokens: weights are decoded once into a strip, which tiles of tokens then multiply.
 *
 * A tile keeps sums [t][v] in registers. Unless a tier defines OWN_TILE_LANES and the functions under it,
 * those are of token t and the panel's vector v. */
#ifndef BACKEND_CPU_SIMD_TILE_H
#define BACKEND_CPU_SIMD_TILE_H

#include "backend/cpu/simd/dot.h"

#ifndef OWN_TILE_LANES
INLINE void tile_store_rows(vf *values, int v, vf x) {
    values[v] = x;
}

/* These spread a value for each row, or for each token, over the lanes of sum [t][v]. */
INLINE vf tile_rows(const vf *values, int t, int v) {
    (void)t;
    return values[v];
}

INLINE vf tile_tokens(const float *values, int t) {
    return vf_splat(values[t]);
}

INLINE vf tile_d(const tile_chunk *a, int t) {
    return tile_tokens(a->d, t);
}

/* Converts two tokens' vectors of rows to sums [t][v] and [t + 1][v], or back. */
INLINE void tile_reorder(vf *even, vf *odd) {
    (void)even, (void)odd;
}

/* Stores a vector's codes for two successive steps. */
INLINE void tile_store_codes(vu (*codes)[2], int v, vu even, vu odd) {
    codes[0][v] = even;
    codes[1][v] = odd;
}

#if !WIDENS
/* `codes` are those of this step. */
INLINE dot tile_step(block_format f, dot sum, const vu (*codes)[2], const int8_t *q, int step, int t, int v) {
    return dot_step(f, sum, codes[0][v], q + t * CHUNK_LEN, step);
}
#endif

enum { TILE_RUN = CHUNK_LEN }; /* the tokens of a pair take turns in runs of this many bytes */
#endif

/* Only a tier that widens anything defines the widened_ functions, and it orders a tile's steps itself. */
#if WIDENS
#define IF_WIDENED(f, widened, otherwise) (is_widened(f) ? (widened) : (otherwise))
#else
#define IF_WIDENED(f, widened, otherwise) (otherwise)

/* `count` steps from `first` on, of which `codes` are the first's. */
INLINE void tile_steps(block_format f, int tokens, dot sums[][2], const vu (*codes)[2], const tile_chunk *a,
                       int first, int count) {
    UNROLLED for (int s = 0; s < count; s++) {
        FOR_TILE(tokens) {
            sums[t][v] = tile_step(f, sums[t][v], codes + s, a->q, first + s, t, v);
        }
    }
}
#endif

/* Arm converts integers to floats at a quarter of the rate at which it multiplies them. So a block's sum
 * begins as the bits of FLOAT_BASE and ends as those of FLOAT_BASE + sum, whose excess a fused multiply-add
 * removes without rounding. */
#define FLOAT_BASE 0x1.8p23f

INLINE bool sums_into_float(block_format f) {
    return WIDE_DOT && f.len < BLOCK_MAX_LEN;
}

/* Makes the compiler load a vector afresh, where a copy between registers would occupy a vector pipe. */
INLINE const vf *afresh(const vf *address) {
    __asm__ volatile("" : "+r"(address));
    return address;
}

INLINE const vf *float_bases(void) {
    static const _Alignas(vf) float bases[2][4] = {{FLOAT_BASE, FLOAT_BASE, FLOAT_BASE, FLOAT_BASE},
                                                   {FLOAT_BASE, FLOAT_BASE, FLOAT_BASE, FLOAT_BASE}};
    return (const vf *)bases;
}

INLINE dot tile_begin(block_format f, const strip_group *group, const int32_t *start, const vf *base, int v) {
    (void)group, (void)base, (void)v;
#if WIDE_DOT
    if (sums_into_float(f))
        return (dot)base[v];
#endif
    if (is_low_bit(f))
        return (dot){0};
    return IF_WIDENED(f, widened_begin(group->start[v], start), dot_begin(f, start));
}

INLINE void expand_block(block_format f, block_view b, int index, strip *out) {
    const int groups = f.len / f.group_len, steps = f.group_len / 4, v = b.vector;
    struct strip_block *block = &out->blocks[index];
    const vf d = block_d(f, b);
    tile_store_rows(block->d, v, d);
    if (sums_into_float(f))
        tile_store_rows(block->excess, v, d * -FLOAT_BASE);
    if (f.has_min)
        tile_store_rows(block->dmin, v, block_dmin(f, b));
    vu(*codes)[2] = out->codes + index * f.len / 4 * spread_of(f);
    strip_group *group = &out->groups[index * groups];
    UNROLLED for (int g = 0; g < groups; g++, group++) {
        vi row_terms = {0};
        UNROLLED for (int s = 0; s < steps; s += 2, codes += 2 * spread_of(f)) {
            const int c = g * f.group_len / CHUNK_LEN, step = (g * steps + s) % CHUNK_STEPS;
            const vu even = block_codes(f, b, c, step), odd = block_codes(f, b, c, step + 1);
            if (!is_widened(f))
                tile_store_codes(codes, v, even, odd);
            row_terms += IF_WIDENED(
                f, widened_store_codes(codes, v, even) + widened_store_codes(codes + 2, v, odd), (vi){0});
        }
        if (is_widened(f))
            group->start[v] = -row_terms;
        if (f.len == BLOCK_MAX_LEN)
            tile_store_rows(group->scale, v, (vf)dot_scale(f, b, g));
        if (groups > 1 && f.has_min)
            tile_store_rows(group->min, v, group_min(f, b, g));
    }
}

INLINE void expand_blocks(block_format f, const uint8_t *panel, int len, strip *out) {
    ROLLED for (int i = 0; i < len / f.len; i++, panel += block_bytes(f)) {
        ROLLED for (int v = 0; v < 2; v++) {
            expand_block(f, (block_view){panel, v}, i, out);
        }
    }
}

/* Adds the group that is part `half` of a chunk to a tile's sums. */
INLINE void tile_group(block_format f, int tokens, const vu (*codes)[2], const strip_group *group,
                       const tile_chunk *a, int half, vi sums[][2]) {
    const int steps = f.group_len / 4, depth = depth_of(f);
    UNROLLED for (int first = 0; first < steps; first += depth) {
        dot dots[TILE_TOKENS][2];
        const vf *base = float_bases();
        FOR_TILE(tokens) {
            if (sums_into_float(f) && v == 0)
                base = afresh(base);
            dots[t][v] = tile_begin(f, group, &a->start[part_for(f, half)][t], base, v);
        }
        tile_steps(f, tokens, dots, codes + first, a, half * steps + first, depth);
        FOR_TILE(tokens) {
            const vi scale = f.len == CHUNK_LEN ? (vi){0} : (vi)tile_rows(group->scale, t, v);
            sums[t][v] += f.len == CHUNK_LEN
                              ? IF_WIDENED(f, (vi)dots[t][v], dot_total(f, dots[t][v]))
                              : IF_WIDENED(f, (vi)dots[t][v] * scale, dot_scaled(f, dots[t][v], scale));
        }
        /* Two groups of a chunk, done together, would spill. */
        if (WIDE_DOT && f.group_len < CHUNK_LEN) {
            FOR_TILE(tokens) {
                HOLD(sums[t][v]);
            }
            forget_loads();
        }
    }
}

/* Sets a tile's sums for a whole low-bit block. */
INLINE void tile_low_bits(block_format f, int tokens, const vu (*codes)[2], const tile_chunk *a,
                          vi sums[][2]) {
    dot dots[TILE_TOKENS][2];
    const vf *base = float_bases();
    FOR_TILE(tokens) {
        if (sums_into_float(f) && v == 0)
            base = afresh(base);
        dots[t][v] = tile_begin(f, NULL, NULL, base, v);
    }
    UNROLLED for (int i = 0; i < f.len / CHUNK_LEN; i++) {
        tile_steps(f, tokens, dots, codes + i * CHUNK_STEPS, a + i, 0, CHUNK_STEPS);
        forget_loads();
    }
    FOR_TILE(tokens) {
        sums[t][v] = dot_total(f, dots[t][v]) + (UNSIGNED_CODES ? a->block_start[t] : 0);
    }
}

INLINE void tile_block(block_format f, int tokens, const vu (*codes)[2], const struct strip_block *block,
                       const strip_group *groups, const tile_chunk *a, vf c[][2]) {
    const int chunks = f.len / CHUNK_LEN, halves = CHUNK_LEN / f.group_len;
    vi sums[TILE_TOKENS][2] = {{{0}}};
    if (is_low_bit(f))
        tile_low_bits(f, tokens, codes, a, sums);
    const int grouped = is_low_bit(f) ? 0 : chunks;
    ROLLED for (int i = 0; i < grouped; i++) {
        UNROLLED for (int h = 0; h < halves; h++, codes += f.group_len / 4 * spread_of(f)) {
            tile_group(f, tokens, codes, &groups[i * halves + h], &a[i * spread_of(f)], h, sums);
        }
    }
    const vf *excess = block->excess;
    FOR_TILE(tokens) {
        if (sums_into_float(f) && v == 0)
            excess = afresh(excess);
        const vf d = tile_rows(block->d, t, v);
        c[t][v] = sums_into_float(f)
                      ? vf_fma(vf_fma((vf)sums[t][v], d, tile_rows(excess, t, v)), tile_d(a, t), c[t][v])
                      : add_scaled(c[t][v], sums[t][v], d, tile_d(a, t));
    }
    if (!f.has_min)
        return;
    vf mins[TILE_TOKENS][2] = {{{0}}};
    ROLLED for (int i = 0; i < chunks; i++) {
        UNROLLED for (int h = 0; h < halves; h++, groups++) {
            FOR_TILE(tokens) {
                const vf a_sum = tile_tokens(a[i].sum[part_for(f, h)], t);
                mins[t][v] = chunks == 1 ? a_sum : vf_fma(tile_rows(groups->min, t, v), a_sum, mins[t][v]);
            }
        }
    }
    FOR_TILE(tokens) {
        c[t][v] = vf_fma(tile_rows(block->dmin, t, v), mins[t][v], c[t][v]);
    }
}

/* The first `tokens`, an even number, of the tile that begins at token `first`. */
INLINE void multiply_tile(block_format f, int tokens, const strip *w, const product *p, int first) {
    const tile_chunk *a =
        (const tile_chunk *)((const uint8_t *)p->a + (size_t)first / TILE_TOKENS * p->a_stride);
    const size_t stride = p->c_stride;
    float *out = p->c + (size_t)first * stride;
    vf c[TILE_TOKENS][2];
    FOR_TILE(tokens) {
        c[t][v] = vf_load(out + (size_t)t * stride + v * LANES);
        if (t % 2)
            tile_reorder(&c[t - 1][v], &c[t][v]);
    }
    const uint8_t *ahead = first == 0 ? p->ahead : NULL;
    const vu(*codes)[2] = w->codes;
    const strip_group *groups = w->groups;
    ROLLED for (const struct strip_block *block = w->blocks, *end = block + p->len / f.len; block < end;
                block++) {
        if (__builtin_expect(ahead != NULL, 0)) {
            ROLLED for (size_t at = 0; at < p->ahead_block_bytes; at += CACHE_LINE) {
                prefetch(ahead, at, 1);
            }
            ahead += p->ahead_block_bytes;
        }
        tile_block(f, tokens, codes, block, groups, a, c);
        codes += f.len / 4 * spread_of(f);
        groups += f.len / f.group_len;
        a += f.len / CHUNK_LEN * spread_of(f);
    }
    FOR_TILE(tokens) {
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

#define DEFINE_TILES(type, like, ...)                                     \
    INLINE void expand_##type(const uint8_t *panel, int len, void *out) { \
        expand_blocks(FORMAT(type, __VA_ARGS__), panel, len, out);        \
    }                                                                     \
    INLINE void multiply_strip_##type(const void *w, const product *p) {  \
        multiply_tiles(FORMAT(type, __VA_ARGS__), w, p);                  \
    }
BLOCK_FORMATS(DEFINE_TILES)

INLINE void interleave(const chunk *chunks, int count, int token, tile_chunk *tile) {
    for (const chunk *c = chunks; c < chunks + count; c++, tile++) {
        int8_t *q = tile->q + token / 2 * 2 * CHUNK_LEN + token % 2 * TILE_RUN;
        for (int at = 0; at < CHUNK_LEN; at += TILE_RUN)
            memcpy(q + 2 * at, c->q + at, TILE_RUN);
        tile->d[token] = c->d;
        if (ROW_VECTORS > 2)
            tile->d_twice[token][0] = tile->d_twice[token][1] = c->d;
        for (int part = 0; part < N_PARTS; part++) {
            tile->sum[part][token] = c->sum[part];
            if (UNSIGNED_CODES)
                tile->start[part][token] = c->start[part];
        }
        if (UNSIGNED_CODES)
            tile->block_start[token] = c->block_start;
    }
}

#if UNSIGNED_CODES
#define STRIP_KERNEL(type, like) multiply_strip_##type
#else
#define STRIP_KERNEL(type, like) multiply_strip_##like
#endif

/* On AVX2, two tokens that stream come near a tile's speed, the nearer the simpler their codes. vpdpbusd
 * gains from the seventh token on, and by llvm-mca smmla from the fifth: from the fourth, where a block has
 * nibbles to unpack and only 32 weights to share the rest of its cost. */
INLINE int most_loose(block_format f) {
    if (WIDENS)
        return !streams_two(f) ? 4 : f.top <= 15 || f.id == TYPE_Q8_0 ? 16 : f.id == TYPE_Q5_0 ? 6 : 11;
    if (UNSIGNED_CODES && streams_two(f))
        return 6;
    return ROW_VECTORS > 2 && (f.len == BLOCK_MAX_LEN || f.top == 255) ? 4 : 3;
}

#define FILL_TILE(type, like, ...)                                            \
    k->types[TYPE_##type].expand = expand_##type;                             \
    k->types[TYPE_##type].multiply_strip = STRIP_KERNEL(type, like);          \
    k->types[TYPE_##type].most_loose = most_loose(FORMAT(type, __VA_ARGS__)); \
    k->types[TYPE_##type].widened = is_widened(FORMAT(type, __VA_ARGS__));

INLINE void fill_tile_products(cpu_kernels *k) {
    k->interleave = interleave;
    BLOCK_FORMATS(FILL_TILE)
}

#endif

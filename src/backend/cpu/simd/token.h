/* Kernels for one token at a time: rounding its activations, and multiplying them by weights as they stream
 * past. */
#ifndef BACKEND_CPU_SIMD_TOKEN_H
#define BACKEND_CPU_SIMD_TOKEN_H

#include "backend/cpu/simd/dot.h"

enum { STREAM_AHEAD = 1024 };

/* Adds group g of a block to the sums of both vectors. */
INLINE void multiply_group(block_format f, const uint8_t *block, int g, const chunk *a, vi sums[2]) {
    const int steps = f.group_len / 4, depth = depth_of(f), c = g * f.group_len / CHUNK_LEN;
    const dot empty = dot_begin(f, &a[c].start[part_for(f, g)]);
    dot dots[2] = {empty, empty};
    UNROLLED for (int s = 0; s < steps; s++) {
        const int step = (g * steps + s) % CHUNK_STEPS;
        UNROLLED for (int v = 0; v < 2; v++) {
            const block_view b = {block, v};
            dots[v] = dot_step(f, dots[v], block_codes(f, b, c, step), a[c].q, step);
            if ((s + 1) % depth != 0)
                continue;
            sums[v] += f.len == CHUNK_LEN ? dot_total(f, dots[v])
                                          : dot_scaled(f, dots[v], dot_scale(f, group_scale(f, b, g)));
            dots[v] = empty;
        }
    }
}

INLINE void multiply_block(block_format f, const uint8_t *block, const chunk *a, float *out) {
    const int groups = f.len / f.group_len, share = ROUND_UP(block_bytes(f) / groups, CACHE_LINE);
    vi sums[2] = {{0}};
    vf mins[2] = {{0}};
    UNROLLED for (int g = 0; g < groups; g++) {
        prefetch(block, (size_t)STREAM_AHEAD + g * share, MIN(share, block_bytes(f) - g * share));
        multiply_group(f, block, g, a, sums);
        UNROLLED for (int v = 0; v < 2; v++) {
            HOLD(sums[v]);
            if (!f.has_min)
                continue;
            const vf a_sum = vf_splat(a[g * f.group_len / CHUNK_LEN].sum[part_for(f, g)]);
            mins[v] = groups == 1 ? a_sum : vf_fma(group_min(f, (block_view){block, v}, g), a_sum, mins[v]);
            HOLD(mins[v]);
        }
        forget_loads();
    }
    UNROLLED for (int v = 0; v < 2; v++) {
        const block_view b = {block, v};
        const vf c = vf_fma(vf_from_ints(sums[v]) * block_d(f, b), vf_splat(a->d), vf_load(out + v * LANES));
        vf_store(out + v * LANES, f.has_min ? vf_fma(block_dmin(f, b), mins[v], c) : c);
    }
}

INLINE void multiply_blocks(block_format f, const uint8_t *block, const product *job) {
    const product p = *job;
    const chunk *end = (const chunk *)p.a + p.len / CHUNK_LEN;
    const float *last = p.c + (size_t)(p.tokens - 1) * p.c_stride;
    for (const chunk *first = p.a; first < end; first += f.len / CHUNK_LEN, block += block_bytes(f)) {
        const chunk *a = first;
        for (float *out = p.c;; out += p.c_stride, a = (const chunk *)((const uint8_t *)a + p.a_stride)) {
            __asm__ volatile("" : "+r"(block)); /* or addresses within the block are kept, and spill */
            multiply_block(f, block, a, out);
            if (__builtin_expect(out == last, 1))
                break;
        }
    }
}

#define DEFINE_MULTIPLY(type, like, ...)                                  \
    INLINE void multiply_##type(const uint8_t *panel, const product *p) { \
        multiply_blocks(FORMAT(type, __VA_ARGS__), panel, p);             \
    }
BLOCK_FORMATS(DEFINE_MULTIPLY)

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
            vi q[VECTORS];
            vu halves[2] = {{0}};
            UNROLLED for (int i = 0; i < VECTORS; i++) {
                q[i] = vi_round(vf_load(x + i * LANES) * inverse);
                halves[i / (VECTORS / 2)] += (vu)q[i];
                if (i % 4 == 3)
                    vi_store_bytes(out->q + (i - 3) * LANES, q + i - 3);
            }
            const uint32_t low = vu_total(halves[0])[0], high = vu_total(halves[1])[0];
            out->d = d;
            out->sum[PART_LOW] = d * (float)(int32_t)low;
            out->sum[PART_HIGH] = d * (float)(int32_t)high;
            out->sum[PART_ALL] = d * (float)(int32_t)(low + high);
#if UNSIGNED_CODES
            find_starts(out);
#endif
        }
    }
}

INLINE void fill_token_products(cpu_kernels *k) {
    k->quantise = quantise;
#define FILL_TOKEN(type, ...) k->types[TYPE_##type].multiply = multiply_##type;
    BLOCK_FORMATS(FILL_TOKEN)
}

#endif

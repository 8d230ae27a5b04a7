/* Kernels for one or two tokens at a time: rounding their activations, and multiplying them by weights as
 * they stream past. */
#ifndef BACKEND_CPU_SIMD_TOKEN_H
#define BACKEND_CPU_SIMD_TOKEN_H

#include "backend/cpu/simd/dot.h"

/* A step of 8-bit weights reads a whole cache line. Asked for all at once, a block's lines stall the core. */
INLINE bool spreads_prefetch(block_format f) {
    return UNSIGNED_CODES && f.top == 255 && f.len == CHUNK_LEN;
}

/* Adds group g of a block to the sums [token][vector] of one or two tokens, given their chunks for it. */
INLINE void multiply_group(block_format f, int tokens, const uint8_t *block, const uint8_t *ahead, int g,
                           const chunk *const a[2], vi sums[2][2]) {
    const int steps = f.group_len / 4, depth = depth_of(f), c = g * f.group_len / CHUNK_LEN;
    UNROLLED for (int first = 0; first < steps; first += depth) {
        dot dots[2][2];
        FOR_TILE(tokens) {
            dots[t][v] = dot_begin(f, &a[t]->start[part_for(f, g)]);
        }
        UNROLLED for (int s = first; s < first + depth; s++) {
            /* Columns that share their bytes are taken together, so that each word is loaded once. */
            const int step =
                depth == CHUNK_STEPS && !is_widened(f) ? s / 2 + s % 2 * 4 : (g * steps + s) % CHUNK_STEPS;
            const int lines = DIV_UP(block_bytes(f), CACHE_LINE), line = s * lines / steps;
            if (spreads_prefetch(f))
                prefetch(ahead, (size_t)line * CACHE_LINE, ((s + 1) * lines / steps - line) * CACHE_LINE);
            const vu codes[2] = {block_codes(f, (block_view){block, 0}, c, step),
                                 block_codes(f, (block_view){block, 1}, c, step)};
            const int8_t *const q[2] = {a[0]->q, a[1]->q};
            panel_step(f, tokens, dots, codes, q, step);
            if (UNSIGNED_CODES)
                forget_loads(); /* a load that is part of another instruction is free */
        }
        FOR_TILE(tokens) {
            sums[t][v] += f.len == CHUNK_LEN
                              ? dot_total(f, dots[t][v])
                              : dot_scaled(f, dots[t][v], dot_scale(f, (block_view){block, v}, g));
        }
    }
}

/* Adds `count` chunks of a low-bit block, from chunk `first` on, to the sums of one or two tokens.
 *
 * These types are bound by unpacking, so a field is masked where it lies in its nibble, which makes it a
 * multiple of its value. Each such place has sums of its own, which are shifted down at the end. */
INLINE void multiply_low_bits(block_format f, int tokens, const uint8_t *block, int first, int count,
                              const chunk *const a[2], vi sums[2][2]) {
    const int bits = stored_bits(f), places = tokens > 1 ? 2 : 4 / bits;
    const int mask = (1 << bits) - 1, highest = mask << (places - 1) * bits;
    const int run = count * CHUNK_STEPS / places * highest <= DOT_LIMIT ? count : count / 2;
    UNROLLED for (int done = 0; done < count; done += run) {
        dot dots[4][2][2];
        UNROLLED for (int place = 0; place < places; place++) {
            FOR_TILE(tokens) {
                dots[place][t][v] = (dot){0};
            }
        }
        UNROLLED for (int s = done * CHUNK_STEPS; s < (done + run) * CHUNK_STEPS; s++) {
            const int c = s / CHUNK_STEPS, step = s % CHUNK_STEPS, place = step % places;
            vu codes[2];
            UNROLLED for (int v = 0; v < 2; v++) {
                const vu x = low_bit_word(f, (block_view){block, v}, first + c, step);
                codes[v] = x >> (step - place) * bits % 8 & (uint32_t)(mask << place * bits) * EACH_BYTE;
            }
            panel_step(f, tokens, dots[place], codes, (const int8_t *[]){a[0][c].q, a[1][c].q}, step);
        }
        UNROLLED for (int place = 0; place < places; place++) {
            FOR_TILE(tokens) {
                sums[t][v] += dot_total(f, dots[place][t][v]) >> place * bits;
            }
        }
    }
    FOR_TILE(tokens) {
        sums[t][v] = (vi)((vu)sums[t][v] << (2 - bits)) + a[t]->block_start;
    }
}

/* c += dmin * min * the activations */
INLINE void add_mins(block_format f, int tokens, const uint8_t *block, const chunk *const a[2], vf c[2][2]) {
    const int groups = f.len / f.group_len;
    vf mins[2][2];
    UNROLLED for (int g = 0; g < groups; g++) {
        FOR_TILE(tokens) {
            const vf a_sum = vf_splat(a[t][g * f.group_len / CHUNK_LEN].sum[part_for(f, g)]);
            mins[t][v] = groups == 1 ? a_sum
                                     : vf_fma(group_min(f, (block_view){block, v}, g), a_sum,
                                              g ? mins[t][v] : (vf){0});
        }
    }
    FOR_TILE(tokens) {
        c[t][v] = vf_fma(block_dmin(f, (block_view){block, v}), mins[t][v], c[t][v]);
    }
}

/* Takes the sums so far from `out`, or if `store` puts them back. */
INLINE void move_sums(int tokens, vf c[2][2], float *const out[2], bool store) {
    FOR_TILE(tokens) {
        if (store)
            vf_store(out[t] + v * LANES, c[t][v]);
        else
            c[t][v] = vf_load(out[t] + v * LANES);
    }
}

INLINE void sum_block(block_format f, int tokens, const uint8_t *block, const uint8_t *ahead,
                      const chunk *const a[2], vi sums[2][2]) {
    if (is_low_bit(f)) {
        prefetch(ahead, 0, block_bytes(f));
        multiply_low_bits(f, tokens, block, 0, f.len / CHUNK_LEN, a, sums);
        return;
    }
    const int groups = f.len / f.group_len, share = ROUND_UP(block_bytes(f) / groups, CACHE_LINE);
    UNROLLED for (int g = 0; g < groups; g++) {
        if (!spreads_prefetch(f))
            prefetch(ahead, (size_t)g * (size_t)share, MIN(share, block_bytes(f) - g * share));
        const int at = g * f.group_len / CHUNK_LEN * spread_of(f);
        multiply_group(f, tokens, block, ahead, g, (const chunk *[]){a[0] + at, a[1] + at}, sums);
        FOR_TILE(tokens) {
            if (groups > 1)
                HOLD(sums[t][v]);
        }
        forget_loads();
    }
}

/* One or two tokens from `first` on. A block of 256 leaves no registers for the sums so far. */
INLINE void multiply_stream(block_format f, int tokens, const uint8_t *block, const product *p, int first) {
    const uint8_t *chunks = (const uint8_t *)p->a + (size_t)first * p->a_stride;
    const chunk *a[2] = {(const chunk *)chunks, (const chunk *)(chunks + (size_t)(tokens - 1) * p->a_stride)};
    float *const out[2] = {p->c + (size_t)first * p->c_stride,
                           p->c + (size_t)(first + tokens - 1) * p->c_stride};
    const bool kept = f.len < BLOCK_MAX_LEN;
    vf c[2][2];
    move_sums(kept ? tokens : 0, c, out, false);
    lookahead ahead = share_ahead(f, p, first, tokens);
    for (int left = p->len / f.len; left > 0;
         left--, block += block_bytes(f), ahead.next += ahead.block_bytes) {
        vi sums[2][2] = {{{0}}};
        sum_block(f, tokens, block, ahead.next, a, sums);
        move_sums(kept ? 0 : tokens, c, out, false);
        FOR_TILE(tokens) {
            c[t][v] = add_scaled(c[t][v], sums[t][v], block_d(f, (block_view){block, v}), vf_splat(a[t]->d));
        }
        if (f.has_min)
            add_mins(f, tokens, block, a, c);
        move_sums(kept ? 0 : tokens, c, out, true);
        a[0] += f.len / CHUNK_LEN * spread_of(f);
        a[1] += f.len / CHUNK_LEN * spread_of(f);
    }
    move_sums(kept ? tokens : 0, c, out, true);
}

INLINE void multiply_blocks(block_format f, const uint8_t *panel, const product *p) {
    int first = 0;
    for (; streams_two(f) && first + 2 <= p->tokens; first += 2)
        multiply_stream(f, 2, panel, p, first);
    for (; first < p->tokens; first++)
        multiply_stream(f, 1, panel, p, first);
}

INLINE void multiply_chunk(block_format f, const uint8_t *block, int index, const chunk *a, float *out) {
    const int halves = CHUNK_LEN / f.group_len;
    vi sums[2][2] = {{{0}}};
    vf mins[2] = {{0}};
    if (is_low_bit(f))
        multiply_low_bits(f, 1, block, index, 1, (const chunk *[]){a, a}, sums);
    /* The others are decoded quickly only for a chunk that is known when compiling. */
    UNROLLED for (int g = 0; g < f.len / f.group_len; g++) {
        if (is_low_bit(f) || g / halves != index)
            continue;
        multiply_group(f, 1, block, NULL, g, (const chunk *[]){a, a}, sums);
        UNROLLED for (int v = 0; v < 2 * f.has_min; v++) {
            mins[v] =
                vf_fma(group_min(f, (block_view){block, v}, g), vf_splat(a->sum[part_for(f, g)]), mins[v]);
        }
    }
    UNROLLED for (int v = 0; v < 2; v++) {
        const block_view b = {block, v};
        const vf c = add_scaled(vf_load(out + v * LANES), sums[0][v], block_d(f, b), vf_splat(a->d));
        vf_store(out + v * LANES, f.has_min ? vf_fma(block_dmin(f, b), mins[v], c) : c);
    }
}

#define DEFINE_MULTIPLY(type, like, ...)                                                           \
    INLINE void multiply_chunk_##type(const uint8_t *block, int index, const chunk *a, float *c) { \
        multiply_chunk(FORMAT(type, __VA_ARGS__), block, index, a, c);                             \
    }                                                                                              \
    INLINE void multiply_##type(const uint8_t *panel, const product *p) {                          \
        multiply_blocks(FORMAT(type, __VA_ARGS__), panel, p);                                      \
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
        chunk *const lead = out;
        uint32_t total = 0;
        for (const float *block_end = x + block_len; x < block_end; x += CHUNK_LEN, out++) {
            vi q[VECTORS];
            vu halves[2] = {{0}};
            UNROLLED for (int i = 0; i < VECTORS; i++) {
                q[i] = vi_round(vf_load(x + i * LANES) * inverse);
                halves[i / (VECTORS / 2)] += (vu)q[i];
                const int first = i + 1 - BYTE_VECTORS;
                if (first % BYTE_VECTORS == 0)
                    vi_store_bytes(out->q + first * LANES, q + first);
            }
            const uint32_t low = vu_total(halves[0])[0], high = vu_total(halves[1])[0];
            out->d = d;
            out->sum[PART_LOW] = d * (float)(int32_t)low;
            out->sum[PART_HIGH] = d * (float)(int32_t)high;
            out->sum[PART_ALL] = d * (float)(int32_t)(low + high);
#if UNSIGNED_CODES
            find_starts(out, low, high);
#endif
            total += low + high;
        }
        lead->block_start = (int32_t)-total;
    }
}

INLINE float find_peaks(const float *x, int len, float *peaks) {
    vf total = {0};
    for (const float *end = x + len; x < end; x += CHUNK_LEN) {
        vi top = {0};
        vf sum = {0};
        UNROLLED for (int i = 0; i < CHUNK_LEN; i += LANES) {
            const vi magnitudes = (vi)vu_load(x + i) & INT32_MAX;
            top = vi_max(top, magnitudes);
            sum += (vf)magnitudes;
        }
        *peaks++ = ((vf)vi_highest(top))[0];
        total += sum;
    }
    return vf_total(total)[0];
}

INLINE void fill_token_products(cpu_kernels *k) {
    k->quantise = quantise;
    k->find_peaks = find_peaks;
#define FILL_TOKEN(type, like, len, ...)              \
    k->types[TYPE_##type].multiply = multiply_##type; \
    k->types[TYPE_##type].multiply_chunk = (len) > CHUNK_LEN ? multiply_chunk_##type : NULL;
    BLOCK_FORMATS(FILL_TOKEN)
}

#endif

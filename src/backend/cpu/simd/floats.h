/* The kernels that work on floats. backend/cpu/kernels.h says what each does. */
#ifndef BACKEND_CPU_SIMD_FLOATS_H
#define BACKEND_CPU_SIMD_FLOATS_H

#include "backend/cpu/simd/vector.h"

enum { FLOAT_TILE = 6, FLOATS_AHEAD = 2048 };

INLINE vf load_weights(type_id type, const uint8_t *line, int v) {
    if (type == TYPE_F32)
        return vf_load(line + v * VECTOR_BYTES);
    const uint8_t *shorts = line + v * 2 * LANES;
    return type == TYPE_F16 ? vf_load_halves(shorts) : (vf)(vu_load_shorts(shorts) << 16);
}

INLINE void multiply_float_tile(type_id type, int tokens, const uint8_t *line, const product *p, int first) {
    const size_t a_stride = p->a_stride / sizeof(float), c_stride = p->c_stride;
    const float *a = (const float *)p->a + (size_t)first * a_stride;
    float *out = p->c + (size_t)first * c_stride;
    vf c[FLOAT_TILE][2];
    UNROLLED for (int i = 0; i < 2 * tokens; i++) {
        c[i / 2][i % 2] = vf_load(out + (size_t)(i / 2) * c_stride + i % 2 * LANES);
    }
    const int line_bytes = PANEL_ROWS * (type == TYPE_F32 ? 4 : 2);
    for (const float *end = a + p->len; a < end; a++, line += line_bytes) {
        prefetch(line, FLOATS_AHEAD, line_bytes);
        const vf low = load_weights(type, line, 0), high = load_weights(type, line, 1);
        UNROLLED for (int t = 0; t < tokens; t++) {
            const vf x = vf_splat(a[(size_t)t * a_stride]);
            c[t][0] = vf_fma(low, x, c[t][0]);
            c[t][1] = vf_fma(high, x, c[t][1]);
        }
    }
    UNROLLED for (int i = 0; i < 2 * tokens; i++) {
        vf_store(out + (size_t)(i / 2) * c_stride + i % 2 * LANES, c[i / 2][i % 2]);
    }
}

INLINE void multiply_floats(type_id type, const uint8_t *panel, const product *p) {
    for (int first = 0, left = p->tokens; left > 0; left = p->tokens - first) {
        /* A tile of one or two tokens waits on its own sums, so seven and eight are split evenly. */
        const int tokens = left == FLOAT_TILE || left > 8 ? FLOAT_TILE : left == 5 ? 3 : MIN(left, 4);
        if (tokens == FLOAT_TILE)
            multiply_float_tile(type, FLOAT_TILE, panel, p, first);
        else if (tokens == 4)
            multiply_float_tile(type, 4, panel, p, first);
        else if (tokens == 3)
            multiply_float_tile(type, 3, panel, p, first);
        else if (tokens == 2)
            multiply_float_tile(type, 2, panel, p, first);
        else
            multiply_float_tile(type, 1, panel, p, first);
        first += tokens;
    }
}

__attribute__((noinline)) static void multiply_f32(const uint8_t *panel, const product *p) {
    multiply_floats(TYPE_F32, panel, p);
}

/* For many tokens, the weights are converted once rather than for each tile. */
INLINE void multiply_shorts(type_id type, const uint8_t *panel, const product *p) {
    enum { LINES = 128 };
    if (p->tokens <= 2 * FLOAT_TILE) {
        multiply_floats(type, panel, p);
        return;
    }
    vf floats[LINES][2];
    product part = *p;
    for (int first = 0; first < p->len; first += LINES) {
        part.a = (const float *)p->a + first;
        part.len = MIN(LINES, p->len - first);
        for (int i = 0; i < part.len; i++, panel += 2 * PANEL_ROWS) {
            prefetch(panel, (size_t)LINES * 2 * PANEL_ROWS, 1);
            floats[i][0] = load_weights(type, panel, 0);
            floats[i][1] = load_weights(type, panel, 1);
        }
        multiply_f32((const uint8_t *)floats, &part);
    }
}

static void multiply_f16(const uint8_t *panel, const product *p) {
    multiply_shorts(TYPE_F16, panel, p);
}

static void multiply_bf16(const uint8_t *panel, const product *p) {
    multiply_shorts(TYPE_BF16, panel, p);
}

/* Within two units in the last place. Exactly 0 below -80, and finite above 88; a NaN stays one. */
INLINE vf vf_exp(vf x) {
    const vu vanishes = (vu)(x < -80.0f), overflows = (vu)(x > 88.0f);
    x = (vf)(((vu)x & ~overflows) | ((vu)vf_splat(88.0f) & overflows));
    const vf shifted = vf_fma(x, vf_splat(1.44269504f), vf_splat(0x1.8p23f + 127));
    const vf n = shifted - (0x1.8p23f + 127);
    const vf r = vf_fma(n, vf_splat(2.12194440e-4f), vf_fma(n, vf_splat(-0.693359375f), x));
    static const float taylor[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    vf y = vf_splat(1.0f / 720);
    UNROLLED for (size_t i = 0; i < COUNT_OF(taylor); i++) {
        y = vf_fma(y, r, vf_splat(taylor[i]));
    }
    return (vf)((vu)(y * (vf)((vu)shifted << 23)) & ~vanishes);
}

static float dot_floats(const float *a, const float *b, int n) {
    vf sums[4] = {{0}};
    int i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES) {
        UNROLLED for (int j = 0; j < 4; j++) {
            sums[j] = vf_fma(vf_load(a + i + j * LANES), vf_load(b + i + j * LANES), sums[j]);
        }
    }
    vf sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; i < n; i += LANES)
        sum = vf_fma(vf_load_part(a + i, n - i), vf_load_part(b + i, n - i), sum);
    return vf_total(sum)[0];
}

/* Sets `n` floats at `out` to `value`, in which AT(x) is the matching vector of the array x. */
#define AT(x) vf_load_part((x) + i, count)
#define MAP(out, n, value)                          \
    do {                                            \
        int i = 0;                                  \
        for (; i + LANES <= (n); i += LANES) {      \
            const int count = LANES;                \
            vf_store_part((out) + i, value, count); \
        }                                           \
        const int count = (n) - i;                  \
        if (count > 0)                              \
            vf_store_part((out) + i, value, count); \
    } while (0)

static void scale_floats(float *out, const float *x, float factor, const float *weight, int n) {
    if (weight)
        MAP(out, n, AT(x) * factor * AT(weight));
    else
        MAP(out, n, AT(x) * factor);
}

static void blend(float *y, float keep, const float *x, float factor, int n) {
    MAP(y, n, vf_fma(AT(x), vf_splat(factor), AT(y) * keep));
}

static void add_product(float *y, const float *a, const float *b, int n) {
    MAP(y, n, vf_fma(AT(a), AT(b), AT(y)));
}

INLINE vf vf_select(vi mask, vf a, vf b) {
    return (vf)(((vi)a & mask) | ((vi)b & ~mask));
}

/* The normal distribution's tail, by formula 7.1.26 of Abramowitz and Stegun, is within 1e-7. */
INLINE vf vf_gelu_erf(vf x) {
    static const float terms[] = {-0.7265760135f, 0.7107068705f, -0.142248368f, 0.127414796f};
    const vf t = 1.0f / vf_fma((vf)((vu)x & 0x7FFFFFFF), vf_splat(0.2316419f), vf_splat(1));
    vf y = vf_splat(0.5307027145f);
    UNROLLED for (size_t i = 0; i < COUNT_OF(terms); i++) {
        y = vf_fma(y, t, vf_splat(terms[i]));
    }
    const vf tail = y * t * vf_exp(x * x * -0.5f);
    return x * vf_select(x < 0.0f, tail, 1.0f - tail);
}

INLINE vf vf_gate(vf x, gating f) {
    /* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
    const vf u = f == GATE_GELU         ? x * vf_fma(x * x, vf_splat(0.0713548163f), vf_splat(1.59576912f))
                 : f == GATE_GELU_QUICK ? x * 1.702f
                                        : x;
    return (f == GATE_SIGMOID ? vf_splat(1) : x) / (1.0f + vf_exp(-u));
}

static void gate_floats(float *out, const float *gate, gating f, const float *factor, int n) {
    if (f == GATE_GELU_ERF)
        MAP(out, n, vf_gelu_erf(AT(gate)) * (factor ? AT(factor) : vf_splat(1)));
    else
        MAP(out, n, vf_gate(AT(gate), f) * (factor ? AT(factor) : vf_splat(1)));
}

INLINE vf vf_clamp(vf x, bounds b) {
    return vf_select(x < b.low, vf_splat(b.low), vf_select(x > b.high, vf_splat(b.high), x));
}

static void clamp_floats(float *out, const float *x, bounds b, int n) {
    MAP(out, n, vf_clamp(AT(x), b));
}

static void centre(float *out, const float *x, int n) {
    vf sum = {0};
    for (int at = 0; at < n; at += LANES)
        sum += vf_load_part(x + at, n - at);
    const vf mean = vf_total(sum) / (float)n;
    MAP(out, n, AT(x) - mean);
}

static void softcap(float *x, float cap, int n) {
    MAP(x, n, cap - 2 * cap / (1.0f + vf_exp(AT(x) * (2 / cap))));
}

static void rope(float *x, const float *angles, int n, rope_pairing pairing) {
    if (pairing == ROPE_ADJACENT) {
        MAP(x, 2 * n, vf_fma((vf)vu_swap((vu)AT(x), 1), AT(angles + 2 * n), AT(x) * AT(angles)));
        return;
    }
    for (int i = 0, count = n; count > 0; i += LANES, count -= LANES) {
        const vf a = AT(x), b = AT(x + n), cosine = AT(angles), sine = AT(angles + n);
        vf_store_part(x + i, vf_fma(-b, sine, a * cosine), count);
        vf_store_part(x + n + i, vf_fma(a, sine, b * cosine), count);
    }
}

static float exponentiate(float *x, int n, float *top) {
    vf low = vf_load(x), high = vf_load(x + LANES);
    for (int i = PANEL_ROWS; i < n; i += PANEL_ROWS) {
        low = vf_max(low, vf_load(x + i));
        high = vf_max(high, vf_load(x + i + LANES));
    }
    const vf highest = vf_highest(vf_max(low, high));
    vf sum = {0};
    for (int i = 0; i < n; i += LANES) {
        const vf y = vf_exp(vf_load(x + i) - highest);
        vf_store(x + i, y);
        sum += y;
    }
    *top = highest[0];
    return vf_total(sum)[0];
}

static void to_halves(uint16_t *out, const float *x, int n) {
    int i = 0;
    for (; i + LANES <= n; i += LANES)
        vf_store_halves(out + i, vf_load(x + i));
    for (; i < n; i++)
        out[i] = float_to_half(x[i]);
}

/* Lines whose scales are either `by_lane`, or one each in `by_line`. */
INLINE void decode_lines(bool nibbles, const uint8_t *codes, int lines, const vf by_lane[2],
                         const float *by_line, float *out) {
    for (int i = 0; i < lines; i++, codes += nibbles ? LANES : PANEL_ROWS, out += PANEL_ROWS) {
        prefetch(codes, FLOATS_AHEAD, 1);
        const vi first = vi_load_bytes(codes);
        const vi low = nibbles ? (first & 15) - 8 : first;
        const vi high = nibbles ? (first >> 4 & 15) - 8 : vi_load_bytes(codes + LANES);
        vf_store(out, vf_from_ints(low) * (by_lane ? by_lane[0] : vf_splat(by_line[i])));
        vf_store(out + LANES, vf_from_ints(high) * (by_lane ? by_lane[1] : vf_splat(by_line[i])));
    }
}

INLINE void decode_panel(bool nibbles, const cache_panel *panel, float *out) {
    for (int first = 0; first < panel->len; first += CHUNK_LEN) {
        const uint8_t *codes = panel->codes + first * (nibbles ? LANES : PANEL_ROWS);
        if (panel->lane_scales) {
            const uint16_t *halves = panel->scales + first / CHUNK_LEN * PANEL_ROWS;
            const vf scales[2] = {vf_load_halves(halves), vf_load_halves(halves + LANES)};
            decode_lines(nibbles, codes, CHUNK_LEN, scales, NULL, out + first * PANEL_ROWS);
        } else {
            float scales[CHUNK_LEN];
            for (int i = 0; i < CHUNK_LEN; i += LANES)
                vf_store(scales + i, vf_load_halves(panel->scales + first + i));
            decode_lines(nibbles, codes, MIN(CHUNK_LEN, panel->len - first), NULL, scales,
                         out + first * PANEL_ROWS);
        }
    }
}

static void decode_cache(const cache_panel *panel, float *out) {
    if (panel->nibbles)
        decode_panel(true, panel, out);
    else
        decode_panel(false, panel, out);
}

/* Four rows at a time, so that their sums overlap and share the loads of k and q. */
INLINE void delta_rows(float *rows, const delta_step *s, int first, int n, float *out) {
    const float *q = s->q, *k = s->k;
    const vf decay = vf_splat(s->decay);
    vf sums[4] = {{0}}, changes[4];
    for (int i = 0, count = n; count > 0; i += LANES, count -= LANES) {
        UNROLLED for (int r = 0; r < 4; r++) {
            sums[r] = vf_fma(AT(rows + r * n), AT(k), sums[r]);
        }
    }
    UNROLLED for (int r = 0; r < 4; r++) {
        changes[r] = (s->v[first + r] - vf_total(sums[r]) * decay) * s->beta;
        sums[r] = (vf){0};
    }
    for (int i = 0, count = n; count > 0; i += LANES, count -= LANES) {
        const vf key = AT(k), query = AT(q);
        UNROLLED for (int r = 0; r < 4; r++) {
            const vf updated = vf_fma(changes[r], key, AT(rows + r * n) * decay);
            vf_store_part(rows + r * n + i, updated, count);
            sums[r] = vf_fma(updated, query, sums[r]);
        }
    }
    UNROLLED for (int r = 0; r < 4; r++) {
        out[first + r] = vf_total(sums[r])[0];
    }
}

static void delta_rule(float *state, const delta_step *s, float *out) {
    enum { USUAL_SIZE = 128 };
    for (int first = 0; first < s->size; first += 4) {
        if (s->size == USUAL_SIZE)
            delta_rows(state + first * USUAL_SIZE, s, first, USUAL_SIZE, out);
        else
            delta_rows(state + first * s->size, s, first, s->size, out);
    }
}

INLINE uint32_t read_streams(const uint8_t *bytes, size_t count, size_t streams) {
    vu sum = {0};
    for (size_t at = 0; at + CACHE_LINE <= count / streams; at += CACHE_LINE) {
        UNROLLED for (size_t s = 0; s < streams; s++) {
            const uint8_t *line = bytes + s * (count / streams) + at;
            prefetch(line, FLOATS_AHEAD / streams, 1);
            sum ^= vu_load(line);
        }
    }
    return (uint32_t)vi_highest((vi)sum)[0];
}

static uint32_t stream(const uint8_t *bytes, size_t count, int streams) {
    return streams == 1 ? read_streams(bytes, count, 1) : read_streams(bytes, count, MOST_STREAMS);
}

INLINE vf hadamard_in_lanes(vf x, int distance) {
    static const float signs[4][16] = {{1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1},
                                       {1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1, 1, 1, -1, -1},
                                       {1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1},
                                       {1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1, -1}};
    if (distance >= LANES)
        return x;
    return vf_fma(x, vf_load(signs[__builtin_ctz((unsigned)distance)]), (vf)vu_swap((vu)x, distance));
}

/* The stages come in one order whatever the vectors' width, so every tier gives the same bits. */
static void hadamard(float *x, int n) {
    for (float *at = x; at < x + n; at += LANES)
        vf_store(at, hadamard_in_lanes(
                         hadamard_in_lanes(hadamard_in_lanes(hadamard_in_lanes(vf_load(at), 1), 2), 4), 8));
    for (int distance = LANES; distance < n; distance *= 2)
        for (int pair = 0; pair < n / 2; pair += LANES) {
            float *at = x + 2 * pair - (pair & (distance - 1));
            const vf a = vf_load(at), b = vf_load(at + distance);
            vf_store(at, a + b);
            vf_store(at + distance, a - b);
        }
}

INLINE void fill_floats(cpu_kernels *k) {
    k->types[TYPE_F32].multiply = multiply_f32;
    k->types[TYPE_F16].multiply = multiply_f16;
    k->types[TYPE_BF16].multiply = multiply_bf16;
    k->dot = dot_floats;
    k->scale = scale_floats;
    k->blend = blend;
    k->add_product = add_product;
    k->gate = gate_floats;
    k->clamp = clamp_floats;
    k->centre = centre;
    k->softcap = softcap;
    k->hadamard = hadamard;
    k->rope = rope;
    k->exponentiate = exponentiate;
    k->to_halves = to_halves;
    k->decode_cache = decode_cache;
    k->delta_rule = delta_rule;
    k->stream = stream;
}

#endif

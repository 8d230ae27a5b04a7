/* The KV cache (shared.h), and what turns a projected head into a query, key or value.
 *
 * A program built with HEAD_SIZE serves that size and those types alone; otherwise it reads them at run time.
 */

#define HEADS int heads, int kv_heads, int any_head_size, int flags
#define CACHE global uint *cache, int any_key_type, int any_value_type, int table, int table_length
/* `norms` holds the weights for q, then those for k. */
#define TURN INPUT(rope), int pairs, global const float *restrict norms, float eps

#ifdef HEAD_SIZE
#define MOST_CHUNKS ((HEAD_SIZE + 7) / 8)
#else
#define HEAD_SIZE any_head_size
#define KEY_TYPE any_key_type
#define VALUE_TYPE any_value_type
#define MOST_CHUNKS 64
#endif
#define CHUNKS ((HEAD_SIZE + 7) / 8)

#define PAGE_OF(sequence, index) (((global const int *)step)[table + (sequence) * table_length + (index)])
#define KEYS_AT(page, head) \
    (cache + ((page) * kv_heads + (head)) * (KV_WORDS(KEY_TYPE, CHUNKS) + KV_WORDS(VALUE_TYPE, CHUNKS)))
#define VALUES_AT(page, head) (KEYS_AT(page, head) + KV_WORDS(KEY_TYPE, CHUNKS))
#define SCALES(base, type, chunks) ((global ushort *)((base) + (chunks) * KV_PAGE * (type)))

/* A row sees the `count` positions that end at `last`, of which some may lie before 0. */
typedef struct {
    int last;
    uint count;
} sight;

INLINE sight sight_of(int4 step_row, int flags, int window) {
    const int ahead = flags & ATTEND_AHEAD ? min(step_row.w, window - 1) : 0;
    return (sight){step_row.y + ahead, (uint)window + ahead};
}
#define SIGHT(row) sight_of(STEP_ROW(row), flags, window)

INLINE float4 widen_q8(uint w) {
    return (float4)((int)(w << 24) >> 24, (int)(w << 16) >> 24, (int)(w << 8) >> 24, (int)w >> 24);
}

INLINE float4 widen_q4(uint w) {
    return (float4)(w & 15, w >> 4 & 15, w >> 8 & 15, w >> 12 & 15) - 8.0f;
}

/* A chunk of a key as it lies in memory, with its scale in the last word if it has one. */
INLINE uint4 fetch_key(global uint *keys, int type, int chunks, int position, int chunk) {
    const int unit = chunk * KV_PAGE + position;
    if (type == KV_F16)
        return ((global const uint4 *)keys)[unit];
    const uint2 codes = type == KV_Q8 ? ((global const uint2 *)keys)[unit] : (uint2)keys[unit];
    return (uint4)(codes, 0, SCALES(keys, type, chunks)[chunk / 4 * KV_PAGE + position]);
}

INLINE float8 widen_key(int type, uint4 w) {
    if (type == KV_F16)
        return (float8)(halves(w.x), halves(w.y), halves(w.z), halves(w.w));
    return exact_half(w.w) * (type == KV_Q8 ? (float8)(widen_q8(w.x), widen_q8(w.y))
                                            : (float8)(widen_q4(w.x), widen_q4(w.x >> 16)));
}

/* Values 4 * quad to 4 * quad + 3 as they lie in memory, with their scale if they have one. */
INLINE uint2 fetch_value(global uint *values, int type, int chunks, int position, int quad) {
    const int unit = position * 2 * chunks + quad;
    if (type == KV_F16)
        return ((global const uint2 *)values)[unit];
    return (uint2)(type == KV_Q8 ? values[unit] : ((global const ushort *)values)[unit],
                   SCALES(values, type, chunks)[unit >> 3]);
}

INLINE float4 widen_value(int type, uint2 w) {
    if (type == KV_F16)
        return (float4)(halves(w.x), halves(w.y));
    return exact_half(w.y) * (type == KV_Q8 ? widen_q8(w.x) : widen_q4(w.x));
}

/* Rounds chunk `chunk` of gain * vector exactly as the file types do, and stores it. */
INLINE void store_chunk(global uint *base, int type, int chunks, bool is_key, int position, int chunk,
                        local const float *vector, float gain) {
    const int unit = is_key ? chunk * KV_PAGE + position : position * chunks + chunk;
    local const float *own = vector + 8 * chunk;
    if (type == KV_F16) {
#define PAIR(i) (half_bits(gain * own[i]) | half_bits(gain * own[i + 1]) << 16)
        ((global uint4 *)base)[unit] = (uint4)(PAIR(0), PAIR(2), PAIR(4), PAIR(6));
        return;
    }
    float extreme = 0;
    for (int i = chunk / 4 * 32; i < chunk / 4 * 32 + 32; i++)
        extreme = fabs(vector[i]) > fabs(extreme) || isnan(vector[i]) ? vector[i] : extreme;
    const float scale = type == KV_Q8 ? fabs(gain * extreme) / 127 : gain * extreme / -8;
    const float inverse = scale != 0 ? 1 / scale : 0;
    for (int word = 0; word < type; word++) {
        uint codes = 0;
        for (int i = 0; i < 8 / type; i++) {
            const float v = gain * own[4 * word + i] * inverse;
            codes |= type == KV_Q8 ? (uint)((int)round(clamp(v, -127.0f, 127.0f)) & 255) << 8 * i
                                   : (uint)clamp(v + 8.5f, 0.0f, 15.0f) << 4 * i;
        }
        base[unit * type + word] = codes;
    }
    if (chunk % 4 == 0)
        SCALES(base, type, chunks)[is_key ? chunk / 4 * KV_PAGE + position : unit / 4] = half_bits(scale);
}

/* Sixteen lanes put rope(weight * x) in `vector`, zero-padded to whole chunks, and each returns its share of
 * x's sum of squares. RoPE is linear, so the norm's gain can wait. */
INLINE float turn_head(global const float *x, int size, bool weighted, global const float *restrict weight,
                       global const float *angles, int pairs, bool apart, local float *vector) {
    float squares = 0;
    UNROLL_FITTED
    for (int first = 0; first < size; first += 64) {
        UNROLL
        for (int i = 0; i < 64; i += 16) {
            const int padded = first + i + (LANE & 15), d = min(padded, size - 1);
            const bool turns = d < 2 * pairs, second = apart ? d >= pairs : d & 1;
            const int other = !turns ? d : !apart ? d ^ 1 : second ? d - pairs : d + pairs;
            const int pair = apart ? min(d, other) : d >> 1;
            const float own = padded < size ? x[d] : 0, partner = padded < size ? x[other] : 0;
            const float c = turns ? angles[pair] : 1, s = turns ? angles[pairs + pair] : 0;
            const float a = weighted ? own * weight[d] : own,
                        b = weighted ? partner * weight[other] : partner;
            squares += own * own;
            if (padded < (size + 7) / 8 * 8)
                vector[padded] = a * c + b * (second ? s : -s);
        }
    }
    return squares;
}

INLINE float gain_of(bool normed, local const float *squares, int size, float eps) {
    return normed ? rsqrt(sum16(squares) / size + eps) : 1;
}

/* What the sixteen lanes of a key or a value do before and after a barrier. */
#define TURN_KEY_OR_VALUE(is_key, row, head, vector)                                                      \
    turn_head(((is_key) ? ROW(k, row) : ROW(v, row)) + (head) * HEAD_SIZE, HEAD_SIZE,                     \
              (is_key) && flags & ATTEND_K_NORM, norms + HEAD_SIZE, ROW(rope, row), (is_key) ? pairs : 0, \
              flags & ATTEND_HALVES, vector)
#define STORE_KEY_OR_VALUE(is_key, page, position, head, vector, squares)                                 \
    for (int chunk = LANE % 16; chunk < CHUNKS; chunk += 16)                                              \
    store_chunk((is_key) ? KEYS_AT(page, head) : VALUES_AT(page, head), (is_key) ? KEY_TYPE : VALUE_TYPE, \
                CHUNKS, is_key, (position) % KV_PAGE, chunk, vector,                                      \
                gain_of(flags & ((is_key) ? ATTEND_K_NORM : ATTEND_V_NORM), squares, HEAD_SIZE, eps))

/* Stores four outputs of one head, from column d. */
INLINE void finish_head(float4 y, OUTPUT(out), INPUT(q), int row, int head, int d, int size, int flags) {
    if (flags & ATTEND_GATED)
        y *= SIGMOID(LOAD4(ROW(q, row) + ((2 * head + 1) * size + d)));
    STORE4(ROW(out, row) + (head * size + d), y);
}

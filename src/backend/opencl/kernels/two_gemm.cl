/* Attention over a prompt as two matrix products in half precision.
 *
 * A tile is QUERIES queries: rows of one sequence times the heads that share a KV head. A lane takes EACH of
 * them, WIDTH apart, so all the lanes of a wave want the same key or value, and a softmax needs no exchange
 * between lanes. A group is WIDTH lanes, times WAVES that take different blocks of 32 positions. Blocks are
 * taken `span` at a time, and `weigh` carries its sums from one such chunk to the next.
 *
 * Both products are made of squares, which have 32 terms for each of 32 outputs: positions and columns for
 * `score`, the other way round for `weigh`. Sums of up to 32 halves are added to floats. Each factor
 * is scaled by a power of two, so that no square overflows and little is lost with subnormal halves. Keys
 * lose their mean first: that leaves the softmax as it is, and some models' keys are mostly a large bias.
 *
 *     turned     [tile][KV head][columns / 8, then the scale][query]
 *     expanded   [sequence][KV head][block][squares of keys, squares of values, their two scales]
 *     odds       [tile][KV head][block][positions / 8, then (peak, total)][query]
 *     carried    [tile][KV head][band of 32 columns][columns / 4, then (peak, total)][query]
 *
 * Their units are 16 bytes. Scores and peaks are logarithms to base 2. */

#define QUERIES (WIDTH * EACH)
#define LANES (WIDTH * WAVES)
#define BANDS ((HEAD_SIZE + 31) / 32)
#define SQUARE 128 /* units: [term][4 eights of outputs] */

/* The exponents that a query's, a block's and the odds' peaks are given. 32 products stay under 2^15. */
#define QUERY_EXPONENT 4
#define KEY_EXPONENT 4
#define VALUE_EXPONENT 1
#define ODDS_EXPONENT 8

#define SCORE_TERMS 8 /* the softmax magnifies a score's rounding */

#define CHUNKED int span, int chunk_index, int window
#define TURNED(tile) (((tile) * kv_heads + GROUP(1)) * TURNED_UNITS(BANDS, QUERIES))
#define EXPANDED(sequence, head, block) \
    ((((sequence) * kv_heads + (head)) * span + (block)) * EXPANDED_UNITS(BANDS))
#define SCALES_OF(at) ((global float *)(expanded + (at) + 2 * BANDS * SQUARE))
#define ODDS(block) (((GROUP(2) * kv_heads + GROUP(1)) * span + (block)) * ODDS_UNITS(QUERIES))
#define NOTES(block) ((global float2 *)(odds + ODDS(block) + 4 * QUERIES))

/* A real is a half, or a float where there is no half arithmetic. NVIDIA's is a pair of equal halves. */
#if defined(ADRENO) && defined(cl_khr_fp16)
typedef half8 real8;
#define REAL8(unit) as_half8(unit)
#define REALS(pair) as_half2(pair)
#define WIDEN(sums) convert_float8(sums)
#define PACK(pair) as_uint(convert_half2(pair))
#define ADD_PRODUCT(sums, terms, real) ((sums) + (terms) * (real))
#define ADD(sums, more) ((sums) + (more))
#else
#define WIDEN_UNIT(u) (float8)(halves((u).x), halves((u).y), halves((u).z), halves((u).w))
#define PACK(pair) (half_bits((pair).x) | half_bits((pair).y) << 16)
#if defined(NVIDIA)
typedef uint4 real8;
#define REAL8(unit) (unit)
#define REALS(pair) (uint2)(((pair) & 0xFFFF) * 0x10001, ((pair) >> 16) * 0x10001)
#define WIDEN WIDEN_UNIT
#define ADD_PAIR(sums, terms, real, i) add_pair((sums).i, (terms).i, real)
#define ADD_PRODUCT(s, t, r) \
    (uint4)(ADD_PAIR(s, t, r, x), ADD_PAIR(s, t, r, y), ADD_PAIR(s, t, r, z), ADD_PAIR(s, t, r, w))
#define ADD(sums, more) ADD_PRODUCT(sums, more, 0x3C003C00)

INLINE uint add_pair(uint sums, uint terms, uint real) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sums) : "r"(terms), "r"(real));
    return sums;
}
#else
typedef float8 real8;
#define REAL8 WIDEN_UNIT
#define REALS halves
#define WIDEN(sums) (sums)
#define ADD_PRODUCT(sums, terms, real) ((sums) + (terms) * (real))
#define ADD(sums, more) ((sums) + (more))
#endif
#endif

INLINE uint4 pack8(float8 v) {
    return (uint4)(PACK(v.s01), PACK(v.s23), PACK(v.s45), PACK(v.s67));
}

INLINE float max8(float8 v) {
    return max4(fmax(v.lo, v.hi));
}

/* The power of two that gives `peak` this exponent, and its inverse. */
INLINE float2 scales_for(float peak, int exponent) {
    const int shift = exponent + 127 - clamp((int)(as_uint(peak) >> 23), 80, 174);
    return as_float2((int2)(127 + shift, 127 - shift) << 23);
}

INLINE float max16(local const float *values) {
    local const float4 *v = (local const float4 *)values;
    return max4(fmax(fmax(v[0], v[1]), fmax(v[2], v[3])));
}

INLINE int first_seen(int position, int window) {
    return max(position - window + 1, 0);
}

/* Norms, rotates and scales four queries of a tile. Those past its end repeat the last. */
KERNEL(64) turn_queries(STEP, HEADS, TURN, INPUT(q), INPUT(q_rope), global uint4 *turned, float scale) {
    LOCAL_FLOATS(vectors, 4 * 8 * MOST_CHUNKS);
    LOCAL_FLOATS(squares, 64);
    LOCAL_FLOATS(peaks, 64);
    const int group = heads / kv_heads, slot = LANE / 16, query = GROUP(2) * 4 + slot;
    const int3 found = find_tile(step, view, GROUP(0), group, QUERIES);
    const int item = max(min(found.z + query, found.y * group - 1), 0), row = found.x + item / group;
    const int head = GROUP(1) * group + item % group;
    local float *vector = vectors + slot * 8 * CHUNKS;
    squares[LANE] =
        turn_head(ROW(q, row) + head * (flags & ATTEND_GATED ? 2 : 1) * HEAD_SIZE, HEAD_SIZE,
                  flags & ATTEND_Q_NORM, norms, ROW(q_rope, row), pairs, flags & ATTEND_HALVES, vector);
    SYNC();
    const float gain =
        M_LOG2E_F * scale * gain_of(flags & ATTEND_Q_NORM, squares + 16 * slot, HEAD_SIZE, eps);
    float peak = 0;
    for (int chunk = LANE % 16; chunk < CHUNKS; chunk += 16)
        peak = fmax(peak, max8(fabs(gain * vload8(chunk, vector))));
    peaks[LANE] = peak;
    SYNC();
    const float2 scales = scales_for(max16(peaks + 16 * slot), QUERY_EXPONENT);
    global uint4 *to = turned + (TURNED(GROUP(0)) + query);
    for (int chunk = LANE % 16; chunk < 4 * BANDS; chunk += 16)
        to[chunk * QUERIES] = chunk < CHUNKS ? pack8(gain * vload8(chunk, vector) * scales.x) : (uint4)0;
    if (LANE % 16 == 0)
        to[4 * BANDS * QUERIES] = (uint4)as_uint(scales.y);
}

#define KEY_AT(position, chunk)                                                                             \
    widen_key(KEY_TYPE, fetch_key(KEYS_AT(PAGE_OF(sequence, (position) / KV_PAGE), head), KEY_TYPE, CHUNKS, \
                                  (position) % KV_PAGE, chunk))

/* A group takes the keys or the values of one block. What lies past the run's end becomes zero. */
KERNEL(128) cut_squares(CACHE, STEP, HEADS, CHUNKED, global uint4 *expanded) {
    LOCAL_FLOATS(mean, 8 * MOST_CHUNKS);
    LOCAL_FLOATS(peaks, 128 + 16);
    const int3 run = find_tile(step, view, GROUP(2), 1, WHOLE_RUN);
    const int sequence = STEP_ROW(run.x).x, head = GROUP(1) / 2;
    const int first = first_seen(STEP_ROW(run.x).y, window), last = SIGHT(run.x + max(run.y - 1, 0)).last;
    const int start = 32 * (first / 32 + chunk_index * span + GROUP(0));
    const bool is_key = GROUP(1) % 2 == 0;
    const int items = run.y > 0 && start <= last ? SQUARE * BANDS : 0;
    if (is_key && items && LANE < CHUNKS) {
        /* Eight keys stand for all that the run sees. A column without a clear bias is left exact. */
        float8 sum = 0, least = MAXFLOAT, most = -MAXFLOAT;
        UNROLL
        for (int i = 1; i < 16; i += 2) {
            const float8 key = KEY_AT(first + (last - first) * i / 16, LANE);
            sum += key * 0.125f;
            least = fmin(least, key);
            most = fmax(most, key);
        }
        vstore8(select((float8)0, sum, 2 * fabs(sum) > most - least), LANE, mean);
    }
    SYNC();

    global uint *keys = KEYS_AT(items ? PAGE_OF(sequence, start / KV_PAGE) : 0, head);
    const int at = EXPANDED(sequence, head, GROUP(0));
    float2 scales = 0;
    /* The first pass finds the peak, and the second stores. */
    UNROLL
    for (int pass = 0; pass < 2; pass++) {
        float peak = 0;
        for (int i = LANE; i < items; i += 128) {
            const int own = is_key ? i % 32 : i / 4 % 32, chunk = i / SQUARE * 4 + (is_key ? i / 32 : i) % 4;
            const int position = start % KV_PAGE + own;
#define QUAD(quad)          \
    widen_value(VALUE_TYPE, \
                fetch_value(keys + KV_WORDS(KEY_TYPE, CHUNKS), VALUE_TYPE, CHUNKS, position, quad))
            float8 v = 0;
            if (start + own <= last && chunk < CHUNKS)
                v = is_key ? widen_key(KEY_TYPE, fetch_key(keys, KEY_TYPE, CHUNKS, position, chunk)) -
                                 vload8(chunk, mean)
                           : (float8)(QUAD(2 * chunk), QUAD(2 * chunk + 1));
            peak = fmax(peak, max8(fabs(v)));
            const uint4 unit = pack8(v * scales.x);
            global ushort *column = (global ushort *)(expanded + at) + (chunk * 8 * 32 + own);
#define STORE_TWO(j, pair) (column[32 * (j)] = (ushort)(pair), column[32 * (j) + 32] = (ushort)((pair) >> 16))
            if (pass && is_key)
                STORE_TWO(0, unit.x), STORE_TWO(2, unit.y), STORE_TWO(4, unit.z), STORE_TWO(6, unit.w);
            else if (pass)
                expanded[at + BANDS * SQUARE + i] = unit;
        }
        if (pass == 0) {
            peaks[16 + LANE] = peak;
            SYNC();
            if (LANE < 16)
                peaks[LANE] = max8(vload8(2 + LANE, peaks));
            SYNC();
            scales = scales_for(max16(peaks), is_key ? KEY_EXPONENT : VALUE_EXPONENT);
        }
    }
    if (items && LANE == 0)
        SCALES_OF(at)[!is_key] = scales.y;
}

/* A tile, and the blocks that it sees, counted from the chunk's first. It sees none if it does not exist. */
typedef struct {
    int sequence, row, first_item, queries;
    int start, first, last; /* `start` is the chunk's first position */
} query_tile;

INLINE query_tile find_queries(STEP, int group, int flags, CHUNKED) {
    const int3 found = find_tile(step, view, GROUP(2), group, QUERIES);
    query_tile t;
    t.row = found.x;
    t.sequence = STEP_ROW(t.row).x;
    t.queries = clamp(found.y * group - found.z, 0, QUERIES);
    t.first_item = t.queries ? found.z : 0;
    const int base = first_seen(STEP_ROW(t.row).y, window) / 32 + chunk_index * span;
    t.start = 32 * base;
    t.first = first_seen(STEP_ROW(t.row + t.first_item / group).y, window) / 32 - base;
    t.last = t.queries ? SIGHT(t.row + (t.first_item + t.queries - 1) / group).last / 32 - base : -1;
    return t;
}

/* A wave reads a square from its slot of an Adreno's on-chip constant memory, a quarter at a time, or else
 * from local memory. */
#ifdef SLOTS
#define PRODUCT_KERNEL WAVE_KERNEL(LANES)
#define SOURCE constant half8 *squares, constant half8 *on_chip
#define SOURCE_ARGS squares, on_chip
#define TERM(i) on_chip[slot + (i)]
#else
#define PRODUCT_KERNEL KERNEL(LANES)
#define SOURCE global const uint4 *expanded, local uint4 *shared
#define SOURCE_ARGS expanded, shared
#define TERM(i) REAL8(square[32 * quarter + (i)])
#endif

/* Adds gains * (the 32 halves of each query at `from`) * (the square at `at`), if this wave `works`. Halves
 * are summed eight terms at a time, which rounds less than one chain, and go to the floats every `terms`. */
INLINE void multiply(float8 sums[EACH][4], const float *gains, global const uint4 *restrict from, SOURCE,
                     int at, int terms, bool works) {
    uint4 ahead[EACH];
    UNROLL
    for (int t = 0; t < EACH; t++)
        ahead[t] = from[t * WIDTH];
#ifdef SLOTS
    const int slot = WAVE_SLOT;
#else
    local uint4 *square = shared + LANE / WIDTH * SQUARE;
    uint4 fetched[SQUARE / WIDTH];
    UNROLL
    for (int i = 0; i < SQUARE / WIDTH; i++)
        fetched[i] = expanded[at + i * WIDTH + LANE % WIDTH];
    SYNC();
    UNROLL
    for (int i = 0; i < SQUARE / WIDTH; i++)
        square[i * WIDTH + LANE % WIDTH] = fetched[i];
    SYNC();
#endif
    if (WAVES > 1 && !works)
        return;
    real8 part[EACH][4];
    UNROLL
    for (int quarter = 0; quarter < 4; quarter++) {
        uint pairs[EACH][4];
        UNROLL
        for (int t = 0; t < EACH; t++) {
            pairs[t][0] = ahead[t].x, pairs[t][1] = ahead[t].y, pairs[t][2] = ahead[t].z;
            pairs[t][3] = ahead[t].w;
            if (quarter < 3)
                ahead[t] = from[(quarter + 1) * QUERIES + t * WIDTH];
        }
#ifdef SLOTS
        qcom_sub_group_constant_load8(on_chip, squares, slot, at + 32 * quarter, 32);
        qcom_sub_group_sync(QCOM_CLK_CONST_LOAD_SYNC);
#endif
        UNROLL
        for (int j = 0; j < 4; j++) {
            real8 eight[EACH];
            UNROLL
            for (int t = 0; t < EACH; t++)
                eight[t] = 0;
            UNROLL
            for (int i = 0; i < 8; i++) {
                const real8 term = TERM(4 * i + j);
                UNROLL
                for (int t = 0; t < EACH; t++)
                    eight[t] = ADD_PRODUCT(eight[t], term,
                                           i % 2 ? (REALS(pairs[t][i / 2])).y : (REALS(pairs[t][i / 2])).x);
            }
            UNROLL
            for (int t = 0; t < EACH; t++) {
                part[t][j] = 8 * quarter % terms ? ADD(part[t][j], eight[t]) : eight[t];
                if (8 * (quarter + 1) % terms == 0)
                    sums[t][j] += gains[t] * WIDEN(part[t][j]);
            }
        }
    }
}

/* LOWEST for each of eight positions that is not among the `count` that end `ahead` positions after the
 * first. */
INLINE float8 mask8(float8 s, int ahead, uint count) {
    return select((float8)LOWEST, s, as_uint8(ahead - (int8)(0, 1, 2, 3, 4, 5, 6, 7)) < count);
}

/* A wave takes a tile and a block, and leaves odds against each query's peak in that block. */
PRODUCT_KERNEL score(STEP, HEADS, CHUNKED, global const uint4 *restrict turned, global uint4 *odds,
#ifdef SLOTS
                     global uint4 *expanded, constant half8 *squares UNIFORM, ON_CHIP(half8)) {
#else
                     global uint4 *expanded) {
    local uint4 shared[WAVES * SQUARE];
#endif
    const query_tile t = find_queries(step, view, heads / kv_heads, flags, span, chunk_index, window);
    const int query = LANE % WIDTH, first = GROUP(0) * WAVES, block = first + LANE / WIDTH;
    const int last = min(t.last, span - 1), bands = first <= last && first + WAVES > t.first ? BANDS : 0;
    const bool works = block >= t.first && block <= last;
    const int at = EXPANDED(t.sequence, GROUP(1), min(block, span - 1));
    global const uint4 *restrict from = turned + (TURNED(GROUP(2)) + query);
    float8 sums[EACH][4];
    float ones[EACH];
    UNROLL
    for (int i = 0; i < 4 * EACH; i++) {
        sums[i / 4][i % 4] = 0;
        ones[i / 4] = 1;
    }
    ROLLED
    for (int band = 0; band < bands; band++)
        multiply(sums, ones, from + band * 4 * QUERIES, SOURCE_ARGS, at + band * SQUARE, SCORE_TERMS, works);
    SYNC();
    if (!works)
        return;
    UNROLL
    for (int i = 0; i < EACH; i++) {
        const int own = query + i * WIDTH, item = t.first_item + min(own, t.queries - 1);
        const sight seen = SIGHT(t.row + item / (heads / kv_heads));
        const int ahead = seen.last - (t.start + 32 * block);
        const float gain = as_float(from[4 * BANDS * QUERIES + i * WIDTH].x) * SCALES_OF(at)[0];
        float8 *s = sums[i], total = 0;
        UNROLL
        for (int j = 0; j < 4; j++)
            s[j] *= gain;
        if (ahead < 31 || (uint)ahead >= seen.count) {
            UNROLL
            for (int j = 0; j < 4; j++)
                s[j] = mask8(s[j], ahead - 8 * j, seen.count);
        }
        const float peak = max8(fmax(fmax(s[0], s[1]), fmax(s[2], s[3])));
        UNROLL
        for (int j = 0; j < 4; j++) {
            const float8 p = native_exp2(s[j] - peak) * (1 << ODDS_EXPONENT);
            odds[ODDS(block) + j * QUERIES + own] = pack8(p);
            total += p;
        }
        NOTES(block)[own] = (float2)(peak, sum4(total.lo + total.hi));
    }
}

/* Makes `peak` what the sums and the total in `state`, (peak, total), are taken against. */
INLINE void move_peak(float8 *sums, float2 *state, float peak) {
    const float factor = native_exp2(state->x - peak);
    UNROLL
    for (int j = 0; j < 4; j++)
        sums[j] *= factor;
    *state = (float2)(peak, state->y * factor);
}

/* Gives every wave the same peak for one query of each lane, and the total of them all. */
INLINE void join_waves(float8 *sums, float2 *state, local float2 *shared) {
    SYNC();
    shared[LANE] = *state;
    SYNC();
    float peak = LOWEST, total = 0;
    UNROLL
    for (int other = 0; other < LANES; other += WIDTH)
        peak = fmax(peak, shared[other + LANE % WIDTH].x);
    UNROLL
    for (int other = 0; other < LANES; other += WIDTH)
        total += shared[other + LANE % WIDTH].y * native_exp2(shared[other + LANE % WIDTH].x - peak);
    move_peak(sums, state, peak);
    state->y = total;
}

/* A group takes a tile and a band of columns. */
PRODUCT_KERNEL weigh(STEP, HEADS, CHUNKED, global uint4 *odds, int first_carried, INPUT(q), OUTPUT(out),

#ifdef SLOTS
                     global uint4 *expanded, constant half8 *squares UNIFORM, ON_CHIP(half8)) {
#else
                     global uint4 *expanded) {
    local uint4 shared[WAVES * SQUARE];
#endif
    const int group = heads / kv_heads, query = LANE % WIDTH, wave = LANE / WIDTH;
    const query_tile t = find_queries(step, view, group, flags, span, chunk_index, window);
    const int first = max(t.first, 0), last = min(t.last, span - 1);
    const bool leads = wave == 0 && first <= last;
    global float4 *carried =
        (global float4 *)odds +
        (first_carried + ((GROUP(2) * kv_heads + GROUP(1)) * BANDS + GROUP(0)) * CARRIED_UNITS(QUERIES) +
         query);
#define CARRIED(i, unit) carried[(unit) * QUERIES + (i) * WIDTH]
    float8 sums[EACH][4];
    float2 state[EACH];
    UNROLL
    for (int i = 0; i < EACH; i++) {
        state[i] = (float2)(LOWEST, 0);
        UNROLL
        for (int j = 0; j < 4; j++)
            sums[i][j] = 0;
        if (leads && t.first < 0) {
            state[i] = CARRIED(i, 8).xy;
            UNROLL
            for (int j = 0; j < 4; j++)
                sums[i][j] = (float8)(CARRIED(i, 2 * j), CARRIED(i, 2 * j + 1));
        }
    }
    ROLLED
    for (int next = first; next <= last; next += WAVES) {
        const int block = min(next + wave, last), at = EXPANDED(t.sequence, GROUP(1), block);
        const bool works = next + wave <= last;
        float gains[EACH];
        UNROLL
        for (int i = 0; i < EACH; i++) {
            const float2 note = NOTES(block)[query + i * WIDTH];
            if (note.x > state[i].x + 32) /* floats have room for a peak that lags */
                move_peak(sums[i], &state[i], note.x);
            const float gain = works ? native_exp2(note.x - state[i].x) : 0;
            state[i].y += gain * note.y;
            gains[i] = gain * SCALES_OF(at)[1];
        }
        multiply(sums, gains, odds + (ODDS(block) + query), SOURCE_ARGS, at + (BANDS + GROUP(0)) * SQUARE, 32,
                 works);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); /* one wave has read what others will carry */
    UNROLL
    for (int i = 0; i < EACH; i++) {
        const int own = query + i * WIDTH, item = t.first_item + own;
#define QUAD_OF(j) ((j) % 2 ? sums[i][(j) / 2].hi : sums[i][(j) / 2].lo)
#define FINISH_QUAD(j, sum)                                                           \
    if (first <= last && t.last >= span)                                              \
        CARRIED(i, j) = sum;                                                          \
    else if (first <= last && own < t.queries && 32 * GROUP(0) + 4 * (j) < HEAD_SIZE) \
    finish_head((sum) * (1 / state[i].y), out, out_at, q, q_at, t.row + item / group, \
                GROUP(1) * group + item % group, 32 * GROUP(0) + 4 * (j), HEAD_SIZE, flags)
#if WAVES == 1
        UNROLL
        for (int j = 0; j < 8; j++)
            FINISH_QUAD(j, QUAD_OF(j));
#else
        join_waves(sums[i], &state[i], (local float2 *)shared);
        UNROLL
        for (int start = 0; start < 8; start += SQUARE / WIDTH) {
            SYNC();
            UNROLL
            for (int j = 0; j < SQUARE / WIDTH; j++)
                shared[j * LANES + LANE] = as_uint4(QUAD_OF(start + j));
            SYNC();
            for (int j = wave; j < SQUARE / WIDTH; j += WAVES) {
                float4 y = 0;
                UNROLL
                for (int other = 0; other < LANES; other += WIDTH)
                    y += as_float4(shared[j * LANES + other + query]);
                FINISH_QUAD(start + j, y);
            }
        }
#endif
        if (leads && t.last >= span)
            CARRIED(i, 8) = (float4)(state[i], 0, 0);
    }
}

/* Attention with a running softmax, a page at a time.
 *
 * A group serves QUERIES queries (rows of one sequence times the heads that share a KV head) from one read of
 * K and V, and takes every `splits`th page. With one split it stores the result; with more it leaves
 * [row][head][split][sums, peak, total] in `partials` for `merge`. Its lanes play three parts:
 *     scores    a position, and a part of the key
 *     softmax   sixteen to a query, four positions each
 *     values    four columns, and a slice of the positions
 * At the end the slices are added up, ROUND queries at a time. */

#define PARTS (LANES / KV_PAGE)
#define VECTORS (QUERIES + 2 * STORES) /* the last two for a lone row's key and value */

#define QUADS (HEAD_SIZE / 4)
#define SLICES (LANES / QUADS < 16 ? LANES / QUADS : 16)

/* A FITTED program serves a lone row, for which waiting is the cost: a lane fetches all its share of a page
 * at once. Others fetch each piece as they use it, to spare registers. */
#ifdef FITTED
#define KEY_STEPS ((CHUNKS + PARTS - 1) / PARTS)
#define VALUE_STEPS (LANES / QUADS >= 16 ? 1 : (15 + LANES / QUADS) / (LANES / QUADS))
#define KEY(step) fetched->keys[step]
#define VALUE(step, j) fetched->values[step][j]
#else
#define KEY_STEPS 1
#define VALUE_STEPS 1
#define KEY FETCH_KEY
#define VALUE FETCH_VALUE
#endif
#define KEY_CHUNK(step) ((step) * PARTS + LANE / KV_PAGE)
#define VALUE_FOUR(step) ((step) * slices + slice)
#define FETCH_KEY(step) fetch_key(keys, key_type, chunks, LANE % KV_PAGE, min(KEY_CHUNK(step), chunks - 1))
#define FETCH_VALUE(step, j) \
    fetch_value(values, value_type, chunks, 4 * min(VALUE_FOUR(step), 15) + (j), quad)

typedef struct {
    uint4 keys[KEY_STEPS];
    uint2 values[VALUE_STEPS][4];
} page_share;

INLINE void score_page(const page_share *fetched, global uint *keys, int key_type, int chunks,
                       local const float *vectors, local float *scores) {
    float sums[QUERIES];
    UNROLL
    for (int i = 0; i < QUERIES; i++)
        sums[i] = 0;
    UNROLL_FITTED
    for (int step = 0; step * PARTS < chunks; step++) {
        if (KEY_CHUNK(step) < chunks) {
            const float8 key = widen_key(key_type, KEY(step));
            UNROLL
            for (int i = 0; i < QUERIES; i++) {
                local const float4 *query =
                    (local const float4 *)vectors + 2 * (i * chunks + KEY_CHUNK(step));
                sums[i] = add_dot4(add_dot4(sums[i], key.lo, query[0]), key.hi, query[1]);
            }
        }
    }
    UNROLL
    for (int i = 0; i < QUERIES; i++)
        scores[(LANE / KV_PAGE * QUERIES + i) * KV_PAGE + LANE % KV_PAGE] = sums[i];
}

INLINE void weigh_page(const page_share *fetched, global uint *values, int value_type, int chunks, int quad,
                       int slice, int slices, local const float4 *odds, float4 *sums) {
    UNROLL_FITTED
    for (int step = 0; step * slices < 16; step++) {
        if (VALUE_FOUR(step) < 16) {
            float4 v[4];
            UNROLL
            for (int j = 0; j < 4; j++)
                v[j] = widen_value(value_type, VALUE(step, j));
            UNROLL
            for (int i = 0; i < QUERIES; i++) {
                const float4 p = odds[16 * i + VALUE_FOUR(step)];
                sums[i] = sums[i] + p.x * v[0] + p.y * v[1] + p.z * v[2] + p.w * v[3];
            }
        }
    }
}

INLINE void fetch_page(page_share *fetched, global uint *keys, global uint *values, int key_type,
                       int value_type, int chunks, int quad, int slice, int slices) {
#ifdef FITTED
    UNROLL
    for (int step = 0; step < KEY_STEPS; step++)
        KEY(step) = FETCH_KEY(step);
    UNROLL
    for (int i = 0; i < 4 * VALUE_STEPS; i++)
        VALUE(i / 4, i % 4) = FETCH_VALUE(i / 4, i % 4);
#endif
}

/* LOWEST for each of four positions from `first` that a query cannot see. */
INLINE float4 mask_scores(float4 s, int first, sight seen) {
#define SEEN(i) ((uint)(seen.last - first - i) < seen.count)
    return (float4)(SEEN(0) ? s.x : LOWEST, SEEN(1) ? s.y : LOWEST, SEEN(2) ? s.z : LOWEST,
                    SEEN(3) ? s.w : LOWEST);
}

KERNEL(LANES)
flash(CACHE, STEP, HEADS, TURN, INPUT(k), INPUT(v), INPUT(q), INPUT(q_rope), OUTPUT(out),
      global float *partials, int budget, int most_pages, int window, float scale) {
    LOCAL_FLOATS(vectors, VECTORS * 8 * MOST_CHUNKS);
    LOCAL_FLOATS(notes, LANES); /* sixteen for each query: squares, then peaks, then totals */
    local float4 scores[ROUND * LANES], odds[QUERIES * 16];
    local float shrink[QUERIES];
#ifdef FITTED
    heads = FITTED_HEADS;
    kv_heads = FITTED_KV_HEADS;
    flags = FITTED_FLAGS;
    pairs = FITTED_PAIRS;
#endif
    const int group = heads / kv_heads, kv_head = GROUP(1), split = GROUP(2);
#ifdef FITTED
    const int rows = 1;
    const int3 tile = (int3)(0, 1, group > QUERIES ? GROUP(0) * QUERIES : 0);
#else
    const int rows = STEP_ROWS;
    const int3 tile = find_tile(step, view, GROUP(0), group, QUERIES);
#endif
    const int splits = KV_SPLITS(budget, rows, min(STEP_PAGES, most_pages));
    const int queries = clamp(tile.y * group - tile.z, 0, QUERIES);
    const int first_item = queries ? tile.z : 0, last_item = first_item + max(queries - 1, 0);
#define ROW_OF(item) (rows == 1 ? 0 : tile.x + (item) / group)

    const int slot = LANE / 16, item = min(first_item + slot, last_item), row = ROW_OF(item);
    const int sequence = STEP_ROW(row).x, position = STEP_ROW(row).y;
    const int first_page = max(STEP_ROW(ROW_OF(first_item)).y - window + 1, 0) / KV_PAGE + split;
    const int last_page = queries && split < splits ? SIGHT(ROW_OF(last_item)).last / KV_PAGE : -1;
    const sight seen = SIGHT(row);
    local float *vector = vectors + slot * 8 * CHUNKS;

    /* A lone row's key and value are stored by the one group that goes on to read them. */
    const bool turns = STORES && flags & ATTEND_STORES && slot >= QUERIES && slot < VECTORS;
    const bool stores =
        turns && last_page >= first_page && (splits == 1 || (last_page - first_page) % splits == 0);
    const int own_page = PAGE_OF(sequence, position / KV_PAGE);
    int page = PAGE_OF(sequence, min(first_page, max(last_page, 0)));
    if (slot < QUERIES)
        notes[LANE] = turn_head(
            ROW(q, row) + (kv_head * group + item % group) * (flags & ATTEND_GATED ? 2 : 1) * HEAD_SIZE,
            HEAD_SIZE, flags & ATTEND_Q_NORM, norms, ROW(q_rope, row), pairs, flags & ATTEND_HALVES, vector);
    else if (turns)
        notes[LANE] = TURN_KEY_OR_VALUE(slot == QUERIES, row, kv_head, vector);
    SYNC();
    if (stores)
        STORE_KEY_OR_VALUE(slot == QUERIES, own_page, position, kv_head, vector, notes + 16 * slot);
    const float gain =
        scale * gain_of(slot < QUERIES && flags & ATTEND_Q_NORM, notes + 16 * slot, HEAD_SIZE, eps);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    const int quad = LANE % QUADS, slice = LANE / QUADS;
    float peak = LOWEST, total = 0;
    float4 sums[QUERIES];
    UNROLL
    for (int i = 0; i < QUERIES; i++)
        sums[i] = 0;
    for (int index = first_page; index <= last_page; index += splits) {
        global uint *keys = KEYS_AT(max(page, 0), kv_head), *values = VALUES_AT(max(page, 0), kv_head);
        page_share fetched;
        fetch_page(&fetched, keys, values, KEY_TYPE, VALUE_TYPE, CHUNKS, quad, slice, SLICES);
        page = PAGE_OF(sequence, min(index + splits, last_page));
        score_page(&fetched, keys, KEY_TYPE, CHUNKS, vectors, (local float *)scores);
        SYNC();
        float4 s = 0;
        if (slot < QUERIES) {
            UNROLL
            for (int i = 0; i < PARTS; i++)
                s += scores[i * QUERIES * 16 + LANE];
            s = mask_scores(s * gain, index * KV_PAGE + LANE % 16 * 4, seen);
            notes[LANE] = max4(s);
        }
        SYNC();
        if (slot < QUERIES) {
            local const float4 *peaks = (local const float4 *)notes + 4 * slot;
            const float higher = fmax(peak, max4(fmax(fmax(peaks[0], peaks[1]), fmax(peaks[2], peaks[3]))));
            const float factor = exp(peak - higher);
            const float4 p = higher > LOWEST ? exp(s - higher) : s - LOWEST;
            odds[LANE] = p;
            total = total * factor + sum4(p);
            peak = higher;
            if (LANE % 16 == 0)
                shrink[slot] = factor;
        }
        SYNC();
        UNROLL
        for (int i = 0; i < QUERIES; i++)
            sums[i] *= shrink[i];
        if (slice < SLICES)
            weigh_page(&fetched, values, VALUE_TYPE, CHUNKS, quad, slice, SLICES, odds, sums);
    }

    notes[LANE] = total;
    if (slot < QUERIES && LANE % 16 == 0)
        vector[0] = peak;
    ROLLED
    for (int first = 0; first < (split < splits ? queries : 0); first += ROUND) {
        UNROLL
        for (int i = 0; i < ROUND && i < QUERIES; i++) {
            float4 y = sums[i]; /* picked by constant indices, so that the sums stay in registers */
            UNROLL
            for (int later = ROUND; later + i < QUERIES; later += ROUND)
                y = first == later ? sums[later + i] : y;
            scores[i * LANES + LANE] = y;
        }
        SYNC();
        for (int i = slice; i < min(ROUND, queries - first) && slice < SLICES; i += SLICES) {
            float4 y = 0;
            for (int other = 0; other < SLICES; other++)
                y += scores[i * LANES + other * QUADS + quad];
            const int own = first + i, own_row = ROW_OF(first_item + own);
            const int head = kv_head * group + (first_item + own) % group;
            const float own_total = sum16(notes + 16 * own);
            if (splits == 1) {
                finish_head(y * (1 / own_total), out, out_at, q, q_at, own_row, head, 4 * quad, HEAD_SIZE,
                            flags);
            } else {
                global float *to = partials + ((own_row * heads + head) * splits + split) * (HEAD_SIZE + 4);
                STORE4(to + 4 * quad, y);
                if (quad == 0)
                    STORE4(to + HEAD_SIZE, (float4)(vectors[own * 8 * CHUNKS], own_total, 0, 0));
            }
        }
        SYNC();
    }
}

/* Attention with a running softmax, a page at a time.
 *
 * A group serves QUERIES queries (rows of one sequence times the heads that share a KV head) from one read of
 * K and V, and takes every `splits`th page. With one split it stores the result; with more it leaves
 * [row][head][split][sums, peak, total] in `partials` for `merge`. Its lanes play three parts:
 *     scores    a position, and a part of the key
 *     softmax   sixteen to a query, four positions each
 *     values    four columns, and a slice of the positions */

#define PARTS (LANES / KV_PAGE)
#define SLOTS (QUERIES + 2 > LANES / 16 ? QUERIES : QUERIES + 2) /* the last two for a key and a value */
#define ROUND (QUERIES < 8 ? 2 : (QUERIES + 3) / 4) /* queries whose sums are gathered at a time */
#define QUADS (HEAD_SIZE / 4)
#define SLICES min(16, LANES / QUADS)

INLINE void score_page(global uint *keys, int type, int chunks, local const float *vectors,
                       local float *scores) {
    float sums[QUERIES];
    UNROLL for (int i = 0; i < QUERIES; i++) sums[i] = 0;
    for (int first = 0; first < chunks; first += PARTS) {
        const int chunk = first + LANE / KV_PAGE;
        if (chunk < chunks) {
            const float8 key = load_key(keys, type, chunks, LANE % KV_PAGE, chunk);
            UNROLL for (int i = 0; i < QUERIES; i++) {
                local const float4 *query = (local const float4 *)vectors + 2 * (i * chunks + chunk);
                sums[i] = add_dot4(add_dot4(sums[i], key.lo, query[0]), key.hi, query[1]);
            }
        }
    }
    UNROLL for (int i = 0; i < QUERIES; i++)
        scores[(LANE / KV_PAGE * QUERIES + i) * KV_PAGE + LANE % KV_PAGE] = sums[i];
}

INLINE void weigh_page(global uint *values, int type, int chunks, int quad, int slice, int slices,
                       local const float4 *odds, float4 *sums) {
    for (int first = 0; first < 16; first += slices) {
        const int four = first + slice;
        if (four < 16) {
            float4 v[4];
            UNROLL for (int j = 0; j < 4; j++) v[j] =
                widen_value(type, fetch_value(values, type, chunks, 4 * four + j, quad));
            UNROLL for (int i = 0; i < QUERIES; i++) {
                const float4 p = odds[16 * i + four];
                sums[i] = sums[i] + p.x * v[0] + p.y * v[1] + p.z * v[2] + p.w * v[3];
            }
        }
    }
}

/* LOWEST for each of four positions from `first` that a query at `position` cannot see. */
INLINE float4 mask_scores(float4 s, int first, int position, int window) {
#define SEEN(i) ((uint)(position - first - i) < (uint)window)
    return (float4)(SEEN(0) ? s.x : LOWEST, SEEN(1) ? s.y : LOWEST, SEEN(2) ? s.z : LOWEST,
                    SEEN(3) ? s.w : LOWEST);
}

KERNEL(LANES)
flash(CACHE, STEP, HEADS, TURN, INPUT(k), INPUT(v), INPUT(q), INPUT(q_rope), OUTPUT(out),
      global float *partials, int budget, int most_pages, int window, float scale) {
    LOCAL_FLOATS(vectors, SLOTS * 8 * MOST_CHUNKS);
    LOCAL_FLOATS(notes, LANES); /* sixteen for each query: squares, then peaks, then totals */
    local float4 scores[ROUND * LANES], odds[QUERIES * 16];
    local float shrink[QUERIES];
    const int group = heads / kv_heads, kv_head = GROUP(1), split = GROUP(2);
    const int splits = KV_SPLITS(budget, STEP_ROWS, min(STEP_PAGES, most_pages));
    const int3 tile = find_tile(step, view, GROUP(0), group, QUERIES);
    const int queries = split < splits ? clamp(tile.y * group - tile.z, 0, QUERIES) : 0;
    const int first_item = queries ? tile.z : 0, last_item = first_item + max(queries - 1, 0);

    const int slot = LANE / 16, item = min(first_item + slot, last_item), row = tile.x + item / group;
    const int sequence = STEP_ROW(row).x, position = STEP_ROW(row).y;
    const int first_page = max(STEP_ROW(tile.x + first_item / group).y - window + 1, 0) / KV_PAGE + split;
    const int last_page = queries ? STEP_ROW(tile.x + last_item / group).y / KV_PAGE : -1;
    local float *vector = vectors + slot * 8 * CHUNKS;

    /* A lone row's key and value are stored by the one group that goes on to read them. */
    const bool stores = SLOTS > QUERIES && flags & ATTEND_STORES && slot >= QUERIES && slot < SLOTS &&
                        last_page >= first_page && (last_page - first_page) % splits == 0;
    if (slot < QUERIES)
        notes[LANE] = turn_head(
            ROW(q, row) + (kv_head * group + item % group) * (flags & ATTEND_GATED ? 2 : 1) * HEAD_SIZE,
            HEAD_SIZE, flags & ATTEND_Q_NORM, norms, ROW(q_rope, row), pairs, flags & ATTEND_HALVES, vector);
    else if (stores)
        notes[LANE] = TURN_KEY_OR_VALUE(slot == QUERIES, row, kv_head, vector);
    SYNC();
    if (stores) {
        const int page = PAGE_OF(sequence, last_page);
        STORE_KEY_OR_VALUE(slot == QUERIES, page, position, kv_head, vector, notes + 16 * slot);
    }
    const float gain =
        scale * gain_of(slot < QUERIES && flags & ATTEND_Q_NORM, notes + 16 * slot, HEAD_SIZE, eps);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    const int quad = LANE % QUADS, slice = LANE / QUADS;
    float peak = LOWEST, total = 0;
    float4 sums[QUERIES];
    UNROLL for (int i = 0; i < QUERIES; i++) sums[i] = 0;
    for (int index = first_page; index <= last_page; index += splits) {
        const int page = max(PAGE_OF(sequence, index), 0);
        score_page(KEYS_AT(page, kv_head), KEY_TYPE, CHUNKS, vectors, (local float *)scores);
        SYNC();
        float4 s = 0;
        if (slot < QUERIES) {
            UNROLL for (int i = 0; i < PARTS; i++) s += scores[i * QUERIES * 16 + LANE];
            s = mask_scores(s * gain, index * KV_PAGE + LANE % 16 * 4, position, window);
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
        UNROLL for (int i = 0; i < QUERIES; i++) sums[i] *= shrink[i];
        if (slice < SLICES)
            weigh_page(VALUES_AT(page, kv_head), VALUE_TYPE, CHUNKS, quad, slice, SLICES, odds, sums);
    }

    notes[LANE] = total;
    if (slot < QUERIES && LANE % 16 == 0)
        vector[0] = peak;
    _Pragma("unroll 1") for (int first = 0; first < queries; first += ROUND) {
        UNROLL for (int i = 0; i < ROUND && i < QUERIES; i++) scores[i * LANES + LANE] = sums[i];
        UNROLL for (int i = ROUND; i < QUERIES; i++) sums[i - ROUND] = sums[i];
        SYNC();
        for (int i = slice; i < min(ROUND, queries - first) && slice < SLICES; i += SLICES) {
            float4 y = 0;
            for (int other = 0; other < SLICES; other++)
                y += scores[i * LANES + other * QUADS + quad];
            const int own = first + i, own_row = tile.x + (first_item + own) / group;
            const int head = kv_head * group + (first_item + own) % group;
            const float own_total = sum16(notes + 16 * own);
            if (splits == 1) {
                finish_head(y / own_total, out, out_at, q, q_at, own_row, head, 4 * quad, HEAD_SIZE, flags);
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

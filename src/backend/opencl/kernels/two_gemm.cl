/* Attention over a prompt as two matrix products with a softmax between them.
 *
 * A tile is 64 queries: rows of one sequence times the heads that share a KV head. Lanes lie along the
 * queries, so a wave reads few keys or values at a time, and the products need no local memory. Scores are
 * [tile][KV head][page][16 fours of positions][query] of float4. They have room for `budget` pages of each KV
 * head, so the tiles are taken in chunks, as many at a time as the step's depth allows. */

#define QUERIES 64
#define CELL (QUERIES * KV_PAGE / 4)
#define CHUNKED int budget, int most_pages, int chunk_index, int window

typedef struct {
    int row, first_item, queries; /* no queries if the step has no such tile */
    int first_page, pages;
    int index, scores; /* among the step's tiles, and where its scores begin */
} query_tile;

INLINE query_tile find_queries(STEP, int group, int kv_heads, CHUNKED) {
    const int span = min(STEP_PAGES, most_pages), at_once = budget / span;
    query_tile t;
    t.index = chunk_index * at_once + GROUP(0);
    const int3 found = find_tile(step, view, t.index, group, QUERIES);
    t.row = found.x;
    t.queries = GROUP(0) < at_once ? clamp(found.y * group - found.z, 0, QUERIES) : 0;
    t.first_item = t.queries ? found.z : 0;
    t.first_page = max(STEP_ROW(t.row + t.first_item / group).y - window + 1, 0) / KV_PAGE;
    const int last_page = STEP_ROW(t.row + (t.first_item + max(t.queries - 1, 0)) / group).y / KV_PAGE;
    t.pages = t.queries ? last_page - t.first_page + 1 : 0;
    t.scores = (GROUP(0) * kv_heads + GROUP(1)) * span * CELL;
    return t;
}

#define FIND_QUERIES() \
    find_queries(step, view, heads / kv_heads, kv_heads, budget, most_pages, chunk_index, window)
/* Queries are [tile][KV head][columns / 4][query] of float4. */
#define TURNED(tile) (turned + ((tile) * kv_heads + GROUP(1)) * 2 * CHUNKS * QUERIES)

/* Norms, rotates and scales four queries of a tile. Those past its end repeat the last. */
KERNEL(64) turn_queries(STEP, HEADS, TURN, INPUT(q), INPUT(q_rope), global float4 *turned, float scale) {
    LOCAL_FLOATS(vectors, 4 * 8 * MOST_CHUNKS);
    LOCAL_FLOATS(squares, 64);
    const int group = heads / kv_heads, slot = LANE / 16, query = GROUP(2) * 4 + slot;
    const int3 found = find_tile(step, view, GROUP(0), group, QUERIES);
    const int item = max(min(found.z + query, found.y * group - 1), 0), row = found.x + item / group;
    const int head = GROUP(1) * group + item % group;
    local float *vector = vectors + slot * 8 * CHUNKS;
    squares[LANE] =
        turn_head(ROW(q, row) + head * (flags & ATTEND_GATED ? 2 : 1) * HEAD_SIZE, HEAD_SIZE,
                  flags & ATTEND_Q_NORM, norms, ROW(q_rope, row), pairs, flags & ATTEND_HALVES, vector);
    SYNC();
    const float gain = scale * gain_of(flags & ATTEND_Q_NORM, squares + 16 * slot, HEAD_SIZE, eps);
    for (int quad = LANE % 16; quad < 2 * CHUNKS; quad += 16)
        TURNED(GROUP(0))[quad * QUERIES + query] = gain * ((local const float4 *)vector)[quad];
}

/* A group takes a tile and a page; a lane, 4 queries by 8 positions. */
KERNEL(128) score(CACHE, STEP, HEADS, CHUNKED, global const float4 *restrict turned, global float4 *scores) {
    const query_tile t = FIND_QUERIES();
    if (GROUP(2) >= t.pages)
        return;
    const int query = LANE % 16, first = LANE / 16 * 8, index = t.first_page + GROUP(2);
    global uint *keys = KEYS_AT(PAGE_OF(STEP_ROW(t.row).x, index), GROUP(1));
    global const float4 *restrict from = TURNED(t.index) + query;
    float sums[4][8];
    UNROLL
    for (int i = 0; i < 32; i++)
        sums[i / 8][i % 8] = 0;
    ROLLED
    for (int chunk = 0; chunk < CHUNKS; chunk++, from += 2 * QUERIES) {
        float4 low[4], high[4];
        UNROLL
        for (int i = 0; i < 4; i++) {
            low[i] = from[16 * i];
            high[i] = from[16 * i + QUERIES];
        }
        UNROLL
        for (int j = 0; j < 8; j++) {
            const float8 key = widen_key(KEY_TYPE, fetch_key(keys, KEY_TYPE, CHUNKS, first + j, chunk));
            UNROLL
            for (int i = 0; i < 4; i++)
                sums[i][j] = add_dot4(add_dot4(sums[i][j], key.lo, low[i]), key.hi, high[i]);
        }
    }
    global float4 *to = scores + (t.scores + GROUP(2) * CELL + first / 4 * QUERIES + query);
    UNROLL
    for (int i = 0; i < 4; i++) {
        const int item = t.first_item + min(query + 16 * i, t.queries - 1);
        const int ahead = STEP_ROW(t.row + item / (heads / kv_heads)).y - (index * KV_PAGE + first);
#define MASKED(j) ((uint)(ahead - (j)) < (uint)window ? sums[i][j] : LOWEST)
        to[16 * i] = (float4)(MASKED(0), MASKED(1), MASKED(2), MASKED(3));
        to[16 * i + QUERIES] = (float4)(MASKED(4), MASKED(5), MASKED(6), MASKED(7));
    }
}

/* Leaves exp(score - the query's highest). Two lanes share each query. */
KERNEL(2 * QUERIES) soften(STEP, HEADS, CHUNKED, global float4 *scores) {
    local float peaks[2 * QUERIES];
    const query_tile t = FIND_QUERIES();
    global float4 *own = scores + t.scores;
    float peak = LOWEST;
    for (int i = LANE; i < t.pages * CELL; i += 2 * QUERIES)
        peak = fmax(peak, max4(own[i]));
    peaks[LANE] = peak;
    SYNC();
    peak = fmax(peak, peaks[LANE ^ QUERIES]);
    for (int i = LANE; i < t.pages * CELL; i += 2 * QUERIES)
        own[i] = exp(own[i] - peak);
}

/* A group takes a tile and 64 columns; a lane, 4 queries by 8 columns. It sums the odds as it goes. */
KERNEL(128) weigh(CACHE, STEP, HEADS, CHUNKED, global const float4 *restrict scores, INPUT(q), OUTPUT(out)) {
    const query_tile t = FIND_QUERIES();
    const int query = LANE % 16, chunk = GROUP(2) * 8 + LANE / 16, group = heads / kv_heads;
    if (chunk >= CHUNKS)
        return;
    float8 sums[4] = {(float8)0, (float8)0, (float8)0, (float8)0};
    float totals[4] = {0, 0, 0, 0};
    global const float4 *restrict from = scores + (t.scores + query);
    for (int page = 0; page < t.pages; page++) {
        global uint *values = VALUES_AT(PAGE_OF(STEP_ROW(t.row).x, t.first_page + page), GROUP(1));
        ROLLED
        for (int first = 0; first < KV_PAGE; first += 4, from += QUERIES) {
            float8 v[4];
#define QUAD(j, quad) widen_value(VALUE_TYPE, fetch_value(values, VALUE_TYPE, CHUNKS, first + (j), quad))
            UNROLL
            for (int j = 0; j < 4; j++)
                v[j] = (float8)(QUAD(j, 2 * chunk), QUAD(j, 2 * chunk + 1));
            UNROLL
            for (int i = 0; i < 4; i++) {
                const float4 p = from[16 * i];
                sums[i] = sums[i] + p.x * v[0] + p.y * v[1] + p.z * v[2] + p.w * v[3];
                totals[i] += sum4(p);
            }
        }
    }
    ROLLED
    for (int own = query; own < t.queries; own += 16) {
        const int item = t.first_item + own, row = t.row + item / group,
                  head = GROUP(1) * group + item % group;
        const float8 y = sums[0] / totals[0];
        for (int d = 8 * chunk; d < min(8 * chunk + 8, HEAD_SIZE); d += 4)
            finish_head(d % 8 ? y.hi : y.lo, out, out_at, q, q_at, row, head, d, HEAD_SIZE, flags);
        UNROLL
        for (int i = 1; i < 4; i++) {
            sums[i - 1] = sums[i];
            totals[i - 1] = totals[i];
        }
    }
}

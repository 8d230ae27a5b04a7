/* Joins the splits that `flash` left. A group takes QUADS fours of one head's columns, by SLICES slices of
 * the splits. */

#define LANES 128
#define QUADS (LANES / SLICES)

/* Adds sums and a total that were taken against another peak. `state` is (peak, total). */
INLINE void join(float4 *sums, float2 *state, float4 more, float2 other) {
    const float peak = fmax(state->x, other.x);
    const float own = exp(state->x - peak), theirs = exp(other.x - peak);
    *sums = *sums * own + more * theirs;
    *state = (float2)(peak, state->y * own + other.y * theirs);
}

KERNEL(LANES)
merge(STEP, HEADS, INPUT(q), OUTPUT(out), global const float *partials, int budget, int most_pages) {
    local float4 shared_sums[LANES];
    local float2 shared_state[LANES];
    const int row = GROUP(0), head = GROUP(1), d = 4 * (GROUP(2) * QUADS + LANE % QUADS);
    const int splits = KV_SPLITS(budget, STEP_ROWS, min(STEP_PAGES, most_pages));
    const bool works = splits > 1 && d < HEAD_SIZE;

    float4 sums = 0;
    float2 state = (float2)(LOWEST, 0);
    for (int split = LANE / QUADS; split < (works ? splits : 0); split += SLICES) {
        global const float *from = partials + ((row * heads + head) * splits + split) * (HEAD_SIZE + 4);
        join(&sums, &state, LOAD4(from + d), LOAD4(from + HEAD_SIZE).xy);
    }
    shared_sums[LANE] = sums;
    shared_state[LANE] = state;
    SYNC();
#if SLICES > 4
    if (LANE < 4 * QUADS) {
        for (int other = LANE + 4 * QUADS; other < QUADS * min(splits, SLICES); other += 4 * QUADS)
            join(&sums, &state, shared_sums[other], shared_state[other]);
        shared_sums[LANE] = sums;
        shared_state[LANE] = state;
    }
    SYNC();
#endif
    if (LANE < QUADS && works) {
        for (int other = LANE + QUADS; other < QUADS * min(splits, 4); other += QUADS)
            join(&sums, &state, shared_sums[other], shared_state[other]);
        finish_head(sums / state.y, out, out_at, q, q_at, row, head, d, HEAD_SIZE, flags);
    }
}

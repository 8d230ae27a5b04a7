/* Joins the splits that `flash` left. A group takes 16 columns of one head, as 4 lanes by 32 slices of the
 * splits. */

#define SLICES 32

/* Adds sums and a total that were taken against another peak. `state` is (peak, total). */
INLINE void join(float4 *sums, float2 *state, float4 more, float2 other) {
    const float peak = fmax(state->x, other.x);
    const float own = exp(state->x - peak), theirs = exp(other.x - peak);
    *sums = *sums * own + more * theirs;
    *state = (float2)(peak, state->y * own + other.y * theirs);
}

KERNEL(4 * SLICES)
merge(STEP, HEADS, INPUT(q), OUTPUT(out), global const float *partials, int budget, int most_pages) {
    local float4 shared_sums[4 * SLICES];
    local float2 shared_state[4 * SLICES];
    const int row = GROUP(0), head = GROUP(1), d = GROUP(2) * 16 + LANE % 4 * 4;
    const int splits = KV_SPLITS(budget, STEP_ROWS, min(STEP_PAGES, most_pages));
    const bool works = splits > 1 && d < HEAD_SIZE;

    float4 sums = 0;
    float2 state = (float2)(LOWEST, 0);
    for (int split = LANE / 4; split < (works ? splits : 0); split += SLICES) {
        global const float *from = partials + ((row * heads + head) * splits + split) * (HEAD_SIZE + 4);
        join(&sums, &state, LOAD4(from + d), LOAD4(from + HEAD_SIZE).xy);
    }
    shared_sums[LANE] = sums;
    shared_state[LANE] = state;
    SYNC();
    if (LANE < 16) {
        for (int other = LANE + 16; other < 4 * min(splits, SLICES); other += 16)
            join(&sums, &state, shared_sums[other], shared_state[other]);
        shared_sums[LANE] = sums;
        shared_state[LANE] = state;
    }
    SYNC();
    if (LANE < 4 && works) {
        for (int other = LANE + 4; other < 4 * min(splits, 4); other += 4)
            join(&sums, &state, shared_sums[other], shared_state[other]);
        finish_head(sums / state.y, out, out_at, q, q_at, row, head, d, HEAD_SIZE, flags);
    }
}

/* Chooses each token's experts, and adds up what they return. */

#define LANES 64

/* Higher logits have higher keys; a NaN still has a place, so that every rank is taken exactly once. */
INLINE int rank_key(float logit) {
    const int bits = as_int(logit) & 0x7FFFFFFF;
    return as_int(logit) < 0 ? -bits : bits;
}

/* A group takes a row, and fills routes[row][used], best first. */
KERNEL(LANES) route(INPUT(router), int experts, int used, global int *routes) {
    global const float *logits = ROW(router, GROUP(0));
    for (int e = LANE; e < experts; e += LANES) {
        const int key = rank_key(logits[e]);
        int rank = 0;
        for (int other = 0; other < experts; other++)
            rank += rank_key(logits[other]) > key || (rank_key(logits[other]) == key && other < e);
        if (rank < used)
            routes[GROUP(0) * used + rank] = e;
    }
}

#ifdef BY_SIGMOID
INLINE int rank_of(local const int *keys, int count, int index) {
    int rank = 0;
    for (int other = 0; other < count; other++)
        rank += keys[other] > keys[index] || (keys[other] == keys[index] && other < index);
    return rank;
}

/* Likewise, by the other rule of model/kinds.h. Without groups, `groups` is 0. */
KERNEL(LANES)
route_by_sigmoid(INPUT(router), global const float *restrict bias, int biased, int groups, int groups_used,
                 int used, global int *routes) {
    local float scores[EXPERTS];
    local int keys[EXPERTS], group_keys[LANES];
    const int size = EXPERTS / max(groups, 1);
    for (int e = LANE; e < EXPERTS; e += LANES)
        scores[e] = SIGMOID(ROW(router, GROUP(0))[e]) + (biased ? bias[e] : 0);
    SYNC();
    float best = -INFINITY, second = -INFINITY;
    for (int e = 0; e < (LANE < groups ? size : 0); e++) {
        second = fmax(second, fmin(best, scores[LANE * size + e]));
        best = fmax(best, scores[LANE * size + e]);
    }
    group_keys[LANE] = rank_key(best + second);
    SYNC();
    for (int e = LANE; e < EXPERTS; e += LANES)
        keys[e] =
            groups && rank_of(group_keys, groups, e / size) >= groups_used ? INT_MIN : rank_key(scores[e]);
    SYNC();
    for (int e = LANE; e < EXPERTS; e += LANES) {
        const int rank = rank_of(keys, EXPERTS, e);
        if (rank < used)
            routes[GROUP(0) * used + rank] = e;
    }
}
#define SHARE(logit, peak) SIGMOID(logit)
#define DIVISOR(total) (NORMALISED ? fmax(total, 0x1p-14f) : 1) /* LEAST_SHARES */
#else
#define SHARE(logit, peak) exp((logit) - (peak))
#define DIVISOR(total) (total)
#endif

/* `results` has a row for each route. */
KERNEL(LANES)
mix_experts(INPUT(router), int used, global const int *routes, global const float *restrict scales,
            int scaled, INPUT(results), OUTPUT(out), int width, int accumulate) {
    const int row = GROUP(0), column = GROUP(1) * LANES + LANE;
    if (column >= width)
        return;
    global const float *logits = ROW(router, row);
    const float peak = logits[routes[row * used]];
    float sum = 0, total = 0;
    for (int i = row * used; i < (row + 1) * used; i++) {
        const float p = SHARE(logits[routes[i]], peak);
        total += p;
        sum += p * (scaled ? scales[routes[i]] : 1) * ROW(results, i)[column];
    }
    ROW(out, row)[column] = sum / DIVISOR(total) + (accumulate ? ROW(out, row)[column] : 0);
}

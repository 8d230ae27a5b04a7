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
        const float p = exp(logits[routes[i]] - peak);
        total += p;
        sum += p * (scaled ? scales[routes[i]] : 1) * ROW(results, i)[column];
    }
    ROW(out, row)[column] = sum / total + (accumulate ? ROW(out, row)[column] : 0);
}

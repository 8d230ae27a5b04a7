/* Selects the highest values of each row, so that only a shortlist leaves the device.
 *
 * A group takes SELECT_SPAN keys and writes its best k in order. The first pass makes keys of a row's values,
 * and the second, with one group a row, takes the first's and writes [k values][k columns]. A key orders by
 * value and then by lower column, and puts NaNs and infinities first.
 *
 * Only the k lanes with the highest keys can hold any of the best k, and none lies below the kth of those
 * keys. The few that pass that bar are ranked by counting, so the order in which they arrive is immaterial.
 */

#define LANES 128
#define EACH (SELECT_SPAN / LANES)

INLINE ulong key_of(float value, int column) {
    const uint bits = as_uint(value), magnitude = bits & 0x7FFFFFFF;
    const uint order = magnitude >= 0x7F800000 ? 0xFFFFFFFF
                       : bits >> 31            ? 0x80000000 - magnitude
                                               : 0x80000000 + magnitude;
    return upsample(order, ~(uint)column);
}

INLINE int keys_above(local const ulong *keys, int count, ulong key) {
    int above = 0;
    for (int i = 0; i < count; i++)
        above += keys[i] > key;
    return above;
}

/* Eight keys, LANES apart. Those from `end` on are 0, which is no key. */
INLINE void read_keys(ulong *own, global const float *values, global const ulong *finalists, int last_pass,
                      int first, int end) {
    if (last_pass) {
        UNROLL
        for (int i = 0; i < 8; i++)
            own[i] = finalists[min(first + i * LANES, end - 1)];
    } else {
        UNROLL
        for (int i = 0; i < 8; i++)
            own[i] = key_of(values[min(first + i * LANES, end - 1)], first + i * LANES);
    }
    UNROLL
    for (int i = 0; i < 8; i++)
        own[i] = first + i * LANES < end ? own[i] : 0;
}

KERNEL(LANES)
select_best(STEP, INPUT(values), int width, global ulong *finalists, global uint *shortlists, int last_pass) {
    local ulong keys[SELECT_MOST * EACH], bar;
    local int count;
    const int row = GROUP(0), k = STEP_SHORTLIST, groups = (width + SELECT_SPAN - 1) / SELECT_SPAN;
    finalists += row * groups * k;

    global const float *row_values = ROW(values, row);
    const int start = GROUP(1) * SELECT_SPAN + LANE, end = last_pass ? groups * k : width;
    const int steps = min(EACH, (end - GROUP(1) * SELECT_SPAN + LANES - 1) / LANES);
    ulong own[8], best = 0;
    ROLLED
    for (int first = 0; first < steps; first += 8) {
        read_keys(own, row_values, finalists, last_pass, start + first * LANES, end);
        UNROLL
        for (int i = 0; i < 8; i++)
            best = max(best, own[i]);
    }
    keys[LANE] = best;
    if (LANE == 0) {
        bar = 1;
        count = 0;
    }
    SYNC();
    if (best && keys_above(keys, LANES, best) == k - 1)
        bar = best;
    SYNC();
    ROLLED
    for (int first = 0; first < (best >= bar ? steps : 0); first += 8) {
        read_keys(own, row_values, finalists, last_pass, start + first * LANES, end);
        UNROLL
        for (int i = 0; i < 8; i++)
            if (own[i] >= bar)
                keys[atomic_inc(&count)] = own[i];
    }
    SYNC();

    for (int i = LANE; i < max(count, k); i += LANES) {
        const ulong key = i < count ? keys[i] : 0;
        const int rank = i < count ? keys_above(keys, count, key) : i;
        if (rank < k && last_pass) {
            shortlists[2 * k * row + rank] = as_uint(row_values[~(uint)key]);
            shortlists[2 * k * row + k + rank] = ~(uint)key;
        } else if (rank < k) {
            finalists[GROUP(1) * k + rank] = key;
        }
    }
}

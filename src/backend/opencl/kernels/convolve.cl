/* The causal convolution of both recurrent ops, with TAPS taps. A lane takes WIDE channels of CONVOLVE_ROWS
 * rows of a run. That is at least the state's length, so only a run's first lane reads the state, and it can
 * go on to replace it. `taps` is [tap][channel].
 *
 * If GATED, in is [b, c, x] and out = c * convolution(b * x); if not, out = silu(convolution(in)). */

#define KEPT (TAPS - 1)
#if WIDE == 4
typedef float4 floats;
#else
typedef float floats;
#endif

KERNEL(64)
convolve(STEP, INPUT(in), OUTPUT(out), global const floats *restrict taps, int channels, STATES(floats)) {
    const int3 tile = find_tile(step, view, GROUP(0), 1, CONVOLVE_ROWS);
    const int own = GROUP(1) * 64 + LANE, length = channels / WIDE, rows = tile.y - tile.z;
    if (own >= length || tile.y == 0)
        return;
    const bool fresh = STEP_ROW(tile.x).y == 0;
    const int state = STEP_ROW(tile.x).x * (state_floats / WIDE) + own;
#define AT(i, part) ((global const floats *)ROW(in, tile.x + (i)))[(part) * length + own]
#define NEW(i) (GATED ? AT(i, 0) * AT(i, 2) : AT(i, 0))
#define PAST(i) ((i) >= 0 ? NEW(i) : fresh ? (floats)0 : old_states[state + ((i) + KEPT) * length])

    floats tap[TAPS], past[KEPT];
    UNROLL
    for (int t = 0; t < TAPS; t++)
        tap[t] = taps[t * length + own];
    UNROLL
    for (int t = 0; t < KEPT; t++)
        past[t] = PAST(tile.z - KEPT + t);
    floats next = NEW(tile.z);
    if (keeps && STEP_REVOCABLE && tile.z == 0) {
        UNROLL
        for (int t = 0; t < KEPT; t++)
            earlier_states[state + t * length] = past[t];
    }
    ROLLED
    for (int i = tile.z; i < tile.z + min(rows, CONVOLVE_ROWS); i++) {
        const floats own_row = next;
        next = NEW(min(i + 1, tile.y - 1));
        floats y = 0;
        UNROLL
        for (int t = 0; t < KEPT; t++) {
            y += tap[t] * past[t];
            past[t] = t + 1 < KEPT ? past[t + 1] : own_row;
        }
        y += tap[KEPT] * own_row;
        ((global floats *)ROW(out, tile.x + i))[own] = y * (GATED ? AT(i, 1) : SIGMOID(y));
    }
    UNROLL
    for (int t = 0; t < KEPT; t++)
        if (tile.z == 0)
            states[state + t * length] = rows > CONVOLVE_ROWS ? NEW(tile.y - KEPT + t) : past[t];
}

/* The causal convolution of both recurrent ops. A lane takes one channel of `span` rows of a run. That is at
 * least the state's length, so only a run's first lane reads the state, and it can go on to replace it.
 *
 * If `gated`, in is [b, c, x] and out = c * convolution(b * x); if not, out = silu(convolution(in)). */

KERNEL(64)
convolve(STEP, INPUT(in), OUTPUT(out), global const float *restrict taps, int channels, int n_taps,
         global float *states, int state_floats, int span, int gated) {
    const int3 tile = find_tile(step, view, GROUP(0), 1, span);
    const int channel = GROUP(1) * 64 + LANE, kept = n_taps - 1;
    if (channel >= channels || tile.y == 0)
        return;
    const bool fresh = STEP_ROW(tile.x).y == 0;
    global float *state = states + (STEP_ROW(tile.x).x * state_floats + channel);
#define AT(i, part) ROW(in, tile.x + (i))[(part) * channels + channel]
#define PAST(i) ((i) >= 0 ? AT(i, 0) * (gated ? AT(i, 2) : 1) : fresh ? 0 : state[((i) + kept) * channels])

    for (int i = tile.z; i < min(tile.z + span, tile.y); i++) {
        float y = 0;
        for (int t = 0; t < n_taps; t++)
            y += taps[channel * n_taps + t] * PAST(i - kept + t);
        ROW(out, tile.x + i)[channel] = y * (gated ? AT(i, 1) : SIGMOID(y));
    }
    for (int t = 0; t < (tile.z == 0 ? kept : 0); t++)
        state[t * channels] = PAST(tile.y - kept + t);
}

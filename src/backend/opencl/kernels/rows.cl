/* Small kernels that work on whole rows. */

#define LANES 64

#ifdef SIGMOID_GATE
#define GATED(y, z) ((y) * SIGMOID(z))
#else
#define GATED(y, z) ((y) * (z) * SIGMOID(z))
#endif

/* A group takes `size` columns: out = scale * (rms(in) + bias if `biased` + base if `accumulate`), times
 * silu(gate) if `gated`. SIGMOID_GATE makes that sigmoid(gate), and CENTRED takes the mean from `in`. */
KERNEL(LANES)
norm(INPUT(in), INPUT(base), OUTPUT(out), INPUT(gate), global const float *restrict weight,
     global const float *restrict bias, int size, float eps, float scale, int accumulate, int gated,
     int biased) {
    LOCAL_FLOATS(shared, LANES + 16);
    const int row = GROUP(0), first = GROUP(1) * size;
    global const float *from = ROW(in, row) + first;
    global float *to = ROW(out, row) + first;
    const int fours = size % 4 ? 0 : size; /* the columns that vector loads can take */
#ifdef CENTRED
    LOCAL_FLOATS(sums, LANES + 16);
    float sum = 0;
    for (int i = LANE; i < size; i += LANES)
        sum += from[i];
    const float mean = group_sum(sum, sums, LANES) / size;
#else
    const float mean = 0;
#endif
    float squares = 0;
    for (int i = 4 * LANE; i < fours; i += 4 * LANES)
        squares = add_dot4(squares, LOAD4(from + i) - mean, LOAD4(from + i) - mean);
    for (int i = fours + LANE; i < size; i += LANES)
        squares += (from[i] - mean) * (from[i] - mean);
    const float gain = rsqrt(group_sum(squares, shared, LANES) / size + eps);
#define AT(type, row) (*(global type *)((row) + i))
#define FINISH(type)                                                                                \
    const type added = (accumulate ? AT(const type, ROW(base, row) + first) : (type)0) +            \
                       (biased ? AT(const type, bias) : (type)0);                                   \
    const type y = scale * (AT(const type, weight) * (AT(const type, from) - mean) * gain + added); \
    const type z = gated ? AT(const type, ROW(gate, row) + first) : (type)0;                        \
    AT(type, to) = gated ? GATED(y, z) : y
    for (int i = 4 * LANE; i < fours; i += 4 * LANES) {
        FINISH(float4);
    }
    for (int i = fours + LANE; i < size; i += LANES) {
        FINISH(float);
    }
}

KERNEL(LANES) gate_runs(INPUT(in), INPUT(gates), OUTPUT(out), int width, int in_run, int run) {
    const int row = GROUP(0), column = GROUP(1) * LANES + LANE, index = column / run;
    if (column < width)
        ROW(out, row)
    [column] = ROW(in, row)[column + index * (in_run - run)] * SIGMOID(ROW(gates, row)[index]);
}

/* A lane takes four columns, padding included. Unlike clamp(), the comparisons keep a NaN. */
KERNEL(LANES)
clamp_rows(INPUT(in), INPUT(factor), OUTPUT(out), int width, float low, float high, int finish) {
    const int row = GROUP(0), column = 4 * (GROUP(1) * LANES + LANE);
    if (column >= width)
        return;
    const float4 x = LOAD4(ROW(in, row) + column);
    const float4 y = select(select(x, (float4)low, x < low), (float4)high, x > high);
    STORE4(ROW(out, row) + column,
           finish & FINISH_FACTOR ? ACTIVATE(y, finish) * LOAD4(ROW(factor, row) + column) : y);
}

/* A lane takes one channel of a row. */
KERNEL(LANES)
convolve_grid(STEP, INPUT(in), INPUT(neighbours), OUTPUT(out), global const float *restrict taps, int n_taps,
              int width) {
    const int row = GROUP(0), column = GROUP(1) * LANES + LANE;
    if (column >= width)
        return;
    float sum = 0;
    for (int t = 0; t < n_taps; t++) {
        const float other = row + ROW(neighbours, row)[t];
        const bool inside = other >= 0 && other < STEP_ROWS;
        global const float *from = ROW(in, inside ? (int)other : row) + column;
        sum += inside ? taps[t * width + column] * from[0] * from[2 * width] : 0;
    }
    global float *to = ROW(out, row);
    to[column] = sum * ROW(in, row)[width + column];
}

/* A lane moves its four columns of each output row in turn, so that none is overwritten before it is read.
 * The rows' indices lie in the step buffer from `indices` on. */
KERNEL(LANES) keep_outputs(STEP, int indices, OUTPUT(stream)) {
    global const int *kept = (global const int *)(step + indices);
    const int column = 4 * (int)get_global_id(0);
    for (int row = 0; row < (column < stream_at.y ? STEP_ROWS : 0); row++)
        STORE4(ROW(stream, row) + column, LOAD4(ROW(stream, kept[row]) + column));
}

/* Puts a row of a, b and c side by side in `kept`, where they end at `ends`; or brings it `back`. */
KERNEL(LANES) keep_inputs(STEP, OUTPUT(a), OUTPUT(b), OUTPUT(c), int4 ends, OUTPUT(kept), int back) {
    const int row = GROUP(0), column = 4 * (GROUP(1) * LANES + LANE);
    if (column >= ends.z)
        return;
    global float *own = column < ends.x   ? ROW(a, row) + column
                        : column < ends.y ? ROW(b, row) + (column - ends.x)
                                          : ROW(c, row) + (column - ends.y);
    if (back)
        STORE4(own, LOAD4(ROW(kept, STEP_FIRST_ROW + row) + column));
    else
        STORE4(ROW(kept, row) + column, LOAD4(own));
}

/* Reads `units` units of 16 bytes, to measure the memory. */
KERNEL(LANES) read_all(global uint4 *data, int units) {
    uint4 sum = 0;
    UNROLL
    for (int i = 0; i < 8; i++)
        sum += data[min((GROUP(0) * 8 + i) * LANES + LANE, units - 1)];
    if (sum.x + sum.y + sum.z + sum.w == 1) /* never, as they are zeros; but the compiler cannot know */
        data[0] = sum;
}

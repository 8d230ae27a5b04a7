/* Small kernels that work on whole rows. */

#define LANES 64

/* A group takes `size` columns: out = scale * (rms(in) + out if `accumulate`), times silu(gate) if `gated`.
 */
KERNEL(LANES)
norm(INPUT(in), OUTPUT(out), INPUT(gate), global const float *restrict weight, int size, float eps,
     float scale, int accumulate, int gated) {
    LOCAL_FLOATS(shared, LANES + 16);
    const int row = GROUP(0), first = GROUP(1) * size;
    global const float *from = ROW(in, row) + first;
    global float *to = ROW(out, row) + first;
    const int fours = size % 4 ? 0 : size; /* the columns that vector loads can take */
    float squares = 0;
    for (int i = 4 * LANE; i < fours; i += 4 * LANES)
        squares = add_dot4(squares, LOAD4(from + i), LOAD4(from + i));
    for (int i = fours + LANE; i < size; i += LANES)
        squares += from[i] * from[i];
    const float gain = rsqrt(group_sum(squares, shared, LANES) / size + eps);
#define FINISH(type, at)                                                                                     \
    const type y = scale * (*(global const type *)(weight + at) * *(global const type *)(from + at) * gain + \
                            (accumulate ? *(global const type *)(to + at) : (type)0));                       \
    const type z = gated ? *(global const type *)(ROW(gate, row) + first + at) : (type)0;                    \
    *(global type *)(to + at) = gated ? y * z * SIGMOID(z) : y
    for (int i = 4 * LANE; i < fours; i += 4 * LANES) {
        FINISH(float4, i);
    }
    for (int i = fours + LANE; i < size; i += LANES) {
        FINISH(float, i);
    }
}

/* A lane moves its four columns of each output row in turn, so that none is overwritten before it is read. */
KERNEL(LANES) keep_outputs(STEP, OUTPUT(stream)) {
    const int column = 4 * (int)get_global_id(0);
    for (int row = 0; row < (column < stream_at.y ? STEP_ROWS : 0); row++)
        STORE4(ROW(stream, row) + column, LOAD4(ROW(stream, STEP_ROW(row).w) + column));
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

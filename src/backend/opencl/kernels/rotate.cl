/* OP_ROTATE. A group takes RUN columns of a row, and works out the norm's gain for itself. */

#define LANES 128
#define FOURS (RUN / 4)

/* `factors` are the signs, times the norm's weights if eps is not negative, in the order of the output. */
KERNEL(LANES)
rotate_runs(INPUT(in), OUTPUT(out), global const float *restrict factors, int width, float eps, int head_size,
            int groups) {
    LOCAL_FLOATS(shared, LANES + 16);
    local float4 values[FOURS];
    const int first = GROUP(1) * RUN, members = width / head_size / groups;
    global const float *from = ROW(in, GROUP(0));
    float squares = 0;
    for (int i = 4 * LANE; i < (eps >= 0 ? width : 0); i += 4 * LANES)
        squares = add_dot4(squares, LOAD4(from + i), LOAD4(from + i));
    for (int i = LANE; i < FOURS; i += LANES) {
        const int column = first + 4 * i, head = column / head_size;
        const int source = column + (head % members * groups + head / members - head) * head_size;
        const float4 x = LOAD4(from + source) * LOAD4(factors + column);
        const float4 y = (float4)(x.x + x.y, x.x - x.y, x.z + x.w, x.z - x.w);
        values[i] = (float4)(y.xy + y.zw, y.xy - y.zw);
    }
    const float total = group_sum(squares, shared, LANES);
    const float gain = rsqrt(RUN * (eps >= 0 ? total / width + eps : 1.0f));
    UNROLL
    for (int distance = 1; distance < FOURS; distance *= 2) {
        for (int pair = LANE; pair < FOURS / 2; pair += LANES) {
            const int i = 2 * pair - (pair & (distance - 1));
            const float4 a = values[i], b = values[i + distance];
            values[i] = a + b;
            values[i + distance] = a - b;
        }
        SYNC();
    }
    for (int i = LANE; i < FOURS; i += LANES)
        STORE4(ROW(out, GROUP(0)) + (first + 4 * i), values[i] * gain);
}

/* The gated delta rule. A group takes 16 rows of one head's matrix through a run, with 8 lanes to a row, each
 * holding SPAN fours of it in registers.
 *
 * A token needs only one exchange between lanes, because everything follows from five sums over the old
 * matrix and the raw q and k: the new A.q is decay * A.q + change * k.q. */

#define LANES 128

INLINE float softplus(float x) {
    return x > 20 ? x : log1p(exp(x));
}

KERNEL(LANES)
delta_net(STEP, INPUT(qkv), INPUT(alpha), INPUT(beta), OUTPUT(out), global const float *restrict decays,
          global const float *restrict alpha_bias, int key_heads, int size, global float *states,
          int state_floats, int first_float) {
    local float2 with_row[2][LANES]; /* A.k, A.q; in two copies, so that one barrier is enough */
    local float4 with_self[2][8];    /* k.k, q.q, k.q */
    const int3 run = find_tile(step, view, GROUP(0), 1, 1 << 20);
    const int head = GROUP(1), part = LANE % 8, r = min(GROUP(2) * 16 + LANE / 8, size - 1);
    const bool works = run.y > 0 && GROUP(2) * 16 + LANE / 8 < size;
    global float *state =
        states + (STEP_ROW(run.x).x * state_floats + first_float + (head * size + r) * size);
#define COLUMN(i) (32 * (i) + 4 * part)

    float4 a[SPAN];
    UNROLL
    for (int i = 0; i < SPAN; i++)
        a[i] = works && COLUMN(i) < size && STEP_ROW(run.x).y > 0 ? vload4(0, state + COLUMN(i)) : (float4)0;
    for (int row = run.x; row < run.x + run.y; row++) {
        global const float *q = ROW(qkv, row) + head % key_heads * size, *k = q + key_heads * size;
        float4 key[SPAN];
        float2 dots = 0;
        float4 self = 0;
        UNROLL
        for (int i = 0; i < SPAN; i++) {
            const float4 query = COLUMN(i) < size ? LOAD4(q + COLUMN(i)) : (float4)0;
            key[i] = COLUMN(i) < size ? LOAD4(k + COLUMN(i)) : (float4)0;
            dots = (float2)(add_dot4(dots.x, a[i], key[i]), add_dot4(dots.y, a[i], query));
            self = (float4)(add_dot4(self.x, key[i], key[i]), add_dot4(self.y, query, query),
                            add_dot4(self.z, key[i], query), 0);
        }
        const float value = ROW(qkv, row)[(2 * key_heads + head) * size + r];
        const float decay = exp(decays[head] * softplus(ROW(alpha, row)[head] + alpha_bias[head]));
        const float rate = SIGMOID(ROW(beta, row)[head]);
        with_row[row & 1][LANE] = dots;
        if (LANE < 8)
            with_self[row & 1][LANE] = self;
        SYNC();

        dots = 0;
        self = 0;
        UNROLL
        for (int i = 0; i < 8; i++) {
            dots += with_row[row & 1][LANE - part + i];
            self += with_self[row & 1][i];
        }
        const float key_gain = rsqrt(self.x + 1e-6f), query_gain = rsqrt((self.y + 1e-6f) * size);
        const float change = rate * (value - decay * dots.x * key_gain) * key_gain;
        UNROLL
        for (int i = 0; i < SPAN; i++)
            a[i] = a[i] * decay + change * key[i];
        if (works && part == 0)
            ROW(out, row)[head * size + r] = (decay * dots.y + change * self.z) * query_gain;
    }
    SYNC(); /* without it PoCL 3.1 lets one lane decide, for all, the branch that follows the loop */
    UNROLL
    for (int i = 0; i < SPAN; i++)
        if (works && COLUMN(i) < size)
            vstore4(a[i], 0, state + COLUMN(i));
}

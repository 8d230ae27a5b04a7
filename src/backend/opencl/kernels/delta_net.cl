/* The gated delta rule for heads of SIZE. A group takes ROWS rows of one head's matrix through a run, with 8
 * lanes to a row. A lane holds SPAN fours of EACH rows in registers.
 *
 * Tokens must go one after another, so whatever does not depend on the matrix is done apart: the gates of 128
 * tokens at a time, and the normed q and k of STAGE tokens, while the next are fetched. That leaves a token
 * one exchange between lanes, for A.k. The parts of A.q are added when the stage is over.
 * With BY_CHANNEL each column has a decay of its own, and these are staged like the keys. */

#define LANES 128
#define SPAN ((SIZE + 31) / 32)
#define ROWS (16 * EACH)
#define STAGE (SIZE * EACH <= 128 ? 8 / EACH : SIZE * EACH <= 256 ? 4 : 2)
#define READERS (LANES / STAGE) /* lanes that fetch one token */
#define SHARE ((8 * SPAN + READERS - 1) / READERS)

INLINE float softplus(float x) {
    return x > 20 ? x : log1p(exp(x));
}

INLINE float sum8(local const float *values) {
    return sum4(((local const float4 *)values)[0] + ((local const float4 *)values)[1]);
}

INLINE float sum_readers(local const float *values) {
    float sum = 0;
    UNROLL
    for (int i = 0; i < READERS; i += 16)
        sum += sum16(values + i);
    return sum;
}

/* What one lane fetches of a token. */
typedef struct {
    float4 query[SHARE], key[SHARE];
    float value;
} token_share;

INLINE void fetch_token(token_share *own, global const float *row, int head, int key_heads) {
    global const float *q = row + head % key_heads * SIZE, *k = q + key_heads * SIZE;
    UNROLL
    for (int i = 0; i < SHARE; i++) {
        const int column = 4 * (i * READERS + LANE % READERS);
        own->query[i] = column < SIZE ? LOAD4(q + column) : (float4)0;
        own->key[i] = column < SIZE ? LOAD4(k + column) : (float4)0;
    }
    own->value = row[(2 * key_heads + head) * SIZE + min(GROUP(2) * ROWS + LANE % ROWS, SIZE - 1)];
}

KERNEL(LANES)
delta_net(STEP, INPUT(qkv), INPUT(alpha), INPUT(beta), OUTPUT(out), global const float *restrict decays,
          global const float *restrict alpha_bias, int key_heads, STATES(float), int first_float,
          float least_log_decay) {
    local float4 queries[STAGE][SHARE * READERS], keys[STAGE][SHARE * READERS];
#if BY_CHANNEL
    local float4 column_decays[STAGE][SHARE * READERS];
#endif
    local float2 gates[LANES]; /* decay, rate */
    local float values[LANES];
    LOCAL_FLOATS(squares, 2 * LANES);
    LOCAL_FLOATS(with_key, 2 * EACH * LANES); /* in two copies, so that one barrier is enough */
    LOCAL_FLOATS(with_query, STAGE * EACH * LANES);
    const int3 run = find_tile(step, view, GROUP(0), 1, WHOLE_RUN);
    const int head = GROUP(1), part = LANE % 8, r = GROUP(2) * ROWS + LANE / 8;
    const int slot = LANE / READERS, reader = LANE % READERS, last_row = run.x + max(run.y - 1, 0);
    const int state = STEP_ROW(run.x).x * state_floats + first_float + (head * SIZE + r) * SIZE + 4 * part;
#define HOLDS(e, i) (run.y > 0 && r + 16 * (e) < SIZE && 32 * (i) + 4 * part < SIZE)
#define HELD(all, e, i) ((all) + state + 16 * (e) * SIZE + 32 * (i))

    float4 a[EACH][SPAN];
    UNROLL
    for (int e = 0; e < EACH; e++) {
        UNROLL
        for (int i = 0; i < SPAN; i++)
            a[e][i] = HOLDS(e, i) && STEP_ROW(run.x).y > 0 ? LOAD4(HELD(old_states, e, i)) : (float4)0;
    }
    token_share own;
    fetch_token(&own, ROW(qkv, min(run.x + slot, last_row)), head, key_heads);
    if (keeps && STEP_REVOCABLE) {
        UNROLL
        for (int i = 0; i < EACH * SPAN; i++) {
            if (HOLDS(i / SPAN, i % SPAN))
                STORE4(HELD(earlier_states, i / SPAN, i % SPAN), a[i / SPAN][i % SPAN]);
        }
    }
    ROLLED
    for (int first = 0; first < run.y; first += STAGE) {
        if (first % LANES == 0) {
            const int row = min(run.x + first + LANE, last_row);
            gates[LANE] =
                (float2)(BY_CHANNEL ? 1
                                    : exp(decays[head] * softplus(ROW(alpha, row)[head] + alpha_bias[head])),
                         SIGMOID(ROW(beta, row)[head]));
        }
        float2 sums = 0;
        UNROLL
        for (int i = 0; i < SHARE; i++)
            sums = (float2)(add_dot4(sums.x, own.query[i], own.query[i]),
                            add_dot4(sums.y, own.key[i], own.key[i]));
        squares[LANE] = sums.x;
        squares[LANES + LANE] = sums.y;
        SYNC();
        const float query_gain = rsqrt((sum_readers(squares + slot * READERS) + 1e-6f) * SIZE);
        const float key_gain = rsqrt(sum_readers(squares + LANES + slot * READERS) + 1e-6f);
        UNROLL
        for (int i = 0; i < SHARE; i++) {
            queries[slot][i * READERS + reader] = own.query[i] * query_gain;
            keys[slot][i * READERS + reader] = own.key[i] * key_gain;
#if BY_CHANNEL
            const int column = head * SIZE + min(4 * (i * READERS + reader), SIZE - 4);
            const float4 raw =
                LOAD4(ROW(alpha, min(run.x + first + slot, last_row)) + column) + LOAD4(alpha_bias + column);
            column_decays[slot][i * READERS + reader] = exp(least_log_decay * SIGMOID(decays[head] * raw));
#endif
        }
        values[LANE] = own.value;
        fetch_token(&own, ROW(qkv, min(run.x + first + STAGE + slot, last_row)), head, key_heads);
        SYNC();

        ROLLED
        for (int t = 0; t < min(STAGE, run.y - first); t++) {
            const float2 gate = gates[first % LANES + t];
            local float *exchange = with_key + t % 2 * EACH * LANES;
            float4 key[SPAN];
            UNROLL
            for (int i = 0; i < SPAN; i++)
                key[i] = keys[t][8 * i + part];
            UNROLL
            for (int e = 0; e < EACH; e++) {
                float4 dots = 0;
                UNROLL
                for (int i = 0; i < SPAN; i++) {
#if BY_CHANNEL
                    a[e][i] *= column_decays[t][8 * i + part];
                    dots += a[e][i] * key[i];
#else
                    dots += a[e][i] * key[i];
                    a[e][i] *= gate.x;
#endif
                }
                exchange[e * LANES + LANE] = sum4(dots);
            }
            SYNC();
            UNROLL
            for (int e = 0; e < EACH; e++) {
                const float value = values[t * READERS + 16 * e + LANE / 8];
                const float change = gate.y * (value - gate.x * sum8(exchange + e * LANES + LANE - part));
                UNROLL
                for (int i = 0; i < SPAN; i++)
                    a[e][i] += change * key[i];
            }
            float4 dots[EACH] = {0};
            UNROLL
            for (int i = 0; i < SPAN; i++) {
                const float4 query = queries[t][8 * i + part];
                UNROLL
                for (int e = 0; e < EACH; e++)
                    dots[e] += a[e][i] * query;
            }
            UNROLL
            for (int e = 0; e < EACH; e++)
                with_query[(t * EACH + e) * LANES + LANE] = sum4(dots[e]);
        }
        SYNC();
        const int column = GROUP(2) * ROWS + LANE % ROWS;
        if (LANE / ROWS < min(STAGE, run.y - first) && column < SIZE)
            ROW(out, run.x + first + LANE / ROWS)[head * SIZE + column] = sum8(with_query + 8 * LANE);
    }
    SYNC(); /* without it PoCL 3.1 lets one lane decide, for all, the branch that follows the loop */
    UNROLL
    for (int e = 0; e < EACH; e++) {
        UNROLL
        for (int i = 0; i < SPAN; i++) {
            if (HOLDS(e, i))
                STORE4(HELD(states, e, i), a[e][i]);
        }
    }
}

/* The ops that back ends run. backend/ref/ is their executable definition.
 *
 * An op works on every row of a step. Activations are floats in a few buffers of [row][stride]. Vectors of
 * weights are floats that outlive the op, as do matrices. No op's output overlaps its inputs.
 *
 *     rms(x; w) = w * x / sqrt(mean(x^2) + eps) */
#ifndef PLAN_OPS_H
#define PLAN_OPS_H

#include "gguf/matrix.h"
#include "model/kinds.h"
#include "model/rotation.h"

/* Strides and offsets are multiples of this many floats. The padding between operands holds any bits, is
 * not to be trusted, and may be overwritten by the op that writes the operand before it. */
enum { OPERAND_ALIGN = 16 };

/* The same columns of every row of one buffer. */
typedef struct operand {
    int buffer, offset, width;
} operand;

/* What a projection reads: rms(x; norm), or x itself if there is no norm. */
typedef struct normed_input {
    operand x;
    const float *norm;
    float eps;
} normed_input;

enum { MATMUL_MAX_PARTS = 4 };

/* For each part: y = weight * in + bias; if softcap > 0, y = softcap * tanh(y / softcap); then out = y, or
 * out += y. The parts share their input, and their types may differ. */
typedef struct op_matmul {
    normed_input in;
    int n_parts;
    struct matmul_part {
        matrix weight;
        const float *bias; /* or NULL */
        operand out;
    } parts[MATMUL_MAX_PARTS];
    float softcap;
    bool accumulate;
} op_matmul;

/* out = activation(gate * in + gate_bias) * (up * in + up_bias), where the two types may differ. Without an
 * `up` matrix the second term is `factor` instead, or 1 if that has no width. */
typedef struct op_glu {
    normed_input in;
    matrix gate, up;
    const float *gate_bias, *up_bias; /* or NULL */
    operand factor;
    activation activation;
    operand out;
} op_glu;

/* Over each run of `group` columns: out = scale * rms(in; weight), or scale * (out + rms(in; weight)).
 * If `centred`, the run's mean is first taken from `in`, which makes a layer norm. `bias` is added to the
 * rms. */
typedef struct op_norm {
    operand in, out;
    const float *weight; /* [group] */
    int group;
    float eps, scale;
    bool accumulate, centred;
    const float *bias; /* [group], or NULL */
} op_norm;

/* out = `in` clamped to the bounds; or if `factor` has a width, activation(that) * factor. A NaN stays one.
 * Here `out` may be `in`. */
typedef struct op_clamp {
    operand in, out;
    bounds bounds;
    operand factor;
    activation activation;
} op_clamp;

/* `in` and `out` have a run of columns for each of `gates`: out = in * sigmoid(gate). The runs of `in` may be
 * the longer, and their ends are then dropped. */
typedef struct op_gate {
    operand in, gates, out;
} op_gate;

/* out = the rotation of `in`, as model/rotation.h defines it. */
typedef struct op_rotate {
    normed_input in;
    operand out;
    rotation rotation;
} op_rotate;

/* Attention over paged KV. For each head: q = rope(rms(q; q_norm)); likewise k; v = rms(v; 1) if
 * v_norm. All the step's k and v enter the cache, rounded to its types, before any row reads it. Query head h
 * then attends to KV head h / (heads / kv_heads) at positions t <= pos, and pos - t < window if that is set.
 * If `sees_ahead`, at t <= pos + the row's `ahead` instead, and |pos - t| < window.
 * q, k and v may be overwritten. */
typedef struct op_attention {
    operand q;    /* [heads][head_size]; if gated, [heads][query, gate][head_size] */
    operand k, v; /* [kv_heads][head_size]; of width 0 if an earlier op wrote the cache. May be the same. */
    operand out;  /* [heads][head_size]; if gated, multiplied by sigmoid(gate) */
    /* [cos, sin][n]: the row's angles, worked out by the host. Pair i < n turns (a, b) into
     * (a cos - b sin, a sin + b cos); dimensions from 2n up pass unchanged. Of width 0 for no RoPE. */
    operand rope;
    operand q_rope; /* what q uses instead, of the same width: `rope` again, unless q is scaled by position */
    rope_pairing pairing;
    int heads, kv_heads, head_size; /* head_size is a multiple of 4 */
    int cache;                      /* index into the plan's caches */
    int window;
    const float *q_norm, *k_norm; /* [head_size], or NULL */
    bool v_norm, gated, sees_ahead;
    float eps, scale; /* scale multiplies q.k */
} op_attention;

/* How many of the `ahead` positions after its own a row sees. */
static inline int attention_ahead(const op_attention *o, int ahead) {
    return !o->sees_ahead ? 0 : o->window && ahead >= o->window ? o->window - 1 : ahead;
}

/* A causal convolution along the sequence: y[c] = sum over t of taps[c][t] * u(pos - (n_taps - 1) + t)[c].
 * Its state is the last n_taps - 1 vectors u, oldest first: [n_taps - 1][channels]. */
typedef struct convolution {
    const float *taps; /* [channels][n_taps] */
    int channels, n_taps;
} convolution;

/* out = c * convolution(b * x), where `in` is [b, c, x][channels]. The state is the convolution's. */
typedef struct op_short_conv {
    operand in, out;
    convolution conv;
    int state; /* index into the plan's states */
} op_short_conv;

/* The same over a grid, with no state: out = c * the sum over t of taps[t] * (b * x of neighbour t). */
typedef struct op_grid_conv {
    operand in, out;
    operand neighbours; /* [GRID_TAPS]: how many rows further on each is, worked out by the host */
    const float *taps;  /* [GRID_TAPS][channels] */
} op_grid_conv;

/* -1 for one outside the step, which counts as zero. */
static inline int grid_neighbour(int row, float distance, int n_rows) {
    const float other = (float)row + distance;
    return other >= 0 && other < (float)n_rows ? (int)other : -1;
}

/* Gated delta net. [q, k, v] = silu(convolution(qkv)), of key_heads, key_heads and value_heads heads. q and k
 * are divided by sqrt(sum of squares + 1e-6), and q by sqrt(head_size) too. Value head j uses q and k head
 * j % key_heads, and keeps a matrix A[value][key]. For each token, and each row r of A:
 *     A[r] *= exp(decay[j] * softplus(alpha[j] + alpha_bias[j]))
 *     A[r] += sigmoid(beta[j]) * (v[r] - A[r].k) * k
 *     o[r] = A[r].q
 * and out = rms(o; norm) * silu(z) over each head. The state is the convolution's, then every head's A.
 * The inputs may be overwritten.
 *
 * If `by_channel` (Kimi delta attention), alpha and alpha_bias have a value for each column c of each A, and
 *     A[r][c] *= exp(least_log_decay * sigmoid(decay[j] * (alpha[j][c] + alpha_bias[j][c])))
 * is the first step. sigmoid(z) then takes the place of silu(z). */
typedef struct op_delta_net {
    operand qkv, z, alpha, beta, out;
    convolution conv;
    int key_heads, value_heads, head_size; /* head_size is a multiple of 4 */
    const float *decay, *alpha_bias;       /* [value_heads] */
    const float *norm;                     /* [head_size] */
    float eps, least_log_decay;
    int state;
    bool by_channel;
} op_delta_net;

/* Takes n_used experts and their shares p, as `routing` says.
 * y = sum of p[e] * scales[e] * down[e] * (activation(gate[e] * in) * (up[e] * in)); then out = y, or
 * out += y. Here `out` may be `in.x`. */
typedef struct op_experts {
    normed_input in;
    operand router; /* [n_experts] */
    int n_experts, n_used;
    routing routing;
    const matrix *gate, *up, *down; /* [n_experts], each array of one type and shape */
    const float *scales;            /* [n_experts], or NULL */
    activation activation;
    operand out;
    bool accumulate;
    bool keep_mapped;      /* the CPU should not pack them all, but run them from the file */
    size_t resident_bytes; /* if not 0, it then keeps this much of them packed, and reads the rest from
                              storage */
} op_experts;

typedef enum op_kind {
    OP_MATMUL,
    OP_GLU,
    OP_NORM,
    OP_ATTENTION,
    OP_SHORT_CONV,
    OP_DELTA_NET,
    OP_EXPERTS,
    OP_ROTATE,
    OP_GATE,
    OP_CLAMP,
    OP_GRID_CONV,
    /* Drops the rows whose logits are not wanted: row i of the stream becomes row outputs[i], in place, and
     * later ops see only those rows, with their sequences and positions. No later op writes a cache or a
     * state, and a step without outputs ends here. It changes nothing when every row is an output. */
    OP_KEEP_OUTPUTS,
} op_kind;

typedef struct op {
    op_kind kind;
    const char *name; /* its role, the same in every layer: "qkv", "ffn_down" */
    union {
        op_matmul matmul;
        op_glu glu;
        op_norm norm;
        op_attention attention;
        op_short_conv short_conv;
        op_delta_net delta_net;
        op_experts experts;
        op_rotate rotate;
        op_gate gate;
        op_clamp clamp;
        op_grid_conv grid_conv;
    };
    bool resumable; /* a step may be cut before it, where only the stream holds anything that is still needed
                     */
} op;

#endif

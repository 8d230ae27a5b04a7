/* Each op as plan/ops.h words it. */
#include "backend/ref/ref.h"

#include "base/util.h"

#include <math.h>

static float *at(const ref_program *p, operand x, int row) {
    return p->buffers[x.buffer] + (size_t)row * (size_t)p->plan->strides[x.buffer] + x.offset;
}

/* Several short sums lose less to rounding than one long one. */
static float dot(const float *a, const float *b, int n) {
    enum { LANES = 16 };
    float lanes[LANES] = {0};
    int i = 0;
    for (; i + LANES <= n; i += LANES)
#pragma GCC unroll 16
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += a[i + lane] * b[i + lane];
    float sum = 0;
    for (; i < n; i++)
        sum += a[i] * b[i];
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

/* `weight` may be NULL for ones, and `out` may be `x`. */
static void rms_norm(float *out, const float *x, const float *weight, int n, float eps) {
    const float scale = 1 / sqrtf(dot(x, x, n) / (float)n + eps);
    for (int i = 0; i < n; i++)
        out[i] = x[i] * scale * (weight ? weight[i] : 1);
}

static float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

static float activate(activation kind, float x) {
    switch (kind) {
    case ACTIVATION_SILU:
        return x * sigmoid(x);
    case ACTIVATION_GELU:
        return 0.5f * x * (1 + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
    case ACTIVATION_GELU_ERF:
        return 0.5f * x * erfcf(-0.7071067812f * x);
    case ACTIVATION_GELU_QUICK:
        return x * sigmoid(1.702f * x);
    }
    return NAN;
}

static void softmax(float *x, int n) {
    float top = x[0];
    for (int i = 1; i < n; i++)
        top = MAX(top, x[i]);
    double sum = 0;
    for (int i = 0; i < n; i++) {
        x[i] = expf(x[i] - top);
        sum += x[i];
    }
    for (int i = 0; i < n; i++)
        x[i] = (float)(x[i] / sum);
}

static float *input_row(const ref_program *p, const normed_input *in, int row) {
    return p->inputs + (size_t)row * (size_t)in->x.width;
}

static void prepare_inputs(ref_program *p, const normed_input *in) {
    for (int r = 0; r < p->n_rows; r++) {
        if (in->norm)
            rms_norm(input_row(p, in, r), at(p, in->x, r), in->norm, in->x.width, in->eps);
        else
            memcpy(input_row(p, in, r), at(p, in->x, r), (size_t)in->x.width * sizeof(float));
    }
}

static const float *decode_row(const matrix *m, int row, float *weights) {
    type_decode(m->type, matrix_row(m, row), weights, (size_t)m->cols);
    return weights;
}

static void matmul(ref_program *p, const op_matmul *o) {
    prepare_inputs(p, &o->in);
    for (const struct matmul_part *part = o->parts; part < o->parts + o->n_parts; part++) {
        for (int i = 0; i < part->weight.rows; i++) {
            const float *w = decode_row(&part->weight, i, p->temp[0]);
            for (int r = 0; r < p->n_rows; r++) {
                float y = dot(w, input_row(p, &o->in, r), o->in.x.width) + (part->bias ? part->bias[i] : 0);
                if (o->softcap > 0)
                    y = o->softcap * tanhf(y / o->softcap);
                float *out = at(p, part->out, r) + i;
                *out = o->accumulate ? *out + y : y;
            }
        }
    }
}

static void glu(ref_program *p, const op_glu *o) {
    prepare_inputs(p, &o->in);
    for (int i = 0; i < o->gate.rows; i++) {
        const float *gate = decode_row(&o->gate, i, p->temp[0]);
        const float *up = o->up.data ? decode_row(&o->up, i, p->temp[1]) : NULL;
        for (int r = 0; r < p->n_rows; r++) {
            const float *x = input_row(p, &o->in, r);
            const float g = dot(gate, x, o->in.x.width) + (o->gate_bias ? o->gate_bias[i] : 0);
            const float factor = o->factor.width ? at(p, o->factor, r)[i] : 1;
            const float u = up ? dot(up, x, o->in.x.width) + (o->up_bias ? o->up_bias[i] : 0) : factor;
            at(p, o->out, r)[i] = activate(o->activation, g) * u;
        }
    }
}

static void norm(ref_program *p, const op_norm *o) {
    float *normed = p->temp[0];
    for (int r = 0; r < p->n_rows; r++) {
        for (int first = 0; first < o->in.width; first += o->group) {
            const float *in = at(p, o->in, r) + first;
            double sum = 0;
            for (int i = 0; o->centred && i < o->group; i++)
                sum += in[i];
            for (int i = 0; i < o->group; i++)
                normed[i] = in[i] - (float)(sum / o->group);
            rms_norm(normed, normed, o->weight, o->group, o->eps);
            for (int i = 0; o->bias && i < o->group; i++)
                normed[i] += o->bias[i];
            float *out = at(p, o->out, r) + first;
            for (int i = 0; i < o->group; i++)
                out[i] = o->scale * (o->accumulate ? out[i] + normed[i] : normed[i]);
        }
    }
}

static void clamp(ref_program *p, const op_clamp *o) {
    for (int r = 0; r < p->n_rows; r++)
        for (int i = 0; i < o->out.width; i++) {
            const float x = at(p, o->in, r)[i];
            const float y = x < o->bounds.low ? o->bounds.low : x > o->bounds.high ? o->bounds.high : x;
            at(p, o->out, r)[i] = o->factor.width ? activate(o->activation, y) * at(p, o->factor, r)[i] : y;
        }
}

static void rotate(ref_program *p, const op_rotate *o) {
    const rotation *turn = &o->rotation;
    const int width = o->out.width, size = turn->head_size;
    prepare_inputs(p, &o->in);
    for (int r = 0; r < p->n_rows; r++) {
        const float *in = input_row(p, &o->in, r);
        float *out = at(p, o->out, r);
        for (int i = 0; i < width; i++)
            out[i] = turn->signs[i] * in[rotation_source_head(turn, width, i / size) * size + i % size];
        hadamard_transform(out, width, turn->run);
    }
}

static void gate_runs(ref_program *p, const op_gate *o) {
    const int in_run = o->in.width / o->gates.width, run = o->out.width / o->gates.width;
    for (int r = 0; r < p->n_rows; r++)
        for (int i = 0; i < o->out.width; i++)
            at(p, o->out, r)[i] =
                at(p, o->in, r)[i / run * in_run + i % run] * sigmoid(at(p, o->gates, r)[i / run]);
}

/* Copies one head of q or k, normed and rotated. */
static void prepare_head(const op_attention *o, const float *head, const float *weight, const float *angles,
                         float *out) {
    if (weight)
        rms_norm(out, head, weight, o->head_size, o->eps);
    else
        memcpy(out, head, (size_t)o->head_size * sizeof(float));
    const int n = o->rope.width / 2;
    for (int i = 0; i < n; i++) {
        const float cos = angles[i];
        const float sin = angles[n + i];
        float *a = out + (o->pairing == ROPE_ADJACENT ? 2 * i : i);
        float *b = a + (o->pairing == ROPE_ADJACENT ? 1 : n);
        const float turned = *a * cos - *b * sin;
        *b = *a * sin + *b * cos;
        *a = turned;
    }
}

typedef struct cached_head {
    uint8_t *key, *value;
} cached_head;

static cached_head find_head(const ref_program *p, const kv_cache *cache, int sequence, int position,
                             int head) {
    const int page =
        p->step->pages[cache->pool][sequence * p->limits.pages_per_sequence + position / PAGE_TOKENS];
    uint8_t *keys = p->pages[cache->pool] + (size_t)page * p->page_bytes[cache->pool] + cache->offset;
    uint8_t *values = keys + PAGE_TOKENS * cache_key_bytes(cache);
    const size_t first = (size_t)(position % PAGE_TOKENS * cache->kv_heads + head) * (size_t)cache->head_size;
    return (cached_head){keys + type_bytes(cache->key_type, first),
                         values + type_bytes(cache->value_type, first)};
}

static void write_cache(ref_program *p, const op_attention *o, int row) {
    const kv_cache *cache = &p->plan->caches[o->cache];
    const int size = o->head_size;
    float *head = p->temp[0];
    for (int h = 0; h < o->kv_heads; h++) {
        const cached_head slot = find_head(p, cache, p->rows[row].sequence, p->rows[row].position, h);
        prepare_head(o, at(p, o->k, row) + h * size, o->k_norm, at(p, o->rope, row), head);
        type_encode(cache->key_type, head, slot.key, (size_t)size);
        const float *v = at(p, o->v, row) + h * size;
        if (o->v_norm)
            rms_norm(head, v, NULL, size, o->eps);
        type_encode(cache->value_type, o->v_norm ? head : v, slot.value, (size_t)size);
    }
}

static void attend(ref_program *p, const op_attention *o, int row, int h) {
    const kv_cache *cache = &p->plan->caches[o->cache];
    const int size = o->head_size;
    const int kv_head = h / (o->heads / o->kv_heads);
    const step_row self = p->rows[row];
    const int first = o->window ? MAX(0, self.position - o->window + 1) : 0;
    const int n = self.position + attention_ahead(o, self.ahead) - first + 1;

    const float *raw_q = at(p, o->q, row) + h * size * (o->gated ? 2 : 1);
    float *q = p->temp[0];
    float *cached = p->temp[1];
    prepare_head(o, raw_q, o->q_norm, at(p, o->q_rope, row), q);
    for (int t = 0; t < n; t++) {
        type_decode(cache->key_type, find_head(p, cache, self.sequence, first + t, kv_head).key, cached,
                    (size_t)size);
        p->scores[t] = o->scale * dot(q, cached, size);
    }
    softmax(p->scores, n);

    float *out = at(p, o->out, row) + h * size;
    memset(out, 0, (size_t)size * sizeof *out);
    for (int t = 0; t < n; t++) {
        type_decode(cache->value_type, find_head(p, cache, self.sequence, first + t, kv_head).value, cached,
                    (size_t)size);
        for (int i = 0; i < size; i++)
            out[i] += p->scores[t] * cached[i];
    }
    for (int i = 0; o->gated && i < size; i++)
        out[i] *= sigmoid(raw_q[size + i]);
}

static void attention(ref_program *p, const op_attention *o) {
    for (int r = 0; o->k.width && r < p->n_rows; r++)
        write_cache(p, o, r);
    for (int r = 0; r < p->n_rows; r++)
        for (int h = 0; h < o->heads; h++)
            attend(p, o, r, h);
}

static float *state_before(ref_program *p, int index, int row) {
    const recurrent_state *layout = &p->plan->states[index];
    float *state = p->states + (size_t)p->rows[row].sequence * p->state_floats + layout->offset;
    if (p->rows[row].position == 0)
        memset(state, 0, layout->floats * sizeof *state);
    return state;
}

static void keep_row_state(ref_program *p, int index, int row) {
    if (!p->step->revocable)
        return;
    const recurrent_state *layout = &p->plan->states[index];
    const int32_t sequence = p->row_sequences[row] = p->rows[row].sequence;
    memcpy(p->row_states + (size_t)row * p->state_floats + layout->offset,
           p->states + (size_t)sequence * p->state_floats + layout->offset, layout->floats * sizeof(float));
}

/* Gives one token's result, and moves its input `u` into the history. */
static void convolve(const convolution *conv, float *history, const float *u, float *y) {
    const int n = conv->channels;
    const int kept = conv->n_taps - 1;
    for (int c = 0; c < n; c++) {
        y[c] = 0;
        for (int t = 0; t <= kept; t++)
            y[c] += conv->taps[c * conv->n_taps + t] * (t < kept ? history[t * n + c] : u[c]);
    }
    memmove(history, history + n, (size_t)((kept - 1) * n) * sizeof *u);
    memcpy(history + (kept - 1) * n, u, (size_t)n * sizeof *u);
}

static void short_conv(ref_program *p, const op_short_conv *o) {
    const int n = o->conv.channels;
    float *u = p->temp[0];
    for (int r = 0; r < p->n_rows; r++) {
        const float *b = at(p, o->in, r);
        const float *c = b + n;
        const float *x = c + n;
        float *out = at(p, o->out, r);
        for (int i = 0; i < n; i++)
            u[i] = b[i] * x[i];
        convolve(&o->conv, state_before(p, o->state, r), u, out);
        for (int i = 0; i < n; i++)
            out[i] *= c[i];
        keep_row_state(p, o->state, r);
    }
}

static void grid_conv(ref_program *p, const op_grid_conv *o) {
    const int n = o->out.width;
    for (int r = 0; r < p->n_rows; r++)
        for (int i = 0; i < n; i++) {
            float sum = 0;
            for (int t = 0; t < GRID_TAPS; t++) {
                const int other = grid_neighbour(r, at(p, o->neighbours, r)[t], p->n_rows);
                if (other >= 0)
                    sum += o->taps[t * n + i] * at(p, o->in, other)[i] * at(p, o->in, other)[2 * n + i];
            }
            at(p, o->out, r)[i] = sum * at(p, o->in, r)[n + i];
        }
}

static void scale_to_length(float *x, int n, float length) {
    const float scale = length / sqrtf(dot(x, x, n) + 1e-6f);
    for (int i = 0; i < n; i++)
        x[i] *= scale;
}

static float softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

static float decay_of(const op_delta_net *o, const float *alpha, int head, int column) {
    if (!o->by_channel)
        return expf(o->decay[head] * softplus(alpha[head] + o->alpha_bias[head]));
    const int i = head * o->head_size + column;
    return expf(o->least_log_decay * sigmoid(o->decay[head] * (alpha[i] + o->alpha_bias[i])));
}

static void delta_net_row(ref_program *p, const op_delta_net *o, int row) {
    const int size = o->head_size;
    float *state = state_before(p, o->state, row);
    float *queries = p->temp[0];
    float *keys = queries + o->key_heads * size;
    const float *values = keys + o->key_heads * size;
    convolve(&o->conv, state, at(p, o->qkv, row), queries);
    for (int c = 0; c < o->conv.channels; c++)
        queries[c] = activate(ACTIVATION_SILU, queries[c]);
    for (int h = 0; h < o->key_heads; h++) {
        scale_to_length(queries + h * size, size, 1 / sqrtf((float)size));
        scale_to_length(keys + h * size, size, 1);
    }

    float *a = state + (o->conv.n_taps - 1) * o->conv.channels; /* one row of A at a time */
    for (int j = 0; j < o->value_heads; j++) {
        const float *q = queries + j % o->key_heads * size;
        const float *k = keys + j % o->key_heads * size;
        float *decay = p->temp[1];
        for (int c = 0; c < size; c++)
            decay[c] = decay_of(o, at(p, o->alpha, row), j, c);
        const float beta = sigmoid(at(p, o->beta, row)[j]);
        float *out = at(p, o->out, row) + j * size;
        for (int r = 0; r < size; r++, a += size) {
            for (int c = 0; c < size; c++)
                a[c] *= decay[c];
            const float w = beta * (values[j * size + r] - dot(a, k, size));
            for (int c = 0; c < size; c++)
                a[c] += w * k[c];
            out[r] = dot(a, q, size);
        }
        rms_norm(out, out, o->norm, size, o->eps);
        const float *z = at(p, o->z, row) + j * size;
        for (int r = 0; r < size; r++)
            out[r] *= o->by_channel ? sigmoid(z[r]) : activate(ACTIVATION_SILU, z[r]);
    }
}

/* The best of `logits` that ranks below `previous`, or the best of all if that is -1. */
static int next_best(const float *logits, int n, int previous) {
    int best = -1;
    for (int e = 0; e < n; e++) {
        const bool below =
            previous < 0 || logits[e] < logits[previous] || (logits[e] == logits[previous] && e > previous);
        if (below && (best < 0 || logits[e] > logits[best]))
            best = e;
    }
    return MAX(best, 0); /* NaNs rank nowhere */
}

/* What experts are ranked by. */
static void score_experts(const op_experts *o, const float *logits, float *scores) {
    const routing *rule = &o->routing;
    for (int e = 0; e < o->n_experts; e++)
        scores[e] = rule->sigmoid ? sigmoid(logits[e]) + (rule->bias ? rule->bias[e] : 0) : logits[e];
    if (!rule->groups)
        return;
    const int size = o->n_experts / rule->groups;
    float sums[MAX_EXPERT_GROUPS];
    for (int g = 0; g < rule->groups; g++) {
        const float *group = scores + g * size;
        const int best = next_best(group, size, -1);
        sums[g] = group[best] + group[next_best(group, size, best)];
    }
    for (int rank = 0, g = -1; rank < rule->groups; rank++) {
        g = next_best(sums, rule->groups, g);
        for (int e = 0; rank >= rule->groups_used && e < size; e++)
            scores[g * size + e] = -INFINITY;
    }
}

/* Turns the chosen experts' logits into their shares. */
static void share_out(const routing *rule, float *x, int n) {
    if (!rule->sigmoid) {
        softmax(x, n);
        return;
    }
    float sum = 0;
    for (int i = 0; i < n; i++)
        sum += x[i] = sigmoid(x[i]);
    for (int i = 0; !rule->unnormalised && i < n; i++)
        x[i] /= MAX(sum, LEAST_SHARES);
}

static void experts_row(ref_program *p, const op_experts *o, int row) {
    const float *x = input_row(p, &o->in, row);
    const float *logits = at(p, o->router, row);
    float *weights = p->temp[0];
    float *hidden = p->temp[1];
    float *shares = p->temp[2];
    float *sum = p->temp[3];
    float scores[MAX_EXPERTS];
    score_experts(o, logits, scores);
    for (int j = 0, e = -1; j < o->n_used; j++) {
        e = next_best(scores, o->n_experts, e);
        shares[j] = logits[e];
    }
    share_out(&o->routing, shares, o->n_used);

    memset(sum, 0, (size_t)o->out.width * sizeof *sum);
    for (int j = 0, e = -1; j < o->n_used; j++) {
        e = next_best(scores, o->n_experts, e);
        for (int i = 0; i < o->gate->rows; i++) {
            const float g = dot(decode_row(&o->gate[e], i, weights), x, o->in.x.width);
            hidden[i] = activate(o->activation, g) * dot(decode_row(&o->up[e], i, weights), x, o->in.x.width);
        }
        const float share = shares[j] * (o->scales ? o->scales[e] : 1);
        for (int i = 0; i < o->out.width; i++)
            sum[i] += share * dot(decode_row(&o->down[e], i, weights), hidden, o->down->cols);
    }
    float *out = at(p, o->out, row);
    for (int i = 0; i < o->out.width; i++)
        out[i] = o->accumulate ? out[i] + sum[i] : sum[i];
}

static void keep_outputs(ref_program *p) {
    const operand stream = {BUFFER_STREAM, 0, p->plan->strides[BUFFER_STREAM]};
    p->n_rows = p->step->n_outputs;
    for (int i = 0; i < p->n_rows; i++) {
        p->rows[i] = p->rows[p->step->outputs[i]];
        memmove(at(p, stream, i), at(p, stream, p->step->outputs[i]), (size_t)stream.width * sizeof(float));
    }
}

int ref_op_width(const op *o) {
    switch (o->kind) {
    case OP_MATMUL:
        return o->matmul.in.x.width;
    case OP_GLU:
        return o->glu.in.x.width;
    case OP_NORM:
        return o->norm.group;
    case OP_ATTENTION:
        return o->attention.head_size;
    case OP_SHORT_CONV:
        return o->short_conv.conv.channels;
    case OP_DELTA_NET:
        return o->delta_net.conv.channels;
    case OP_EXPERTS:
        return MAX(MAX(o->experts.in.x.width, o->experts.out.width),
                   MAX(o->experts.gate->rows, o->experts.n_used));
    case OP_ROTATE:
        return o->rotate.in.x.width;
    case OP_GATE:
    case OP_CLAMP:
    case OP_GRID_CONV:
    case OP_KEEP_OUTPUTS:
        break;
    }
    return 0;
}

void ref_run_op(ref_program *p, const op *o) {
    switch (o->kind) {
    case OP_MATMUL:
        matmul(p, &o->matmul);
        break;
    case OP_GLU:
        glu(p, &o->glu);
        break;
    case OP_NORM:
        norm(p, &o->norm);
        break;
    case OP_ATTENTION:
        attention(p, &o->attention);
        break;
    case OP_SHORT_CONV:
        short_conv(p, &o->short_conv);
        break;
    case OP_DELTA_NET:
        for (int r = 0; r < p->n_rows; r++) {
            delta_net_row(p, &o->delta_net, r);
            keep_row_state(p, o->delta_net.state, r);
        }
        break;
    case OP_EXPERTS:
        prepare_inputs(p, &o->experts.in);
        for (int r = 0; r < p->n_rows; r++)
            experts_row(p, &o->experts, r);
        break;
    case OP_ROTATE:
        rotate(p, &o->rotate);
        break;
    case OP_GATE:
        gate_runs(p, &o->gate);
        break;
    case OP_CLAMP:
        clamp(p, &o->clamp);
        break;
    case OP_GRID_CONV:
        grid_conv(p, &o->grid_conv);
        break;
    case OP_KEEP_OUTPUTS:
        keep_outputs(p);
        break;
    }
}

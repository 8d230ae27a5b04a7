/* OP_SHORT_CONV and OP_DELTA_NET. Rows depend on those before them, so tasks divide channels and heads.
 *
 * A copy of the state for each row of a revocable step would take hundreds of megabytes. So only the state
 * before the step is kept, with these ops' inputs, and they run again on the rows that stay. */
#include "backend/cpu/program.h"

#include <math.h>

enum { TASK_CHANNELS = 256 };

typedef enum earlier_use { EARLIER_IGNORED, EARLIER_SAVED, EARLIER_RESTORED } earlier_use;

typedef struct recurrence {
    const cpu_program *program;
    const op *op;
    const convolution *conv;
    const float *taps;
    int state;
    earlier_use earlier;
} recurrence;

static float *state_of(const recurrence *job, int row) {
    const cpu_program *p = job->program;
    return p->states + (size_t)p->rows[row].sequence * p->state_floats + p->plan->states[job->state].offset;
}

/* Readies part of the state for a row. A task copies it just before using it, so that it is read once. */
static void prepare_state(const recurrence *job, int row, float *part, size_t bytes) {
    const cpu_program *p = job->program;
    const step_row *rows = p->rows;
    if (row > 0 && rows[row - 1].sequence == rows[row].sequence)
        return;
    float *earlier = p->earlier_states + (part - p->states);
    if (rows[row].position == 0)
        memset(part, 0, bytes);
    else if (job->earlier == EARLIER_RESTORED)
        memcpy(part, earlier, bytes);
    else if (job->earlier == EARLIER_SAVED && row + 1 < p->n_rows &&
             rows[row + 1].sequence == rows[row].sequence)
        memcpy(earlier, part, bytes);
}

/* Convolves `n` channels from `first` on, and moves their state on by `u`. */
static void convolve(const recurrence *job, int row, int first, int n, const float *u, float *y) {
    const cpu_kernels *k = &job->program->kernels;
    const int channels = job->conv->channels, last = job->conv->n_taps - 1;
    const size_t bytes = (size_t)n * sizeof(float);
    float *state = state_of(job, row) + first;
    for (int t = 0; t < last; t++)
        prepare_state(job, row, state + t * channels, bytes);
    k->scale(y, u, 1, job->taps + last * channels + first, n);
    for (int t = 0; t < last; t++) {
        k->add_product(y, state + t * channels, job->taps + t * channels + first, n);
        memcpy(state + t * channels, t + 1 < last ? state + (t + 1) * channels : u, bytes);
    }
}

static void convolution_task(void *context, int task, int thread) {
    (void)thread;
    const recurrence *job = context;
    const cpu_program *p = job->program;
    const cpu_kernels *k = &p->kernels;
    const int channels = job->conv->channels, first = task * TASK_CHANNELS;
    const int n = MIN(TASK_CHANNELS, channels - first);
    float u[TASK_CHANNELS], y[TASK_CHANNELS];
    for (int row = 0; row < p->n_rows; row++) {
        if (job->op->kind == OP_DELTA_NET) {
            float *qkv = operand_row(p, job->op->delta_net.qkv, row) + first;
            convolve(job, row, first, n, qkv, y);
            k->gate(qkv, y, GATE_SILU, NULL, n);
        } else {
            const float *in = operand_row(p, job->op->short_conv.in, row) + first;
            k->scale(u, in, 1, in + 2 * channels, n);
            convolve(job, row, first, n, u, y);
            k->scale(operand_row(p, job->op->short_conv.out, row) + first, y, 1, in + channels, n);
        }
    }
}

static void measure_delta_net(const cpu_program *p, const op *o, carver *shared, carver *own) {
    (void)p, (void)shared;
    CARVE(own, float, 3 * o->delta_net.head_size);
}

static float softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

/* Returns the decay that the delta rule is to apply. One by channel is applied here instead, through `spare`.
 */
static float begin_decay(const cpu_kernels *k, const op_delta_net *o, const float *alpha, int head,
                         float *state, float *spare) {
    if (!o->by_channel)
        return expf(o->decay[head] * softplus(alpha[head] + o->alpha_bias[head]));
    const int n = o->head_size;
    k->scale(spare, alpha + head * n, o->decay[head], NULL, n);
    k->blend(spare, 1, o->alpha_bias + head * n, o->decay[head], n);
    k->gate(spare, spare, GATE_SIGMOID, NULL, n);
    for (int c = 0; c < n; c++)
        spare[c] = expf(o->least_log_decay * spare[c]);
    for (float *row = state; row < state + n * n; row += n)
        k->scale(row, row, 1, spare, n);
    return 1;
}

static void delta_head_task(void *context, int head, int thread) {
    const recurrence *job = context;
    const cpu_program *p = job->program;
    const cpu_kernels *k = &p->kernels;
    const op_delta_net *o = &job->op->delta_net;
    const int n = o->head_size;
    float *query = (float *)own_scratch(p, thread).base, *key = query + n, *result = key + n;
    for (int row = 0; row < p->n_rows; row++) {
        float *state = state_of(job, row) + (o->conv.n_taps - 1) * o->conv.channels + head * n * n;
        prepare_state(job, row, state, (size_t)(n * n) * sizeof *state);
        const float *qkv = operand_row(p, o->qkv, row);
        const float *q = qkv + head % o->key_heads * n, *raw_key = q + o->key_heads * n;
        k->scale(query, q, 1 / sqrtf((k->dot(q, q, n) + 1e-6f) * (float)n), NULL, n);
        k->scale(key, raw_key, 1 / sqrtf(k->dot(raw_key, raw_key, n) + 1e-6f), NULL, n);
        const float decay = begin_decay(k, o, operand_row(p, o->alpha, row), head, state, result);
        const delta_step update = {query,
                                   key,
                                   qkv + (2 * o->key_heads + head) * n,
                                   decay,
                                   1 / (1 + expf(-operand_row(p, o->beta, row)[head])),
                                   n};
        k->delta_rule(state, &update, result);
        normalise(k, result, result, o->norm, n, o->eps, 1);
        k->gate(operand_row(p, o->out, row) + head * n, operand_row(p, o->z, row) + head * n,
                o->by_channel ? GATE_SIGMOID : GATE_SILU, result, n);
    }
}

static void advance(cpu_program *p, const cpu_op *o, earlier_use earlier) {
    const op_short_conv *c = &o->op->short_conv;
    const op_delta_net *n = o->op->kind == OP_DELTA_NET ? &o->op->delta_net : NULL;
    recurrence job = {p, o->op, n ? &n->conv : &c->conv, o->taps, n ? n->state : c->state, earlier};
    run_job(p, convolution_task, &job, DIV_UP(job.conv->channels, TASK_CHANNELS));
    if (n)
        run_job(p, delta_head_task, &job, n->value_heads);
}

/* The operands that the state depends on. */
typedef struct state_inputs {
    operand x[3];
    int width;
} state_inputs;

static state_inputs inputs_of(const op *o) {
    const op_delta_net *n = &o->delta_net;
    if (o->kind == OP_SHORT_CONV)
        return (state_inputs){{o->short_conv.in}, o->short_conv.in.width};
    return (state_inputs){{n->qkv, n->alpha, n->beta}, n->qkv.width + n->alpha.width + n->beta.width};
}

size_t recurrent_input_floats(const op *o) {
    return (size_t)inputs_of(o).width * MOST_REVOCABLE_ROWS;
}

/* Between the rows in play and the kept ones from `first_row` on. */
static void copy_inputs(const cpu_program *p, const cpu_op *o, int first_row, earlier_use earlier) {
    const state_inputs in = inputs_of(o->op);
    float *kept = o->inputs + first_row * in.width;
    for (int row = 0; row < p->n_rows; row++)
        for (const operand *x = in.x; x < in.x + COUNT_OF(in.x); kept += x->width, x++) {
            float *own = operand_row(p, *x, row);
            memcpy(earlier == EARLIER_SAVED ? kept : own, earlier == EARLIER_SAVED ? own : kept,
                   (size_t)x->width * sizeof *own);
        }
}

static void run_recurrence(cpu_program *p, const cpu_op *o) {
    if (p->step->revocable)
        copy_inputs(p, o, 0, EARLIER_SAVED);
    advance(p, o, p->step->revocable ? EARLIER_SAVED : EARLIER_IGNORED);
}

void recurrent_take_back(cpu_program *p, int first_row, int n_rows) {
    p->n_rows = n_rows;
    memcpy(p->rows, p->revocable_rows + first_row, (size_t)n_rows * sizeof *p->rows);
    for (const cpu_op *o = p->ops; o < p->ops + p->plan->n_ops; o++)
        if (o->inputs) {
            copy_inputs(p, o, first_row, EARLIER_RESTORED);
            advance(p, o, EARLIER_RESTORED);
        }
}

const op_runner short_conv_runner = {NULL, run_recurrence};
const op_runner delta_net_runner = {measure_delta_net, run_recurrence};

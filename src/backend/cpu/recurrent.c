/* OP_SHORT_CONV and OP_DELTA_NET. Rows depend on those before them, so tasks divide channels and heads. */
#include "backend/cpu/program.h"

#include <math.h>

enum { TASK_CHANNELS = 256 };

typedef struct recurrence {
    const cpu_program *program;
    const op *op;
    const convolution *conv;
    const float *taps;
    int state;
} recurrence;

static float *state_of(const recurrence *job, int row) {
    const cpu_program *p = job->program;
    return p->states + (size_t)p->rows[row].sequence * p->state_floats + p->plan->states[job->state].offset;
}

/* Convolves `n` channels from `first` on, and moves their state on by `u`. */
static void convolve(const recurrence *job, int row, int first, int n, const float *u, float *y) {
    const cpu_kernels *k = &job->program->kernels;
    const int channels = job->conv->channels, last = job->conv->n_taps - 1;
    const size_t bytes = (size_t)n * sizeof(float);
    float *state = state_of(job, row) + first;
    for (int t = 0; t < last && job->program->rows[row].position == 0; t++)
        memset(state + t * channels, 0, bytes);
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

static void run_short_conv(cpu_program *p, const cpu_op *o) {
    recurrence job = {p, o->op, &o->op->short_conv.conv, o->taps, o->op->short_conv.state};
    run_job(p, convolution_task, &job, DIV_UP(job.conv->channels, TASK_CHANNELS));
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
        if (p->rows[row].position == 0)
            memset(state, 0, (size_t)(n * n) * sizeof *state);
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

static void run_delta_net(cpu_program *p, const cpu_op *o) {
    recurrence job = {p, o->op, &o->op->delta_net.conv, o->taps, o->op->delta_net.state};
    run_job(p, convolution_task, &job, DIV_UP(job.conv->channels, TASK_CHANNELS));
    run_job(p, delta_head_task, &job, o->op->delta_net.value_heads);
}

const op_runner short_conv_runner = {NULL, run_short_conv};
const op_runner delta_net_runner = {measure_delta_net, run_delta_net};

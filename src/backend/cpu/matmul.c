/* OP_MATMUL, OP_GLU, OP_NORM, OP_GATE, OP_CLAMP and OP_ROTATE. */
#include "backend/cpu/product.h"

#include <math.h>

typedef struct projection {
    cpu_program *program;
    const cpu_op *op;
    const normed_input *source;
    inputs in;
    int task_rows, task_tokens, token_blocks;
} projection;

static const normed_input *source_of(const op *o) {
    return o->kind == OP_GLU ? &o->glu.in : &o->matmul.in;
}

static inputs carve_inputs(const cpu_program *p, const op *o, carver *shared) {
    const matrix *readers[MATMUL_MAX_PARTS];
    const int count = op_matrix_count(o);
    for (int i = 0; i < count; i++)
        readers[i] = op_matrix(o, i);
    return inputs_carve(shared, &p->kernels, readers, count, p->limits.rows);
}

static void measure_projection(const cpu_program *p, const op *o, carver *shared, carver *own) {
    workspace_carve(*own, carve_inputs(p, o, shared).cols, &own->used);
}

static workspace workspace_of(const projection *job, int thread) {
    return workspace_carve(own_scratch(job->program, thread), job->in.cols, NULL);
}

/* The tokens of a tile share cache lines, so one task stores them all. */
static int rows_stored_together(const projection *job) {
    return slot_among(&job->in, 0, job->program->n_rows).loose ? 1 : TILE_TOKENS;
}

static void store_task(void *context, int task, int thread) {
    const projection *job = context;
    const cpu_program *p = job->program;
    const workspace w = workspace_of(job, thread);
    const int together = rows_stored_together(job);
    for (int row = task * together; row < MIN(p->n_rows, (task + 1) * together); row++)
        inputs_store(&p->kernels, &job->in, operand_row(p, job->source->x, row), job->source->norm,
                     job->source->eps, (slot[]){slot_among(&job->in, row, p->n_rows)}, 1, &w);
}

/* Stores the inputs, and divides `rows` outputs of each among tasks. */
static projection begin_projection(cpu_program *p, const cpu_op *o, int rows) {
    carver shared = shared_scratch(p);
    projection job = {p, o, source_of(o->op), carve_inputs(p, o->op, &shared), 0, 0, 0};
    job.token_blocks = DIV_UP(p->n_rows, BLOCK_TOKENS);
    job.task_tokens = ROUND_UP(DIV_UP(p->n_rows, job.token_blocks), TILE_TOKENS);
    job.task_rows = block_rows(p, rows, job.in.cols, p->n_rows);
    run_job(p, store_task, &job, DIV_UP(p->n_rows, rows_stored_together(&job)));
    return job;
}

static int tasks_for(const projection *job, const matrix *m) {
    return DIV_UP(m->rows, job->task_rows) * job->token_blocks;
}

/* A thread's successive tasks share their tokens. */
static block block_for(const projection *job, const matrix *m, int task) {
    const int row_blocks = DIV_UP(m->rows, job->task_rows), n_tokens = job->program->n_rows;
    const int row = task % row_blocks * job->task_rows, token = task / row_blocks * job->task_tokens;
    return (block){row, MIN(job->task_rows, m->rows - row), slot_among(&job->in, token, n_tokens),
                   MAX(0, MIN(job->task_tokens, n_tokens - token))};
}

static void multiply_biased(const projection *job, int index, const float *bias, block b, const workspace *w,
                            float *out) {
    const cpu_kernels *k = &job->program->kernels;
    multiply_block(k, &job->op->weights[index], &job->in, b, w, out);
    for (int t = 0; bias && t < b.tokens; t++)
        k->blend(out + (size_t)t * block_stride(b), 1, bias + b.first_row, 1, b.rows);
}

static void matmul_task(void *context, int task, int thread) {
    const projection *job = context;
    const cpu_program *p = job->program;
    const op_matmul *o = &job->op->op->matmul;
    const struct matmul_part *part = o->parts;
    for (; task >= tasks_for(job, &part->weight); part++)
        task -= tasks_for(job, &part->weight);
    const block b = block_for(job, &part->weight, task);
    const workspace w = workspace_of(job, thread);
    multiply_biased(job, (int)(part - o->parts), part->bias, b, &w, w.results[0]);
    for (int t = 0; t < b.tokens; t++) {
        float *y = w.results[0] + (size_t)t * block_stride(b);
        float *out = operand_row(p, part->out, b.first.index + t) + b.first_row;
        if (o->softcap > 0)
            p->kernels.softcap(y, o->softcap, b.rows);
        if (o->accumulate)
            p->kernels.blend(out, 1, y, 1, b.rows);
        else
            memcpy(out, y, (size_t)b.rows * sizeof *y);
    }
}

static void run_matmul(cpu_program *p, const cpu_op *o) {
    const op_matmul *m = &o->op->matmul;
    int rows = 0, tasks = 0;
    for (int i = 0; i < m->n_parts; i++)
        rows += m->parts[i].weight.rows;
    projection job = begin_projection(p, o, rows);
    for (int i = 0; i < m->n_parts; i++)
        tasks += tasks_for(&job, &m->parts[i].weight);
    run_job(p, matmul_task, &job, tasks);
}

static void glu_task(void *context, int task, int thread) {
    const projection *job = context;
    const cpu_program *p = job->program;
    const op_glu *o = &job->op->op->glu;
    const block b = block_for(job, &o->gate, task);
    const workspace w = workspace_of(job, thread);
    multiply_biased(job, 0, o->gate_bias, b, &w, w.results[0]);
    if (o->up.data)
        multiply_biased(job, 1, o->up_bias, b, &w, w.results[1]);
    for (int t = 0; t < b.tokens; t++) {
        const size_t at = (size_t)t * block_stride(b);
        const int row = b.first.index + t;
        const float *factor = o->up.data        ? w.results[1] + at
                              : o->factor.width ? operand_row(p, o->factor, row) + b.first_row
                                                : NULL;
        p->kernels.gate(operand_row(p, o->out, row) + b.first_row, w.results[0] + at, (gating)o->activation,
                        factor, b.rows);
    }
}

static void run_glu(cpu_program *p, const cpu_op *o) {
    const matrix *gate = &o->op->glu.gate;
    projection job = begin_projection(p, o, DIV_UP(gate->rows, 2)); /* each row is two rows' work */
    run_job(p, glu_task, &job, tasks_for(&job, gate));
}

typedef struct norm_job {
    const cpu_program *program;
    const op_norm *op;
} norm_job;

enum { NORM_TASK_ROWS = 8 };

static void measure_norm(const cpu_program *p, const op *o, carver *shared, carver *own) {
    (void)p, (void)shared;
    CARVE(own, float, o->norm.group);
}

static void norm_task(void *context, int task, int thread) {
    const norm_job *job = context;
    const cpu_program *p = job->program;
    const op_norm *o = job->op;
    float *normed = (float *)own_scratch(p, thread).base;
    for (int row = task * NORM_TASK_ROWS; row < MIN(p->n_rows, (task + 1) * NORM_TASK_ROWS); row++)
        for (int at = 0; at < o->in.width; at += o->group) {
            float *out = operand_row(p, o->out, row) + at;
            const float *in = operand_row(p, o->in, row) + at;
            float *y = o->accumulate ? normed : out;
            if (o->centred)
                p->kernels.centre(y, in, o->group);
            normalise(&p->kernels, y, o->centred ? y : in, o->weight, o->group, o->eps, o->scale);
            if (o->bias)
                p->kernels.blend(y, 1, o->bias, o->scale, o->group);
            if (o->accumulate)
                p->kernels.blend(out, o->scale, normed, 1, o->group);
        }
}

static void run_norm(cpu_program *p, const cpu_op *o) {
    run_job(p, norm_task, &(norm_job){p, &o->op->norm}, DIV_UP(p->n_rows, NORM_TASK_ROWS));
}

typedef struct rotate_job {
    const cpu_program *program;
    const op_rotate *op;
} rotate_job;

static void measure_rotate(const cpu_program *p, const op *o, carver *shared, carver *own) {
    (void)p, (void)shared;
    CARVE(own, float, o->rotate.out.width);
}

static void rotate_task(void *context, int row, int thread) {
    const rotate_job *job = context;
    const cpu_program *p = job->program;
    const op_rotate *o = job->op;
    const rotation *r = &o->rotation;
    const int width = o->out.width, size = r->head_size;
    const float *x = operand_row(p, o->in.x, row);
    float *normed = (float *)own_scratch(p, thread).base, *out = operand_row(p, o->out, row);
    if (o->in.norm) {
        normalise(&p->kernels, normed, x, o->in.norm, width, o->in.eps, 1);
        x = normed;
    }
    for (int at = 0; at < width; at += size)
        p->kernels.scale(out + at, x + rotation_source_head(r, width, at / size) * size,
                         1 / sqrtf((float)r->run), r->signs + at, size);
    for (int at = 0; at < width; at += r->run)
        p->kernels.hadamard(out + at, r->run);
}

static void run_rotate(cpu_program *p, const cpu_op *o) {
    run_job(p, rotate_task, &(rotate_job){p, &o->op->rotate}, p->n_rows);
}

typedef struct gate_job {
    const cpu_program *program;
    const op_gate *op;
} gate_job;

static void gate_task(void *context, int task, int thread) {
    (void)thread;
    const gate_job *job = context;
    const cpu_program *p = job->program;
    const op_gate *o = job->op;
    const int in_run = o->in.width / o->gates.width, run = o->out.width / o->gates.width;
    for (int row = task * NORM_TASK_ROWS; row < MIN(p->n_rows, (task + 1) * NORM_TASK_ROWS); row++)
        for (int i = 0; i < o->gates.width; i++)
            p->kernels.scale(operand_row(p, o->out, row) + i * run, operand_row(p, o->in, row) + i * in_run,
                             1 / (1 + expf(-operand_row(p, o->gates, row)[i])), NULL, run);
}

static void run_gate(cpu_program *p, const cpu_op *o) {
    run_job(p, gate_task, &(gate_job){p, &o->op->gate}, DIV_UP(p->n_rows, NORM_TASK_ROWS));
}

typedef struct clamp_job {
    const cpu_program *program;
    const op_clamp *op;
} clamp_job;

static void clamp_task(void *context, int task, int thread) {
    (void)thread;
    const clamp_job *job = context;
    const cpu_program *p = job->program;
    const op_clamp *o = job->op;
    for (int row = task * NORM_TASK_ROWS; row < MIN(p->n_rows, (task + 1) * NORM_TASK_ROWS); row++) {
        float *out = operand_row(p, o->out, row);
        p->kernels.clamp(out, operand_row(p, o->in, row), o->bounds, o->out.width);
        if (o->factor.width)
            p->kernels.gate(out, out, (gating)o->activation, operand_row(p, o->factor, row), o->out.width);
    }
}

static void run_clamp(cpu_program *p, const cpu_op *o) {
    run_job(p, clamp_task, &(clamp_job){p, &o->op->clamp}, DIV_UP(p->n_rows, NORM_TASK_ROWS));
}

const op_runner clamp_runner = {NULL, run_clamp};
const op_runner gate_runner = {NULL, run_gate};
const op_runner matmul_runner = {measure_projection, run_matmul};
const op_runner glu_runner = {measure_projection, run_glu};
const op_runner norm_runner = {measure_norm, run_norm};
const op_runner rotate_runner = {measure_rotate, run_rotate};

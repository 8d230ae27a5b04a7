/* OP_GRID_CONV. */
#include "backend/cpu/program.h"

enum { TASK_ROWS = 8 };

typedef struct grid_job {
    const cpu_program *program;
    const op_grid_conv *op;
} grid_job;

static void measure_grid_conv(const cpu_program *p, const op *o, carver *shared, carver *own) {
    (void)p, (void)shared;
    CARVE(own, float, o->grid_conv.out.width);
}

static void grid_task(void *context, int task, int thread) {
    const grid_job *job = context;
    const cpu_program *p = job->program;
    const cpu_kernels *k = &p->kernels;
    const op_grid_conv *o = job->op;
    const int n = o->out.width;
    float *gated = (float *)own_scratch(p, thread).base;
    for (int row = task * TASK_ROWS; row < MIN(p->n_rows, (task + 1) * TASK_ROWS); row++) {
        float *out = operand_row(p, o->out, row);
        memset(out, 0, (size_t)n * sizeof *out);
        for (int t = 0; t < GRID_TAPS; t++) {
            const int other = grid_neighbour(row, operand_row(p, o->neighbours, row)[t], p->n_rows);
            if (other < 0)
                continue;
            const float *in = operand_row(p, o->in, other);
            k->scale(gated, in, 1, in + 2 * n, n);
            k->add_product(out, gated, o->taps + t * n, n);
        }
        k->scale(out, out, 1, operand_row(p, o->in, row) + n, n);
    }
}

static void run_grid_conv(cpu_program *p, const cpu_op *o) {
    run_job(p, grid_task, &(grid_job){p, &o->op->grid_conv}, DIV_UP(p->n_rows, TASK_ROWS));
}

const op_runner grid_conv_runner = {measure_grid_conv, run_grid_conv};

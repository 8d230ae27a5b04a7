/* The CPU back end's programs, as its ops see them. */
#ifndef BACKEND_CPU_PROGRAM_H
#define BACKEND_CPU_PROGRAM_H

#include "backend/backend.h"
#include "backend/cpu/cache.h"
#include "backend/cpu/expert_cache.h"

/* Hands out successive parts of some memory. Without a base it only measures. */
typedef struct carver {
    uint8_t *base;
    size_t used;
} carver;

static inline void *carve(carver *c, size_t count, size_t size) {
    void *part = c->base ? c->base + c->used : NULL;
    c->used += ROUND_UP(count * size, 128);
    return part;
}
#define CARVE(c, type, count) ((type *)carve(c, (size_t)(count), sizeof(type)))

typedef struct cpu_op {
    const op *op;
    const weights *weights; /* of its matrices, in the order of its fields */
    const float *taps;      /* its convolution's, as [tap][channel] */
    float *inputs;          /* what moved its state in the last revocable step, row by row */
} cpu_op;

typedef struct cpu_program {
    program base;
    const plan *plan;
    program_limits limits;
    cpu_kernels kernels;
    streaming usual_streaming;
    thread_pool *pool;

    arena tables;
    cpu_op *ops;
    weight_store weights;
    expert_cache *experts; /* NULL unless some are read from storage */
    cache_store caches;

    uint8_t *region; /* holds all that follows */
    size_t region_bytes;
    float *buffers[MAX_BUFFERS];
    float *states; /* [sequence][state_floats] */
    size_t state_floats;
    float *earlier_states; /* likewise, from before the last revocable step */
    uint8_t *shared, *own; /* scratch that lasts for one op: for all threads, and for each */
    size_t shared_bytes, own_bytes;

    const step *step;
    step_row *rows; /* those of the step that the next op sees */
    int n_rows, threads;
    step_row revocable_rows[MOST_REVOCABLE_ROWS];
    wyrm_error failure; /* set by an op that cannot go on */
} cpu_program;

static inline float *operand_row(const cpu_program *p, operand x, int row) {
    return p->buffers[x.buffer] + (size_t)row * (size_t)p->plan->strides[x.buffer] + x.offset;
}

static inline carver shared_scratch(const cpu_program *p) {
    return (carver){p->shared, 0};
}

static inline carver own_scratch(const cpu_program *p, int thread) {
    return (carver){p->own + (size_t)thread * p->own_bytes, 0};
}

static inline void run_job(cpu_program *p, pool_task *task, void *context, int count) {
    p->base.launches++;
    pool_run(p->pool, task, context, count);
}

/* out = factor * rms(x; weight), where `weight` may be NULL. */
void normalise(const cpu_kernels *k, float *out, const float *x, const float *weight, int n, float eps,
               float factor);

/* recurrent.c: the floats of a cpu_op's `inputs`, and the back end's take_back, for a pool that is entered.
 */
size_t recurrent_input_floats(const op *o);
void recurrent_take_back(cpu_program *p, int first_row, int n_rows);

typedef struct op_runner {
    /* Carves the most scratch that the op can need. */
    void (*measure)(const cpu_program *p, const op *o, carver *shared, carver *own);
    void (*run)(cpu_program *p, const cpu_op *o);
} op_runner;

extern const op_runner matmul_runner, glu_runner, norm_runner, gate_runner, attention_runner,
    short_conv_runner, delta_net_runner, experts_runner, rotate_runner, clamp_runner, grid_conv_runner;

#endif

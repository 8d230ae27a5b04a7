/* The DSP library's insides. The host makes one call at a time, always from the same thread. */
#ifndef HEXAGON_DSP_H
#define HEXAGON_DSP_H

#include "backend/hexagon/protocol.h"

#include <stdatomic.h>
#include <string.h>
#include <target.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIV_UP(n, step) (((n) + (step) - 1) / (step))

/* 32 words, on which C's operators work as on signed integers. Floats travel in it as their bits. */
typedef HVX_Vector vec;

/* Floats are worked on four vectors at a time, so that one's wait for a result is another's turn. */
typedef struct four {
    vec v[4];
} four;

#define EACH(i) UNROLLED for (int i = 0; i < 4; i++)

enum { HALF_ONE = 0x3C00 };

/* Asks the L2 cache to read ahead. A thread's fourth pending request drops its first. */
INLINE void prefetch_rows(const void *from, uint32_t bytes, uint32_t stride, uint32_t count) {
    if (stride <= 0xFFFF && bytes > 0 && count > 0)
        Q6_l2fetch_AP((void *)from, (uint64_t)stride << 32 | bytes << 16 | count);
}

INLINE void prefetch(const void *from, uint32_t bytes) {
    prefetch_rows(from, VECTOR_BYTES, VECTOR_BYTES, MIN(bytes, 256 * 1024) / VECTOR_BYTES);
}

/* skel.c: both return false. The first reason stands, unless a failure follows a refusal. */
bool reply_fail(dsp_reply *reply, const char *reason, int code);
bool reply_refuse(dsp_reply *reply, uint32_t features, const char *reason, int code);
/* Writes back and empties the data cache: the driver leaves that to us for lasting buffers. */
bool synchronise(dsp_reply *reply);

/* In a function that returns bool and has `reply`: goes on only if the import exists, or returns 0. */
#define NEED(features, import) \
    if (!(import))             \
    return reply_refuse(reply, features, "the firmware lacks " #import, 0)
#define CALL(features, import, ...)                                         \
    do {                                                                    \
        NEED(features, import);                                             \
        const int code_ = import(__VA_ARGS__);                              \
        if (code_ != 0)                                                     \
            return reply_refuse(reply, features, #import " failed", code_); \
    } while (0)

/* window.c: maps a buffer, unmapping others to make room, but never `keep`. NULL after a failure. */
uint8_t *window_map(dsp_buffer buffer, int keep, uint32_t window, dsp_reply *reply);
bool window_unmap(int fd, dsp_reply *reply);
void window_close(void);
bool window_possible(dsp_reply *reply);

/* resources.c: power votes and VTCM last from call to call, until resources_release. */
typedef struct resources {
    uint32_t features; /* those in hand */
    uint8_t *vtcm;
    uint32_t vtcm_bytes;
} resources;

resources resources_begin(const dsp_request *request, dsp_reply *reply);
void resources_end(resources held);
void resources_release(void);

/* workers.c: one for each HVX unit, the caller being worker 0. They last for one call. */
typedef void worker_task(void *job, int task, int worker);

bool workers_start(bool threads, dsp_reply *reply);
void workers_stop(void);
int workers_count(void);
/* Between the two, the caller may do other work while the others take tasks. */
void workers_begin(worker_task *task, void *job, int count);
void workers_finish(void);

static inline void workers_run(worker_task *task, void *job, int count) {
    workers_begin(task, job, count);
    workers_finish();
}

/* For the tasks of a job that all need the same work done first: each that calls this takes what is left of
 * it, and returns once it is all done. */
typedef struct shared_tasks {
    atomic_int next, done;
} shared_tasks;

void workers_share(shared_tasks *s, worker_task *task, void *job, int count, int worker);

/* One op of a step. */
typedef struct context {
    uint8_t *memory; /* the program's buffer */
    const dsp_program *program;
    const dsp_op *op;
    uint8_t *buffer; /* the op's own */
    dsp_row *rows;
    int n_rows;
    const int32_t *owners; /* in experts, the row that each row of a product is for; else NULL */
    resources held;
} context;

static inline void *place(const context *c, uint32_t at) {
    return at ? c->memory + at : NULL;
}

/* A macro, since clang copies an operand that it has to index byte by byte. */
#define row_of(c, operand, row) ((float *)((c)->memory + (operand).at) + (row) * (operand).stride)

static inline vec *private_of(const context *c, int worker) {
    return place(c, c->program->private + worker * c->program->private_bytes);
}

/* `size` is any sum of sizes or squares over an input row. */
static inline void check_size(const context *c, int row, float size) {
    if (!(size < SOUND_LIMIT))
        ((int32_t *)place(c, c->program->spoilt))[c->rows[row].sequence] = true;
}

/* The tiers: integer.c and qfloat.c compile the same kernels over their own float arithmetic. */
void integer_run_op(context *c);
void qfloat_run_op(context *c);

/* The rest of qfloat.c. */
enum { VTCM_KEPT = 2 * TILE_BYTES }; /* at its start, what hmx_start leaves for the whole call */

void hmx_start(const resources *held);
/* Whether HMX still gets a known product right. */
bool hmx_is_sound(const resources *held);

/* The one-dimensional DMA descriptor, which is the same on every chip. */
typedef struct transfer {
    _Alignas(64) void *next;
    uint32_t control;
    const void *from;
    void *to;
} transfer;

/* Only what the DSP never writes may be read past its cache. */
enum { THROUGH_THE_CACHE = 0, PAST_THE_CACHE = 1 << 29 };

/* Into VTCM, in whole vectors. A thread has one under way at most. */
void transfer_start(transfer *t, void *to, const void *from, uint32_t bytes, uint32_t route);
void transfer_wait(void);
/* At once, and through the cache; by DMA if that is held. */
void vtcm_copy(const resources *held, void *to, const void *from, uint32_t bytes);

/* dot.c. 32 inputs as int8, whose scale is a `share`, in Q31, of the sum of their row's scales. */
typedef struct input_block {
    int32_t quads[8]; /* with their bytes in the order of the weights' */
    int32_t share;
    int32_t sums[3];    /* of the first 16 codes, of the last 16 and of all */
    int32_t offsets[3]; /* each sum * share / 2^12 */
    int32_t unused;
} input_block;

/* A quantised panel times a row, in units of 2^-19 * the row's unit * the sum of the input's scales. */
vec dot_panel(const dsp_matrix *m, const vec *panel, int n_slices, const vec *table, const input_block *x);

#endif

/* Runs one job's variants at the job's real shape and compares them with the reference.
 *
 * A trial is a program of its own that borrows the job's weights, so the poison that it writes and the
 * scratch memory that its variants take never reach the model. */
#ifndef OPENCL_TRIAL_H
#define OPENCL_TRIAL_H

#include "backend/opencl/variants.h"

typedef struct gpu_trial {
    gpu_program prog;
    gpu_job job;
    gpu_list blank; /* what each variant's list starts as */
    int rows[2];    /* of the two steps that a variant must pass; the second is the one to time */
    gpu_view view;  /* of the step that ran last */
    uint64_t random;
    void *own; /* of the product's or attention's part, in the program's arena */
} gpu_trial;

/* Close it after a failure too. It must not move. */
wyrm_status gpu_trial_open(gpu_trial *t, const gpu_program *prog, const gpu_list *list, const gpu_job *job,
                           wyrm_error *err);
void gpu_trial_close(gpu_trial *t);

/* Has the variant fill `list`, which the caller frees with t->prog, and runs it as it is or as a recording.
 * Any status but WYRM_ERR_MEMORY is a verdict on the variant. */
wyrm_status gpu_trial_check(gpu_trial *t, const gpu_variant *v, bool recorded, gpu_list *list,
                            wyrm_error *err);

/* One of a check's steps, with new inputs. */
wyrm_status gpu_trial_step(gpu_trial *t, gpu_list *list, int rows, wyrm_error *err);

/* The mean seconds of `repeats` runs of a list that has passed. */
wyrm_status gpu_trial_time(gpu_trial *t, gpu_list *list, int repeats, double *seconds, wyrm_error *err);

/* Puts up to MOST_SAMPLES distinct numbers below `count` in `samples`, ascending: both ends, both sides of
 * the tile sizes that kernels use, and some at random. Returns how many. */
enum { MOST_SAMPLES = 24 };
int gpu_trial_samples(gpu_trial *t, int count, int32_t *samples);

static inline int gpu_trial_most_rows(const gpu_trial *t) {
    return MAX(t->rows[0], t->rows[1]);
}

/* trial_product.c and trial_attention.c. A step's error says only what was wrong. */
wyrm_status product_trial_prepare(gpu_trial *t, wyrm_error *err);
wyrm_status product_trial_step(gpu_trial *t, gpu_list *list, int rows, wyrm_error *err);
wyrm_status attention_trial_prepare(gpu_trial *t, wyrm_error *err);
wyrm_status attention_trial_step(gpu_trial *t, gpu_list *list, int rows, wyrm_error *err);
void attention_trial_release(gpu_trial *t);

#endif

/* The reference back end: plain C in float, one thread, straight from the mapped file. */
#ifndef BACKEND_REF_H
#define BACKEND_REF_H

#include "backend/backend.h"
#include "base/memory.h"

typedef struct ref_program {
    program base;
    const plan *plan;
    program_limits limits;
    arena memory;

    float *buffers[MAX_BUFFERS];
    uint8_t *pages[N_POOLS]; /* in the portable form, end to end */
    size_t page_bytes[N_POOLS];
    int n_pages[N_POOLS];
    float *states; /* [sequence][state_floats], in the portable form */
    size_t state_floats;
    float *row_states; /* [MOST_REVOCABLE_ROWS][state_floats]: after each row of a revocable step */
    int32_t row_sequences[MOST_REVOCABLE_ROWS];

    float *inputs;    /* [rows][widest]: a projection's normed input */
    float *temp[4];   /* [widest] each */
    float *scores;    /* [context] */
    const step *step; /* the one submitted */
    step_row *rows;   /* those still in play */
    int n_rows;
} ref_program;

/* The most floats in one vector that the op handles. */
int ref_op_width(const op *o);

void ref_run_op(ref_program *p, const op *o);

#endif

/* One case: a small plan with random weights, and how to feed and judge it.
 *
 * Inputs and outputs all lie in the stream, with guard columns between them. Outputs, guards and padding go
 * in as NaN, so a kernel that skips a value, reads padding or writes out of place is seen. */
#ifndef BACKEND_CHECK_FIXTURE_H
#define BACKEND_CHECK_FIXTURE_H

#include "backend/check/check.h"
#include "base/memory.h"

typedef enum field_kind {
    FIELD_INPUT,     /* bell-shaped, and must come back unchanged */
    FIELD_GRID,      /* the same, but values that int8 blocks and halves hold exactly */
    FIELD_SPIKED,    /* a grid, in which a few blocks of 32 hold one outlier and zeros */
    FIELD_ANGLES,    /* the same, but [cos, sin][n] */
    FIELD_DISTANCES, /* the same, but small whole numbers of either sign */
    FIELD_CONSUMED,  /* bell-shaped, and may be overwritten */
    FIELD_OUTPUT,    /* NaN, and comes back as a result */
    FIELD_UPDATED,   /* bell-shaped, and comes back as a result */
} field_kind;

typedef struct field {
    field_kind kind;
    operand at;
} field;

enum { FIXTURE_OPS = 16, FIXTURE_FIELDS = 8, FIXTURE_SEQUENCES = 3 };

typedef struct fixture {
    const char *name;
    uint64_t random;
    arena memory;
    bool out_of_memory; /* checked once, when the case is built */

    plan plan;
    op ops[FIXTURE_OPS];
    kv_cache cache;
    recurrent_state state;
    field fields[FIXTURE_FIELDS];
    int n_fields;

    const int *batches;             /* rows in each step, ending with 0 */
    int history[FIXTURE_SEQUENCES]; /* positions that each sequence holds at first, as random pages */
    bool whole_inputs; /* as in an encoder: each step's sequences start anew, and see to their ends */
    float tolerance;   /* for a row's root-mean-square error, relative to its size */
} fixture;

/* Mean 0, variance 1. */
float random_bell(uint64_t *random);

op *fixture_op(fixture *f, op_kind kind);
operand fixture_field(fixture *f, field_kind kind, int width);
/* A buffer of its own, for what one op passes to the next. */
operand fixture_buffer(fixture *f, int width);
const float *fixture_vector(fixture *f, int count, float mean, float spread);
/* Takes inputs of variance 1 to outputs of about the same. */
matrix fixture_matrix(fixture *f, type_id id, int cols, int rows);

void fixture_fill_row(const fixture *f, uint64_t *random, float *row);

/* cases.c: names case `index` and, if the options want it, builds it. False when there are no more. */
bool fixture_build(fixture *f, int index, const check_options *options);

/* trial.c: runs the case on both devices. Any difference past the tolerance is WYRM_ERR_DEVICE. */
wyrm_status fixture_try(const fixture *f, device *dev, device *ref, check_outcome *outcome, wyrm_error *err);

#endif

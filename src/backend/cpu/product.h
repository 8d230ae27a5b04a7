/* Multiplying weights by activations: the forms that inputs take, and the loops round the kernels. */
#ifndef BACKEND_CPU_PRODUCT_H
#define BACKEND_CPU_PRODUCT_H

#include "backend/cpu/outliers.h"

/* Floats, or int8 with a scale for every 32 to 256, as the weights' blocks have; those widened; and int8 in
 * pairs of chunks. */
typedef enum input_form {
    FORM_FLOATS,
    FORM_PAIRED,
    FORM_32,
    FORM_32_WIDENED,
    FORM_64,
    FORM_128,
    FORM_256,
    FORM_256_WIDENED,
    N_FORMS
} input_form;

/* Tokens, each in a numbered slot and in all the forms that its readers need. */
typedef struct inputs {
    int cols, most_loose;
    unsigned forms; /* a bit for each */
    uint8_t *data[N_FORMS];
    outliers apart; /* from the forms whose chunks share their scales */
} inputs;

/* Tokens that are multiplied together fill slots from the start of a tile. Fewer than would repay expanding
 * the weights are `loose`: each keeps plain chunks in the tile's room. */
typedef struct slot {
    int index;
    bool loose;
} slot;

static inline slot slot_among(const inputs *in, int index, int tokens) {
    return (slot){index, tokens <= in->most_loose};
}

/* For the matrices that will read them, which are equally wide. */
inputs inputs_carve(carver *c, const cpu_kernels *k, const matrix *const readers[], int n_readers, int slots);

enum { BLOCK_TOKENS = 128, BLOCK_FLOATS = 128 * BLOCK_TOKENS };

/* What a thread needs for the functions below. */
typedef struct workspace {
    float *results[2]; /* [BLOCK_FLOATS] */
    void *strip;
    uint8_t *panel;
    float *row, *rest, *peaks;
    chunk *chunks;
    outliers apart;
    outlier_list list;
} workspace;

workspace workspace_carve(carver own, int cols, size_t *used);

/* Normalises and rounds one token once, and copies it into each of its slots. */
void inputs_store(const cpu_kernels *k, const inputs *in, const float *x, const float *norm, float eps,
                  const slot *slots, int n_slots, const workspace *w);

/* Some rows of a matrix, from the start of a panel, and some tokens, from the start of a tile. */
typedef struct block {
    int first_row, rows;
    slot first;
    int tokens;
} block;

/* How many rows a task should take, of `rows` in all, so that its results fit and threads end together. */
int block_rows(const cpu_program *p, int rows, int cols, int tokens);

static inline size_t block_stride(block b) {
    return (size_t)ROUND_UP(b.rows, MAX_PANEL_ROWS);
}

/* out[token][block_stride] = the block's products. */
void multiply_block(const cpu_kernels *k, const weights *m, const inputs *in, block b, const workspace *w,
                    float *out);

#endif

/* Rotated weights, as in Ternary Bonsai 2. To spread outliers before quantising, a matrix W is stored as
 * W S H, where S is a diagonal of signs and H a Hadamard matrix, so its input must become H S x. */
#ifndef MODEL_ROTATION_H
#define MODEL_ROTATION_H

#include "base/str.h"
#include "gguf/matrix.h"

enum { ROTATION_LEAST_RUN = 16, ROTATION_MOST_RUN = 4096 };

/* y = H(signs * regrouped x), where H[i][k] = (-1)^popcount(i & k) / sqrt(run) acts on each run of values.
 * Regrouping moves head j of x to place j % groups * (heads / groups) + j / groups. */
typedef struct rotation {
    int run;               /* a power of two that divides the width */
    const float *signs;    /* [width] */
    int head_size, groups; /* a multiple of 4, and a divisor of the heads; one group moves nothing */
} rotation;

typedef struct rotated_tensor {
    const uint8_t *begin, *end; /* its data */
    int width;
    rotation input;
} rotated_tensor;

typedef struct rotations {
    rotated_tensor *tensors;
    size_t count;
    rotation embedding; /* of the table's rows; with a run of 0 if they are stored as they are */
} rotations;

/* Reads the `prism.hadamard` keys, if there are any, once the architecture has been read. */
struct loader;
void read_rotations(struct loader *l);
bool rotations_obey(const rotations *all, str key);

/* What the input of a matrix, or of a slice of one, must undergo; NULL for nothing. */
const rotation *rotation_of(const rotations *all, const matrix *m);

/* Where place `head` of the regrouped vector comes from. */
static inline int rotation_source_head(const rotation *r, int width, int head) {
    const int members = width / r->head_size / r->groups;
    return head % members * r->groups + head / members;
}

/* x = H x, which is its own inverse. */
void hadamard_transform(float *x, int width, int run);

/* Turns a row of the embedding table back, if it was stored rotated. */
void rotations_restore_embedding(const rotations *all, float *row, int width);

#endif

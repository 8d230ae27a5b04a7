/* Choices that a tower makes and that ops carry to the back ends unchanged. */
#ifndef MODEL_KINDS_H
#define MODEL_KINDS_H

#include <stdbool.h>

typedef enum activation {
    ACTIVATION_SILU,       /* x / (1 + exp(-x)) */
    ACTIVATION_GELU,       /* x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) */
    ACTIVATION_GELU_ERF,   /* x / 2 * (1 + erf(x / sqrt(2))) */
    ACTIVATION_GELU_QUICK, /* x / (1 + exp(-1.702 x)) */
} activation;

/* Values are clamped to these. */
typedef struct bounds {
    float low, high;
} bounds;

/* Of a convolution over an image: three by three patches, row by row. */
enum { GRID_TAPS = 9 };

typedef enum rope_pairing {
    ROPE_ADJACENT, /* (2i, 2i + 1) */
    ROPE_HALVES,   /* (i, i + n), of n pairs */
} rope_pairing;

/* How a token's experts are chosen, and their shares p; the lower index wins a tie.
 *
 * All zero: the highest router logits, and p = the softmax over those.
 * With `sigmoid`: p = sigmoid(logit), and the highest p + bias. If there are groups, of equal size, only the
 * groups_used whose two highest have the highest sum take part. The chosen p are then divided by their sum,
 * or by LEAST_SHARES if that is more, unless `unnormalised`. */
typedef struct routing {
    bool sigmoid, unnormalised;
    const float *bias; /* for each expert, or NULL */
    int groups, groups_used;
} routing;

#define LEAST_SHARES 0x1p-14f
enum { MAX_EXPERTS = 1024, MAX_EXPERT_GROUPS = 64 };

#endif

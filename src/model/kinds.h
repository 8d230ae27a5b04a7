/* Choices that a tower makes and that ops carry to the back ends unchanged. */
#ifndef MODEL_KINDS_H
#define MODEL_KINDS_H

typedef enum activation {
    ACTIVATION_SILU, /* x / (1 + exp(-x)) */
    ACTIVATION_GELU, /* x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) */
} activation;

typedef enum rope_pairing {
    ROPE_ADJACENT, /* (2i, 2i + 1) */
    ROPE_HALVES,   /* (i, i + n), of n pairs */
} rope_pairing;

#endif

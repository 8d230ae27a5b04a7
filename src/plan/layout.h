/* What all the plans of one model agree on: the columns of the stream, and the portable form of its state. */
#ifndef PLAN_LAYOUT_H
#define PLAN_LAYOUT_H

#include "model/tower.h"
#include "plan/plan.h"

typedef struct layout {
    const tower *model;
    const tensor_type *key_type, *value_type;
    bool long_context; /* which of a LongRoPE's tables is in use */

    operand residual, per_layer;
    operand normed;        /* where ops put a layer norm, since only the stream outlasts OP_KEEP_OUTPUTS */
    operand input, output; /* what an input matrix reads; what an encoder's output or `next_hidden` writes */
    operand neighbours;    /* for OP_GRID_CONV */
    operand rope[MAX_ROPES], q_rope[MAX_ROPES];
    int stream_stride;

    size_t page_bytes[N_POOLS]; /* 0 for a pool that no layer uses */
    size_t state_floats;
    int window;
} layout;

wyrm_status layout_init(layout *y, const tower *model, const tensor_type *key_type,
                        const tensor_type *value_type, int context, wyrm_error *err);

/* Of a block that owns a cache; `offset` is left at 0. */
kv_cache layout_cache(const layout *y, const block *b);

/* Works out one row of the stream. */
void layout_fill_row(const layout *y, wyrm_token token, int position, float *row);
/* The same for a row of an image. */
void layout_fill_image_row(const layout *y, const float *values, const int position[N_AXES], float *row);
/* The same for a prediction head, where the embedding begins `input`. A row of an image has none. */
void layout_fill_predictor_row(const layout *y, wyrm_token token, int position, float *row);

#endif

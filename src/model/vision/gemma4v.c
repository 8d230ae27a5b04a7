/* Gemma 4: Gemma's own layers over an image of any shape, with clamps round each matrix in the small models.
 */
#include "model/vision/rules.h"

#include "base/util.h"

#include <math.h>

enum { USUAL_ROWS = 280, MOST_ROWS = 1120 };

static void describe(loader *l, projector *p) {
    l->norm_kind = NORM_RMS;
    read_patch_encoder(l, p, POSITIONS_BY_AXIS, "projector.scale_factor", 3);
    read_axial_rope(l, 100);
    p->columns_turn_first = true;
    for (int c = 0; c < 3; c++) {
        p->gain[c] *= 2;
        p->offset[c] = 2 * p->offset[c] - 1;
    }
    for (int i = 0; i < p->patches.n_blocks; i += 2) {
        block *layer = &p->patches.blocks[i];
        expect(l, layer[0].kind == BLOCK_ATTENTION && layer[0].after.weight && layer[1].after.weight,
               "a layer lacks its attention, or a norm after a block");
        layer[0].attention.scale = 1;
        layer[0].attention.v_norm = true;
        layer[1].glu.activation = ACTIVATION_GELU; /* which the file does not say */
    }
    const int width = p->patches.width;
    const float *bias = read_optional_vector(l, "v.std_bias", width);
    pool_squares(l, p, sqrtf((float)width), bias, read_optional_vector(l, "v.std_scale", width));
    float *ones = loader_alloc(l, (size_t)width, sizeof *ones);
    for (int i = 0; ones && i < width; i++)
        ones[i] = 1;
    p->merger.output_norm = (norm){NORM_RMS, ones, .eps = l->eps};
    p->merger.output =
        read_projection(l, "mm.input_projection", width, tensor_size(l, "mm.input_projection.weight", 1));
    p->default_rows = p->usual_tile_rows = USUAL_ROWS;
    p->sight = p->text->per_layer.width ? SIGHT_CAUSAL : SIGHT_SLIDING_LAYERS; /* E2B and E4B are causal */
}

/* A copy of `count` items in which the two middle quarters of each head have changed places. */
static const void *exchange_quarters(loader *l, const void *items, int count, size_t item_bytes,
                                     int head_size) {
    static const size_t order[] = {0, 2, 1, 3};
    const size_t quarter = (size_t)head_size / 4 * item_bytes;
    uint8_t *copy = items ? loader_alloc(l, (size_t)count, item_bytes) : NULL;
    for (size_t i = 0; copy && i < (size_t)count / (size_t)head_size * 4; i++)
        memcpy(copy + i * quarter, (const uint8_t *)items + (i / 4 * 4 + order[i % 4]) * quarter, quarter);
    return copy;
}

static void reorder_heads(loader *l, projection *w, const float **head_norm, int size) {
    const matrix stored = w->weight;
    w->weight.data = exchange_quarters(l, stored.data, stored.rows, matrix_row_bytes(&stored), size);
    w->weight.mapped = false;
    w->bias = exchange_quarters(l, w->bias, stored.rows, sizeof(float), size);
    *head_norm = exchange_quarters(l, *head_norm, size, sizeof(float), size);
    matrix_release(&stored);
}

/* Its RoPE pairs values within each half of a head. With queries and keys reordered alike, that is
 * ROPE_HALVES. */
static void rearrange(loader *l, projector *p) {
    for (int i = 0; i < p->patches.n_blocks; i += 2) {
        attention_part *a = &p->patches.blocks[i].attention;
        reorder_heads(l, &a->q, &a->q_norm, a->head_size);
        reorder_heads(l, &a->k, &a->k_norm, a->head_size);
    }
}

/* The image is scaled, up or down, to fill its rows. */
static void lay_out(tiler *t) {
    const projector *p = t->projector;
    const int most = MIN(t->max_rows, MOST_ROWS), longest = MIN(most, p->positions_side / p->merge);
    const double side = p->patch_size * p->merge, w = t->width, h = t->height;
    const double factor = sqrt(most * side * side / (w * h));
    double columns = floor(factor * w / side), rows = floor(factor * h / side);
    if (rows == 0)
        columns = floor(w / h);
    else if (columns == 0)
        rows = floor(h / w);
    add_markers(t, "<|image>");
    add_tile(t, whole_tile(t, (int)fmax(1, fmin(columns, longest)), (int)fmax(1, fmin(rows, longest)),
                           FILTER_BICUBIC));
    add_markers(t, "<image|>");
}

const projector_rules gemma4v_rules = {"<|image>", describe, rearrange, lay_out};

/* Qwen3.5: one image of any shape, with both a position table and RoPE. */
#include "model/vision/rules.h"

#include "base/util.h"

enum { LEAST_ROWS = 64, USUAL_ROWS = 256 };

static matrix read_second_frame(loader *l, const projector *p) {
    const matrix *first = &p->patches.input.weight;
    return read_flattened(l, "v.patch_embd.weight.1", first->cols, first->rows);
}

static void describe(loader *l, projector *p) {
    l->norm_kind = NORM_LAYER;
    read_patch_encoder(l, p, POSITIONS_ALIGNED, "spatial_merge_size", 2);
    read_axial_rope(l, 10000);
    read_second_frame(l, p);
    read_merger(l, p, "mm.0", "mm.2");
    const int side = p->patch_size * p->merge;
    p->least_rows = key_size(l, "image_min_pixels", LEAST_ROWS * side * side) / (side * side);
    p->default_rows = p->usual_tile_rows = USUAL_ROWS;
}

/* A still image is both frames of a video, so it meets the sum of their matrices. */
static void rearrange(loader *l, projector *p) {
    matrix *first = &p->patches.input.weight;
    const matrix second = read_second_frame(l, p);
    const size_t cols = (size_t)first->cols;
    float *sum = loader_alloc(l, (size_t)first->rows * cols, sizeof *sum),
          *other = loader_alloc(l, cols, sizeof *other);
    for (int r = 0; sum && other && r < first->rows; r++) {
        float *row = sum + (size_t)r * cols;
        type_decode(first->type, matrix_row(first, r), row, cols);
        type_decode(second.type, matrix_row(&second, r), other, cols);
        for (size_t i = 0; i < cols; i++)
            row[i] += other[i];
    }
    *first = (matrix){type_by_id(TYPE_F32), (const uint8_t *)sum, first->cols, first->rows, .mapped = false};
}

static void lay_out(tiler *t) {
    add_markers(t, "<|vision_start|>");
    add_tile(t, fitted_tile(t, t->projector->least_rows, t->max_rows, FILTER_BICUBIC));
    add_markers(t, "<|vision_end|>");
}

const projector_rules qwen3vl_merger_rules = {"<|vision_start|>", describe, rearrange, lay_out};

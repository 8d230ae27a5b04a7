/* Gemma 3: one square, whose patches are pooled. */
#include "model/vision/rules.h"

static void describe(loader *l, projector *p) {
    l->norm_kind = NORM_LAYER;
    read_patch_encoder(l, p, POSITIONS_ALIGNED, "projector.scale_factor", 4);
    const int side = read_square_tiles(l, p), width = p->patches.width;
    pool_squares(l, p, 1, NULL, NULL);
    l->norm_kind = NORM_RMS;
    p->merger.output_norm = read_biased_norm(l, "mm.soft_emb_norm", width);
    const char *name = "mm.input_projection.weight";
    const matrix stored = read_flattened(l, name, tensor_size(l, name, 0), width);
    p->merger.output.weight = (matrix){.cols = stored.rows, .rows = stored.cols};
    p->default_rows = p->usual_tile_rows = side * side;
    p->sight = SIGHT_ALL_LAYERS;
}

/* The file has the last matrix transposed. */
static void rearrange(loader *l, projector *p) {
    matrix *m = &p->merger.output.weight;
    const size_t cols = (size_t)m->cols, rows = (size_t)m->rows;
    const matrix stored = read_flattened(l, "mm.input_projection.weight", m->rows, m->cols);
    float *weights = loader_alloc(l, cols * rows, sizeof *weights),
          *column = loader_alloc(l, rows, sizeof *column);
    for (size_t i = 0; weights && column && i < cols; i++) {
        type_decode(stored.type, matrix_row(&stored, (int)i), column, rows);
        for (size_t j = 0; j < rows; j++)
            weights[j * cols + i] = column[j];
    }
    m->type = type_by_id(TYPE_F32);
    m->data = (const uint8_t *)weights;
}

static void lay_out(tiler *t) {
    const projector *p = t->projector;
    const int side = p->positions_side / p->merge;
    add_markers(t, "<start_of_image>");
    add_tile(t, (image_tile){
                    .columns = side, .rows = side, .source = {p->tile_size, p->tile_size, FILTER_BILINEAR}});
    add_markers(t, "<end_of_image>");
}

const projector_rules gemma3_rules = {"<start_of_image>", describe, rearrange, lay_out};

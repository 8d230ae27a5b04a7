#include "plan/layout.h"

#include "base/util.h"

#include <math.h>

static operand add_columns(layout *y, int width) {
    const operand columns = {BUFFER_STREAM, y->stream_stride, width};
    y->stream_stride += ROUND_UP(width, OPERAND_ALIGN);
    return columns;
}

kv_cache layout_cache(const layout *y, const block *b) {
    const attention_part *a = &b->attention;
    const page_pool pool = a->window && !y->model->is_encoder ? POOL_WINDOW : POOL_FULL;
    return (kv_cache){pool, a->kv_heads, a->head_size, y->key_type, y->value_type, 0};
}

wyrm_status layout_init(layout *y, const tower *model, const tensor_type *key_type,
                        const tensor_type *value_type, int context, wyrm_error *err) {
    *y = (layout){
        .model = model, .key_type = key_type, .value_type = value_type, .window = tower_window(model)};
    y->state_floats = tower_state_floats(model);
    y->long_context = model->ropes[0].long_frequency && context > model->ropes[0].original_context;
    y->residual = add_columns(y, model->width);
    y->normed = add_columns(y, model->is_encoder || model->output_norm.kind == NORM_LAYER ? model->width : 0);
    y->input = add_columns(y, model->input.weight.cols);
    y->output =
        add_columns(y, model->is_encoder ? model->output.weight.rows : model->next_hidden.weight.rows);
    y->per_layer = add_columns(y, model->per_layer.table.cols);
    for (int i = 0; i < MAX_ROPES; i++) {
        y->rope[i] = add_columns(y, 2 * model->ropes[i].pairs);
        y->q_rope[i] = model->ropes[i].query_growth > 0 ? add_columns(y, y->rope[i].width) : y->rope[i];
    }

    for (const block *b = model->blocks; b < model->blocks + model->n_blocks; b++) {
        if (b->kind == BLOCK_GRID_CONV && !y->neighbours.width)
            y->neighbours = add_columns(y, GRID_TAPS);
        if (!block_owns_cache(b))
            continue;
        const kv_cache cache = layout_cache(y, b);
        if (cache.head_size % key_type->block_len || cache.head_size % value_type->block_len)
            return FAIL(
                err, WYRM_ERR_UNSUPPORTED,
                "a quantised KV cache needs heads of a multiple of 32, and this model's are %d; use f16",
                cache.head_size);
        if (!model->is_encoder) /* whose pages never leave the device */
            y->page_bytes[cache.pool] += cache_page_bytes(&cache);
    }
    return WYRM_OK;
}

static void fill_embedding(const matrix *table, wyrm_token token, float scale, float *values) {
    type_decode(table->type, matrix_row(table, token), values, (size_t)table->cols);
    for (int i = 0; scale != 1 && i < table->cols; i++)
        values[i] *= scale;
}

/* In double, since a float angle is off by 0.004 at position 100,000. */
static void fill_angles(const layout *y, const rope_table *t, const int position[N_AXES], double magnitude,
                        float *values) {
    const double *frequency = y->long_context && t->long_frequency ? t->long_frequency : t->frequency;
    for (int i = 0; i < t->pairs; i++) {
        const double angle = position[t->axes ? t->axes[i] : AXIS_TIME] * frequency[i];
        values[i] = (float)(magnitude * cos(angle));
        values[t->pairs + i] = (float)(magnitude * sin(angle));
    }
}

/* All but the residual. */
static void fill_rest(const layout *y, wyrm_token token, const int position[N_AXES], float *row) {
    const tower *model = y->model;
    if (model->per_layer.width)
        fill_embedding(&model->per_layer.table, token, sqrtf((float)model->per_layer.width),
                       row + y->per_layer.offset);
    for (int i = 0; i < MAX_ROPES; i++) {
        const rope_table *t = &model->ropes[i];
        fill_angles(y, t, position, t->magnitude, row + y->rope[i].offset);
        if (t->query_growth > 0) {
            const int multiples = position[AXIS_TIME] / t->original_context;
            const double growth = 1 + t->query_growth * log1p(multiples);
            fill_angles(y, t, position, t->magnitude * growth, row + y->q_rope[i].offset);
        }
    }
}

void layout_fill_row(const layout *y, wyrm_token token, int position, float *row) {
    const tower *model = y->model;
    fill_embedding(&model->embedding, token, model->embedding_scale, row + y->residual.offset);
    rotations_restore_embedding(&model->rotations, row + y->residual.offset, model->width);
    fill_rest(y, token, (int[]){position, position, position}, row);
}

/* Its per-layer embeddings are those of the padding, which is token 0. */
void layout_fill_image_row(const layout *y, const float *values, const int position[N_AXES], float *row) {
    memcpy(row + y->residual.offset, values, (size_t)y->model->width * sizeof *values);
    fill_rest(y, 0, position, row);
}

void layout_fill_predictor_row(const layout *y, wyrm_token token, int position, float *row) {
    const tower *model = y->model;
    memset(row, 0, (size_t)y->stream_stride * sizeof *row);
    if (token >= 0 && token < model->embedding.rows)
        fill_embedding(&model->embedding, token, model->embedding_scale, row + y->input.offset);
    fill_rest(y, 0, (int[]){position, position, position}, row);
}

#include "engine/portable.h"

#include <math.h>

resume_point resume_point_at(const wyrm_engine *e, int length) {
    if (!engine_uses_pool(e, POOL_WINDOW))
        return (resume_point){.length = length};
    return (resume_point){.length = length,
                          .first_page = first_window_page(e, length),
                          .end_page = DIV_UP(length, PAGE_TOKENS)};
}

resume_point resume_point_of(const wyrm_engine *e, const sequence *s, int number) {
    const checkpoint *c = number < s->n_checkpoints ? s->checkpoints[number] : NULL;
    resume_point point = resume_point_at(e, c ? c->length : s->length);
    point.window_pages = c ? c->window_pages : s->pages[POOL_WINDOW] + point.first_page;
    point.state = c ? c->state : NULL;
    return point;
}

/* Calls `visit` for the keys and for the values of each layer. `before` is what one row of all the earlier
 * parts takes, and `bytes` one row of this part. */
typedef void part_visitor(void *user, const tensor_type *type, size_t before, size_t bytes);

static void each_part(const layout *y, page_pool pool, part_visitor *visit, void *user) {
    size_t before = 0;
    for (int i = 0; i < y->model->n_layers; i++) {
        if (!layer_owns_cache(y->model, i))
            continue;
        const kv_cache cache = layout_cache(y, i);
        if (cache.pool != pool)
            continue;
        visit(user, cache.key_type, before, cache_key_bytes(&cache));
        before += cache_key_bytes(&cache);
        visit(user, cache.value_type, before, cache_value_bytes(&cache));
        before += cache_value_bytes(&cache);
    }
}

typedef struct transfer {
    const uint8_t *from;
    uint8_t *to;
    size_t rows;
    unsigned carries; /* bit 15 is set by a half that is not finite */
} transfer;

/* Every block of a KV type begins with a half: the value itself, or the block's scale. */
static void pack_part(void *user, const tensor_type *type, size_t before, size_t bytes) {
    transfer *t = user;
    const uint8_t *from = t->from + before * PAGE_TOKENS;
    const size_t total = bytes * t->rows;
    memcpy(t->to + before * t->rows, from, total);
    unsigned carries = 0;
    for (size_t at = 1; at < total; at += (size_t)type->block_bytes)
        carries |= ((from[at] & 0x7CU) + 4) << 8;
    t->carries |= carries;
}

static void unpack_part(void *user, const tensor_type *type, size_t before, size_t bytes) {
    (void)type;
    const transfer *t = user;
    uint8_t *to = t->to + before * PAGE_TOKENS;
    memcpy(to, t->from + before * t->rows, bytes * t->rows);
    memset(to + bytes * t->rows, 0, bytes * (PAGE_TOKENS - t->rows));
}

static wyrm_status fail_not_finite(wyrm_error *err) {
    return FAIL(err, WYRM_ERR_DEVICE, "the KV cache holds values that are not finite; run `wyrm verify`");
}

wyrm_status portable_export_rows(wyrm_engine *e, page_pool pool, int32_t page, int rows, void *packed,
                                 wyrm_error *err) {
    if (!engine_uses_pool(e, pool))
        return WYRM_OK;
    void *whole = e->stores[pool].portable;
    wyrm_error cause;
    TRY(engine_guard(e, pipeline_read_page(&e->pipeline, pool, page, whole, &cause), &cause, err));
    transfer t = {whole, packed, (size_t)rows, 0};
    each_part(portable_layout(e), pool, pack_part, &t);
    return t.carries & 0x8000 ? fail_not_finite(err) : WYRM_OK;
}

wyrm_status portable_export_state(wyrm_engine *e, int index, const resume_point *point, float *state,
                                  wyrm_error *err) {
    wyrm_error cause;
    if (point->state)
        memcpy(state, point->state, portable_state_bytes(e));
    else
        TRY(engine_guard(e, pipeline_read_state(&e->pipeline, index, state, &cause), &cause, err));
    bool finite = true;
    for (size_t i = 0; i < portable_layout(e)->state_floats; i++)
        finite &= isfinite(state[i]) != 0;
    return finite ? WYRM_OK : fail_not_finite(err);
}

wyrm_status portable_import_rows(wyrm_engine *e, int index, page_pool pool, int page, int rows,
                                 const void *packed, wyrm_error *err) {
    if (!engine_uses_pool(e, pool))
        return WYRM_OK;
    page_store *store = &e->stores[pool];
    int32_t *entry = &e->sequences[index].pages[pool][page];
    page_drop(store, entry);
    wyrm_error cause;
    TRY(engine_guard(e, page_prepare_write(store, entry, 0, rows, &cause), &cause, err));
    if (rows < PAGE_TOKENS) {
        each_part(portable_layout(e), pool, unpack_part,
                  &(transfer){packed, store->portable, (size_t)rows, 0});
        packed = store->portable;
    }
    return engine_guard(e, pipeline_write_page(&e->pipeline, pool, *entry, packed, &cause), &cause, err);
}

wyrm_status portable_import_state(wyrm_engine *e, int index, const float *state, wyrm_error *err) {
    wyrm_error cause;
    return engine_guard(e, pipeline_write_state(&e->pipeline, index, state, &cause), &cause, err);
}

void portable_commit(wyrm_engine *e, int index, const wyrm_token *tokens, int length) {
    sequence *s = &e->sequences[index];
    memcpy(s->tokens + s->length, tokens + s->length, (size_t)(length - s->length) * sizeof *tokens);
    s->length = length;
    for (int i = resume_point_at(e, length).first_page - 1; i >= 0; i--)
        page_drop(&e->stores[POOL_WINDOW], &s->pages[POOL_WINDOW][i]);
}

void portable_hold_pages(wyrm_engine *e, int index, int32_t *pages, int count) {
    for (int i = 0; i < count; i++)
        pages[i] = page_share(&e->stores[POOL_FULL], e->sequences[index].pages[POOL_FULL][i]);
}

void portable_release_pages(wyrm_engine *e, int32_t *pages, int count) {
    for (int i = 0; i < count; i++)
        page_drop(&e->stores[POOL_FULL], &pages[i]);
}

size_t portable_bytes_in_use(const wyrm_engine *e) {
    size_t bytes = 0;
    for (int pool = 0; pool < N_POOLS; pool++)
        for (int i = 0; i < e->stores[pool].n_pages; i++)
            bytes += e->stores[pool].pages[i].references ? portable_layout(e)->page_bytes[pool] : 0;
    for (const sequence *s = e->sequences; s < e->sequences + e->limits.sequences; s++)
        for (int i = 0; i < s->n_checkpoints; i++)
            bytes += portable_state_bytes(e) / (size_t)s->checkpoints[i]->references;
    return bytes;
}

size_t portable_bytes_at_most(const wyrm_engine *e, int length) {
    const size_t window =
        portable_rows_bytes(e, POOL_WINDOW, MIN(length, portable_layout(e)->window + PAGE_TOKENS));
    return portable_rows_bytes(e, POOL_FULL, ROUND_UP(length, PAGE_TOKENS)) + window +
           MAX_CHECKPOINTS * (window + portable_state_bytes(e));
}

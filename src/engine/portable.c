#include "engine/portable.h"

#include "engine/engine.h"
#include "engine/page_form.h"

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

static wyrm_status export_page(wyrm_engine *e, page_pool pool, int32_t page, int needed, int rows,
                               void *packed, wyrm_error *err) {
    wyrm_error cause;
    TRY(engine_survive(e, page_read(&e->stores[pool], page, needed, &cause), &cause, err));
    page_pack(&e->layout, pool, e->stores[pool].portable, rows, packed);
    return WYRM_OK;
}

wyrm_status portable_export_rows(wyrm_engine *e, page_pool pool, int32_t page, int rows, void *packed,
                                 wyrm_error *err) {
    return engine_uses_pool(e, pool) ? export_page(e, pool, page, rows, rows, packed, err) : WYRM_OK;
}

wyrm_status portable_export_page(wyrm_engine *e, int32_t page, int needed, void *whole, wyrm_error *err) {
    return export_page(e, POOL_FULL, page, needed, PAGE_TOKENS, whole, err);
}

wyrm_status portable_export_state(wyrm_engine *e, int index, const resume_point *point, float *state,
                                  wyrm_error *err) {
    if (point->state) {
        memcpy(state, point->state, engine_state_bytes(e));
        return WYRM_OK;
    }
    wyrm_error cause;
    return engine_survive(e, sequence_peek_state(e, index, state, &cause), &cause, err);
}

void portable_cut(wyrm_engine *e, int index, int length) {
    sequence_cut(e, &e->sequences[index], length);
}

static wyrm_status write_rows(wyrm_engine *e, page_store *store, int32_t *entry, int rows, const void *packed,
                              wyrm_error *err) {
    const int on_lane = engine_reply_lane(e);
    page_drop(store, entry);
    TRY(page_prepare_write(store, entry, 0, rows, on_lane, err));
    if (rows < PAGE_TOKENS) {
        page_unpack(&e->layout, store->pool, packed, rows, store->portable);
        packed = store->portable;
    }
    return lane_write_page(&e->lanes[on_lane], store->pool, *entry, packed, err);
}

wyrm_status portable_import_rows(wyrm_engine *e, int index, page_pool pool, int page, int rows,
                                 const void *packed, wyrm_error *err) {
    if (!engine_uses_pool(e, pool))
        return WYRM_OK;
    wyrm_error cause;
    int32_t *entry = &e->sequences[index].pages[pool][page];
    return engine_survive(e, write_rows(e, &e->stores[pool], entry, rows, packed, &cause), &cause, err);
}

wyrm_status portable_import_state(wyrm_engine *e, int index, const float *state, wyrm_error *err) {
    const int on_lane = engine_reply_lane(e);
    e->sequences[index].state_lanes = 1U << on_lane;
    wyrm_error cause;
    return engine_survive(e, lane_write_state(&e->lanes[on_lane], index, state, &cause), &cause, err);
}

void portable_commit(wyrm_engine *e, int index, const wyrm_token *tokens, int length) {
    sequence *s = &e->sequences[index];
    memcpy(s->tokens + s->length, tokens + s->length, (size_t)(length - s->length) * sizeof *tokens);
    s->length = s->imported = length;
    s->lost = 0;
    for (int i = resume_point_at(e, length).first_page - 1; i >= 0; i--)
        page_drop(&e->stores[POOL_WINDOW], &s->pages[POOL_WINDOW][i]);
}

void portable_mark_shifted(wyrm_engine *e, int index, int from) {
    sequence *s = &e->sequences[index];
    s->shifted_from = s->shifted_from ? MIN(s->shifted_from, from) : from;
    s->imported = MAX(s->imported, from); /* the pages that are about to be shifted may prove not finite */
}

int portable_take_rejected(wyrm_engine *e, int index) {
    const int rejected = e->sequences[index].rejected;
    e->sequences[index].rejected = 0;
    return rejected;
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
            bytes += e->stores[pool].pages[i].references ? e->layout.page_bytes[pool] : 0;
    for (const sequence *s = e->sequences; s < e->sequences + e->limits.sequences; s++)
        for (int i = 0; i < s->n_checkpoints; i++)
            bytes += engine_state_bytes(e) / (size_t)s->checkpoints[i]->references;
    return bytes;
}

size_t portable_bytes_at_most(const wyrm_engine *e, int length) {
    const size_t window = portable_rows_bytes(e, POOL_WINDOW, MIN(length, e->layout.window + PAGE_TOKENS));
    return portable_rows_bytes(e, POOL_FULL, ROUND_UP(length, PAGE_TOKENS)) + window +
           MAX_CHECKPOINTS * (window + engine_state_bytes(e));
}

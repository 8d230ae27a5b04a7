/* A sequence's pages and checkpoints as it grows, is cut back and is copied. */
#include "engine/engine.h"

#include "base/util.h"

#include <stdlib.h>

wyrm_status sequence_prepare(wyrm_engine *e, sequence *s, int count, wyrm_error *err) {
    const int end = s->length + count;
    for (int pool = 0; pool < N_POOLS; pool++) {
        for (int i = s->length / PAGE_TOKENS; engine_uses_pool(e, pool) && i * PAGE_TOKENS < end; i++) {
            const int start = i * PAGE_TOKENS;
            TRY(page_prepare_write(&e->stores[pool], &s->pages[pool][i], MAX(s->length - start, 0),
                                   MIN(end - start, PAGE_TOKENS), err));
        }
    }
    return WYRM_OK;
}

void sequence_advance(wyrm_engine *e, sequence *s, const wyrm_token *tokens, int count) {
    memmove(s->tokens + s->length, tokens, (size_t)count * sizeof *tokens);
    s->length += count;
    /* One page more than the window is kept, so that a short rewind needs no checkpoint. */
    int32_t *table = s->pages[POOL_WINDOW];
    for (int i = first_window_page(e, s->length) - 2; i >= 0 && table[i] != NO_PAGE; i--)
        page_drop(&e->stores[POOL_WINDOW], &table[i]);
}

static void drop_checkpoint(wyrm_engine *e, sequence *s, int index) {
    checkpoint *c = s->checkpoints[index];
    for (s->n_checkpoints--; index < s->n_checkpoints; index++)
        s->checkpoints[index] = s->checkpoints[index + 1];
    if (--c->references > 0)
        return;
    for (int i = 0; i < c->n_pages; i++)
        page_drop(&e->stores[POOL_WINDOW], &c->window_pages[i]);
    free(c->state);
    free(c);
}

/* Pages past the sequence's end can exist too, after a step that failed. */
static void drop_pages_from(wyrm_engine *e, sequence *s, page_pool pool, int first) {
    for (int i = first; i < e->limits.pages_per_sequence; i++)
        page_drop(&e->stores[pool], &s->pages[pool][i]);
}

void sequence_cut(wyrm_engine *e, sequence *s, int length) {
    for (int pool = 0; pool < N_POOLS; pool++)
        drop_pages_from(e, s, pool, DIV_UP(length, PAGE_TOKENS));
    while (s->n_checkpoints > 0 && s->checkpoints[s->n_checkpoints - 1]->length > length)
        drop_checkpoint(e, s, s->n_checkpoints - 1);
    if (length <= s->shifted_from)
        s->shifted_from = 0;
    s->length = length;
}

void sequence_clear(wyrm_engine *e, sequence *s) {
    sequence_cut(e, s, 0);
}

static bool rewinds_in_place(const wyrm_engine *e, const sequence *s, int length) {
    if (e->pipeline.layout.state_floats)
        return false;
    for (int i = first_window_page(e, length); engine_uses_pool(e, POOL_WINDOW) && i * PAGE_TOKENS < length;
         i++)
        if (s->pages[POOL_WINDOW][i] == NO_PAGE)
            return false;
    return true;
}

static const checkpoint *checkpoint_within(const sequence *s, int length) {
    for (int i = s->n_checkpoints - 1; i >= 0; i--)
        if (s->checkpoints[i]->length <= length)
            return s->checkpoints[i];
    return NULL;
}

int sequence_rewound_length(const wyrm_engine *e, const sequence *s, int length) {
    if (length >= s->length || rewinds_in_place(e, s, length))
        return MIN(length, s->length);
    const checkpoint *c = checkpoint_within(s, length);
    return c ? c->length : 0;
}

static wyrm_status restore(wyrm_engine *e, int index, const checkpoint *c, wyrm_error *err) {
    sequence *s = &e->sequences[index];
    wyrm_error cause;
    if (c->state)
        TRY(engine_guard(e, pipeline_write_state(&e->pipeline, index, c->state, &cause), &cause, err));
    sequence_cut(e, s, c->length);
    drop_pages_from(e, s, POOL_WINDOW, 0);
    for (int i = 0; i < c->n_pages; i++)
        s->pages[POOL_WINDOW][c->first_page + i] = page_share(&e->stores[POOL_WINDOW], c->window_pages[i]);
    return WYRM_OK;
}

const wyrm_token *wyrm_sequence_tokens(const wyrm_engine *engine, int index, int *count) {
    const bool exists = index >= 0 && index < engine->limits.sequences;
    *count = exists ? engine->sequences[index].length : 0;
    return exists ? engine->sequences[index].tokens : NULL;
}

wyrm_status wyrm_sequence_rewind(wyrm_engine *engine, int index, int length, wyrm_error *err) {
    if (length <= 0 && index >= 0 && index < engine->limits.sequences) {
        sequence_clear(engine, &engine->sequences[index]);
        return WYRM_OK;
    }
    TRY(engine_check(engine, index, err));
    sequence *s = &engine->sequences[index];
    if (length >= s->length)
        return WYRM_OK;
    if (rewinds_in_place(engine, s, length)) {
        sequence_cut(engine, s, length);
        return WYRM_OK;
    }
    const checkpoint *c = checkpoint_within(s, length);
    if (c)
        return restore(engine, index, c, err);
    sequence_clear(engine, s);
    return WYRM_OK;
}

wyrm_status wyrm_sequence_reuse(wyrm_engine *engine, int index, const wyrm_token *prompt, int count,
                                int *kept, wyrm_error *err) {
    TRY(engine_check(engine, index, err));
    const sequence *s = &engine->sequences[index];
    const int shared = common_prefix(s->tokens, prompt, MIN(s->length, count - 1));
    TRY(wyrm_sequence_rewind(engine, index, shared, err));
    *kept = s->length;
    return WYRM_OK;
}

wyrm_status wyrm_sequence_checkpoint(wyrm_engine *engine, int index, wyrm_error *err) {
    TRY(engine_check(engine, index, err));
    sequence *s = &engine->sequences[index];
    const int newest = s->n_checkpoints ? s->checkpoints[s->n_checkpoints - 1]->length : 0;
    if (engine->model->info.rewinds || s->length == newest)
        return WYRM_OK;

    const int first_page = first_window_page(engine, s->length);
    const int n_pages =
        engine_uses_pool(engine, POOL_WINDOW) ? DIV_UP(s->length, PAGE_TOKENS) - first_page : 0;
    const size_t floats = engine->pipeline.layout.state_floats;
    checkpoint *c = malloc(sizeof *c + (size_t)n_pages * sizeof c->window_pages[0]);
    float *state = floats ? malloc(floats * sizeof *state) : NULL;
    wyrm_status status = !c || (floats && !state) ? FAIL_MEMORY(err) : WYRM_OK;
    wyrm_error cause;
    if (status == WYRM_OK && state)
        status =
            engine_guard(engine, pipeline_read_state(&engine->pipeline, index, state, &cause), &cause, err);
    if (status != WYRM_OK) {
        free(c);
        free(state);
        return status;
    }
    *c = (checkpoint){1, s->length, state, first_page, n_pages};
    for (int i = 0; i < n_pages; i++)
        c->window_pages[i] = page_share(&engine->stores[POOL_WINDOW], s->pages[POOL_WINDOW][first_page + i]);
    if (s->n_checkpoints == MAX_CHECKPOINTS)
        drop_checkpoint(engine, s,
                        1); /* the first usually ends the system prompt, which outlives all turns */
    s->checkpoints[s->n_checkpoints++] = c;
    return WYRM_OK;
}

static wyrm_status copy_state(wyrm_engine *e, int to, int from, wyrm_error *err) {
    TRY(pipeline_read_state(&e->pipeline, from, e->portable_state, err));
    return pipeline_write_state(&e->pipeline, to, e->portable_state, err);
}

wyrm_status wyrm_sequence_copy(wyrm_engine *engine, int to, int from, wyrm_error *err) {
    TRY(engine_check(engine, to, err));
    TRY(engine_check(engine, from, err));
    if (to == from)
        return WYRM_OK;
    sequence *copy = &engine->sequences[to];
    const sequence *source = &engine->sequences[from];
    sequence_clear(engine, copy);
    wyrm_error cause;
    if (engine->pipeline.layout.state_floats && source->length > 0)
        TRY(engine_guard(engine, copy_state(engine, to, from, &cause), &cause, err));

    copy->length = source->length;
    copy->shifted_from = source->shifted_from;
    memcpy(copy->tokens, source->tokens, (size_t)source->length * sizeof *copy->tokens);
    for (int pool = 0; pool < N_POOLS; pool++)
        for (int i = 0; i * PAGE_TOKENS < source->length; i++)
            copy->pages[pool][i] = page_share(&engine->stores[pool], source->pages[pool][i]);
    for (; copy->n_checkpoints < source->n_checkpoints; copy->n_checkpoints++) {
        copy->checkpoints[copy->n_checkpoints] = source->checkpoints[copy->n_checkpoints];
        copy->checkpoints[copy->n_checkpoints]->references++;
    }
    return WYRM_OK;
}

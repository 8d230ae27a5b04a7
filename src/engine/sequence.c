/* A sequence's pages and checkpoints as it grows and is cut back. */
#include "engine/engine.h"

#include "base/util.h"

#include <stdlib.h>

const wyrm_model *engine_model(const wyrm_engine *e) {
    return e->model;
}

const wyrm_engine_options *engine_options(const wyrm_engine *e) {
    return &e->options;
}

const wyrm_engine_options *engine_asked_options(const wyrm_engine *e) {
    return &e->placement.asked;
}

const layout *engine_layout(const wyrm_engine *e) {
    return &e->layout;
}

const sequence *engine_sequence(const wyrm_engine *e, int index) {
    return &e->sequences[index];
}

wyrm_status engine_check(const wyrm_engine *e, int index, wyrm_error *err) {
    if (index < 0 || index >= e->limits.sequences)
        return FAIL(err, WYRM_ERR_ARGUMENT, "there is no sequence %d; this engine has %d", index,
                    e->limits.sequences);
    if (e->failure.status != WYRM_OK)
        return FAIL(err, e->failure.status, "%s", e->failure.message);
    return WYRM_OK;
}

void sequence_set_spans(wyrm_engine *e, int index, const span *spans, int n_spans) {
    e->sequences[index].spans = spans;
    e->sequences[index].n_spans = n_spans;
}

const span *sequence_span_at(const sequence *s, int position) {
    for (int i = 0; i < s->n_spans && s->spans[i].first <= position; i++)
        if (position < span_end(&s->spans[i]))
            return &s->spans[i];
    return NULL;
}

const span *sequence_joint_span(const wyrm_engine *e, int index, int length) {
    const span *found = e->model->text.joint_rows ? sequence_span_at(&e->sequences[index], length) : NULL;
    return found && found->first < length ? found : NULL;
}

const checkpoint *sequence_end_checkpoint(const sequence *s) {
    const checkpoint *newest = s->n_checkpoints ? s->checkpoints[s->n_checkpoints - 1] : NULL;
    return newest && newest->length == s->length ? newest : NULL;
}

wyrm_status sequence_peek_state(wyrm_engine *e, int index, float *state, wyrm_error *err) {
    const sequence *s = &e->sequences[index];
    if (s->length == 0)
        memset(state, 0, engine_state_bytes(e));
    else if (s->state_lanes)
        return lane_read_state(&e->lanes[(int)(s->state_lanes >> 1)], index, state, err);
    else
        memcpy(state, sequence_end_checkpoint(s)->state, engine_state_bytes(e));
    return WYRM_OK;
}

static wyrm_status fetch_state(wyrm_engine *e, int index, int to_lane, wyrm_error *err) {
    sequence *s = &e->sequences[index];
    if (!engine_state_bytes(e) || s->length == 0 || s->state_lanes >> to_lane & 1)
        return WYRM_OK;
    TRY(sequence_peek_state(e, index, e->portable_state, err));
    TRY(lane_write_state(&e->lanes[to_lane], index, e->portable_state, err));
    s->state_lanes |= 1U << to_lane;
    return WYRM_OK;
}

wyrm_status sequence_prepare(wyrm_engine *e, int index, int count, int on_lane, wyrm_error *err) {
    sequence *s = &e->sequences[index];
    const int end = s->length + count;
    for (int pool = 0; pool < N_POOLS; pool++) {
        page_store *store = &e->stores[pool];
        for (int i = first_visible_page(e, pool, s->length);
             engine_uses_pool(e, pool) && i * PAGE_TOKENS < end; i++) {
            if (i < s->length / PAGE_TOKENS)
                TRY(page_fetch(store, s->pages[pool][i], PAGE_TOKENS, on_lane, err));
            else
                TRY(page_prepare_write(store, &s->pages[pool][i], MAX(rows_in_page(s->length, i), 0),
                                       rows_in_page(end, i), on_lane, err));
        }
    }
    return fetch_state(e, index, on_lane, err);
}

void sequence_advance(wyrm_engine *e, sequence *s, const wyrm_token *tokens, int count, int on_lane) {
    memmove(s->tokens + s->length, tokens, (size_t)count * sizeof *tokens);
    s->length += count;
    s->lost = MAX(s->lost - count, 0);
    s->state_lanes = 1U << on_lane;
    /* One page more than the window is kept, so that a short rewind needs no checkpoint. */
    int32_t *table = s->pages[POOL_WINDOW];
    for (int i = first_window_page(e, s->length) - 2; i >= 0 && table[i] != NO_PAGE; i--)
        page_drop(&e->stores[POOL_WINDOW], &table[i]);
}

void sequence_drop_checkpoint(wyrm_engine *e, sequence *s, int number) {
    checkpoint *c = s->checkpoints[number];
    for (s->n_checkpoints--; number < s->n_checkpoints; number++)
        s->checkpoints[number] = s->checkpoints[number + 1];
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
        sequence_drop_checkpoint(e, s, s->n_checkpoints - 1);
    if (length <= s->shifted_from)
        s->shifted_from = 0;
    s->imported = MIN(s->imported, length);
    s->followed = MIN(s->followed, length);
    s->length = length;
    s->lost = 0;
    s->lanes.prompt_end = MIN(s->lanes.prompt_end, length);
}

void sequence_clear(wyrm_engine *e, int index) {
    sequence_cut(e, &e->sequences[index], 0);
}

bool sequence_has_window_at(const wyrm_engine *e, const sequence *s, int length) {
    for (int i = first_window_page(e, length); engine_uses_pool(e, POOL_WINDOW) && i * PAGE_TOKENS < length;
         i++)
        if (s->pages[POOL_WINDOW][i] == NO_PAGE)
            return false;
    return true;
}

static bool rewinds_in_place(const wyrm_engine *e, const sequence *s, int length) {
    if (engine_state_bytes(e) && (length < s->length || !s->state_lanes))
        return false;
    return sequence_has_window_at(e, s, length);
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

void sequence_rewind(wyrm_engine *e, sequence *s, int length) {
    if (rewinds_in_place(e, s, length)) {
        sequence_cut(e, s, length);
        return;
    }
    const checkpoint *c = checkpoint_within(s, length);
    sequence_cut(e, s, c ? c->length : 0);
    s->state_lanes = 0;
    drop_pages_from(e, s, POOL_WINDOW, 0);
    for (int i = 0; c && i < c->n_pages; i++)
        s->pages[POOL_WINDOW][c->first_page + i] = page_share(&e->stores[POOL_WINDOW], c->window_pages[i]);
}

const wyrm_token *wyrm_sequence_tokens(const wyrm_engine *engine, int index, int *count) {
    const bool exists = index >= 0 && index < engine->limits.sequences;
    *count = exists ? sequence_length(&engine->sequences[index]) : 0;
    return exists ? engine->sequences[index].tokens : NULL;
}

wyrm_status wyrm_sequence_rewind(wyrm_engine *engine, int index, int length, wyrm_error *err) {
    if (length <= 0 && index >= 0 && index < engine->limits.sequences) {
        sequence_clear(engine, index);
        return WYRM_OK;
    }
    TRY(engine_check(engine, index, err));
    sequence *s = &engine->sequences[index];
    if (length >= s->length)
        s->lost = MIN(s->lost, length - s->length);
    else
        sequence_rewind(engine, s, length);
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

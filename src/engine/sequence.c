/* A sequence's pages and checkpoints as it grows, is cut back and is copied. */
#include "engine/engine.h"

#include "base/util.h"

#include <stdlib.h>

static const checkpoint *checkpoint_at_end(const sequence *s) {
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
        memcpy(state, checkpoint_at_end(s)->state, engine_state_bytes(e));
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
    s->from_file = MIN(s->from_file, length);
    s->length = length;
    s->lost = 0;
    s->route.prompt_end = MIN(s->route.prompt_end, length);
}

void sequence_clear(wyrm_engine *e, sequence *s) {
    sequence_cut(e, s, 0);
}

static bool has_window_at(const wyrm_engine *e, const sequence *s, int length) {
    for (int i = first_window_page(e, length); engine_uses_pool(e, POOL_WINDOW) && i * PAGE_TOKENS < length;
         i++)
        if (s->pages[POOL_WINDOW][i] == NO_PAGE)
            return false;
    return true;
}

static bool rewinds_in_place(const wyrm_engine *e, const sequence *s, int length) {
    if (engine_state_bytes(e) && (length < s->length || !s->state_lanes))
        return false;
    return has_window_at(e, s, length);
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

wyrm_status sequence_read_state(wyrm_engine *e, int index, float *state, wyrm_error *err) {
    for (wyrm_error cause;;) {
        TRY(sequence_catch_up(e, index, err));
        if (sequence_peek_state(e, index, state, &cause) == WYRM_OK)
            return WYRM_OK;
        TRY(engine_recover(e, &cause, err));
    }
}

/* If the write fails, the sequence's tokens give the same state again. */
static wyrm_status write_state(wyrm_engine *e, int index, const float *state, wyrm_error *err) {
    sequence *s = &e->sequences[index];
    const int on_lane = sequence_reply_lane(e, index);
    if (s->lost > 0) /* the state is not that of s->length, and will be worked out anyway */
        return WYRM_OK;
    s->state_lanes = 1U << on_lane;
    wyrm_error cause;
    if (lane_write_state(&e->lanes[on_lane], index, state, &cause) == WYRM_OK)
        return WYRM_OK;
    return engine_recover(e, &cause, err);
}

wyrm_status sequence_take_back(wyrm_engine *e, int index, int length, const float *state, wyrm_error *err) {
    TRY(engine_check(e, index, err));
    sequence *s = &e->sequences[index];
    if (state && s->lost == 0 && has_window_at(e, s, length)) {
        sequence_cut(e, s, length);
        return write_state(e, index, state, err);
    }
    if (length < s->length)
        sequence_rewind(e, s, length);
    s->lost = length - s->length; /* none, unless a device has failed since the step */
    return WYRM_OK;
}

const wyrm_token *wyrm_sequence_tokens(const wyrm_engine *engine, int index, int *count) {
    const bool exists = index >= 0 && index < engine->limits.sequences;
    *count = exists ? sequence_length(&engine->sequences[index]) : 0;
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

wyrm_status wyrm_sequence_checkpoint(wyrm_engine *engine, int index, wyrm_error *err) {
    TRY(engine_check(engine, index, err));
    if (engine->model->info.rewinds)
        return WYRM_OK;
    TRY(sequence_catch_up(engine, index, err));
    sequence *s = &engine->sequences[index];
    if (s->length == 0 || checkpoint_at_end(s))
        return WYRM_OK;

    const int first_page = first_window_page(engine, s->length);
    const int n_pages =
        engine_uses_pool(engine, POOL_WINDOW) ? DIV_UP(s->length, PAGE_TOKENS) - first_page : 0;
    const size_t bytes = engine_state_bytes(engine);
    checkpoint *c = malloc(sizeof *c + (size_t)n_pages * sizeof c->window_pages[0]);
    float *state = bytes ? malloc(bytes) : NULL;
    wyrm_status status = !c || (bytes && !state) ? FAIL_MEMORY(err) : WYRM_OK;
    if (status == WYRM_OK && state)
        status = sequence_read_state(engine, index, state, err);
    if (status != WYRM_OK) {
        free(c);
        free(state);
        return status;
    }
    *c = (checkpoint){1, s->length, state, first_page, n_pages};
    for (int i = 0; i < n_pages; i++)
        c->window_pages[i] = page_share(&engine->stores[POOL_WINDOW], s->pages[POOL_WINDOW][first_page + i]);
    /* The first usually ends the system prompt, which outlives all turns. */
    if (s->n_checkpoints == MAX_CHECKPOINTS)
        sequence_drop_checkpoint(engine, s, 1);
    s->checkpoints[s->n_checkpoints++] = c;
    return WYRM_OK;
}

wyrm_status wyrm_sequence_copy(wyrm_engine *engine, int to, int from, wyrm_error *err) {
    TRY(engine_check(engine, to, err));
    TRY(engine_check(engine, from, err));
    if (to == from)
        return WYRM_OK;
    sequence *copy = &engine->sequences[to];
    const sequence *source = &engine->sequences[from];
    sequence_clear(engine, copy);
    const bool moves_state = engine_state_bytes(engine) && source->length > 0 && source->state_lanes;
    if (moves_state)
        TRY(sequence_read_state(engine, from, engine->portable_state, err));

    copy->length = source->length;
    copy->lost = source->lost;
    copy->state_lanes = 0;
    copy->route = source->route;
    copy->shifted_from = source->shifted_from;
    copy->from_file = source->from_file;
    memcpy(copy->tokens, source->tokens, (size_t)sequence_length(source) * sizeof *copy->tokens);
    for (int pool = 0; pool < N_POOLS; pool++)
        for (int i = 0; i * PAGE_TOKENS < source->length; i++)
            copy->pages[pool][i] = page_share(&engine->stores[pool], source->pages[pool][i]);
    for (; copy->n_checkpoints < source->n_checkpoints; copy->n_checkpoints++) {
        copy->checkpoints[copy->n_checkpoints] = source->checkpoints[copy->n_checkpoints];
        copy->checkpoints[copy->n_checkpoints]->references++;
    }
    return moves_state ? write_state(engine, to, engine->portable_state, err) : WYRM_OK;
}

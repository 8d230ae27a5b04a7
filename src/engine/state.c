/* The calls that move recurrent state, and so may meet a fault: checkpoints, copies and taking rows back. */
#include "engine/engine.h"

#include <stdlib.h>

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

/* Where the sequence began in the lane's last step, if that has the state at `length`; else -1. */
static int first_revocable_row(const wyrm_engine *e, int index, int on_lane, int length) {
    const lane *l = &e->lanes[on_lane];
    const sequence *s = &e->sequences[index];
    int first = -1, end = 0;
    for (int row = 0; row < l->n_revocable; row++)
        if (l->revocable[row].sequence == index) {
            first = first < 0 ? row : first;
            end = l->revocable[row].position + 1;
        }
    const bool holds = first >= 0 && s->state_lanes >> on_lane & 1 && end == s->length && length < end;
    return holds && l->revocable[first].position < length ? first : -1;
}

wyrm_status sequence_take_back(wyrm_engine *e, int index, int length, wyrm_error *err) {
    TRY(engine_check(e, index, err));
    sequence *s = &e->sequences[index];
    for (int i = 0; i < MAX_LANES && s->lost == 0 && sequence_has_window_at(e, s, length); i++) {
        const int first = first_revocable_row(e, index, i, length);
        if (first < 0)
            continue;
        lane *l = &e->lanes[i];
        sequence_cut(e, s, length);
        s->state_lanes = 1U << i;
        wyrm_error cause;
        if (lane_take_back(l, first, length - l->revocable[first].position, &cause) == WYRM_OK)
            return WYRM_OK;
        return engine_recover(e, &cause, err);
    }
    if (length < s->length)
        sequence_rewind(e, s, length);
    s->lost = length - s->length; /* none, unless a device has failed since the step */
    return WYRM_OK;
}

wyrm_status sequence_return_to(wyrm_engine *e, int index, int length, const float *state, wyrm_error *err) {
    TRY(engine_check(e, index, err));
    sequence *s = &e->sequences[index];
    if (s->lost > 0 || !sequence_has_window_at(e, s, length))
        return wyrm_sequence_rewind(e, index, length, err);
    sequence_cut(e, s, length);
    return write_state(e, index, state, err);
}

wyrm_status wyrm_sequence_checkpoint(wyrm_engine *engine, int index, wyrm_error *err) {
    TRY(engine_check(engine, index, err));
    if (engine->model->info.rewinds)
        return WYRM_OK;
    TRY(sequence_catch_up(engine, index, err));
    sequence *s = &engine->sequences[index];
    if (s->length == 0 || sequence_end_checkpoint(s))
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
    sequence_clear(engine, to);
    const bool moves_state = engine_state_bytes(engine) && source->length > 0 && source->state_lanes;
    if (moves_state)
        TRY(sequence_read_state(engine, from, engine->portable_state, err));

    copy->length = source->length;
    copy->lost = source->lost;
    copy->state_lanes = 0;
    copy->lanes = source->lanes;
    copy->shifted_from = source->shifted_from;
    copy->imported = source->imported;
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

/* Going on after a device has failed. What it held is worked out again from the sequences' tokens, each when
 * it is next used.
 *
 * A file with a right checksum may still hold state so large that it overflows. So when a sequence with
 * imported state gives numbers that are not finite, that state is rejected and computed again, and the prompt
 * cache forgets it. The device is blamed only if that recurs. */
#include "engine/engine.h"

#include "base/log.h"
#include "base/util.h"

/* `pages` begins with the entry that holds position first_page * PAGE_TOKENS. Returns the first position
 * before `length` that no lane has, or `length`. */
static int held_until(const page_store *store, const int32_t *pages, int first_page, int length) {
    for (int i = first_page; i * PAGE_TOKENS < length; i++) {
        const int held = page_rows_held(store, pages[i - first_page]);
        if (held < rows_in_page(length, i))
            return i * PAGE_TOKENS + held;
    }
    return length;
}

static bool has_its_window(const wyrm_engine *e, const checkpoint *c) {
    return c->n_pages == 0 ||
           held_until(&e->stores[POOL_WINDOW], c->window_pages, c->first_page, c->length) == c->length;
}

/* Cuts a sequence back to the last place that it can go on from, and keeps the later tokens as lost. */
static void keep_what_is_held(wyrm_engine *e, sequence *s) {
    const int length = sequence_length(s);
    for (int i = s->n_checkpoints - 1; i >= 0; i--)
        if (!has_its_window(e, s->checkpoints[i]))
            sequence_drop_checkpoint(e, s, i);
    for (int i = 0; i * PAGE_TOKENS < s->length; i++)
        if (page_rows_held(&e->stores[POOL_WINDOW], s->pages[POOL_WINDOW][i]) < rows_in_page(s->length, i))
            page_drop(&e->stores[POOL_WINDOW], &s->pages[POOL_WINDOW][i]);
    const int held = engine_uses_pool(e, POOL_FULL)
                         ? held_until(&e->stores[POOL_FULL], s->pages[POOL_FULL], 0, s->length)
                         : s->length;
    sequence_rewind(e, s, held);
    s->lost = length - s->length;
}

static wyrm_status give_up(wyrm_engine *e, const wyrm_error *cause, wyrm_error *err) {
    e->failure = *cause;
    return FAIL(err, cause->status, "%s", cause->message);
}

/* A device that was asked for by name and cannot take one step is not usable, which is an error. */
static bool may_recover(const wyrm_engine *e) {
    return placement_recovers(&e->placement) && (e->placement.automatic || e->steps > 0);
}

static int failed_lane(const wyrm_engine *e) {
    int failed = 0;
    while (failed < MAX_LANES && e->lanes[failed].fault.status == WYRM_OK)
        failed++;
    return failed;
}

/* Keeps only the tokens of the sequences whose imports may be the cause. Returns whether there are any. */
static bool reject_imports(wyrm_engine *e, const lane *l) {
    bool any = false;
    for (int i = 0; l->not_finite && i < e->limits.sequences; i++) {
        sequence *s = &e->sequences[i];
        if (!s->imported || (l->bad_sequence >= 0 && l->bad_sequence != i))
            continue;
        const int length = sequence_length(s);
        LOG_WARNING("%d tokens restored from a file or the cache gave %s that are not finite, so they are "
                    "computed again",
                    s->imported, l->not_finite);
        s->rejected = s->imported;
        sequence_clear(e, i);
        s->lost = length;
        any = true;
    }
    return any;
}

/* Puts a lane back to work. A failure is its own fault. */
static wyrm_status resume_lane(wyrm_engine *e, int index) {
    lane *l = &e->lanes[index];
    l->fault.status = WYRM_OK;
    l->not_finite = NULL;
    /* The step has moved the recurrent state of all its sequences past their tokens. */
    for (int row = 0; row < l->bad_rows; row++)
        e->sequences[e->rows[row].sequence].state_lanes &= ~(1U << index);
    for (sequence *s = e->sequences; s < e->sequences + e->limits.sequences; s++)
        keep_what_is_held(e, s);
    for (int pool = 0; pool < N_POOLS; pool++)
        TRY(pages_wipe_free(&e->stores[pool], e->layout.page_bytes[pool], NULL));
    return WYRM_OK;
}

/* Closes a lane, keeping its counts. */
static void retire_lane(wyrm_engine *e, int index) {
    const lane *p = &e->lanes[index];
    for (const stage *st = p->stages; st < p->stages + p->n_stages; st++) {
        e->retired_launches += st->program->launches;
        e->retired_waits += st->program->waits;
    }
    lane_close(&e->lanes[index]);
}

wyrm_status engine_recover(wyrm_engine *e, const wyrm_error *cause, wyrm_error *err) {
    /* Other weights than were loaded are no fault of a device, and no device can get over them. */
    wyrm_error why;
    if (gguf_check_unchanged(e->model->file, &why) != WYRM_OK)
        return give_up(e, &why, err);
    int failed = failed_lane(e);
    if (failed == MAX_LANES)
        return FAIL(err, cause->status, "%s", cause->message);
    if (reject_imports(e, &e->lanes[failed])) {
        if (resume_lane(e, failed) == WYRM_OK)
            return WYRM_OK;
        failed = failed_lane(e);
    }
    const backend *culprit = lane_device(&e->lanes[failed])->backend;
    placement_rule_out(e, culprit);
    lane_blame(&e->lanes[failed]);
    if (!may_recover(e) || !(engine_is_split(e) || e->placement.spares[0]))
        return give_up(e, cause, err);

    retire_lane(e, failed);
    for (int pool = 0; pool < N_POOLS; pool++)
        pages_forget_lane(&e->stores[pool], failed);
    for (sequence *s = e->sequences; s < e->sequences + e->limits.sequences; s++) {
        s->state_lanes &= ~(1U << failed);
        keep_what_is_held(e, s);
    }
    if (placement_replace(e, &why) != WYRM_OK || engine_name_lanes(e, &why) != WYRM_OK) {
        error_prefix(&why, "%s; and no other device can take over", cause->message);
        return give_up(e, &why, err);
    }
    LOG_WARNING("the %s failed, so the %s takes over: %s", culprit->driver->title,
                lane_device(&e->lanes[engine_reply_lane(e)])->backend->driver->title, cause->message);
    return WYRM_OK;
}

wyrm_status engine_survive(wyrm_engine *e, wyrm_status status, const wyrm_error *cause, wyrm_error *err) {
    if (status == WYRM_OK)
        return WYRM_OK;
    TRY(engine_recover(e, cause, err));
    return FAIL(err, WYRM_ERR_DEVICE, "%s", cause->message);
}

/* Storing, saving, restoring and erasing what a slot holds. */
#include "generate/scheduler.h"

#include "cache/slot_file.h"

#include <math.h>

void slot_store(wyrm_scheduler *s, int index, double deadline) {
    store_cursor *cursor = &s->slots[index].unstored;
    if (cursor->length)
        cache_store_some(s->cache, index, cursor, deadline);
}

void slots_drop_unwanted(wyrm_scheduler *s) {
    for (int i = 0; i < s->n_slots; i++) {
        if (s->slots[i].job || !s->cache->holders[i].unwanted)
            continue;
        wyrm_sequence_rewind(s->engine, i, 0, NULL);
        s->slots[i].unstored.length = 0;
    }
}

void slot_hand_to(slot *own, digest tenant) {
    if (!digest_equal(own->tenant, tenant))
        own->shown = (wyrm_slot_info){0};
    own->tenant = tenant;
}

static wyrm_status erase(wyrm_scheduler *s, int index, wyrm_error *err) {
    TRY(cache_erase(s->cache, index, s->slots[index].opening, err));
    s->cache->holders[index].unwanted = true;
    slots_drop_unwanted(s);
    /* Others may have counted on the pieces of a beginning that they share. */
    for (int i = 0; i < s->n_slots; i++)
        s->slots[i].unstored.done = 0;
    return WYRM_OK;
}

static wyrm_status restore(wyrm_scheduler *s, slot_order *order, wyrm_error *err) {
    const int index = order->slot;
    slot *own = &s->slots[index];
    slot_store(s, index, INFINITY);
    TRY(cache_assign(s->cache, index, order->tenant, true, err));
    TRY(slot_file_restore(s->cache, index, &order->file, err));
    const int length = slot_length(s, index);
    order->result = (wyrm_slot_result){length, order->file.size};
    own->settled = own->opening = length;
    own->last_used = ++s->admissions;
    own->unstored = cache_store_begin(length);
    return WYRM_OK;
}

void slot_carry_out(wyrm_scheduler *s, slot_order *order) {
    const int index = order->slot;
    cache_obey_clearing(s->cache);
    const bool is_own = cache_is_for(s->cache, index, order->tenant);
    order->result.tokens = is_own ? slot_length(s, index) : 0;
    if (order->action == SLOT_SAVE)
        slot_file_save(s->cache, index, order->tenant, order->path, &order->result.bytes, &order->error);
    else if (order->action == SLOT_RESTORE)
        restore(s, order, &order->error);
    else if (order->action == SLOT_STORE)
        slot_store(s, index, INFINITY);
    else if (is_own)
        erase(s, index, &order->error);
}

static void wait_for(wyrm_scheduler *s, slot_order *order) {
    pthread_mutex_lock(&s->lock);
    if (s->stopping) {
        error_set(&order->error, WYRM_ERR_CANCELLED, STOPPING_MESSAGE);
    } else {
        slot_order **last = &s->orders;
        while (*last)
            last = &(*last)->next;
        *last = order;
        pthread_cond_signal(&s->work);
        while (!order->done)
            pthread_cond_wait(&s->order_done, &s->lock);
    }
    pthread_mutex_unlock(&s->lock);
}

/* Hashing the model and checking the file happen here, so that running jobs do not wait for them. */
static wyrm_status place_order(wyrm_scheduler *s, slot_order order, wyrm_slot_result *result,
                               wyrm_error *err) {
    *result = (wyrm_slot_result){0};
    TRY(slot_check(s, order.slot, err));
    if (order.path)
        TRY(identity_finish(&s->cache->identity, err));
    if (order.action != SLOT_RESTORE ||
        slot_file_open(s->cache, order.tenant, order.path, s->context, &order.file, &order.error) == WYRM_OK)
        wait_for(s, &order);
    file_unmap(&order.file);
    if (order.error.status != WYRM_OK)
        return FAIL(err, order.error.status, "%s", order.error.message);
    *result = order.result;
    return WYRM_OK;
}

wyrm_status slot_check(const wyrm_scheduler *s, int index, wyrm_error *err) {
    if (index < 0 || index >= s->n_slots)
        return FAIL(err, WYRM_ERR_ARGUMENT, "there is no slot %d; choose one from 0 to %d", index,
                    s->n_slots - 1);
    return WYRM_OK;
}

wyrm_status wyrm_slot_save_for(wyrm_scheduler *scheduler, const char *tenant, int index, const char *path,
                               wyrm_slot_result *result, wyrm_error *err) {
    const slot_order order = {
        .action = SLOT_SAVE, .tenant = tenant_digest(tenant), .slot = index, .path = path};
    return place_order(scheduler, order, result, err);
}

wyrm_status wyrm_slot_restore_for(wyrm_scheduler *scheduler, const char *tenant, int index, const char *path,
                                  wyrm_slot_result *result, wyrm_error *err) {
    const slot_order order = {
        .action = SLOT_RESTORE, .tenant = tenant_digest(tenant), .slot = index, .path = path};
    return place_order(scheduler, order, result, err);
}

wyrm_status wyrm_slot_erase_for(wyrm_scheduler *scheduler, const char *tenant, int index,
                                wyrm_slot_result *result, wyrm_error *err) {
    const slot_order order = {.action = SLOT_ERASE, .tenant = tenant_digest(tenant), .slot = index};
    return place_order(scheduler, order, result, err);
}

wyrm_status wyrm_slot_save(wyrm_scheduler *scheduler, int index, const char *path, wyrm_slot_result *result,
                           wyrm_error *err) {
    return wyrm_slot_save_for(scheduler, NULL, index, path, result, err);
}

wyrm_status wyrm_slot_restore(wyrm_scheduler *scheduler, int index, const char *path,
                              wyrm_slot_result *result, wyrm_error *err) {
    return wyrm_slot_restore_for(scheduler, NULL, index, path, result, err);
}

wyrm_status wyrm_slot_erase(wyrm_scheduler *scheduler, int index, wyrm_slot_result *result, wyrm_error *err) {
    return wyrm_slot_erase_for(scheduler, NULL, index, result, err);
}

wyrm_status wyrm_scheduler_flush(wyrm_scheduler *scheduler, wyrm_error *err) {
    wyrm_slot_result result;
    for (int i = 0; i < scheduler->n_slots; i++)
        TRY(place_order(scheduler, (slot_order){.action = SLOT_STORE, .slot = i}, &result, err));
    return cache_drain(scheduler->cache, err);
}

wyrm_slot_info wyrm_slot_describe_for(wyrm_scheduler *scheduler, const char *tenant, int index) {
    if (slot_check(scheduler, index, NULL) != WYRM_OK)
        return (wyrm_slot_info){0};
    const bool cleared = cache_was_cleared(scheduler->cache);
    pthread_mutex_lock(&scheduler->lock);
    const slot *own = &scheduler->slots[index];
    wyrm_slot_info info = digest_equal(own->tenant, tenant_digest(tenant))
                              ? own->shown
                              : (wyrm_slot_info){.busy = own->shown.busy};
    /* The engine's thread may be asleep, and empties the slot when it wakes. */
    if (!info.busy && (cleared || scheduler->cache->holders[index].unwanted))
        info.tokens = 0;
    if (cleared)
        pthread_cond_signal(&scheduler->work);
    pthread_mutex_unlock(&scheduler->lock);
    return info;
}

wyrm_slot_info wyrm_slot_describe(wyrm_scheduler *scheduler, int index) {
    return wyrm_slot_describe_for(scheduler, NULL, index);
}

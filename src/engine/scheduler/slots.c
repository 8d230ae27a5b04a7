/* Storing, saving, restoring and erasing what a slot holds. */
#include "engine/scheduler/scheduler.h"

#include "engine/cache/slot_file.h"

#include <math.h>

void slot_store(wyrm_scheduler *s, int index, double deadline) {
    store_cursor *cursor = &s->slots[index].unstored;
    if (cursor->length)
        cache_store_some(s->cache, index, cursor, deadline);
}

void slot_carry_out(wyrm_scheduler *s, slot_order *order) {
    const int index = order->slot;
    order->result.tokens = slot_length(s, index);
    if (order->action == SLOT_SAVE) {
        slot_file_save(s->cache, index, order->path, &order->result.bytes, &order->error);
        return;
    }
    slot_store(s, index, INFINITY);
    if (order->action == SLOT_STORE)
        return;
    wyrm_sequence_rewind(s->engine, index, 0, NULL);
    if (order->action == SLOT_ERASE)
        return;
    slot_file_restore(s->cache, index, &order->file, &order->error);
    const int length = slot_length(s, index);
    order->result = (wyrm_slot_result){length, order->file.size};
    s->slots[index].settled = length;
    s->slots[index].last_used = ++s->admissions;
    s->slots[index].unstored = cache_store_begin(length);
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
        slot_file_open(s->cache, order.path, s->context, &order.file, &order.error) == WYRM_OK)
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
    pthread_mutex_lock(&scheduler->lock);
    const slot *own = &scheduler->slots[index];
    const wyrm_slot_info info = digest_equal(own->tenant, tenant_digest(tenant))
                                    ? own->shown
                                    : (wyrm_slot_info){.busy = own->shown.busy};
    pthread_mutex_unlock(&scheduler->lock);
    return info;
}

wyrm_slot_info wyrm_slot_describe(wyrm_scheduler *scheduler, int index) {
    return wyrm_slot_describe_for(scheduler, NULL, index);
}

/* The engine's thread. It holds the lock except while it uses the engine. */
#include "generate/scheduler.h"

#include <math.h>

#define STORE_SLICE_SECONDS 0.005 /* a job that arrives meanwhile waits this long */
#define STORE_SHARE 0.05          /* of the time of jobs that are generating */
#define LONG_REPLY_SECONDS 2.0    /* after which its prompt is stored without waiting for the end */

static void vacate(wyrm_scheduler *s, int index) {
    slot *own = &s->slots[index];
    shift_free(s->engine, &own->shifts);
    sequence_set_spans(s->engine, index, NULL, 0);
    const bool worth_storing = !engine_has_failed(s->engine);
    own->unstored = cache_store_begin(worth_storing ? slot_length(s, index) : 0);
    own->job->ended = true;
    own->job = NULL;
    s->info.running--;
    slots_drop_unwanted(s);
}

static void cancel(wyrm_job *job) {
    if (!job->finished)
        error_set(&job->error, WYRM_ERR_CANCELLED, STOPPING_MESSAGE);
    job_finish(job, WYRM_FINISH_ERROR);
}

void scheduler_note_devices(wyrm_scheduler *s) {
    const wyrm_engine_info engine = wyrm_engine_describe(s->engine);
    s->info.failed = engine_has_failed(s->engine);
    s->info.device = engine.options.device;
    s->info.device_name = engine.device_name;
    s->info.offloaded_layers = engine.offloaded_layers;
}

/* Hands the jobs' news to their readers, and frees the slots of those that have finished. */
static void publish(wyrm_scheduler *s) {
    for (int i = 0; i < s->n_slots; i++) {
        slot *own = &s->slots[i];
        wyrm_job *job = own->job;
        if (job) {
            if (job->cancelled || s->stopping)
                cancel(job);
            const wyrm_usage *now = &job->usage, *told = &job->progress;
            if (now->slot != told->slot || now->cached != told->cached || now->computed != told->computed ||
                now->encoded != told->encoded) {
                job->progress = *now;
                job->progress.generated = 0;
                job->has_progress = true;
            }
            if (job->has_progress || job->made.first || job->finished)
                pthread_cond_broadcast(&job->changed);
            event_list_join(&job->events, &job->made);
            own->shown.job = job->number;
            own->shown.usage = *now;
            if (job->finished)
                vacate(s, i);
        }
        own->shown.busy = own->job != NULL;
        own->shown.tokens = slot_length(s, i);
    }
    scheduler_note_devices(s);
}

/* A slot is saved whole, so it must first read again what a failed device took. */
static bool must_catch_up(const wyrm_scheduler *s, const slot_order *order) {
    return order->action == SLOT_SAVE && !s->slots[order->slot].job && slot_has_lost_tokens(s, order->slot) &&
           order->error.status == WYRM_OK && !s->stopping;
}

static bool catch_up_for_order(wyrm_scheduler *s) {
    slot_order *order = s->orders;
    while (order && !must_catch_up(s, order))
        order = order->next;
    if (!order)
        return false;
    pthread_mutex_unlock(&s->lock);
    if (!wyrm_engine_rest(s->engine))
        step_catch_up(s, order->slot, &order->error);
    pthread_mutex_lock(&s->lock);
    return true;
}

static bool carry_out_order(wyrm_scheduler *s) {
    slot_order **link = &s->orders;
    while (*link && (s->slots[(*link)->slot].job || must_catch_up(s, *link)))
        link = &(*link)->next;
    slot_order *order = *link;
    if (!order)
        return false;
    *link = order->next;
    if (order->action == SLOT_RESTORE)
        slot_hand_to(&s->slots[order->slot], order->tenant);
    pthread_mutex_unlock(&s->lock);
    if (order->error.status == WYRM_OK)
        slot_carry_out(s, order);
    pthread_mutex_lock(&s->lock);
    publish(s);
    order->done = true;
    pthread_cond_broadcast(&s->order_done);
    return true;
}

static bool admit_job(wyrm_scheduler *s) {
    if (s->info.running == s->n_slots)
        return false;
    placing place;
    wyrm_job **link = &s->queue;
    while (*link && !admit_choose(s, *link, &place))
        link = &(*link)->next_queued;
    wyrm_job *job = *link;
    if (!job)
        return false;
    *link = job->next_queued;
    s->slots[place.slot].job = job;
    slot_hand_to(&s->slots[place.slot], job->tenant);
    s->info.queued--;
    s->info.running++;
    pthread_mutex_unlock(&s->lock);
    if (admit_prepare(s, job, place, &job->error) != WYRM_OK)
        job_finish(job, WYRM_FINISH_ERROR);
    pthread_mutex_lock(&s->lock);
    s->info.cached += (uint64_t)job->usage.cached;
    return true;
}

static void run_step(wyrm_scheduler *s) {
    pthread_mutex_unlock(&s->lock);
    cache_hold(s->cache, any_slot_is_in_prefill(s));
    wyrm_scheduler_info counts = {0};
    step_ask_jobs(s);
    if (!wyrm_engine_rest(s->engine)) /* a piece at a time, so that cancellations are seen */
        step_run(s, &counts);
    s->store_allowance = MIN(s->store_allowance + STORE_SHARE * counts.generate_seconds, STORE_SLICE_SECONDS);
    pthread_mutex_lock(&s->lock);
    s->info.steps += counts.steps;
    s->info.cached += counts.cached;
    s->info.computed += counts.computed;
    s->info.encoded += counts.encoded;
    s->info.generated += counts.generated;
    s->info.draft.drafts += counts.draft.drafts;
    s->info.draft.tokens += counts.draft.tokens;
    s->info.draft.accepted += counts.draft.accepted;
    s->info.prompt_seconds += counts.prompt_seconds;
    s->info.generate_seconds += counts.generate_seconds;
}

/* Never while a prompt is being read. */
static bool store_slice(wyrm_scheduler *s) {
    if (any_slot_is_in_prefill(s) || (s->info.running && s->store_allowance < STORE_SLICE_SECONDS))
        return false;
    for (int i = 0; i < s->n_slots; i++) {
        slot *own = &s->slots[i];
        const wyrm_job *job = own->job;
        if (job && !own->prompt_stored && job->usage.generate_seconds > LONG_REPLY_SECONDS) {
            own->unstored = cache_store_begin(job->usage.prompt);
            own->prompt_stored = true;
        }
        if (!own->unstored.length)
            continue;
        pthread_mutex_unlock(&s->lock);
        const double started = clock_seconds();
        slot_store(s, i, started + STORE_SLICE_SECONDS);
        pthread_mutex_lock(&s->lock);
        s->store_allowance = s->info.running ? s->store_allowance - (clock_seconds() - started) : 0;
        return true;
    }
    return false;
}

static void shut_down(wyrm_scheduler *s) {
    publish(s);
    for (; s->queue; s->queue = s->queue->next_queued) {
        cancel(s->queue);
        s->queue->ended = true;
        pthread_cond_broadcast(&s->queue->changed);
    }
    s->info.queued = 0;
    while (carry_out_order(s))
        continue;
    pthread_mutex_unlock(&s->lock);
    for (int i = 0; i < s->n_slots; i++)
        slot_store(s, i, INFINITY);
}

static bool always(void *user) {
    (void)user;
    return true;
}

void *scheduler_run(void *scheduler) {
    wyrm_scheduler *s = scheduler;
    const interrupter callers = engine_swap_interrupter(s->engine, (interrupter){always, NULL});
    pthread_mutex_lock(&s->lock);
    while (!s->stopping) {
        if (s->queue || !s->info.running)
            cache_obey_clearing(s->cache);
        slots_drop_unwanted(s);
        publish(s);
        if (carry_out_order(s) || admit_job(s) || store_slice(s))
            continue;
        const bool caught_up = catch_up_for_order(s);
        if (s->info.running) {
            run_step(s);
        } else if (!caught_up) {
            cache_hold(s->cache, false);
            pthread_cond_wait(&s->work, &s->lock);
        }
    }
    shut_down(s);
    engine_swap_interrupter(s->engine, callers);
    return NULL;
}

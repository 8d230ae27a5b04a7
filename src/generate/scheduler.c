/* The calls that other threads make: opening and closing, submitting jobs and reading their events. */
#include "generate/scheduler.h"

#include "base/log.h"
#include "base/thread.h"

#include <stdlib.h>

wyrm_scheduler_options wyrm_scheduler_defaults(void) {
    return (wyrm_scheduler_options){.queue = 64, .cache = wyrm_cache_defaults()};
}

static wyrm_status start(wyrm_scheduler *s, wyrm_scheduler_options options, wyrm_error *err) {
    const wyrm_engine_options engine = wyrm_engine_describe(s->engine).options;
    if (engine.outputs < engine.sequences)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "a scheduler needs an output for each sequence; raise `outputs` or leave it at 0");
    s->n_slots = s->info.slots = engine.sequences;
    s->context = engine.context;
    s->batch = engine.batch;
    s->queue_limit = MAX(options.queue, 0);
    s->slots = calloc((size_t)s->n_slots, sizeof *s->slots);
    s->inputs = calloc((size_t)s->n_slots, sizeof *s->inputs);
    s->drafts = (draft **)calloc((size_t)s->n_slots, sizeof *s->drafts);
    if (!s->slots || !s->inputs || !s->drafts)
        return FAIL_MEMORY(err);
    for (int i = 0; i < s->n_slots; i++)
        TRY(draft_init(&s->slots[i].draft, s->engine, i, err));
    if (options.cache.reuse && !engine_model(s->engine)->info.rewinds)
        LOG_WARNING(
            "--cache-reuse does nothing for this model, whose sliding or recurrent layers cannot be shifted");
    TRY(wyrm_cache_open(s->engine, &options.cache, &s->cache, err));
    const projector *sight = engine_model(s->engine)->projector;
    if (sight)
        TRY(vision_open(sight, engine_asked_options(s->engine), &s->vision, err));
    scheduler_note_devices(s);
    return thread_start(&s->thread, scheduler_run, s, err);
}

static void destroy(wyrm_scheduler *s) {
    vision_close(s->vision);
    wyrm_cache_close(s->cache);
    pthread_cond_destroy(&s->order_done);
    pthread_cond_destroy(&s->work);
    pthread_mutex_destroy(&s->lock);
    for (int i = 0; s->slots && i < s->n_slots; i++)
        draft_free(&s->slots[i].draft);
    free((void *)s->drafts);
    free(s->tenants);
    free(s->inputs);
    free(s->slots);
    free(s);
}

wyrm_status wyrm_scheduler_open(wyrm_engine *engine, const wyrm_scheduler_options *options,
                                wyrm_scheduler **scheduler, wyrm_error *err) {
    wyrm_scheduler *s = *scheduler = calloc(1, sizeof *s);
    if (!s)
        return FAIL_MEMORY(err);
    s->engine = engine;
    pthread_mutex_init(&s->lock, NULL);
    condition_init(&s->work);
    condition_init(&s->order_done);
    const wyrm_status status = start(s, options ? *options : wyrm_scheduler_defaults(), err);
    if (status != WYRM_OK) {
        destroy(s);
        *scheduler = NULL;
    }
    return status;
}

void wyrm_scheduler_stop(wyrm_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    scheduler->stopping = true;
    pthread_cond_signal(&scheduler->work);
    pthread_mutex_unlock(&scheduler->lock);
}

void wyrm_scheduler_close(wyrm_scheduler *scheduler) {
    if (!scheduler)
        return;
    wyrm_scheduler_stop(scheduler);
    pthread_join(scheduler->thread, NULL);
    destroy(scheduler);
}

wyrm_scheduler_info wyrm_scheduler_describe(wyrm_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    const wyrm_scheduler_info info = scheduler->info;
    pthread_mutex_unlock(&scheduler->lock);
    return info;
}

/* The link that points at `job`, or at nothing if it is not in the queue. */
static wyrm_job **queue_link(wyrm_scheduler *s, const wyrm_job *job) {
    wyrm_job **link = &s->queue;
    while (*link && *link != job)
        link = &(*link)->next_queued;
    return link;
}

/* Numbers that counted all jobs would tell a tenant how many the others send. */
static wyrm_status number_job(wyrm_scheduler *s, wyrm_job *job, wyrm_error *err) {
    size_t i = 0;
    while (i < s->n_tenants && !digest_equal(s->tenants[i].tenant, job->tenant))
        i++;
    if (!ARRAY_RESERVE(s->tenants, s->tenants_capacity, i + 1))
        return FAIL_MEMORY(err);
    if (i == s->n_tenants)
        s->tenants[s->n_tenants++] = (tenant_count){job->tenant, 0};
    job->number = ++s->tenants[i].jobs;
    s->info.jobs++;
    return WYRM_OK;
}

static wyrm_status enqueue(wyrm_scheduler *s, wyrm_job *job, wyrm_error *err) {
    if (s->stopping)
        return FAIL(err, WYRM_ERR_CANCELLED, STOPPING_MESSAGE);
    if (s->info.queued + s->info.running - s->n_slots >= s->queue_limit)
        return FAIL(err, WYRM_ERR_BUSY, "%d requests are already waiting; try again later", s->queue_limit);
    TRY(number_job(s, job, err));
    job->scheduler = s;
    *queue_link(s, NULL) = job;
    s->info.queued++;
    pthread_cond_signal(&s->work);
    return WYRM_OK;
}

wyrm_status wyrm_scheduler_submit(wyrm_scheduler *scheduler, const wyrm_request *request, wyrm_job **job,
                                  wyrm_error *err) {
    *job = NULL;
    if (request->slot != -1)
        TRY(slot_check(scheduler, request->slot, err));
    TRY(job_create(engine_model(scheduler->engine), scheduler->context, request, job, err));
    pthread_mutex_lock(&scheduler->lock);
    const wyrm_status status = enqueue(scheduler, *job, err);
    pthread_mutex_unlock(&scheduler->lock);
    if (status != WYRM_OK) {
        job_destroy(*job);
        *job = NULL;
    }
    return status;
}

void wyrm_job_free(wyrm_job *job) {
    if (!job)
        return;
    wyrm_scheduler *s = job->scheduler;
    pthread_mutex_lock(&s->lock);
    wyrm_job **link = queue_link(s, job);
    if (*link) {
        *link = job->next_queued;
        s->info.queued--;
        job->ended = true;
    }
    job->cancelled = true;
    while (!job->ended)
        pthread_cond_wait(&job->changed, &s->lock);
    pthread_mutex_unlock(&s->lock);
    job_destroy(job);
}

static const wyrm_event *take_event(wyrm_job *job) {
    if (job->has_progress) {
        job->has_progress = false;
        job->plain = (wyrm_event){
            .kind = WYRM_EVENT_PROGRESS, .usage = job->progress, .text = "", .placement = job->placed.reason};
        return &job->plain;
    }
    if (job->events.first) {
        job->shown = job->events.first;
        job->events.first = job->shown->next;
        return &job->shown->event;
    }
    if (!job->ended)
        return NULL;
    job->plain = job_end_event(job);
    return &job->plain;
}

const wyrm_event *wyrm_job_next(wyrm_job *job, int timeout_ms) {
    free(job->shown);
    job->shown = NULL;
    pthread_mutex_t *lock = &job->scheduler->lock;
    const double deadline = clock_seconds() + timeout_ms * 1e-3;
    pthread_mutex_lock(lock);
    const wyrm_event *event;
    for (bool in_time = true; !(event = take_event(job)) && in_time;)
        in_time = timeout_ms < 0 ? pthread_cond_wait(&job->changed, lock) == 0
                                 : condition_wait_until(&job->changed, lock, deadline);
    pthread_mutex_unlock(lock);
    for (size_t i = 0; event && i < event->n_deltas; i++)
        if (event->deltas[i].kind == WYRM_DELTA_CONTENT)
            strbuf_append(&job->answer, event->deltas[i].text, event->deltas[i].length);
    return event;
}

wyrm_status wyrm_job_answer(wyrm_job *job, const char **answer, wyrm_error *err) {
    const wyrm_event *event = NULL;
    while (!event || event->kind != WYRM_EVENT_END)
        event = wyrm_job_next(job, -1);
    *answer = strbuf_view(&job->answer).ptr;
    if (event->error)
        return FAIL(err, event->error->status, "%s", event->error->message);
    return job->answer.failed ? FAIL_MEMORY(err) : WYRM_OK;
}

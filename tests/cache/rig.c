#include "engine/engine.h"
#include "engine/portable.h" /* first, since it has parameters called `model` */

#include "cache/rig.h"
#include "placement/simulated.h"

#include <math.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { QUICK = 1000 }; /* microseconds a row, at which every step is full */

wyrm_model *model;
const char *device_name;
wyrm_switch recovery;
wyrm_scheduler *scheduler;
atomic_int steps_allowed = FREE_RUNNING, microseconds_a_row = QUICK, rows_in_step, failing_allocation;
void (*before_step)(void);

static wyrm_engine *engine, *fresh;
static pthread_mutex_t fresh_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool waiting;
static wyrm_error err;

static bool allocation_fails(void) {
    return failing_allocation > 0 && atomic_fetch_sub(&failing_allocation, 1) == 1;
}

#define MAY_FAIL(name, parameters, arguments)                       \
    void *__real_##name parameters;                                 \
    void *__wrap_##name parameters;                                 \
    void *__wrap_##name parameters {                                \
        return allocation_fails() ? NULL : __real_##name arguments; \
    }
MAY_FAIL(malloc, (size_t size), (size))
MAY_FAIL(calloc, (size_t count, size_t size), (count, size))
MAY_FAIL(realloc, (void *old, size_t size), (old, size))

__typeof__(wyrm_engine_rest) __wrap_wyrm_engine_rest;
__typeof__(lane_run) __real_lane_run, __wrap_lane_run;
__typeof__(portable_export_rows) __real_portable_export_rows, __wrap_portable_export_rows;

/* A held scheduler rests, and so goes on admitting and cancelling. Once let go it rests once more, so that
 * its next step follows all that the test did meanwhile. */
bool __wrap_wyrm_engine_rest(wyrm_engine *e) {
    (void)e;
    if (steps_allowed == 0) {
        waiting = true;
        usleep(200);
        return true;
    }
    if (atomic_exchange(&waiting, false))
        return true;
    for (int left = steps_allowed;
         left > 0 && !atomic_compare_exchange_weak(&steps_allowed, &left, left - 1);)
        continue;
    if (before_step)
        before_step();
    return false;
}

/* Slow enough that a prompt is stored in several slices. */
wyrm_status __wrap_portable_export_rows(wyrm_engine *e, page_pool pool, int32_t page, int rows, void *packed,
                                        wyrm_error *error) {
    sim_clock_advance(0.002);
    return __real_portable_export_rows(e, pool, page, rows, packed, error);
}

wyrm_status __wrap_lane_run(lane *l, const step *whole, int n_tokens, step_result *result,
                            wyrm_error *error) {
    if (!fresh || l != &fresh->lanes[0]) {
        rows_in_step = whole->n_rows;
        sim_clock_advance(whole->n_rows * microseconds_a_row * 1e-6);
    }
    return __real_lane_run(l, whole, n_tokens, result, error);
}

void rig_run_steps(int count) {
    steps_allowed = count;
    while (steps_allowed != 0 || !waiting)
        usleep(200);
}

static wyrm_engine *open_engine(int sequences) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = device_name;
    options.context = CONTEXT;
    options.sequences = sequences;
    options.batch = BATCH;
    options.recovery = recovery;
    options.threads = options.threads_batch = 1;
    wyrm_engine *opened;
    ASSERT_OK(wyrm_engine_open(model, &options, &opened, &err));
    return opened;
}

void rig_open(int slots, int queue, wyrm_cache_options cache) {
    fresh = fresh ? fresh : open_engine(1);
    engine = open_engine(slots);
    ASSERT_OK(wyrm_scheduler_open(engine, &(wyrm_scheduler_options){queue, cache}, &scheduler, &err));
}

void rig_close(void) {
    steps_allowed = FREE_RUNNING;
    microseconds_a_row = QUICK;
    wyrm_scheduler_close(scheduler);
    wyrm_engine_close(engine);
    waiting = false;
    scheduler = NULL;
    engine = NULL;
}

wyrm_request request_for(const wyrm_token *tokens, int count, int max_tokens) {
    wyrm_request request = wyrm_request_defaults();
    request.tokens = tokens;
    request.n_tokens = (size_t)count;
    request.max_tokens = max_tokens;
    request.sampling.temperature = 0;
    request.sampling.ignore_eos = true;
    request.logprobs = 0;
    return request;
}

wyrm_job *submit(wyrm_request request) {
    wyrm_job *job;
    ASSERT_OK(wyrm_scheduler_submit(scheduler, &request, &job, &err));
    return job;
}

reply collect(wyrm_job *job) {
    reply r = {0};
    const wyrm_event *event;
    while ((event = wyrm_job_next(job, -1))->kind != WYRM_EVENT_END)
        if (event->kind == WYRM_EVENT_TOKEN && r.count < MAX_REPLY)
            r.tokens[r.count++] = event->token;
    r.usage = event->usage;
    r.finish = event->finish;
    r.status = event->error ? event->error->status : WYRM_OK;
    wyrm_job_free(job);
    return r;
}

bool agrees_with_fresh(const wyrm_token *prompt, int count, const reply *r) {
    /* Only the CPU promises the same bits however a prompt is cut into steps. */
    const float tolerance = strcmp(device_name, "cpu") == 0 ? 0 : 0.01f;
    pthread_mutex_lock(&fresh_lock);
    bool agrees = wyrm_sequence_rewind(fresh, 0, 0, NULL) == WYRM_OK;
    wyrm_input input = {0, prompt, count, 1};
    for (const wyrm_logprob *got = r->tokens; agrees && got < r->tokens + r->count; got++) {
        float expected = NAN;
        if (wyrm_eval(fresh, &input, 1, 0, NULL) == WYRM_OK)
            wyrm_scores_logprobs(wyrm_engine_scores(fresh, 0), got->token, &expected, NULL, 0);
        agrees = fabsf(expected - got->logprob) <= tolerance;
        input = (wyrm_input){0, &got->token, 1, 1};
    }
    pthread_mutex_unlock(&fresh_lock);
    return agrees;
}

void close_fresh(void) {
    wyrm_engine_close(fresh);
}

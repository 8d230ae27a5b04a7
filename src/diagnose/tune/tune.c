/* wyrm_tune: checks each device, finds its settings, races the devices, and stores the results together. */
#include "diagnose/tune/tuning.h"

#include "backend/backends.h"
#include "backend/check/check.h"
#include "base/log.h"
#include "base/util.h"
#include "diagnose/verify.h"
#include "engine/lane.h"
#include "engine/open.h"
#include "host/devices.h"
#include "host/speeds/key.h"
#include "host/speeds/ranking.h"
#include "model/model.h"
#include "platform/cores.h"

#include <stdarg.h>
#include <stdio.h>

enum { PROGRESS_PARTS = 1000 };
#define USUAL_SECONDS 120.0
#define KERNELS_SHARE 0.4 /* of the time that is left, at most */

/* The devices being tuned, with the CPU's two ways of holding the weights last. */
typedef struct entrants {
    bool automatic;
    sample sample;
    contender contenders[MAX_SPEEDS];
    json_t *items[MAX_SPEEDS]; /* for the report */
    int count;
} entrants;

double tuning_seconds_left(const tuning *t) {
    return MAX(0, t->start + t->seconds - clock_seconds());
}

static void show_progress(const tuning *t) {
    const double done = MAX(1 - tuning_seconds_left(t) / t->seconds, (double)t->stage / t->n_stages);
    if (t->options->on_progress)
        t->options->on_progress(t->options->user, MIN((int)(done * PROGRESS_PARTS), PROGRESS_PARTS - 1),
                                PROGRESS_PARTS, t->doing);
}

bool tuning_proceed(void *user) {
    tuning *t = user;
    show_progress(t);
    t->stopped = t->stopped || (t->options->should_stop && t->options->should_stop(t->options->user));
    return !t->stopped;
}

bool tuning_begin(tuning *t, const char *doing_format, ...) {
    va_list args;
    va_start(args, doing_format);
    vsnprintf(t->doing, sizeof t->doing, doing_format, args);
    va_end(args);
    return tuning_proceed(t);
}

static contender *enter(tuning *t, entrants *e, const backend *b, bool mapped) {
    e->items[e->count] = json_object();
    e->contenders[e->count] = (contender){
        .sample = &e->sample, .speed = {.backend = b, .mapped = mapped, .tuned = true}, .options = t->engine};
    return &e->contenders[e->count++];
}

/* Verifying takes a child process, so it comes before this one has opened any driver. */
static void enter_verified(tuning *t, entrants *e, const backend *b) {
    wyrm_error why = {0};
    snprintf(t->doing, sizeof t->doing, "verifying the %s", b->driver->title);
    show_progress(t);
    const wyrm_status status = verify_admit(b, t->model, &why);
    if (status == WYRM_OK)
        enter(t, e, b, false);
    else if (status != WYRM_ERR_UNSUPPORTED || !e->automatic)
        enter(t, e, b, false)->failure = why;
}

/* With several devices, the names are the GPU's, and tuning its kernels checks them. */
static void check_kernel_names(const entrants *e, contender *c) {
    if (e->contenders[0].speed.backend == e->contenders[e->count - 1].speed.backend)
        devices_check_kernel_names((const device *[]){c->device, NULL}, c->options.kernels, &c->failure);
}

static wyrm_status enter_devices(tuning *t, entrants *e, wyrm_error *err) {
    const tower *model = &t->model->text;
    const int first = first_offloaded_layer(model, &t->engine);
    backend_list wanted;
    TRY(backends_parse(t->engine.device, &wanted, err));
    e->automatic = !wanted.items[0];
    if (e->automatic)
        wanted = backends_automatic();
    for (const backend *const *b = wanted.items; *b; b++) {
        if (!backend_offloads(*b) && !(*b)->driver->threaded)
            return FAIL(err, WYRM_ERR_ARGUMENT, "%s has nothing to tune; use auto, cpu, gpu, opencl or npu",
                        (*b)->name);
        if (first <= model->n_layers && (*b)->driver->judge)
            enter_verified(t, e, *b);
    }
    exclusions left_out = {0};
    if (e->automatic)
        wanted = devices_for_auto(model, &t->engine, &left_out);
    exclusions_log(&left_out, NULL);
    for (const backend *const *b = wanted.items; *b; b++)
        if (first <= model->n_layers && backend_offloads(*b) && !(*b)->driver->judge)
            enter(t, e, *b, false);
    if (backends_include(&wanted, backend_fallback()) || first > 0) {
        enter(t, e, backend_fallback(), t->engine.no_repack);
        enter(t, e, backend_fallback(), !t->engine.no_repack);
    }
    return WYRM_OK;
}

/* A model that is too large for the GPU still gets its speed there, for use with -ngl. */
static void tune_shapes(tuning *t, contender *c) {
    wyrm_error why;
    if (!tunes_each_shape(c->speed.backend) || !tuning_begin(t, "checking the GPU") ||
        tune_kernels(t, c->speed.backend, KERNELS_SHARE * tuning_seconds_left(t), &why) == WYRM_OK)
        return;
    if (why.status == WYRM_ERR_MEMORY)
        LOG_WARNING("the GPU's kernels were not tuned: %s", why.message);
    else
        c->failure = why;
}

/* The CPU's second way of holding the weights takes the checks and settings of its first. */
static bool follows(const entrants *e, int index) {
    return index > 0 && e->contenders[index - 1].speed.backend == e->contenders[index].speed.backend;
}

static void prepare(tuning *t, entrants *e, int index) {
    contender *c = &e->contenders[index];
    const backend *b = c->speed.backend;
    if (follows(e, index)) {
        c->speed = c[-1].speed;
        c->speed.mapped = !c->speed.mapped;
        c->speed.batch = 0;
        c->failure = c[-1].failure;
    }
    if (contender_failed(c) || !tuning_begin(t, "loading on the %s", b->driver->title))
        return;
    contender_open(c, b->driver->threaded ? __builtin_popcountll(cores_allowed()) : 0, t->seconds / 1000);
    if (contender_failed(c))
        return;
    json_put(&e->items[index], "name", json_masked(c->device->name));
    check_kernel_names(e, c);
    wyrm_error why;
    if (!follows(e, index) && !tunes_each_shape(b) && tuning_begin(t, "checking the %s", b->driver->title) &&
        check_device(c->device, &(check_options){.filter = TUNING_CHECKS}, &why) != WYRM_OK)
        c->failure = why;
}

/* What must be done comes first, and then the CPU's searches, which have the most to gain. */
static void find_settings(tuning *t, entrants *e, int first, int end) {
    for (int i = first; i < end; i++)
        if (!follows(e, i))
            prepare(t, e, i);
    for (int i = end - 1; i >= first; i--, t->stage++)
        if (!follows(e, i) && !t->stopped && !contender_failed(&e->contenders[i]))
            json_put(&e->items[i], "trials", search_settings(t, &e->contenders[i]));
    if (follows(e, end - 1))
        prepare(t, e, end - 1);
}

/* The prompts' steps are of the size that will be run, if there is time for that. */
static void race_finally(tuning *t, contender *contenders, int count, double seconds) {
    for (contender *c = contenders; c < contenders + count; c++) {
        int rows = c->speed.batch ? c->speed.batch : c->sample->limits.rows;
        while (rows > c->many_rows && 12 * count * rows * c->row_seconds > seconds)
            rows /= 2;
        c->many_rows = MAX(rows, MIN(2 * c->few_rows, c->many_rows));
    }
    if (tuning_begin(t, "timing the devices"))
        race_contenders(contenders, count, &(pace){seconds, tuning_proceed, t});
}

static void measure(tuning *t, entrants *e) {
    t->n_stages = 2 * e->count;
    for (int i = 0; i < e->count; i++)
        tune_shapes(t, &e->contenders[i]);
    const int together = race_has_room(&e->sample, e->count) ? e->count : 1;
    for (int first = 0; first < e->count; first += together) {
        find_settings(t, e, first, first + together);
        race_finally(t, e->contenders + first, together,
                     MIN(FINAL_SHARE * t->seconds, tuning_seconds_left(t)) * together / e->count);
        for (int i = first; i < first + together; i++)
            contender_close(&e->contenders[i]);
    }
}

/* Tokens a second, at two depths. */
static json_t *describe_rates(const tuning *t, const device_speed *speed) {
    const forecast f = forecast_of(speed, &t->engine);
    json_t *rates = json_array();
    for (int depth = 0; depth <= 4096; depth += 4096) {
        const double pp512 = per_second(512, forecast_prompt(&f, (workload){depth, 512, 0}, 0));
        const double tg128 = per_second(128, forecast_reply(&f, (workload){depth, 0, 128}, 0));
        json_push(&rates, json_pack("{s:i, s:o, s:o}", "depth", depth, "pp512", json_finite(pp512), "tg128",
                                    json_finite(tg128)));
    }
    return rates;
}

static bool covers(const speed_table *table, const backend *b) {
    for (int i = 0; i < table->count; i++)
        if (table->speeds[i].backend == b)
            return true;
    return false;
}

/* What `auto` will choose. Unless `every_device` was tried, one without speeds leaves that open. */
static json_t *describe_auto(const tuning *t, bool every_device) {
    static const int prompts[] = {0, 64, 2048}; /* 0 for a chat or a server */
    json_t *choices = json_array();
    wyrm_engine_options options = t->engine;
    const backend_list usable = devices_for_auto(&t->model->text, &options, NULL);
    speed_table table = {0};
    speeds_find(t->model, &options, usable.items, false, &table);
    for (const backend *const *b = usable.items; *b && !every_device; b++)
        if (!covers(&table, *b))
            return choices;
    layout y;
    if (layout_for_options(&y, &t->model->text, &options, NULL) != WYRM_OK)
        return choices;
    for (size_t i = 0; i < COUNT_OF(prompts); i++) {
        line_up ranked[MAX_LINE_UPS];
        options.expected_prompt = prompts[i];
        options.expected_reply = USUAL_REPLY;
        if (rank_line_ups(&table, &y, &options, ranked) == 0)
            break;
        json_t *second = json_masked(ranked->second ? ranked->second->backend->name : NULL);
        json_push(&choices, json_pack("{s:i, s:s, s:o}", "prompt", prompts[i], "first",
                                      ranked->first->backend->name, "second", second));
    }
    return choices;
}

/* `device` and `name` at the top are of the one whose kernels it lists, or else the first. */
static json_t *build_report(const tuning *t, const entrants *e) {
    json_t *devices = json_array();
    int named = -1;
    for (int i = 0; i < e->count; i++) {
        json_push(&devices, json_incref(e->items[i]));
        if (!contender_failed(&e->contenders[i]) &&
            (named < 0 || tunes_each_shape(e->contenders[i].speed.backend)))
            named = i;
    }
    return json_pack("{s:O, s:o, s:O, s:O, s:o, s:f}", "kernels", t->kernels, "devices", devices, "device",
                     json_object_get(e->items[named], "device"), "name",
                     json_object_get(e->items[named], "name"), "auto", describe_auto(t, e->automatic),
                     "seconds", clock_seconds() - t->start);
}

static wyrm_status store_results(tuning *t, entrants *e, wyrm_error *err) {
    if (t->stopped)
        return FAIL(err, WYRM_ERR_CANCELLED, "interrupted; no speeds were stored");
    speed_record records[MAX_SPEEDS];
    const wyrm_error *fatal = NULL;
    int count = 0;
    for (int i = 0; i < e->count; i++) {
        const contender *c = &e->contenders[i];
        const backend *b = c->speed.backend;
        speed_record *record = &records[count];
        *record = record_begin(t->model, &t->engine, b, c->speed.mapped);
        record->speed = c->speed;
        record->failure = c->failure;
        e->items[i] = json_merge(e->items[i], record_describe(record));
        if (!contender_failed(c))
            json_put(&e->items[i], "rates", describe_rates(t, &c->speed));
        else if (!fatal &&
                 (!e->automatic || b == backend_fallback() || c->failure.status == WYRM_ERR_ARGUMENT))
            fatal = &c->failure;
        /* Only a fault is held against a device, and never against the CPU. */
        const wyrm_status status = c->failure.status;
        count += status == WYRM_OK ||
                 (b != backend_fallback() && (status == WYRM_ERR_DEVICE || status == WYRM_ERR_UNSUPPORTED));
    }
    if (count > 0)
        TRY(records_store(records, count, err));
    return fatal ? FAIL(err, fatal->status, "%s", fatal->message) : WYRM_OK;
}

static wyrm_status tune(tuning *t, entrants *e, char **json, wyrm_error *err) {
    TRY(engine_check_options(&t->engine, err));
    TRY(records_check_writable(err));
    TRY(sample_build(&e->sample, &t->model->text, &t->engine, sample_usual_bytes(), err));
    TRY(enter_devices(t, e, err));
    measure(t, e);
    TRY(store_results(t, e, err));
    return json_finish(build_report(t, e), json, err);
}

wyrm_status wyrm_tune(const wyrm_model *model, const wyrm_tune_options *options, char **json,
                      wyrm_error *err) {
    static const wyrm_tune_options defaults;
    *json = NULL;
    options = options ? options : &defaults;
    tuning t = {.model = model,
                .options = options,
                .engine = options->engine ? *options->engine : wyrm_engine_defaults(),
                .start = clock_seconds(),
                .seconds = options->seconds > 0 ? options->seconds : USUAL_SECONDS,
                .n_stages = 1,
                .kernels = json_array()};
    t.engine.profile = false;
    entrants e = {0};
    const wyrm_status status = tune(&t, &e, json, err);
    sample_free(&e.sample);
    for (int i = 0; i < e.count; i++)
        json_decref(e.items[i]);
    json_decref(t.kernels);
    return status;
}

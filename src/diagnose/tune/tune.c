/* wyrm_tune: checks each device, finds its settings, races the devices, and stores the results together. */
#include "diagnose/tune/tuning.h"

#include "backend/backends.h"
#include "backend/check/check.h"
#include "base/log.h"
#include "base/util.h"
#include "diagnose/verify.h"
#include "engine/lane.h"
#include "engine/sequence.h"
#include "host/devices.h"
#include "host/speeds/forecast.h"
#include "host/speeds/records.h"
#include "model/model.h"
#include "platform/cores.h"

#include <stdarg.h>
#include <stdio.h>

enum { PROGRESS_PARTS = 1000 };
#define USUAL_SECONDS 120.0
#define KERNELS_SHARE 0.4 /* of the time that is left, at most */

/* The devices being tuned, with the CPU's two ways of holding the weights last. */
typedef struct device_set {
    bool automatic;
    sample sample;
    timed_device devices[MAX_SPEEDS];
    json_t *items[MAX_SPEEDS]; /* for the report */
    int count;
} device_set;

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

static timed_device *add_device(tuning *t, device_set *set, const backend *b, bool mapped) {
    set->items[set->count] = json_object();
    set->devices[set->count] = (timed_device){.sample = &set->sample,
                                              .speed = {.backend = b, .mapped = mapped, .tuned = true},
                                              .options = t->engine};
    return &set->devices[set->count++];
}

/* Verifying takes a child process, so it comes before this one has opened any driver. */
static void add_verified(tuning *t, device_set *set, const backend *b) {
    wyrm_error why = {0};
    snprintf(t->doing, sizeof t->doing, "verifying the %s", b->driver->title);
    show_progress(t);
    const wyrm_status status = verify_admit(b, t->model, &why);
    if (status == WYRM_OK)
        add_device(t, set, b, false);
    else if (status != WYRM_ERR_UNSUPPORTED || !set->automatic)
        add_device(t, set, b, false)->failure = why;
}

/* With several devices, the names are the GPU's, and tuning its kernels checks them. */
static void check_kernel_names(const device_set *set, timed_device *d) {
    if (set->devices[0].speed.backend == set->devices[set->count - 1].speed.backend)
        devices_check_kernel_names((const device *[]){d->device, NULL}, d->options.kernels, &d->failure);
}

static wyrm_status add_devices(tuning *t, device_set *set, wyrm_error *err) {
    const tower *model = &t->model->text;
    const int first = first_offloaded_layer(model, &t->engine);
    backend_list wanted;
    TRY(backends_parse(t->engine.device, &wanted, err));
    set->automatic = !wanted.items[0];
    if (set->automatic)
        wanted = backends_automatic();
    for (const backend *const *b = wanted.items; *b; b++) {
        if (!backend_offloads(*b) && !(*b)->driver->threaded)
            return FAIL(err, WYRM_ERR_ARGUMENT, "%s has nothing to tune; use auto, cpu, gpu, opencl or npu",
                        (*b)->name);
        if (first <= model->n_layers && (*b)->driver->judge)
            add_verified(t, set, *b);
    }
    exclusions left_out = {0};
    if (set->automatic)
        wanted = devices_for_auto(model, &t->engine, &left_out);
    exclusions_log(&left_out, NULL);
    for (const backend *const *b = wanted.items; *b; b++)
        if (first <= model->n_layers && backend_offloads(*b) && !(*b)->driver->judge)
            add_device(t, set, *b, false);
    if (backends_include(&wanted, backend_fallback()) || first > 0) {
        add_device(t, set, backend_fallback(), t->engine.no_repack);
        add_device(t, set, backend_fallback(), !t->engine.no_repack);
    }
    return WYRM_OK;
}

/* A model that is too large for the GPU still gets its speed there, for use with -ngl. */
static void tune_shapes(tuning *t, timed_device *d) {
    wyrm_error why;
    if (!d->speed.backend->driver->tunes_each_shape || !tuning_begin(t, "checking the GPU") ||
        tune_kernels(t, d->speed.backend, KERNELS_SHARE * tuning_seconds_left(t), &why) == WYRM_OK)
        return;
    if (why.status == WYRM_ERR_MEMORY)
        LOG_WARNING("the GPU's kernels were not tuned: %s", why.message);
    else
        d->failure = why;
}

/* The CPU's second way of holding the weights takes the checks and settings of its first. */
static bool follows(const device_set *set, int index) {
    return index > 0 && set->devices[index - 1].speed.backend == set->devices[index].speed.backend;
}

static void prepare(tuning *t, device_set *set, int index) {
    timed_device *d = &set->devices[index];
    const backend *b = d->speed.backend;
    if (follows(set, index)) {
        d->speed = d[-1].speed;
        d->speed.mapped = !d->speed.mapped;
        d->speed.batch = 0;
        d->failure = d[-1].failure;
    }
    if (has_failed(d) || !tuning_begin(t, "loading on the %s", b->driver->title))
        return;
    timed_device_open(d, b->driver->threaded ? __builtin_popcountll(cores_allowed()) : 0, t->seconds / 1000);
    if (has_failed(d))
        return;
    json_put(&set->items[index], "name", json_masked(d->device->name));
    check_kernel_names(set, d);
    wyrm_error why;
    if (!follows(set, index) && !b->driver->tunes_each_shape &&
        tuning_begin(t, "checking the %s", b->driver->title) &&
        check_device(d->device, &(check_options){.filter = TUNING_CHECKS}, &why) != WYRM_OK)
        d->failure = why;
}

/* What must be done comes first, and then the CPU's searches, which have the most to gain. */
static void find_settings(tuning *t, device_set *set, int first, int end) {
    for (int i = first; i < end; i++)
        if (!follows(set, i))
            prepare(t, set, i);
    for (int i = end - 1; i >= first; i--, t->stage++)
        if (!follows(set, i) && !t->stopped && !has_failed(&set->devices[i]))
            json_put(&set->items[i], "trials", search_settings(t, &set->devices[i]));
    if (follows(set, end - 1))
        prepare(t, set, end - 1);
}

/* The prompts' steps are of the size that will be run, if there is time for that. */
static void time_finally(tuning *t, timed_device *devices, int count, double seconds) {
    for (timed_device *d = devices; d < devices + count; d++) {
        int rows = d->speed.batch ? d->speed.batch : d->sample->limits.rows;
        while (rows > d->many_rows && 12 * count * rows * d->row_seconds > seconds)
            rows /= 2;
        d->many_rows = MAX(rows, MIN(2 * d->few_rows, d->many_rows));
    }
    if (tuning_begin(t, "timing the devices"))
        time_devices(devices, count, &(time_limit){seconds, tuning_proceed, t});
}

static void measure(tuning *t, device_set *set) {
    t->n_stages = 2 * set->count;
    for (int i = 0; i < set->count; i++)
        tune_shapes(t, &set->devices[i]);
    const int together = sample_fits(&set->sample, set->count) ? set->count : 1;
    for (int first = 0; first < set->count; first += together) {
        find_settings(t, set, first, first + together);
        time_finally(t, set->devices + first, together,
                     MIN(FINAL_SHARE * t->seconds, tuning_seconds_left(t)) * together / set->count);
        for (int i = first; i < first + together; i++)
            timed_device_close(&set->devices[i]);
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
        device_choice ranked[MAX_DEVICE_CHOICES];
        options.expected_prompt = prompts[i];
        options.expected_reply = USUAL_REPLY;
        if (rank_device_choices(&table, &y, &options, ranked) == 0)
            break;
        json_t *second = json_masked(ranked->second ? ranked->second->backend->name : NULL);
        json_push(&choices, json_pack("{s:i, s:s, s:o}", "prompt", prompts[i], "first",
                                      ranked->first->backend->name, "second", second));
    }
    return choices;
}

/* `device` and `name` at the top are of the one whose kernels it lists, or else the first. */
static json_t *build_report(const tuning *t, const device_set *set) {
    json_t *devices = json_array();
    int named = -1;
    for (int i = 0; i < set->count; i++) {
        json_push(&devices, json_incref(set->items[i]));
        if (!has_failed(&set->devices[i]) &&
            (named < 0 || set->devices[i].speed.backend->driver->tunes_each_shape))
            named = i;
    }
    return json_pack("{s:O, s:o, s:O, s:O, s:o, s:f}", "kernels", t->kernels, "devices", devices, "device",
                     json_object_get(set->items[named], "device"), "name",
                     json_object_get(set->items[named], "name"), "auto", describe_auto(t, set->automatic),
                     "seconds", clock_seconds() - t->start);
}

static wyrm_status store_results(tuning *t, device_set *set, wyrm_error *err) {
    if (t->stopped)
        return FAIL(err, WYRM_ERR_CANCELLED, "interrupted; no speeds were stored");
    speed_record records[MAX_SPEEDS];
    const wyrm_error *fatal = NULL;
    int count = 0;
    for (int i = 0; i < set->count; i++) {
        const timed_device *d = &set->devices[i];
        const backend *b = d->speed.backend;
        speed_record *record = &records[count];
        *record = record_begin(t->model, &t->engine, b, d->speed.mapped);
        record->speed = d->speed;
        record->failure = d->failure;
        set->items[i] = json_merge(set->items[i], record_describe(record));
        if (!has_failed(d))
            json_put(&set->items[i], "rates", describe_rates(t, &d->speed));
        else if (!fatal &&
                 (!set->automatic || b == backend_fallback() || d->failure.status == WYRM_ERR_ARGUMENT))
            fatal = &d->failure;
        /* Only a fault is held against a device, and never against the CPU. */
        const wyrm_status status = d->failure.status;
        count += status == WYRM_OK ||
                 (b != backend_fallback() && (status == WYRM_ERR_DEVICE || status == WYRM_ERR_UNSUPPORTED));
    }
    if (count > 0)
        TRY(records_store(records, count, err));
    return fatal ? FAIL(err, fatal->status, "%s", fatal->message) : WYRM_OK;
}

static wyrm_status tune(tuning *t, device_set *set, char **json, wyrm_error *err) {
    TRY(wyrm_model_check_task(t->model, WYRM_TASK_GENERATE, err));
    TRY(engine_check_options(&t->engine, err));
    TRY(records_check_writable(err));
    TRY(sample_build(&set->sample, &t->model->text, &t->engine, sample_usual_bytes(), err));
    TRY(add_devices(t, set, err));
    measure(t, set);
    TRY(store_results(t, set, err));
    return json_finish(build_report(t, set), json, err);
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
    device_set set = {0};
    const wyrm_status status = tune(&t, &set, json, err);
    sample_free(&set.sample);
    for (int i = 0; i < set.count; i++)
        json_decref(set.items[i]);
    json_decref(t.kernels);
    return status;
}

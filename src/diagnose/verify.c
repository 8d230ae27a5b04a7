#include "diagnose/verify.h"

#include "backend/backends.h"
#include "backend/check/check.h"
#include "backend/standing.h"
#include "base/log.h"
#include "base/util.h"
#include "model/model.h"
#include "platform/android.h"
#include "platform/child.h"
#include "wyrm/verify.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* One check may have to wait for a slow compiler, so it gets this many times a first contact's limit. */
enum { REPORT_FORMAT = 1, PATIENCE = 20 };

typedef struct verification {
    const wyrm_verify_options *options;
    const wyrm_model *model; /* or NULL */
    json_t *devices, *skipped;
    const backend *backend; /* the one being checked, */
    json_t *result;         /* and what its child has sent so far */
    wyrm_error first_failure;
} verification;

wyrm_status verify_send(const char *kind, json_t *value, wyrm_error *err) {
    char *json;
    TRY(json_finish(value, &json, err));
    child_send("%s%s", kind, json);
    free(json);
    return WYRM_OK;
}

typedef struct kernel_tally {
    const device *device;
    uint64_t wrong; /* a bit for each variant, if the back end keeps verdicts on them */
    int passed, failed;
    uint64_t launches;
} kernel_tally;

/* At once, since the next case may end the process. */
static void note_wrong_variant(kernel_tally *tally, const char *name) {
    const backend *b = tally->device->backend;
    for (int i = 0; b->driver->judge_variant && b->variant(tally->device, i); i++)
        if (strcmp(b->variant(tally->device, i), name) == 0) {
            tally->wrong |= 1ULL << i;
            b->driver->judge_variant(name, false);
        }
}

static void clear_sound_variants(const kernel_tally *tally) {
    const backend *b = tally->device->backend;
    for (int i = 0; b->driver->judge_variant && b->variant(tally->device, i); i++)
        if (!(tally->wrong >> i & 1))
            b->driver->judge_variant(b->variant(tally->device, i), true);
}

static void send_outcome(void *user, const check_outcome *outcome) {
    kernel_tally *tally = user;
    const char *variant = outcome->variant ? outcome->variant : "default";
    if (outcome->skipped) {
        child_send(VERIFY_NOTE "%s [%s] skipped: %s", outcome->name, variant, outcome->skipped);
        return;
    }
    if (outcome->wrong)
        note_wrong_variant(tally, variant);
    tally->passed += !outcome->failure;
    tally->failed += outcome->failure != NULL;
    tally->launches += outcome->launches;
    if (outcome->failure)
        child_send(VERIFY_NOTE "%s [%s] FAILED: %s", outcome->name, variant, outcome->failure);
    else
        child_send(VERIFY_NOTE "%s [%s] passed, %.2f of its tolerance", outcome->name, variant,
                   outcome->error);
    verify_send(VERIFY_CHECK,
                json_pack("{s:s, s:s, s:o, s:I, s:o}", "case", outcome->name, "variant", variant, "deviation",
                          json_finite(outcome->error), "launches", (json_int_t)outcome->launches, "error",
                          json_masked(outcome->failure)),
                NULL);
}

static wyrm_status verify_kernels(const backend *b, const char *cases, wyrm_error *err) {
    const wyrm_engine_options options = wyrm_engine_defaults();
    device *dev;
    TRY(b->open(&options, &dev, err));
    TRY(verify_send(VERIFY_FIELDS, json_pack("{s:o}", "name", json_masked(dev->name)), err));
    kernel_tally tally = {.device = dev};
    const check_options checks = {
        .filter = cases, .every_variant = true, .real_shapes = true, .report = send_outcome, .user = &tally};
    const wyrm_status status = check_device(dev, &checks, err);
    if (!cases && (status == WYRM_OK || status == WYRM_ERR_DEVICE))
        clear_sound_variants(&tally);
    b->close(dev);
    json_t *totals = json_pack("{s:i, s:i, s:I}", "passed", tally.passed, "failed", tally.failed, "launches",
                               (json_int_t)tally.launches);
    TRY(verify_send(VERIFY_FIELDS, totals, err));
    return status;
}

static void send_log(void *user, wyrm_log_level level, const char *line) {
    (void)user;
    child_send("%s%s", level == WYRM_LOG_WARNING ? VERIFY_WARNING : VERIFY_NOTE, line);
}

static void verify_in_child(void *user) {
    const verification *v = user;
    wyrm_set_log(send_log, NULL);
    standing_begin_verifying();
    wyrm_error err;
    const wyrm_status status = v->model ? verify_model(v->backend, v->model, v->options->gpu_layers, &err)
                                        : verify_kernels(v->backend, v->options->cases, &err);
    json_t *error = json_masked(status == WYRM_OK ? NULL : err.message);
    verify_send(VERIFY_FIELDS, json_pack("{s:b, s:o}", "ok", status == WYRM_OK, "error", error), NULL);
}

static void tell(void *user, const char *text) {
    const verification *v = user;
    wyrm_error line;
    error_set(&line, WYRM_OK, "%s: %s", v->backend->name, text);
    if (v->options->on_line)
        v->options->on_line(v->options->user, line.message);
}

/* Or NULL, which fails the report. */
static json_t *value_of(const char *text) {
    json_t *value;
    json_decode(str_of(text), 0, &value, NULL, NULL);
    return value;
}

static void receive_result(void *user, char *line, bool sent) {
    verification *v = user;
    if (sent && *line == *VERIFY_FIELDS) {
        v->result = json_merge(v->result, value_of(line + 1));
    } else if (sent && *line == *VERIFY_CHECK) {
        json_t *checks = json_incref(json_object_get(v->result, "checks"));
        json_push(&checks, value_of(line + 1));
        json_put(&v->result, "checks", checks);
    } else {
        if (sent && *line == *VERIFY_WARNING)
            LOG_WARNING("%s", line + 1);
        tell(v, line + sent);
    }
}

static bool verify_device(verification *v, const backend *b) {
    v->backend = b;
    json_decref(v->result);
    v->result = json_pack("{s:s, s:n, s:b}", "device", b->name, "name", "ok", false);
    if (!v->model)
        json_put(&v->result, "checks", json_array());
    const double start = clock_seconds();
    const child_job job = {verify_in_child, receive_result, v, PATIENCE * child_driver_seconds()};
    wyrm_error err;
    if (child_run(&job, &err) != CHILD_FINISHED) {
        char text[sizeof err.message + 64];
        snprintf(text, sizeof text, "the check %s; please report it with the log", err.message);
        json_put(&v->result, "error", json_masked(text));
    }
    json_put(&v->result, "seconds", json_finite(clock_seconds() - start));
    json_push(&v->devices, json_incref(v->result));
    const bool ok = json_is_true(json_object_get(v->result, "ok"));
    const char *error = json_string_value(json_object_get(v->result, "error"));
    tell(v, ok ? "passed" : error ? error : "failed");
    if (!ok && v->first_failure.status == WYRM_OK)
        error_set(&v->first_failure, WYRM_ERR_DEVICE, "%s is not verified: %s", b->name,
                  error ? error : "out of memory");
    return ok;
}

static void skip_device(verification *v, const backend *b, const wyrm_error *why) {
    json_push(&v->skipped, json_pack("{s:s, s:o}", "device", b->name, "reason", json_masked(why->message)));
}

/* For a device that "auto" takes only once it is verified. Some cases alone neither earn nor renew that, but
 * can lose it. Firmware that will not open the device is no failure unless it was asked for. */
static void verify_and_judge(verification *v, const backend *b, bool asked_for) {
    wyrm_error why;
    const bool declined = v->model && backend_check_model(b, &v->model->text, &why) != WYRM_OK;
    const bool whole = !v->options->cases && !declined;
    v->backend = b;
    if ((declined && !asked_for) || (!b->driver->self_test(whole, tell, v, &why) && !asked_for)) {
        skip_device(v, b, &why);
        return;
    }
    const bool ok = verify_device(v, b);
    if (whole || (!ok && json_array_size(json_object_get(v->result, "checks")) > 0))
        b->driver->judge(ok);
}

wyrm_status verify_admit(const backend *b, const wyrm_model *model, wyrm_error *err) {
    wyrm_error why;
    const standing s = standing_of(b, &why);
    if (s == STANDING_ABSENT)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "%s", why.message);
    TRY(backend_check_model(b, &model->text, err));
    if (s == STANDING_GOOD)
        return WYRM_OK;
    verification v = {.model = model, .options = &(wyrm_verify_options){0}};
    verify_and_judge(&v, b, true);
    json_decref(v.result);
    const wyrm_status status = v.first_failure.status;
    return status == WYRM_OK ? WYRM_OK : FAIL(err, status, "%s", v.first_failure.message);
}

/* The fallback first. Off a phone, nobody misses a device that has to be verified. */
static void verify_every_device(verification *v) {
    const backend_list all = backends_automatic();
    for (int i = MAX_DEVICES; i-- > 0;) {
        const backend *b = all.items[i];
        wyrm_error why;
        if (standing_of(b, &why) <= STANDING_UNREACHABLE) {
            if (android_present() || !b->driver->judge)
                skip_device(v, b, &why);
        } else if (b->driver->judge) {
            verify_and_judge(v, b, false);
        } else if (b != backend_fallback() || !v->options->skip_cpu) {
            verify_device(v, b);
        }
    }
}

/* The worst of a figure over the devices, or null if one of them has none. */
static json_t *worst_of(const verification *v, const char *key, double (*worse)(double, double)) {
    double worst = NAN;
    for (size_t i = 0; i < json_array_size(v->devices); i++) {
        const json_t *figure = json_object_get(json_array_get(v->devices, i), key);
        worst = figure && json_is_number(figure) ? worse(worst, json_number_value(figure)) : NAN;
        if (isnan(worst))
            break;
    }
    return json_finite(worst);
}

wyrm_status wyrm_verify(const wyrm_verify_options *options, char **json, wyrm_error *err) {
    const char *device_name = options->device, *model = options->model;
    *json = NULL;
    if (model && options->cases)
        return FAIL(err, WYRM_ERR_ARGUMENT, "cases are checked only without a model; leave one of them out");
    const bool every = !device_name || strcmp(device_name, "auto") == 0;
    const backend *chosen = every ? NULL : backend_by_name(device_name);
    if (!every && !chosen)
        return FAIL(err, WYRM_ERR_DEVICE,
                    "this build cannot verify '%.100s'; choose cpu, gpu, opencl, npu or ref", device_name);
    wyrm_model *opened = NULL;
    if (model)
        TRY(wyrm_model_open(model, &opened, err));
    if (opened && wyrm_model_check_task(opened, WYRM_TASK_GENERATE, err) != WYRM_OK) {
        wyrm_model_close(opened);
        return WYRM_ERR_UNSUPPORTED;
    }
    verification v = {.model = opened, .options = options, .devices = json_array(), .skipped = json_array()};
    if (every)
        verify_every_device(&v);
    else if (chosen->driver->judge)
        verify_and_judge(&v, chosen, true);
    else
        verify_device(&v, chosen);
    json_t *report = json_pack("{s:i, s:s, s:o, s:o, s:O, s:o}", "format", REPORT_FORMAT, "version",
                               wyrm_version(), "model", json_masked(model), "case",
                               json_masked(options->cases), "devices", v.devices, "skipped", v.skipped);
    if (opened) {
        json_put(&report, "mean_kl", worst_of(&v, "mean_kl", fmax));
        json_put(&report, "top1_agreement", worst_of(&v, "top1_agreement", fmin));
        wyrm_model_close(opened);
    }
    json_decref(v.devices);
    json_decref(v.result);
    const wyrm_status status = v.first_failure.status;
    json_put(&report, "ok", json_boolean(status == WYRM_OK));
    json_put(&report, "error", json_masked(v.first_failure.message));
    TRY(json_finish(report, json, err));
    return status == WYRM_OK ? WYRM_OK : FAIL(err, status, "%s", v.first_failure.message);
}

/* A device earns its place in a comparison by passing `wyrm verify` with the model. */
#include "base/json.h"
#include "base/json_values.h"
#include "base/log.h"
#include "cli/bench/bench.h"
#include "cli/options.h"
#include "cli/terminal.h"

#include <stdlib.h>

typedef struct checker {
    const char *model;
    int gpu_layers;
    json_t *checks;
    progress bar;
} checker;

static void show_line(void *user, const char *line) {
    LOG_DEBUG("%s", line);
    progress_update(&((checker *)user)->bar, 0, 0, line);
}

static wyrm_status add_check(json_t *checks, const char *model, const char *device, str name, bool found,
                             const char *error, wyrm_error *err) {
    json_t *check =
        json_pack("{s:o, s:o, s:o, s:b, s:b, s:o}", "model", json_text(str_of(model)), "device",
                  json_text(str_of(device)), "name", name.len ? json_text(name) : json_null(), "found", found,
                  "ok", !error, "error", error ? json_text(str_of(error)) : json_null());
    return json_array_append_new(checks, check) == 0 ? WYRM_OK : FAIL_MEMORY(err);
}

static wyrm_status note_verdict(checker *c, const char *device, str name, bool found, const char *error,
                                wyrm_error *err) {
    if (error)
        terminal_note("skipping %s%s: %s", device, found ? ", which failed verification" : "", error);
    return add_check(c->checks, c->model, device, name, found, error, err);
}

/* A device that is only `hoped_for` counts as absent if it never opens. */
static wyrm_status take_report(checker *c, const json_t *report, bool hoped_for, wyrm_error *err) {
    size_t i;
    json_t *item;
    json_array_foreach(json_object_get(report, "devices"), i, item) {
        const str name = json_member_str(item, "name");
        const bool ok = json_is_true(json_object_get(item, "ok"));
        TRY(note_verdict(c, json_member_str(item, "device").ptr, name, !hoped_for || name.len > 0,
                         ok ? NULL : json_member_str(item, "error").ptr, err));
    }
    json_array_foreach(json_object_get(report, "skipped"), i, item) TRY(note_verdict(
        c, json_member_str(item, "device").ptr, str_of(""), false, json_member_str(item, "reason").ptr, err));
    return WYRM_OK;
}

/* With a large model, the reference that the CPU is compared with would take minutes, so the CPU gets whole
 * layers of small ones. Each other device that agrees with it confirms it on the model. */
static wyrm_status verify(checker *c, const char *device, bool hoped_for, wyrm_error *err) {
    const bool is_cpu = strcmp(device, "cpu") == 0;
    const wyrm_verify_options options = {.device = device,
                                         .model = is_cpu ? NULL : c->model,
                                         .cases = is_cpu ? "layer" : NULL,
                                         .on_line = show_line,
                                         .user = c,
                                         .gpu_layers = c->gpu_layers,
                                         .skip_cpu = true};
    char *json;
    wyrm_status status = wyrm_verify(&options, &json, err);
    progress_finish(&c->bar);
    if (!json)
        return status;
    json_t *report;
    status = json_decode(str_of(json), JSON_ALLOW_NUL, &report, NULL, err);
    free(json);
    TRY(status);
    status = report ? take_report(c, report, hoped_for, err) : FAIL_MEMORY(err);
    json_decref(report);
    return status;
}

static json_t *find_check(const json_t *checks, const char *model, str device) {
    json_t *spelling = json_text(str_of(model));
    json_t *found = NULL;
    for (size_t i = 0; !found && i < json_array_size(checks); i++) {
        json_t *check = json_array_get(checks, i);
        if (json_equal(json_object_get(check, "model"), spelling) &&
            str_equal(json_member_str(check, "device"), device))
            found = check;
    }
    json_decref(spelling);
    return found;
}

bool bench_was_checked(const json_t *checks, const char *model, const char *device) {
    return find_check(checks, model, str_of(device)) != NULL;
}

static wyrm_status verify_all(checker *c, wyrm_error *err) {
    TRY(verify(c, "cpu", false, err));
    TRY(verify(c, "auto", false, err));
    const bool has_gpu =
        json_is_true(json_object_get(find_check(c->checks, c->model, str_of("gpu")), "found"));
    return has_gpu ? WYRM_OK : verify(c, "opencl", true, err); /* it would be the GPU again */
}

/* Takes the next half of A:B, under its usual name; NULL after the last. */
static const char *next_half(const char **rest) {
    const char *id = "auto";
    char name[32];
    if (!**rest)
        return NULL;
    const size_t len = strcspn(*rest, ":");
    snprintf(name, sizeof name, "%.*s", (int)len, *rest);
    *rest += len + ((*rest)[len] == ':');
    parse_device(name, (void *)&id, NULL);
    return id;
}

wyrm_status bench_check_devices(const char *model, const char *device, int gpu_layers, json_t *checks,
                                wyrm_error *err) {
    checker c = {model, gpu_layers, checks, {.label = "verifying"}};
    if (!device)
        return verify_all(&c, err);
    for (const char *id; (id = next_half(&device));) {
        json_t *check = find_check(checks, model, str_of(id));
        if (!check && strcmp(id, "auto") != 0 && strcmp(id, "ref") != 0)
            TRY(verify(&c, id, false, err));
        else if (check) /* it was asked for, so its absence is a failure */
            json_object_set_new(check, "found", json_true());
    }
    return WYRM_OK;
}

const json_t *bench_failed_check(const json_t *checks, const char *model, const char *device) {
    for (const char *id; (id = next_half(&device));) {
        const json_t *check = find_check(checks, model, str_of(id));
        if (json_is_false(json_object_get(check, "ok")))
            return check;
    }
    return NULL;
}

wyrm_status bench_judge_checks(const json_t *checks, wyrm_error *err) {
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        if (json_is_true(json_object_get(check, "found")) && json_is_false(json_object_get(check, "ok")))
            return FAIL(err, WYRM_ERR_DEVICE, "%s was not measured: %s", json_member_str(check, "device").ptr,
                        json_member_str(check, "error").ptr);
    }
    return WYRM_OK;
}

wyrm_status bench_note_failure(json_t *checks, const char *model, const char *device, const char *error,
                               wyrm_error *err) {
    terminal_note("skipping %s: %s", device, error);
    return add_check(checks, model, device, str_of(""), true, error, err);
}

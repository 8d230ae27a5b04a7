/* wyrm verify: runs the library's checks, shows the result and keeps the log and the JSON. */
#include "base/file.h"
#include "base/json_values.h"
#include "base/log.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/logs.h"
#include "cli/terminal.h"

#include <stdlib.h>

typedef struct verify_args {
    model_args model;
    const char *device, *cases;
    bool json;
} verify_args;

typedef struct transcript {
    strbuf log;
    progress bar;
} transcript;

static void log_and_show(void *user, const char *line) {
    transcript *t = user;
    strbuf_printf(&t->log, "%s\n", line);
    LOG_INFO("%s", line);
    progress_update(&t->bar, 0, 0, line);
}

static void print_model_figures(json_t *result) {
    int layers, model_layers, positions, generated;
    json_int_t bytes, launches;
    double kl, agreement;
    const char *baseline;
    json_t *text;
    if (json_unpack(result, "{s:i, s:i, s:I, s:I, s:i, s:s, s:F, s:F, s:i, s:o}", "layers", &layers,
                    "model_layers", &model_layers, "bytes", &bytes, "launches", &launches, "positions",
                    &positions, "baseline", &baseline, "mean_kl", &kl, "top1_agreement", &agreement,
                    "generated_tokens", &generated, "text", &text) != 0)
        return;
    print_wrapped(4, "  %d of %d layers and %.1f MiB of weights on the device\n", layers, model_layers,
                  (double)bytes / MIB);
    print_wrapped(4, "  %lld kernels executed, all logits finite\n", (long long)launches);
    print_wrapped(4, "  against %s at %d positions: same top token %.1f%%, mean KL %.2g\n", baseline,
                  positions, 100 * agreement, kl);
    print_wrapped(4, "  %d generated tokens: %s\n", generated, json_str(text).ptr);
}

static void print_kernel_figures(json_t *result) {
    enum { MOST_SHOWN = 10 };
    int passed, failed, shown = 0;
    json_int_t launches;
    if (json_unpack(result, "{s:i, s:i, s:I}", "passed", &passed, "failed", &failed, "launches", &launches) ==
        0)
        print_wrapped(4, "  %d of %d checks match the reference; %lld kernels executed\n", passed,
                      passed + failed, (long long)launches);
    size_t i;
    json_t *check;
    json_array_foreach(json_object_get(result, "checks"), i, check) {
        const char *name, *variant, *error;
        if (json_unpack(check, "{s:s, s:s, s:s}", "case", &name, "variant", &variant, "error", &error) == 0 &&
            shown++ < MOST_SHOWN)
            print_wrapped(4, "  %s [%s]: %s\n", name, variant, error);
    }
    if (shown > MOST_SHOWN)
        print_wrapped(4, "  and %d more, which are in the log\n", shown - MOST_SHOWN);
}

static void print_report(const json_t *report) {
    size_t i;
    json_t *item;
    json_array_foreach(json_object_get(report, "devices"), i, item) {
        const char *name = json_string_value(json_object_get(item, "name"));
        if (!name) /* it never opened, and the error says why */
            continue;
        print_wrapped(2, "%s (%s): %s in %.1f s\n", json_member_str(item, "device").ptr, name,
                      json_is_true(json_object_get(item, "ok")) ? "passed" : "FAILED",
                      json_number_value(json_object_get(item, "seconds")));
        print_kernel_figures(item);
        print_model_figures(item);
    }
    json_array_foreach(json_object_get(report, "skipped"), i, item) print_wrapped(
        2, "%s: not checked: %s\n", json_member_str(item, "device").ptr, json_member_str(item, "reason").ptr);
}

/* Leaves the files' path, without an extension, in `stem`. */
static wyrm_status keep_logs(str log, const char *json, char *stem, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(logs_stem("verify", stem, err));
    TRY(path_format(path, err, "%s.log", stem));
    TRY(file_replace(path, log.ptr, log.len, err));
    TRY(path_format(path, err, "%s.json", stem));
    return file_replace(path, json, strlen(json), err);
}

static void show_outcome(const verify_args *args, str log, const char *json) {
    char stem[PATH_BYTES];
    wyrm_error err;
    const bool kept = keep_logs(log, json, stem, &err) == WYRM_OK;
    if (!kept)
        LOG_WARNING("the log was not kept: %s", err.message);
    json_t *report = NULL;
    if (!args->json)
        json_decode(str_of(json), 0, &report, NULL, NULL);
    if (report)
        print_report(report);
    else
        json_print_text(json);
    json_decref(report);
    if (kept && !args->json)
        print_wrapped(2, "log: %s.log, and .json beside it\n", stem);
}

static wyrm_status verify_run(void *user, operands rest, wyrm_error *err) {
    (void)rest;
    const verify_args *args = user;
    char path[PATH_BYTES], *json = NULL;
    transcript t = {.bar.label = "verifying"};
    wyrm_status status = args->model.name ? model_args_path(&args->model, path, err) : WYRM_OK;
    if (status == WYRM_OK) {
        wyrm_forget_faults();
        /* Here "auto" means every device, not the one that a run would take. */
        wyrm_prepare_device(args->device && strcmp(args->device, "auto") == 0 ? NULL : args->device);
        const wyrm_verify_options options = {.device = args->device,
                                             .model = args->model.name ? path : NULL,
                                             .cases = args->cases,
                                             .on_line = log_and_show,
                                             .user = &t};
        status = wyrm_verify(&options, &json, err);
        progress_finish(&t.bar);
    }
    if (json) {
        show_outcome(args, strbuf_view(&t.log), json);
    } else if (args->json && status != WYRM_ERR_ARGUMENT) {
        json_print(json_pack("{s:b, s:o}", "ok", false, "error", json_text(str_of(err->message))), NULL);
    }
    free(json);
    strbuf_free(&t.log);
    return status;
}

static const option verify_options[] = {
    OPTION("-dev --device", "DEVICE", CUSTOM, verify_args, device,
           "cpu, gpu, opencl, npu or ref (default: the CPU, and a GPU or NPU if there is one)",
           .parse = parse_device),
    OPTION("--case", "TEXT", TEXT, verify_args, cases, "only the kernel checks whose name contains TEXT"),
    OPTION("--json", NULL, ON, verify_args, json, "print JSON"),
    {0},
};
static const option_group verify_group = {.title = "Checks", .options = verify_options};
static const group_use verify_groups[] = {
    {&verify_group, 0}, {&model_group, offsetof(verify_args, model)}, {0}};

const command verify_command = {
    .name = "verify",
    .summary = "prove that a device computes correctly",
    .usage = "[MODEL]",
    .description =
        "Without a model, runs every kernel variant against the scalar reference, into poisoned "
        "outputs, at awkward sizes and at the shapes of real models. With one, generates 32 tokens and "
        "compares each position's logits with the CPU's (the CPU's own with the reference's).\n"
        "Whatever was disabled after a crash is tried again. Exits 0 only if every "
        "check passes.",
    .groups = verify_groups,
    .args_size = sizeof(verify_args),
    .model_first = true,
    .run = verify_run,
};

/* wyrm tune: has the library tune a model's kernels, and shows what it chose. */
#include "base/file.h"
#include "base/json.h"
#include "cli/command.h"
#include "cli/devices.h"
#include "cli/groups.h"
#include "cli/terminal.h"
#include "hub/json.h"

#include <stdlib.h>

typedef struct tune_args {
    model_args model;
    engine_args engine;
    bool json;
} tune_args;

static void show_progress(void *user, int done, int total, const char *doing) {
    progress_update(user, (uint64_t)done, (uint64_t)total, doing);
}

static void print_job(const json_t *job) {
    const char *chosen = json_member_str(job, "chosen").ptr;
    const json_t *variants = json_object_get(job, "variants");
    double untuned = 0, best = 0;
    size_t i;
    json_t *variant;
    json_array_foreach(variants, i, variant) {
        const double seconds = json_number_value(json_object_get(variant, "seconds"));
        untuned = untuned > 0 ? untuned : seconds;
        best = str_is(json_member_str(variant, "name"), chosen) ? seconds : best;
    }
    printf("%-14s %5d  %-20s %9.3f %11.3f\n", json_member_str(job, "op").ptr,
           (int)json_integer_value(json_object_get(job, "rows")), chosen, 1e3 * best, 1e3 * untuned);
    json_array_foreach(variants, i, variant) {
        if (json_member(variant, "error"))
            printf("  %s failed: %s\n", json_member_str(variant, "name").ptr,
                   json_member_str(variant, "error").ptr);
    }
}

static wyrm_status print_report(const char *json, wyrm_error *err) {
    json_t *report, *job;
    TRY(json_decode(str_of(json), 0, &report, NULL, err));
    printf("%-14s %5s  %-20s %9s %11s\n", "op", "rows", "variant", "ms", "untuned ms");
    size_t i;
    json_array_foreach(json_object_get(report, "kernels"), i, job) {
        print_job(job);
    }
    printf("Stored for %s; later runs use these variants.\n", json_member_str(report, "name").ptr);
    json_decref(report);
    return WYRM_OK;
}

static wyrm_status tune_run(void *user, operands rest, wyrm_error *err) {
    (void)rest;
    const tune_args *args = user;
    const wyrm_engine_options engine = engine_args_options(&args->engine);
    wyrm_prepare_device(engine.device);
    if (args->engine.list_devices) {
        devices_print();
        return WYRM_OK;
    }
    char path[PATH_BYTES], *json;
    wyrm_model *model;
    TRY(model_args_path(&args->model, path, err));
    TRY(wyrm_model_open(path, &model, err));
    progress bar = {.label = "Tuning"};
    wyrm_status status = wyrm_tune(model, &(wyrm_tune_options){&engine, show_progress, &bar}, &json, err);
    progress_finish(&bar);
    wyrm_model_close(model);
    if (status == WYRM_OK && args->json)
        puts(json);
    else if (status == WYRM_OK)
        status = print_report(json, err);
    free(json);
    return status;
}

static const option tune_options[] = {OPTION("--json", NULL, ON, tune_args, json, "print JSON"), {0}};
static const option_group tune_group = {.title = "Output", .options = tune_options};
static const group_use tune_groups[] = {{&model_group, offsetof(tune_args, model)},
                                        {&tune_group, 0},
                                        {&engine_group, offsetof(tune_args, engine)},
                                        {0}};

const command tune_command = {
    .name = "tune",
    .summary = "measure this machine and store the best settings",
    .usage = "MODEL",
    .description =
        "For each shape in the model, checks every GPU kernel variant and launch size against the reference, "
        "times those that pass, and stores the fastest for later runs. Pass the -ctk, -ctv and -ub that you "
        "will run with, and start with the phone cool.",
    .groups = tune_groups,
    .args_size = sizeof(tune_args),
    .model_first = true,
    .run = tune_run,
};

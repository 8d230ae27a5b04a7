/* wyrm tune: has the library tune this machine for a model, and shows what it chose. */
#include "base/file.h"
#include "base/json_values.h"
#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <stdlib.h>

typedef struct tune_args {
    model_args model;
    engine_args engine;
    float seconds;
    bool json;
} tune_args;

static void show_progress(void *user, int done, int total, const char *doing) {
    progress_update(user, (uint64_t)done, (uint64_t)total, doing);
}

/* Until this is first asked, the work is in a child process, and a signal can simply end both. Afterwards,
 * exiting in the middle of a kernel's first run would look like a driver's crash. */
static bool should_stop(void *user) {
    (void)user;
    interrupt_defer();
    return interrupt_pending() != 0;
}

static double number_of(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

/* On a narrow screen, each row of a table takes two lines. */
static bool is_narrow(void) {
    return terminal_is_narrower(stdout, 80);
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
    print_masked("%-14s %5d%s  %-20s %9.3f %11.3f\n", json_member_str(job, "op").ptr,
                 (int)json_integer_value(json_object_get(job, "rows")), is_narrow() ? "\n" : "", chosen,
                 1e3 * best, 1e3 * untuned);
    json_array_foreach(variants, i, variant) {
        if (json_member(variant, "error"))
            print_wrapped(4, "  %s failed: %s\n", json_member_str(variant, "name").ptr,
                          json_member_str(variant, "error").ptr);
    }
}

static void print_kernels(const json_t *report) {
    const json_t *kernels = json_object_get(report, "kernels");
    if (json_array_size(kernels) == 0)
        return;
    print_masked("%-14s %5s%s  %-20s %9s %11s\n", "op", "rows", is_narrow() ? "\n" : "", "variant", "ms",
                 "untuned ms");
    for (size_t i = 0; i < json_array_size(kernels); i++)
        print_job(json_array_get(kernels, i));
    print_wrapped(0, "Stored for %s; later runs use these variants.\n\n",
                  json_member_str(report, "name").ptr);
}

/* As the flags that would ask for them. */
static void describe_settings(const json_t *device, strbuf *flags) {
    const char *mask = json_member_str(device, "cpu_mask").ptr,
               *mask_batch = json_member_str(device, "cpu_mask_batch").ptr,
               *variant = json_member_str(device, "variant").ptr;
    if (number_of(device, "threads") > 0)
        strbuf_printf(flags, " -t %.0f -tb %.0f", number_of(device, "threads"),
                      number_of(device, "threads_batch"));
    if (strcmp(mask, "0") != 0)
        strbuf_printf(flags, " -C 0x%s", mask);
    if (*mask_batch)
        strbuf_printf(flags, " -Cb 0x%s", mask_batch);
    if (number_of(device, "batch") > 0)
        strbuf_printf(flags, " -ub %.0f", number_of(device, "batch"));
    if (*variant)
        strbuf_printf(flags, " --kernels %s", variant);
    if (number_of(device, "streams") > 0)
        strbuf_printf(flags, " (streams %.0f, prefetch %.0f)", number_of(device, "streams"),
                      number_of(device, "prefetch_bytes"));
}

static void print_device(const json_t *device) {
    const char *name = json_is_true(json_object_get(device, "mapped"))
                           ? "cpu mapped"
                           : json_member_str(device, "device").ptr;
    if (json_member(device, "error")) {
        print_wrapped(2, "%-10s failed: %s\n", name, json_member_str(device, "error").ptr);
        return;
    }
    print_masked("%-10s", name);
    size_t i;
    json_t *item;
    json_array_foreach(json_object_get(device, "rates"), i, item) {
        print_masked(" %8.1f %7.1f", number_of(item, "pp512"), number_of(item, "tg128"));
    }
    strbuf flags = {0};
    describe_settings(device, &flags);
    print_wrapped(2, "%s%s\n", flags.len && is_narrow() ? "\n " : "", strbuf_view(&flags).ptr);
    strbuf_free(&flags);
    json_array_foreach(json_object_get(device, "trials"), i, item) {
        if (json_member(item, "error"))
            print_wrapped(4, "  %s failed: %s\n", json_member_str(item, "variant").ptr,
                          json_member_str(item, "error").ptr);
    }
}

static void print_choice(const json_t *choice) {
    if (number_of(choice, "prompt") > 0)
        print_masked("  one prompt of %4.0f tokens  ", number_of(choice, "prompt"));
    else
        print_masked("  a chat or a server         ");
    if (!json_member(choice, "second"))
        puts(json_member_str(choice, "first").ptr);
    else
        print_wrapped(4, "%s%s for long prompts, and %s where it is faster\n", is_narrow() ? "\n    " : "",
                      json_member_str(choice, "first").ptr, json_member_str(choice, "second").ptr);
}

static wyrm_status print_report(const char *json, wyrm_error *err) {
    json_t *report, *item;
    TRY(json_decode(str_of(json), 0, &report, NULL, err));
    print_kernels(report);
    print_masked("%-10s %16s %16s\n%-10s %8s %7s %8s %7s%s\n", "tokens/s", "at depth 0", "at depth 4096",
                 "device", "pp512", "tg128", "pp512", "tg128", is_narrow() ? "" : " settings");
    size_t i;
    json_array_foreach(json_object_get(report, "devices"), i, item) {
        print_device(item);
    }
    print_wrapped(0, "Estimated from a few layers, and stored; later runs use these settings.\n");
    json_array_foreach(json_object_get(report, "auto"), i, item) {
        if (i == 0)
            puts("\nAs far as memory allows, auto now chooses:");
        print_choice(item);
    }
    json_decref(report);
    return WYRM_OK;
}

static wyrm_status tune_run(void *user, operands rest, wyrm_error *err) {
    (void)rest;
    const tune_args *args = user;
    const wyrm_engine_options engine = engine_args_options(&args->engine);
    if (!engine_args_begin(&args->engine, engine.device))
        return WYRM_OK;
    char path[PATH_BYTES], *json;
    wyrm_model *model;
    TRY(args->model.name ? model_args_path(&args->model, path, err) : find_latest_model(path, err));
    TRY(wyrm_model_open(path, &model, err));
    /* The bar is drawn at once, since verifying the NPU gives no further news for a while. */
    progress bar = {.label = "Tuning", .at_once = true};
    const wyrm_tune_options options = {&engine, show_progress, &bar, args->seconds, should_stop};
    wyrm_status status = wyrm_tune(model, &options, &json, err);
    progress_finish(&bar);
    wyrm_model_close(model);
    if (status == WYRM_OK && args->json)
        json_print_text(json);
    else if (status == WYRM_OK)
        status = print_report(json, err);
    free(json);
    return status;
}

static const option tune_options[] = {
    OPTION("--seconds", "N", FLOAT, tune_args, seconds, "take about this long at most (default 120)",
           .min = 0, .max = 86400),
    OPTION("--json", NULL, ON, tune_args, json, "print JSON"),
    {0},
};
static const option_group tune_group = {.title = "Tuning", .options = tune_options};
static const group_use tune_groups[] = {{&model_group, offsetof(tune_args, model)},
                                        {&tune_group, 0},
                                        {&engine_group, offsetof(tune_args, engine)},
                                        {0}};

const command tune_command = {
    .name = "tune",
    .summary = "measure this machine and store the best settings",
    .usage = "[MODEL]",
    .description =
        "Checks and times each device's kernel variants, threads, cores and micro-batches, and stores the "
        "best for later runs of any model with this shape. Without MODEL, takes the latest in 'wyrm list'. "
        "Pass the "
        "-ctk and -ctv that you will run with, and start with the phone cool and Termux on the screen.",
    .groups = tune_groups,
    .args_size = sizeof(tune_args),
    .model_first = true,
    .run = tune_run,
};

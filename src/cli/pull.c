#include "hub/pull.h"

#include "base/json_values.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "hub/catalog.h"

typedef struct pull_args {
    pull_request request;
    bool json;
} pull_args;

static wyrm_status parse_checksum(const char *text, void *field, wyrm_error *err) {
    sha256 *checksum = field;
    *checksum = sha256_parse(str_of(text));
    return sha256_known(checksum) ? WYRM_OK : FAIL(err, WYRM_ERR_ARGUMENT, "expects 64 hexadecimal digits");
}

static const option pull_options[] = {
    OPTION("-o --output", "FILE", FILE, pull_args, request.output,
           "write this file, or into this folder, instead of wyrm's own"),
    OPTION("--sha256", "HEX", CUSTOM, pull_args, request.checksum,
           "the checksum that the download must have; of the first file, if there are several",
           .parse = parse_checksum),
    OPTION("--no-mmproj", NULL, ON, pull_args, request.skips[COMPANION_PROJECTOR],
           "leave out the projector, which the model needs only for images"),
    OPTION("--no-mtp", NULL, ON, pull_args, request.skips[COMPANION_HEAD],
           "leave out the prediction head, which only drafts for the model"),
    OPTION("--json", NULL, ON, pull_args, json, "print the result as JSON"),
    {0},
};
static const option_group pull_group = {.title = "Download", .options = pull_options};
static const group_use pull_groups[] = {{&pull_group, 0}, {0}};

typedef struct meter {
    progress bar;
    char activity[64];
    uint64_t first, done; /* bytes; `first` is where this stretch of the activity began */
} meter;

static void begin_stretch(meter *m, const char *activity, uint64_t done, uint64_t total) {
    progress_finish(&m->bar);
    /* Without a bar, a log still shows what is taking the time. */
    if (!is_terminal(stderr) && total >= 16 * MIB && strcmp(activity, m->activity) != 0)
        terminal_note("%s (%s)", activity, format_size(total).text);
    snprintf(m->activity, sizeof m->activity, "%s", activity);
    m->bar.label = m->activity;
    m->first = done;
}

static bool show_progress(void *user, const char *activity, uint64_t done, uint64_t total) {
    meter *m = user;
    if (activity) {
        if (strcmp(activity, m->activity) != 0 || done < m->done)
            begin_stretch(m, activity, done, total);
        m->done = done;
        const double seconds = m->bar.started ? clock_seconds() - m->bar.started : 0;
        char detail[64];
        snprintf(detail, sizeof detail, "%s, %s/s", format_size(done).text,
                 format_size((uint64_t)((double)(done - m->first) / MAX(seconds, 0.1))).text);
        progress_update(&m->bar, done, total, detail);
    }
    return !interrupt_pending();
}

static wyrm_status pull_run(void *untyped, operands rest, wyrm_error *err) {
    const pull_args *args = untyped;
    meter m = {0};
    pull_result result;
    terminal_prefer_log(WYRM_LOG_INFO);
    interrupt_defer();
    pull_request request = args->request;
    request.source = rest.items[0];
    request.watch = (watcher){show_progress, &m};
    TRY(pull(&request, &result, err));
    progress_finish(&m.bar);
    const char *name = catalog_shortest_name(result.name);
    if (args->json)
        return json_print(json_pack("{ss so sI ss sb sb}", "name", name, "path", json_of_path(result.path),
                                    "bytes", (json_int_t)result.bytes, "sha256", result.checksum.hex,
                                    "verified", result.is_verified, "downloaded", !result.was_current),
                          err);
    static const char *const operands_for[] = {[WYRM_TASK_GENERATE] = "",
                                               [WYRM_TASK_EMBED] = " TEXT",
                                               [WYRM_TASK_RANK] = " --query QUESTION TEXT..."};
    const wyrm_task task = task_of_file(result.path);
    terminal_note("%s %s (%s, %s); try 'wyrm %s %s%s'", name,
                  result.was_current ? "is up to date" : "is ready", format_size(result.bytes).text,
                  result.is_verified ? "SHA-256 verified" : "no checksum to compare with",
                  task == WYRM_TASK_GENERATE ? "run" : "embed", request.output ? result.path : name,
                  operands_for[task]);
    terminal_write(stdout, str_of(result.path));
    putchar('\n');
    return WYRM_OK;
}

const command pull_command = {
    .name = "pull",
    .summary = "download a model",
    .usage = "NAME|OWNER/REPO[:QUANT]|URL",
    .description =
        "Downloads a model with its projector and prediction head, if it has them, checks its SHA-256 and "
        "prints its path. Repeat the command to resume it, or to bring the model up to date.\n\n"
        "NAME is one of 'wyrm list --available'. OWNER/REPO is a repository on huggingface.co, from which "
        "Q4_K_M, Q4_0 or Q8_0 is taken unless QUANT says otherwise. One that has only safetensors of the "
        "Llama, SmolLM, SmolVLM, Qwen2, Qwen3, Granite or BERT family is converted to Q8_0, or with :Q4_0 "
        "or :F16 to that.\n\n"
        "HF_ENDPOINT names another hub. HF_TOKEN is sent to the hub alone.",
    .groups = pull_groups,
    .args_size = sizeof(pull_args),
    .min_operands = 1,
    .max_operands = 1,
    .run = pull_run,
};

/* `wyrm cache`: lists, warms and clears the prompts on disk, and lists and clears the indexes of folders. */
#include "base/file.h"
#include "base/json_values.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/input.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "hub/store.h"
#include "search/inventory.h"
#include "server/chat_request.h"

#include <stdlib.h>
#include <strings.h>
#include <time.h>

typedef struct cache_args {
    model_args model;
    image_args image;
    const char *file, *text, *folder;
    bool json;
    template_args template;
    wyrm_cache_options cache;
    engine_args engine;
} cache_args;

/* What is opened, in order. */
typedef struct warming {
    strbuf text;
    wyrm_model *model;
    json_t *body;
    wyrm_chat *chat;
    wyrm_prompt *prompt;
    wyrm_tokens tokens;
    wyrm_engine *engine;
    wyrm_scheduler *scheduler;
    wyrm_job *job;
} warming;

/* The flags' template variables are defaults, as they are for the server. */
static wyrm_status render_request(const cache_args *args, warming *w, wyrm_error *err) {
    TRY(template_args_open(&args->template, w->model, &w->chat, err));
    json_t *variables = template_args_variables(&args->template);
    wyrm_status status = chat_request_from_openai(&w->body, w->chat, err);
    if (status == WYRM_OK)
        status = prompt_render(w->chat, variables, w->body, &w->prompt, err);
    json_decref(variables);
    return status == WYRM_ERR_ARGUMENT ? WYRM_ERR_FORMAT : status;
}

static bool is_request(const char *file, const char *text) {
    const char *suffix = file ? strrchr(file, '.') : NULL;
    return (suffix && strcasecmp(suffix, ".json") == 0) ||
           (text[strspn(text, " \t\n")] == '{' && strstr(text, "\"messages\""));
}

static wyrm_status read_prompt(const cache_args *args, const char *path, warming *w, wyrm_error *err) {
    if (args->file)
        TRY(input_read_prompt(args->file, &w->text, err));
    else
        input_unescape(args->text, &w->text);
    if (w->text.failed)
        return FAIL_MEMORY(err);
    TRY(wyrm_model_open(path, &w->model, err));
    TRY(wyrm_model_check_task(w->model, WYRM_TASK_GENERATE, err));
    TRY(image_args_apply(&args->image, w->model, err));
    const str text = strbuf_view(&w->text);
    if (!is_request(args->file, text.ptr))
        return wyrm_tokenize(wyrm_model_vocab(w->model), text.ptr, text.len,
                             WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_SPECIAL, &w->tokens, err);
    json_error_t fault;
    TRY(json_decode(text, JSON_ALLOW_NUL, &w->body, &fault, err));
    if (!w->body)
        return FAIL(err, WYRM_ERR_FORMAT, "the request is not valid JSON: %s; mend line %d", fault.text,
                    fault.line);
    if (!json_member(w->body, "messages") || json_member(w->body, "system"))
        return FAIL(
            err, WYRM_ERR_FORMAT,
            "the request has %s, so it is not an OpenAI chat request; send it to a running server instead",
            json_member(w->body, "messages") ? "Anthropic's 'system'" : "no 'messages'");
    return render_request(args, w, err);
}

static wyrm_status follow(wyrm_job *job, wyrm_usage *usage, wyrm_error *err) {
    progress bar = {.label = "Reading", .started = clock_seconds()};
    const wyrm_event *event = NULL;
    while (!interrupt_pending() && !(event && event->kind == WYRM_EVENT_END))
        if ((event = wyrm_job_next(job, 200)))
            progress_reading(&bar, &event->usage);
    progress_finish(&bar);
    if (!event || event->kind != WYRM_EVENT_END)
        return FAIL(err, WYRM_ERR_CANCELLED, "interrupted; run it again to go on from there");
    *usage = event->usage;
    return event->error ? FAIL(err, event->error->status, "%s", event->error->message) : WYRM_OK;
}

static wyrm_status read_into_cache(const cache_args *args, warming *w, wyrm_usage *usage, wyrm_error *err) {
    const size_t count = w->prompt ? w->prompt->n_tokens : w->tokens.count;
    if (count < WYRM_CACHE_LEAST_TOKENS)
        return FAIL(err, WYRM_ERR_FORMAT,
                    "the prompt has %zu tokens, too few to be worth storing; give at least %d", count,
                    WYRM_CACHE_LEAST_TOKENS);
    wyrm_engine_options options = engine_args_options(&args->engine);
    options.expected_prompt = (int)count;
    TRY(engine_open_announced(w->model, &options, &w->engine, err));
    wyrm_scheduler_options scheduling = wyrm_scheduler_defaults();
    scheduling.cache = args->cache;
    TRY(wyrm_scheduler_open(w->engine, &scheduling, &w->scheduler, err));
    wyrm_request job = wyrm_request_defaults();
    job.prompt = w->prompt;
    job.tokens = w->tokens.ids;
    job.n_tokens = w->tokens.count;
    job.max_tokens = 0;
    interrupt_defer();
    TRY(wyrm_scheduler_submit(w->scheduler, &job, &w->job, err));
    TRY(follow(w->job, usage, err));
    return wyrm_scheduler_flush(w->scheduler, err);
}

static wyrm_status cache_warm(const cache_args *args, wyrm_error *err) {
    char path[PATH_BYTES];
    if (!args->file == !args->text)
        return FAIL(err, WYRM_ERR_ARGUMENT, "warming takes one prompt; give a file, or -p with its text");
    if (args->cache.disk_mib == 0)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "warming needs the disk; leave out --no-cache and --cache-disk 0");
    wyrm_prepare_device(args->engine.options.device);
    TRY(model_args_path(&args->model, path, err));
    warming w = {0};
    wyrm_usage usage = {0};
    wyrm_status status = read_prompt(args, path, &w, err);
    if (status == WYRM_OK)
        status = read_into_cache(args, &w, &usage, err);
    wyrm_job_free(w.job);
    wyrm_scheduler_close(w.scheduler);
    wyrm_engine_close(w.engine);
    wyrm_tokens_free(&w.tokens);
    wyrm_prompt_free(w.prompt);
    wyrm_chat_free(w.chat);
    json_decref(w.body);
    wyrm_model_close(w.model);
    strbuf_free(&w.text);
    TRY(status);
    if (args->json)
        return json_print(json_pack("{si si sf}", "tokens", usage.prompt, "cache_n", usage.cached,
                                    "prompt_ms", usage.prompt_seconds * 1e3),
                          err);
    terminal_note("stored a prompt of %d tokens, of which %d were cached already", usage.prompt,
                  usage.cached);
    return WYRM_OK;
}

static const option own_options[] = {
    OPTION("-f --file", "FILE", FILE, cache_args, file,
           "to warm: the JSON body of an OpenAI chat request, or else a raw prompt; - is stdin"),
    OPTION("-p --prompt", "TEXT", TEXT, cache_args, text, "the same, given here"),
    OPTION("--docs", "FOLDER", FOLDER, cache_args, folder, "list or clear only this folder's index"),
    OPTION("--json", NULL, ON, cache_args, json, "print the result as JSON"),
    {0},
};
static const option_group own_group = {.title = "Prompt and output", .options = own_options};
static const group_use cache_groups[] = {
    {&model_group, offsetof(cache_args, model)},
    {&own_group, 0},
    {&cache_group, offsetof(cache_args, cache)},
    {&image_group, offsetof(cache_args, image)},
    {&template_group, offsetof(cache_args, template)},
    {&engine_group, offsetof(cache_args, engine)},
    {0},
};

typedef struct listing {
    const char *only; /* a model's whole path, or NULL */
    bool as_json;
    json_t *prompts, *indexes;
    int n_prompts, n_indexes;
    uint64_t prompt_bytes, index_bytes;
} listing;

static void print_time(time_t time) {
    char when[32] = "";
    struct tm parts;
    if (localtime_r(&time, &parts))
        strftime(when, sizeof when, "%Y-%m-%d %H:%M", &parts);
    fputs(when, stdout);
}

static const char *before_name(void) {
    return terminal_is_narrower(stdout, 72) ? "\n  " : "  ";
}

static void list_prompt(void *user, const wyrm_stored_prompt *prompt) {
    listing *list = user;
    if (list->only && strcmp(list->only, prompt->model) != 0)
        return;
    list->n_prompts++;
    if (list->as_json) {
        json_push(&list->prompts, json_pack("{so so so si sI}", "model", json_of_path(prompt->model),
                                            "type_k", json_text(str_of(prompt->key_type)), "type_v",
                                            json_text(str_of(prompt->value_type)), "tokens", prompt->tokens,
                                            "used", (json_int_t)prompt->used));
        return;
    }
    print_time((time_t)prompt->used);
    print_masked("  %6d tokens  %s/%s%s%s\n", prompt->tokens, prompt->key_type, prompt->value_type,
                 before_name(), store_name_of(prompt->model).text);
}

static void list_index(void *user, const stored_index *index) {
    listing *list = user;
    list->n_indexes++;
    list->index_bytes += index->bytes;
    if (list->as_json) {
        json_push(&list->indexes, json_pack("{so sI sI}", "folder", json_of_path(index->folder), "bytes",
                                            (json_int_t)index->bytes, "updated", (json_int_t)index->updated));
        return;
    }
    print_time(index->updated);
    print_masked("  %13s  index  %s%s\n", format_size(index->bytes).text, before_name(), index->folder);
}

static wyrm_status list_stored(const cache_args *args, const char *path, listing *list, wyrm_error *err) {
    if (!args->folder)
        TRY(wyrm_cache_list(list_prompt, list, &list->prompt_bytes, err));
    if (!path)
        TRY(inventory_list(args->folder, list_index, list, err));
    if (args->json)
        return json_print(json_pack("{sO sI sO}", "prompts", list->prompts, "bytes",
                                    (json_int_t)list->prompt_bytes, "indexes", list->indexes),
                          err);
    TRY(output_flush(err));
    if (!args->folder)
        terminal_note("%d stored prompt%s; the cache takes %s", list->n_prompts,
                      list->n_prompts == 1 ? "" : "s", format_size(list->prompt_bytes).text);
    if (list->n_indexes)
        terminal_note("%d indexed folder%s, in %s", list->n_indexes, list->n_indexes == 1 ? "" : "s",
                      format_size(list->index_bytes).text);
    return WYRM_OK;
}

static wyrm_status cache_list(const cache_args *args, const char *path, wyrm_error *err) {
    char whole[PATH_BYTES];
    if (path && !realpath(path, whole))
        return file_fail(err, "find", path);
    listing list = {path ? whole : NULL, args->json, .prompts = json_array(), .indexes = json_array()};
    const wyrm_status status = list_stored(args, path, &list, err);
    json_decref(list.prompts);
    json_decref(list.indexes);
    return status;
}

static bool show_waiting(void *bar, const char *activity, uint64_t done, uint64_t total) {
    ((progress *)bar)->label = activity;
    progress_update(bar, done, total, NULL);
    return true;
}

static wyrm_status cache_clear(const cache_args *args, const char *path, wyrm_error *err) {
    uint64_t bytes = 0, index_bytes = 0;
    if (!args->folder)
        TRY(wyrm_cache_clear(path, &bytes, err));
    if (!path)
        TRY(inventory_clear(args->folder, &(watcher){show_waiting, &(progress){0}}, &index_bytes, err));
    if (args->json)
        return json_print(json_pack("{sI}", "bytes", (json_int_t)bytes + (json_int_t)index_bytes), err);
    if (!args->folder)
        terminal_note("removed %s of stored prompts", format_size(bytes).text);
    if (index_bytes)
        terminal_note("removed %s of folders' indexes", format_size(index_bytes).text);
    return WYRM_OK;
}

static wyrm_status cache_run(void *parsed, operands rest, wyrm_error *err) {
    cache_args *args = parsed;
    if (args->engine.list_devices && !engine_args_begin(&args->engine, NULL))
        return WYRM_OK;
    enum { LIST, WARM, CLEAR };
    int action = LIST, next = 1;
    if (rest.count && parse_choice(rest.items[0], "list|warm|clear", &action, NULL) != WYRM_OK)
        return FAIL(err, WYRM_ERR_ARGUMENT, "unknown action '%.100s'; use list, warm or clear",
                    rest.items[0]);
    if (next < rest.count && !args->model.name)
        args->model.name = rest.items[next++];
    if (next < rest.count && action == WARM && !args->file)
        args->file = rest.items[next++];
    if (next < rest.count)
        return FAIL(err, WYRM_ERR_ARGUMENT, "unexpected argument '%.100s'; see 'wyrm cache --help'",
                    rest.items[next]);
    if (args->folder && (action == WARM || args->model.name))
        return FAIL(err, WYRM_ERR_ARGUMENT, "--docs goes with list or clear, and no model; leave one out");
    if (action == WARM)
        return cache_warm(args, err);
    if (args->file || args->text)
        return FAIL(err, WYRM_ERR_ARGUMENT, "only 'wyrm cache warm' takes a prompt; leave out -f and -p");
    char path[PATH_BYTES];
    const char *name = args->model.name;
    const wyrm_status status = name ? model_args_path(&args->model, path, err) : WYRM_OK;
    /* A model that has been deleted is still known to its prompts by its path. */
    if (status != WYRM_OK)
        return action == CLEAR && *name && cache_clear(args, name, NULL) == WYRM_OK ? WYRM_OK : status;
    return (action == LIST ? cache_list : cache_clear)(args, name ? path : NULL, err);
}

const command cache_command = {
    .name = "cache",
    .summary = "manage stored prompts, and the indexes of --docs",
    .usage = "list [MODEL] | warm MODEL FILE | clear [MODEL]",
    .description =
        "'wyrm serve', 'run' and 'chat' keep the prompts that they have read on disk, so as not to read "
        "them again. This lists them, removes them, or reads one ahead of time. Warm with the -ctk, "
        "-ctv and template flags that the server will have. Without a model, list and clear also take in the "
        "indexes of --docs.\n\n"
        "  wyrm cache warm MODEL request.json",
    .groups = cache_groups,
    .args_size = sizeof(cache_args),
    .max_operands = 3,
    .run = cache_run,
};

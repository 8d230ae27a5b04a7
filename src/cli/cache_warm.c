/* `wyrm cache warm`: reads a prompt ahead of time, as the server would. */
#include "base/file.h"
#include "base/json_values.h"
#include "base/util.h"
#include "cli/cache.h"
#include "cli/input.h"
#include "cli/signals.h"
#include "cli/terminal.h"

#include <strings.h>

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
    json_t *variables = template_args_variables(&args->template);
    if (json_member(w->body, "enable_thinking") || json_member(w->body, "reasoning_effort"))
        json_object_del(variables, "enable_thinking");
    json_object_update(variables, json_member(w->body, "chat_template_kwargs"));
    json_put(&w->body, "chat_template_kwargs", variables);
    strbuf_truncate(&w->text, 0);
    json_append(&w->text, json_incref(w->body));
    if (w->text.failed)
        return FAIL_MEMORY(err);
    TRY(template_args_open(&args->template, w->model, &w->chat, err));
    const wyrm_status status = wyrm_chat_prompt(w->chat, w->text.data, w->text.len, &w->prompt, err);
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
    wyrm_request request = wyrm_request_defaults();
    request.prompt = w->prompt;
    request.tokens = w->tokens.ids;
    request.n_tokens = w->tokens.count;
    request.max_tokens = 0;
    interrupt_defer();
    TRY(wyrm_scheduler_submit(w->scheduler, &request, &w->job, err));
    TRY(follow(w->job, usage, err));
    return wyrm_scheduler_flush(w->scheduler, err);
}

wyrm_status cache_warm(const cache_args *args, wyrm_error *err) {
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
                          stdout, err);
    terminal_note("stored a prompt of %d tokens, of which %d were cached already", usage.prompt,
                  usage.cached);
    return WYRM_OK;
}

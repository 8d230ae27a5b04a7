/* `wyrm serve`: starts the server, loads the model behind it, and waits for a signal. */
#include "base/file.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/serve/key.h"
#include "cli/serve/running.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "hub/store.h"
#include "server/server.h"

#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEFAULT_SLOTS = 4, DEFAULT_SLEEP_SECONDS = 300, NOT_GIVEN = INT_MIN };

typedef enum reasoning_format { FORMAT_AUTO, FORMAT_DEEPSEEK, FORMAT_NONE } reasoning_format;

typedef struct serve_args {
    server_options server;
    model_args model;
    template_args template;
    sampling_args sampling;
    draft_args draft;
    wyrm_embed_request embedding;
    wyrm_cache_options cache;
    engine_args engine;
    key_args keys;
    int slots, sleep_seconds, max_tokens, reasoning_budget;
    reasoning_format reasoning_format;
} serve_args;

#define SERVE(names, value, kind, field, ...) OPTION(names, value, kind, serve_args, field, __VA_ARGS__)

static const option serve_options[] = {
    SERVE("--host", "ADDRESS", TEXT, server.host, "where to listen; 0.0.0.0 is every network (127.0.0.1)"),
    SERVE("--port", "N", INT, server.port, "0 takes any free one (8080)", .max = 65535),
    SERVE("-a --alias", "NAME", TEXT, server.alias,
          "the model's name in responses (as in 'wyrm list', or its file's)"),
    SERVE("--models-max", "N", INT, server.most_loaded,
          "most models loaded at once, if memory allows; 0 is no limit (4)", .max = 1000),
    SERVE("--sleep-idle-seconds", "N", INT, sleep_seconds,
          "unload a model that is idle for this long; -1 is never (300, or never for a named model)",
          .min = -1, .max = INT_MAX),
    SERVE("--allow-host", "NAME,...", TEXT, server.allowed_hosts, "more names that clients may call it by"),
    SERVE("--allow-origin", "URL,...", TEXT, server.allowed_origins, "web pages that may use it; * is all"),
    SERVE("-np --parallel", "N", INT, slots, "requests served at once, each with the whole context (4)",
          .min = -1, .max = 64),
    SERVE("--max-queue", "N", INT, server.queue, "requests that may wait for their turn (64)", .max = 512),
    SERVE("--max-body", "MIB", INT, server.body_mib, "the largest request (32)", .min = 1, .max = 512),
    SERVE("-to --timeout", "SECONDS", INT, server.timeout, "how long a client may stay silent (600)",
          .max = 1000000),
    SERVE("-n --n-predict --predict", "N", INT, max_tokens,
          "most tokens in a reply, unless the request says (-1, no limit)", .min = -2, .max = INT_MAX),
    SERVE("--reasoning-budget", "N", INT, reasoning_budget,
          "most tokens of reasoning, unless the request says (-1, no limit)", .min = -1, .max = INT_MAX),
    SERVE("--reasoning-format", "auto|deepseek|none", CHOICE, reasoning_format,
          "none leaves reasoning in the content"),
    SERVE("--slot-save-path", "FOLDER", FOLDER, server.slot_folder, "allow slot files, in this folder"),
    SERVE("--no-wake-lock", NULL, OFF, server.wake_lock, "in Termux, let the phone sleep"),
    IGNORED_OPTION("-cb --cont-batching", NULL, "requests always share steps"),
    IGNORED_OPTION("-kvu --kv-unified", NULL, "slots always draw on one pool of memory"),
    IGNORED_OPTION("--keep", "N", "the context never shifts"),
    IGNORED_OPTION("--no-context-shift", NULL, "it never does"),
    IGNORED_OPTION("--no-warmup", NULL, "there is no trial run"),
    IGNORED_OPTION("--metrics --slots", NULL, "these routes are always on"),
    IGNORED_OPTION("--threads-http", "N", "each connection has a thread"),
    {0},
};

static void serve_defaults(void *untyped) {
    serve_args *args = untyped;
    args->server = (server_options){.host = "127.0.0.1",
                                    .port = 8080,
                                    .timeout = 600,
                                    .body_mib = 32,
                                    .queue = 64,
                                    .most_loaded = 4,
                                    .wake_lock = true};
    args->max_tokens = args->reasoning_budget = -1;
    args->sleep_seconds = NOT_GIVEN;
}

static const option_group serve_group = {"Server", serve_options, serve_defaults};

static const group_use serve_groups[] = {
    {&model_group, offsetof(serve_args, model)},       {&serve_group, 0},
    {&key_group, offsetof(serve_args, keys)},          {&cache_group, offsetof(serve_args, cache)},
    {&template_group, offsetof(serve_args, template)}, {&sampling_group, offsetof(serve_args, sampling)},
    {&draft_group, offsetof(serve_args, draft)},       {&embedding_group, offsetof(serve_args, embedding)},
    {&engine_group, offsetof(serve_args, engine)},     {0},
};

typedef struct service {
    key_ring keys;
    char model_path[PATH_BYTES];
    model_name name;
    server *server;
    running_server record;
    int record_fd;
} service;

static bool means_off(const char *value) {
    int choice;
    return parse_choice(value, "0|false|off|disabled", &choice, NULL) == WYRM_OK;
}

/* A script written for llama-server may count on these to protect it. */
static wyrm_status read_variables(serve_args *args, wyrm_error *err) {
    for (char **entry = environ; *entry; entry++) {
        const str name = {*entry, strcspn(*entry, "=")};
        const char *value = name.ptr + name.len + (name.ptr[name.len] == '=');
        if (strncmp(name.ptr, "LLAMA_ARG_", 10) != 0 || !*value || str_is(name, "LLAMA_ARG_API_KEY_FILE"))
            continue;
        if (strncmp(name.ptr, "LLAMA_ARG_SSL_", 14) == 0)
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "%.*s asks for TLS, which wyrm lacks; unset it, and put a proxy with TLS in front",
                        STR_ARG(name));
        if (str_is(name, "LLAMA_ARG_NO_CACHE_PROMPT") ||
            (str_is(name, "LLAMA_ARG_CACHE_PROMPT") && means_off(value)))
            TRY(group_set(&cache_group, "--no-cache", NULL, &args->cache, err));
        else
            LOG_WARNING("wyrm does not read %.*s; give its flag instead", STR_ARG(name));
    }
    return WYRM_OK;
}

static wyrm_engine_options engine_options_of(const serve_args *args) {
    wyrm_engine_options options = engine_args_options(&args->engine);
    options.sequences = args->slots > 0 ? args->slots : DEFAULT_SLOTS;
    if (draft_args_options(&args->draft).most && options.sequences < WYRM_DRAFT_ROWS)
        options.outputs = WYRM_DRAFT_ROWS;
    return options;
}

static wyrm_status configure_model(const void *user, wyrm_model *model, model_settings *s, wyrm_error *err) {
    const serve_args *args = user;
    /* A model whose own template is unusable can still complete raw prompts. */
    const bool generates = wyrm_model_check_task(model, WYRM_TASK_GENERATE, &s->chat_fault) == WYRM_OK;
    const wyrm_status status =
        generates ? template_args_open(&args->template, model, &s->chat, &s->chat_fault) : WYRM_OK;
    if (status != WYRM_OK && (args->template.file || status == WYRM_ERR_MEMORY))
        return FAIL(err, status == WYRM_ERR_MEMORY ? status : WYRM_ERR_FORMAT, "%s", s->chat_fault.message);
    s->engine = engine_options_of(args);
    s->scheduling = wyrm_scheduler_defaults();
    s->scheduling.queue = args->server.queue;
    s->scheduling.cache = args->cache;
    s->sleep_seconds = args->sleep_seconds != NOT_GIVEN ? args->sleep_seconds
                       : args->model.name               ? -1
                                                        : DEFAULT_SLEEP_SECONDS;
    s->report = profile_print;
    s->sampling = sampling_args_resolve(&args->sampling, model);
    s->draft = draft_args_options(&args->draft);
    s->embedding = args->embedding;
    s->max_tokens = args->max_tokens;
    s->reasoning_budget = args->reasoning_budget;
    s->inline_reasoning = args->reasoning_format == FORMAT_NONE;
    s->template_variables = template_args_variables(&args->template);
    return s->template_variables ? WYRM_OK : FAIL_MEMORY(err);
}

static wyrm_status name_model(serve_args *args, service *s, wyrm_error *err) {
    server_options *options = &args->server;
    if (!args->model.name)
        return options->alias ? FAIL(err, WYRM_ERR_ARGUMENT, "--alias renames one model; name that model too")
                              : WYRM_OK;
    TRY(model_args_path(&args->model, s->model_path, err));
    s->name = store_name_of(s->model_path);
    options->model_path = s->model_path;
    options->alias = options->alias ? options->alias : s->name.text;
    return WYRM_OK;
}

static wyrm_status prepare(serve_args *args, service *s, wyrm_error *err) {
    server_options *options = &args->server;
    TRY(read_variables(args, err));
    TRY(name_model(args, s, err));
    TRY(key_ring_gather(&args->keys, &s->keys, err));
    options->keys = s->keys.keys;
    options->n_keys = s->keys.count;
    options->admit_same_user = !s->keys.given;
    options->admit_keyless = args->keys.admit_keyless;
    options->hide_key = args->keys.hide;
    options->configure = configure_model;
    options->user = args;
    return options->slot_folder ? folder_create(options->slot_folder, err) : WYRM_OK;
}

static wyrm_status load_named(server *srv, wyrm_error *err) {
    progress bar = {.label = "Loading the model...", .at_once = true};
    progress_update(&bar, 0, 0, NULL);
    const wyrm_status status = server_load(srv, err);
    progress_finish(&bar);
    return status;
}

static void publish(service *s) {
    running_server *record = &s->record;
    wyrm_error why;
    server_local_url(s->server, record->url, sizeof record->url);
    snprintf(record->key, sizeof record->key, "%s", s->keys.keys[s->keys.count - 1].text);
    record->has_stored_key = s->keys.stored;
    if (running_publish(record, &s->record_fd, &why) != WYRM_OK)
        LOG_INFO("other wyrm commands will not find this server: %s", why.message);
}

static wyrm_status serve(serve_args *args, service *s, wyrm_error *err) {
    TRY(prepare(args, s, err));
    if (!args->model.name) {
        const wyrm_engine_options options = engine_options_of(args);
        wyrm_try_drivers(NULL, &options);
    }
    TRY(server_prepare(&args->server, &s->server, err));
    interrupt_defer();
    TRY(server_listen(s->server, err));
    if (args->model.name)
        TRY(load_named(s->server, err));
    terminal_prefer_log(WYRM_LOG_INFO);
    publish(s);
    server_open(s->server);
    /* The signal may go to another thread, so this one cannot simply sleep until it comes. */
    while (!interrupt_pending())
        server_tend(s->server, 0.25);
    return WYRM_OK;
}

static wyrm_status serve_run(void *parsed, operands rest, wyrm_error *err) {
    (void)rest;
    serve_args *args = parsed;
    if (!engine_args_begin(&args->engine, args->engine.options.device))
        return WYRM_OK;
    service s = {.record_fd = -1};
    const wyrm_status status = serve(args, &s, err);
    running_withdraw(&s.record, s.record_fd);
    server_stop(s.server);
    key_ring_free(&s.keys);
    return status;
}

const command serve_command = {
    .name = "serve",
    .summary = "serve an HTTP API and a chat page",
    .usage = "[MODEL]",
    .description =
        "Serves the APIs of OpenAI, Anthropic and llama-server, and a chat page, at "
        "http://127.0.0.1:8080. With no MODEL it serves all in 'wyrm list', loading each when a request "
        "names it. Prompts are cached, on disk too, without being asked. It admits only you: by "
        "your user on Linux, and otherwise by the key that 'wyrm key' prints. Ctrl-C stops it.",
    .groups = serve_groups,
    .args_size = sizeof(serve_args),
    .model_first = true,
    .run = serve_run,
};

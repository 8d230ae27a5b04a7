/* `wyrm serve`: starts the server, loads the model behind it, and waits for a signal. */
#include "base/file.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/serve/key.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "hub/store.h"
#include "server/server.h"
#include "server/wake_lock.h"

#include <jansson.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEFAULT_SLOTS = 4 };

typedef enum reasoning_format { FORMAT_AUTO, FORMAT_DEEPSEEK, FORMAT_NONE } reasoning_format;

typedef struct serve_args {
    server_options server;
    model_args model;
    template_args template;
    sampling_args sampling;
    draft_args draft;
    wyrm_cache_options cache;
    engine_args engine;
    key_args keys;
    int slots;
    reasoning_format reasoning_format;
    bool no_wake_lock;
} serve_args;

#define SERVE(names, value, kind, field, ...) OPTION(names, value, kind, serve_args, field, __VA_ARGS__)

static const option serve_options[] = {
    SERVE("--host", "ADDRESS", TEXT, server.host, "where to listen; 0.0.0.0 is every network (127.0.0.1)"),
    SERVE("--port", "N", INT, server.port, "0 takes any free one (8080)", .max = 65535),
    SERVE("-a --alias", "NAME", TEXT, server.alias,
          "the model's name in responses (as in 'wyrm list', or its file's)"),
    SERVE("--allow-host", "NAME,...", TEXT, server.allowed_hosts, "more names that clients may call it by"),
    SERVE("--allow-origin", "URL,...", TEXT, server.allowed_origins, "web pages that may use it; * is all"),
    SERVE("-np --parallel", "N", INT, slots, "requests served at once, each with the whole context (4)",
          .min = -1, .max = 64),
    SERVE("--max-queue", "N", INT, server.queue, "requests that may wait for their turn (64)", .max = 512),
    SERVE("--max-body", "MIB", INT, server.body_mib, "the largest request (32)", .min = 1, .max = 512),
    SERVE("-to --timeout", "SECONDS", INT, server.timeout, "how long a client may stay silent (600)",
          .max = 1000000),
    SERVE("-n --n-predict --predict", "N", INT, server.max_tokens,
          "most tokens in a reply, unless the request says (-1, no limit)", .min = -2, .max = INT_MAX),
    SERVE("--reasoning-budget", "N", INT, server.reasoning_budget,
          "most tokens of reasoning, unless the request says (-1, no limit)", .min = -1, .max = INT_MAX),
    SERVE("--reasoning-format", "auto|deepseek|none", CHOICE, reasoning_format,
          "none leaves reasoning in the content"),
    SERVE("--slot-save-path", "FOLDER", FOLDER, server.slot_folder, "allow slot files, in this folder"),
    SERVE("--no-wake-lock", NULL, ON, no_wake_lock, "in Termux, let the phone sleep"),
    IGNORED_OPTION("-cb --cont-batching", NULL, "requests always share steps"),
    IGNORED_OPTION("-kvu --kv-unified", NULL, "slots always draw on one pool of memory"),
    IGNORED_OPTION("--keep", "N", "the context never shifts"),
    IGNORED_OPTION("--no-context-shift", NULL, "it never does"),
    IGNORED_OPTION("--no-warmup", NULL, "there is no trial run"),
    IGNORED_OPTION("--metrics --slots", NULL, "these routes are always on"),
    IGNORED_OPTION("--threads-http", "N", "each connection has a thread"),
    {0},
};

static void serve_defaults(void *args) {
    ((serve_args *)args)->server = (server_options){.host = "127.0.0.1",
                                                    .port = 8080,
                                                    .timeout = 600,
                                                    .body_mib = 32,
                                                    .queue = 64,
                                                    .max_tokens = -1,
                                                    .reasoning_budget = -1};
}

static const option_group serve_group = {"Server", serve_options, serve_defaults};

static const group_use serve_groups[] = {
    {&model_group, offsetof(serve_args, model)},
    {&serve_group, 0},
    {&key_group, offsetof(serve_args, keys)},
    {&cache_group, offsetof(serve_args, cache)},
    {&template_group, offsetof(serve_args, template)},
    {&sampling_group, offsetof(serve_args, sampling)},
    {&draft_group, offsetof(serve_args, draft)},
    {&engine_group, offsetof(serve_args, engine)},
    {0},
};

/* What is opened, in order. */
typedef struct service {
    key_ring keys;
    wyrm_model *model;
    model_name name;
    wyrm_chat *chat;
    wyrm_error chat_fault;
    server *server;
    wyrm_engine *engine;
    wyrm_scheduler *scheduler;
    bool awake;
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

static wyrm_status prepare(serve_args *args, service *s, wyrm_error *err) {
    server_options *options = &args->server;
    char path[PATH_BYTES];
    TRY(read_variables(args, err));
    TRY(model_args_path(&args->model, path, err));
    TRY(wyrm_model_open(path, &s->model, err));
    /* A model whose own template is unusable can still complete raw prompts. */
    const wyrm_status status = template_args_open(&args->template, s->model, &s->chat, &s->chat_fault);
    if (status != WYRM_OK && args->template.file)
        return FAIL(err, WYRM_ERR_FORMAT, "%s", s->chat_fault.message);
    TRY(key_ring_gather(&args->keys, &s->keys, err));
    options->keys = s->keys.keys;
    options->n_keys = s->keys.count;
    options->admit_same_user = !s->keys.given;
    options->admit_keyless = args->keys.admit_keyless;
    options->model = s->model;
    s->name = store_name_of(path);
    options->alias = options->alias ? options->alias : s->name.text;
    options->chat = status == WYRM_OK ? s->chat : NULL;
    options->chat_fault = s->chat_fault.message;
    options->sampling = sampling_args_resolve(&args->sampling, s->model);
    options->draft = draft_args_options(&args->draft);
    options->inline_reasoning = args->reasoning_format == FORMAT_NONE;
    options->template_variables = template_args_variables(&args->template);
    if (!options->template_variables)
        return FAIL_MEMORY(err);
    return options->slot_folder ? folder_create(options->slot_folder, err) : WYRM_OK;
}

static wyrm_status serve(serve_args *args, service *s, wyrm_error *err) {
    TRY(prepare(args, s, err));
    wyrm_engine_options options = engine_args_options(&args->engine);
    options.sequences = args->slots > 0 ? args->slots : DEFAULT_SLOTS;
    if (args->server.draft.most && options.sequences < WYRM_DRAFT_ROWS)
        options.outputs = WYRM_DRAFT_ROWS;
    wyrm_try_drivers(s->model, &options);
    interrupt_defer();
    TRY(server_start(&args->server, &s->server, err));
    s->awake = !args->no_wake_lock && wake_lock_take();

    TRY(engine_open_announced(s->model, &options, &s->engine, err));
    const wyrm_engine_info engine = wyrm_engine_describe(s->engine);
    wyrm_scheduler_options scheduling = wyrm_scheduler_defaults();
    scheduling.queue = args->server.queue;
    scheduling.cache = args->cache;
    TRY(wyrm_scheduler_open(s->engine, &scheduling, &s->scheduler, err));

    terminal_prefer_log(WYRM_LOG_INFO);
    server_ready(s->server, s->scheduler, &engine);
    /* The signal may go to another thread, so this one cannot simply sleep until it comes. */
    while (!interrupt_pending())
        poll(NULL, 0, 250);
    return WYRM_OK;
}

static wyrm_status serve_run(void *parsed, operands rest, wyrm_error *err) {
    (void)rest;
    serve_args *args = parsed;
    if (!engine_args_begin(&args->engine, args->engine.options.device))
        return WYRM_OK;
    service s = {0};
    const wyrm_status status = serve(args, &s, err);
    server_stop(s.server);
    if (s.scheduler) {
        wyrm_scheduler_close(s.scheduler);
        profile_print(s.engine, "all requests");
    }
    if (s.awake)
        wake_lock_release();
    wyrm_engine_close(s.engine);
    json_decref(args->server.template_variables);
    wyrm_chat_free(s.chat);
    wyrm_model_close(s.model);
    key_ring_free(&s.keys);
    return status;
}

const command serve_command = {
    .name = "serve",
    .summary = "serve an HTTP API and a chat page",
    .usage = "MODEL",
    .description =
        "Serves the APIs of OpenAI, Anthropic and llama-server, and a chat page, at "
        "http://127.0.0.1:8080. Prompts are cached, on disk too, without being asked. It admits only you: by "
        "your user on Linux, and otherwise by the key that 'wyrm key' prints. Ctrl-C stops it.",
    .groups = serve_groups,
    .args_size = sizeof(serve_args),
    .model_first = true,
    .run = serve_run,
};

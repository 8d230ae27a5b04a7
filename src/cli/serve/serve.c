/* `wyrm serve`: starts the server, loads the model behind it, and waits for a signal. */
#include "base/file.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/input.h"
#include "cli/serve/key.h"
#include "cli/serve/preset.h"
#include "cli/serve/running.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "hub/store.h"
#include "server/model_names.h"

#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DEFAULT_SLOTS = 4, DEFAULT_SLEEP_SECONDS = 300, NOT_GIVEN = INT_MIN };

typedef enum reasoning_format { FORMAT_AUTO, FORMAT_DEEPSEEK, FORMAT_NONE } reasoning_format;

typedef struct serve_args {
    server_options server;
    model_args model;
    image_args image;
    search_args search;
    template_args template;
    sampling_args sampling;
    draft_args draft;
    wyrm_embed_request embedding;
    wyrm_cache_options cache;
    engine_args engine;
    key_args keys;
    int slots, sleep_seconds, max_tokens, reasoning_budget;
    reasoning_format reasoning_format;
    const char *preset_file;
    bool no_times;
} serve_args;

#define SERVE(names, value, kind, field, ...) OPTION(names, value, kind, serve_args, field, __VA_ARGS__)

static const option serve_options[] = {
    SERVE("--host", "ADDRESS", TEXT, server.host, "where to listen; 0.0.0.0 is every network (127.0.0.1)"),
    SERVE("--port", "N", INT, server.port, "0 takes any free one (8080)", .max = 65535),
    SERVE("-a --alias", "NAME", TEXT, server.alias,
          "the model's name in responses (as in 'wyrm list', or its file's)"),
    SERVE("--models-max", "N", INT, server.most_loaded,
          "most models loaded at once, if memory allows; 0 is no limit (4)", .max = 1000),
    SERVE("--models-preset", "FILE", FILE, preset_file,
          "read settings from this file, instead of server.ini in ~/.config/wyrm"),
    SERVE("--allow-host", "NAME,...", TEXT, server.allowed_hosts, "more names that clients may call it by"),
    SERVE("--allow-origin", "URL,...", TEXT, server.allowed_origins, "web pages that may use it; * is all"),
    SERVE("--max-queue", "N", INT, server.queue, "requests that may wait for their turn (64)", .max = 512),
    SERVE("--max-body", "MIB", INT, server.body_mib, "the largest request (32)", .min = 1, .max = 512),
    SERVE("-to --timeout", "SECONDS", INT, server.timeout, "how long a client may stay silent (600)",
          .max = 1000000),
    SERVE("--slot-save-path", "FOLDER", FOLDER, server.slot_folder, "allow slot files, in this folder"),
    SERVE("--no-wake-lock", NULL, OFF, server.wake_lock, "in Termux, let the phone sleep"),
    SERVE("--no-log-timestamps", NULL, ON, no_times, "leave the time out of the log's lines"),
    SERVE("--log-timestamps", NULL, OFF, no_times, "begin each with it (default)"),
    IGNORED_OPTION("--metrics --slots", NULL, "these routes are always on"),
    IGNORED_OPTION("--threads-http", "N", "each connection has a thread"),
    {0},
};

static const option serving_options[] = {
    SERVE("--sleep-idle-seconds", "N", INT, sleep_seconds,
          "unload a model that is idle for this long; -1 is never (300, or never for a named model)",
          .min = -1, .max = INT_MAX),
    SERVE("-np --parallel", "N", INT, slots, "requests served at once, each with the whole context (4)",
          .min = -1, .max = 64),
    SERVE("-n --n-predict --predict", "N", INT, max_tokens,
          "most tokens in a reply, unless the request says (-1, no limit)", .min = -2, .max = INT_MAX),
    SERVE("--reasoning-budget", "N", INT, reasoning_budget,
          "most tokens of reasoning, unless the request says (-1, no limit)", .min = -1, .max = INT_MAX),
    SERVE("--reasoning-format", "auto|deepseek|none", CHOICE, reasoning_format,
          "none leaves reasoning in the content"),
    IGNORED_OPTION("-cb --cont-batching", NULL, "requests always share steps"),
    IGNORED_OPTION("-kvu --kv-unified", NULL, "slots always draw on one pool of memory"),
    IGNORED_OPTION("--keep", "N", "the context never shifts"),
    IGNORED_OPTION("--no-context-shift", NULL, "it never does"),
    IGNORED_OPTION("--no-warmup", NULL, "there is no trial run"),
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
static const option_group serving_group = {"Each model", serving_options, NULL};

static const group_use serve_groups[] = {
    {&model_group, offsetof(serve_args, model)},
    {&serve_group, 0},
    {&key_group, offsetof(serve_args, keys)},
    {&serving_group, 0},
    {&cache_group, offsetof(serve_args, cache)},
    {&image_group, offsetof(serve_args, image)},
    {&template_group, offsetof(serve_args, template)},
    {&sampling_group, offsetof(serve_args, sampling)},
    {&draft_group, offsetof(serve_args, draft)},
    {&embedding_group, offsetof(serve_args, embedding)},
    {&search_tail_group, offsetof(serve_args, search)},
    {&engine_group, offsetof(serve_args, engine)},
    {0},
};

extern const command serve_command;

/* What applies to the model of one section of the settings file. */
typedef struct section_args {
    const char *name;
    serve_args args;
    struct section_args *next;
} section_args;

typedef struct service {
    preset preset;
    char preset_path[PATH_BYTES];
    bool keeps_no_prompts; /* by a variable */
    serve_args args;       /* for the server, and for the models that have no section */
    section_args *sections;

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
static wyrm_status read_variables(service *s, wyrm_error *err) {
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
            s->keeps_no_prompts = true;
        else
            LOG_WARNING("wyrm does not read %.*s; give its flag instead", STR_ARG(name));
    }
    return WYRM_OK;
}

static wyrm_status read_preset(service *s, const char *given, wyrm_error *err) {
    if (given)
        TRY(path_format(s->preset_path, err, "%s", given));
    else if (home_folder(HOME_CONFIG, "server.ini", s->preset_path, NULL) != WYRM_OK ||
             lstat(s->preset_path, &(struct stat){0}) != 0)
        return WYRM_OK;
    strbuf text = {0};
    wyrm_status status = input_read_text(s->preset_path, &text, err);
    if (status == WYRM_OK &&
        (status = preset_parse(&s->preset, strbuf_view(&text), err)) == WYRM_ERR_ARGUMENT)
        error_prefix(err, "%s", s->preset_path);
    strbuf_free(&text);
    return status;
}

static wyrm_status apply_line(const preset_line *line, serve_args *args, wyrm_error *err) {
    const char *named = args->model.name;
    const option_group *group;
    TRY(command_set(&serve_command, line->key, line->value, args, &group, err));
    if (line->section && (group == &serve_group || group == &search_tail_group || group == &key_group ||
                          group == &common_group || args->model.name != named))
        return FAIL(err, WYRM_ERR_ARGUMENT, "%s is for the whole server; move it to the top", line->key);
    return WYRM_OK;
}

static wyrm_status apply_section(const service *s, const char *name, serve_args *args, wyrm_error *err) {
    for (size_t i = 0; i < s->preset.count; i++) {
        const preset_line *line = &s->preset.lines[i];
        const bool belongs =
            name && line->section ? strcasecmp(name, line->section) == 0 : name == line->section;
        if (belongs && apply_line(line, args, err) != WYRM_OK) {
            error_prefix(err, "%s: line %zu", s->preset_path, line->number);
            return err->status;
        }
    }
    return WYRM_OK;
}

/* The file's settings for all, then those of a section unless it is NULL, and then the command line. */
static wyrm_status gather_args(const service *s, const char *section, operands words, serve_args *args,
                               wyrm_error *err) {
    command_defaults(&serve_command, args);
    TRY(apply_section(s, NULL, args, err));
    if (section)
        TRY(apply_section(s, section, args, err));
    TRY(command_parse(&serve_command, words.argc, words.argv, args, &(common_args){0}, &(operands){0}, err));
    return s->keeps_no_prompts ? group_set(&cache_group, "--no-cache", NULL, &args->cache, err) : WYRM_OK;
}

static wyrm_status add_section(service *s, const char *name, operands words, wyrm_error *err) {
    for (const section_args *known = s->sections; known; known = known->next)
        if (strcasecmp(known->name, name) == 0)
            return WYRM_OK;
    section_args *added = ARENA_NEW(&s->preset.memory, section_args, 1);
    if (!added)
        return FAIL_MEMORY(err);
    *added = (section_args){.name = name, .next = s->sections};
    s->sections = added;
    return gather_args(s, name, words, &added->args, err);
}

static wyrm_status read_settings(service *s, const char *preset_file, operands words, wyrm_error *err) {
    TRY(read_variables(s, err));
    TRY(read_preset(s, preset_file, err));
    TRY(gather_args(s, NULL, words, &s->args, err));
    for (size_t i = 0; i < s->preset.count; i++)
        if (s->preset.lines[i].section)
            TRY(add_section(s, s->preset.lines[i].section, words, err));
    return WYRM_OK;
}

static wyrm_status find_section_file(const section_args *section, model_file *file, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(store_resolve(section->name, path, err));
    return model_file_at(path, "", file, err);
}

/* The names are looked up each time, since a model may be pulled after the start. */
static const serve_args *args_for(const service *s, const wyrm_model *model) {
    model_file own, other;
    for (const section_args *section = s->sections; section; section = section->next)
        if (find_section_file(section, &other, NULL) == WYRM_OK &&
            model_file_at(wyrm_model_describe(model)->path, "", &own, NULL) == WYRM_OK &&
            model_file_is(&own, &other))
            return &section->args;
    return &s->args;
}

static wyrm_engine_options engine_options_of(const serve_args *args) {
    wyrm_engine_options options = engine_args_options(&args->engine);
    options.sequences = args->slots > 0 ? args->slots : DEFAULT_SLOTS;
    if (draft_args_options(&args->draft).most && options.sequences < WYRM_DRAFT_ROWS)
        options.outputs = WYRM_DRAFT_ROWS;
    options.draft = draft_args_loading(&args->draft);
    return options;
}

/* Flags for all models cannot suit each of them. */
static wyrm_status add_drafters(const serve_args *args, wyrm_model *model, wyrm_error *err) {
    wyrm_error why;
    const wyrm_status status = draft_args_apply(&args->draft, model, &why);
    if (status != WYRM_OK && (args->model.name || status == WYRM_ERR_MEMORY))
        return FAIL(err, status, "%s", why.message);
    if (status != WYRM_OK)
        LOG_WARNING("%s", why.message);
    return WYRM_OK;
}

static wyrm_status configure_model(const void *user, wyrm_model *model, model_settings *s, wyrm_error *err) {
    const serve_args *args = args_for(user, model);
    TRY(image_args_apply(&args->image, model, err));
    /* A model whose own template is unusable can still complete raw prompts. */
    const bool generates = wyrm_model_check_task(model, WYRM_TASK_GENERATE, &s->chat_fault) == WYRM_OK;
    const wyrm_status status =
        generates ? template_args_open(&args->template, model, &s->chat, &s->chat_fault) : WYRM_OK;
    if (status != WYRM_OK && (args->template.file || status == WYRM_ERR_MEMORY))
        return FAIL(err, status == WYRM_ERR_MEMORY ? status : WYRM_ERR_FORMAT, "%s", s->chat_fault.message);
    if (generates)
        TRY(add_drafters(args, model, err));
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
    if (!args->model.name && args->image.projector)
        return FAIL(err, WYRM_ERR_ARGUMENT, "--mmproj belongs to one model; name that model too");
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
    options->embedder = args->search.embedder;
    options->n_passages = args->search.n_passages;
    TRY(name_model(args, s, err));
    TRY(key_ring_gather(&args->keys, &s->keys, err));
    options->keys = s->keys.keys;
    options->n_keys = s->keys.count;
    options->admit_same_user = !s->keys.given;
    options->admit_keyless = args->keys.admit_keyless;
    options->hide_key = args->keys.hide;
    options->configure = configure_model;
    options->user = s;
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

static void try_drivers(const serve_args *args) {
    const wyrm_engine_options options = engine_options_of(args);
    wyrm_try_drivers(NULL, &options);
}

static wyrm_status serve(serve_args *args, service *s, wyrm_error *err) {
    TRY(prepare(args, s, err));
    if (!args->model.name)
        try_drivers(args);
    for (const section_args *section = s->sections; section; section = section->next) {
        wyrm_error why;
        if (find_section_file(section, &(model_file){0}, &why) != WYRM_OK)
            LOG_WARNING("[%s] in %s is for no model yet: %s", section->name, s->preset_path, why.message);
        if (!args->model.name)
            try_drivers(&section->args);
    }
    TRY(server_prepare(&args->server, &s->server, err));
    interrupt_defer();
    if (!args->no_times) /* but for the opening lines, which scripts wait for */
        terminal_time_log(false);
    TRY(server_listen(s->server, err));
    if (args->model.name)
        TRY(load_named(s->server, err));
    terminal_prefer_log(WYRM_LOG_INFO);
    publish(s);
    server_open(s->server);
    if (!args->no_times)
        terminal_time_log(true);
    /* The signal may go to another thread, so this one cannot simply sleep until it comes. */
    while (!interrupt_pending())
        server_tend(s->server, 0.25);
    return WYRM_OK;
}

static bool prepare_devices(const service *s) {
    if (!engine_args_begin(&s->args.engine, s->args.engine.options.device))
        return false;
    draft_args_begin(&s->args.draft);
    for (const section_args *section = s->sections; section; section = section->next) {
        wyrm_prepare_device(section->args.engine.options.device);
        draft_args_begin(&section->args.draft);
    }
    return true;
}

static wyrm_status serve_run(void *parsed, operands rest, wyrm_error *err) {
    service s = {.record_fd = -1};
    wyrm_status status = read_settings(&s, ((serve_args *)parsed)->preset_file, rest, err);
    if (status == WYRM_OK && prepare_devices(&s))
        status = serve(&s.args, &s, err);
    running_withdraw(&s.record, s.record_fd);
    server_stop(s.server);
    key_ring_free(&s.keys);
    preset_free(&s.preset);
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

/* `wyrm serve`: starts the server, loads the model behind it, and waits for a signal. */
#include "base/log.h"
#include "cli/serve/models.h"
#include "cli/serve/running.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "hub/store.h"

typedef struct service {
    serve_settings settings;
    key_ring keys;
    char model_path[PATH_BYTES];
    model_name name;
    server *server;
    running_server record;
    int record_fd;
} service;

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
    options->configure = serve_configure_model;
    options->user = &s->settings;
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
    const wyrm_engine_options options = serve_engine_options(args);
    wyrm_try_drivers(NULL, &options);
}

static void try_all_drivers(const serve_settings *s) {
    try_drivers(&s->args);
    for (const section_args *section = s->sections; section; section = section->next)
        try_drivers(&section->args);
}

static wyrm_status serve(serve_args *args, service *s, wyrm_error *err) {
    TRY(prepare(args, s, err));
    serve_settings_check_sections(&s->settings);
    if (!args->model.name)
        try_all_drivers(&s->settings);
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

static bool prepare_devices(const serve_settings *s) {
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
    wyrm_status status = serve_settings_read(&s.settings, ((serve_args *)parsed)->preset_file, rest, err);
    if (status == WYRM_OK && prepare_devices(&s.settings))
        status = serve(&s.settings.args, &s, err);
    running_withdraw(&s.record, s.record_fd);
    server_stop(s.server);
    key_ring_free(&s.keys);
    serve_settings_free(&s.settings);
    return status;
}

const command serve_command = {
    .name = "serve",
    .summary = "serve your models over HTTP, with a chat page",
    .usage = "[MODEL]",
    .description =
        "Serves the APIs of OpenAI, Anthropic, Ollama and llama-server, and a chat page, at "
        "http://127.0.0.1:8080. With no MODEL it serves all in 'wyrm list', loading each when a request "
        "names it. Prompts are cached, on disk too, without being asked. It admits only you: by "
        "your user on Linux, and otherwise by the key that 'wyrm key' prints. Ctrl-C stops it.",
    .groups = serve_groups,
    .args_size = sizeof(serve_args),
    .model_first = true,
    .run = serve_run,
};

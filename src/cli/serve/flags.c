#include "cli/serve/flags.h"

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
    args->sleep_seconds = SLEEP_NOT_GIVEN;
}

static const option_group serve_group = {"Server", serve_options, serve_defaults};
static const option_group serving_group = {"Each model", serving_options, NULL};

const group_use serve_groups[] = {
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

bool serve_group_is_for_all(const option_group *group) {
    return group == &serve_group || group == &search_tail_group || group == &key_group ||
           group == &common_group;
}

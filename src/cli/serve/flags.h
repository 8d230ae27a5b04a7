/* The flags of `wyrm serve`, which are also the keys of its settings file. */
#ifndef CLI_SERVE_FLAGS_H
#define CLI_SERVE_FLAGS_H

#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/serve/key.h"
#include "server/server.h"

#include <limits.h>

enum { SLEEP_NOT_GIVEN = INT_MIN };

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

extern const group_use serve_groups[];
extern const command serve_command;

/* Whether a group's flags cannot differ from model to model. */
bool serve_group_is_for_all(const option_group *group);

#endif

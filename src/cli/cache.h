/* What the actions of `wyrm cache` share. */
#ifndef CLI_CACHE_H
#define CLI_CACHE_H

#include "cli/groups.h"

typedef struct cache_args {
    model_args model;
    const char *file, *text;
    bool json;
    template_args template;
    wyrm_cache_options cache;
    engine_args engine;
} cache_args;

wyrm_status cache_warm(const cache_args *args, wyrm_error *err);

#endif

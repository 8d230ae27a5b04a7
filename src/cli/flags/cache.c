#include "cli/flags/groups.h"

#include <limits.h>

static wyrm_status parse_size(const char *text, void *field, wyrm_error *err) {
    int64_t mib;
    TRY(parse_integer(text, -1, INT_MAX, &mib, err));
    *(int *)field = mib < 0 ? INT_MAX : (int)mib;
    return WYRM_OK;
}

static wyrm_status turn_off(const char *text, void *options, wyrm_error *err) {
    (void)text;
    (void)err;
    *(wyrm_cache_options *)options = (wyrm_cache_options){0};
    return WYRM_OK;
}

#define CACHE(names, value, kind, field, ...) \
    OPTION(names, value, kind, wyrm_cache_options, field, __VA_ARGS__)

static const option cache_options[] = {
    CACHE("-cram --cache-ram", "MIB", CUSTOM, memory_mib,
          "memory for earlier prompts; -1 is no limit (default: up to 256, for what is not on disk)",
          .parse = parse_size),
    CACHE("--cache-disk", "MIB", CUSTOM, disk_mib,
          "disk space for the prompts of all models; 0 is none and -1 no limit (default: 4096)",
          .parse = parse_size),
    CACHE("--cache-reuse", "N", INT, reuse,
          "also reuse runs of at least N tokens that have moved; an approximation (default: 0, "
          "off)",
          .max = INT_MAX),
    CACHE("--no-cache", NULL, CUSTOM, memory_mib, "keep no earlier prompts, in memory or on disk",
          .parse = turn_off),
    IGNORED_OPTION("--cache-idle-slots --no-cache-idle-slots", NULL,
                   "idle slots move to the cache when memory is short; --no-cache keeps nothing"),
    {0},
};

static void cache_defaults(void *args) {
    *(wyrm_cache_options *)args = wyrm_cache_defaults();
}

const option_group cache_group = {"Prompt cache", cache_options, cache_defaults};

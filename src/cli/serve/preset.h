/* The server's settings file, in the form of llama-server's presets: lines of `flag = value`, for every model
 * at the top or under [*], and for one under [its name]. */
#ifndef CLI_SERVE_PRESET_H
#define CLI_SERVE_PRESET_H

#include "base/memory.h"
#include "base/str.h"

typedef struct preset_line {
    const char *section; /* NULL for every model */
    const char *key;
    const char *value; /* NULL if there is no '=' */
    size_t number;     /* from 1 */
} preset_line;

/* Start from {0}. */
typedef struct preset {
    preset_line *lines;
    size_t count, capacity;
    arena memory;
} preset;

/* A mistake is WYRM_ERR_ARGUMENT. Its message names the line, and never quotes it, since it may hold a key.
 * Free the preset even if this fails. */
wyrm_status preset_parse(preset *p, str text, wyrm_error *err);
void preset_free(preset *p);

#endif

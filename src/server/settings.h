/* The fields of a request that say how to generate. */
#ifndef SERVER_SETTINGS_H
#define SERVER_SETTINGS_H

#include "server/request.h"

/* Start from {0}. `job` points into the rest, and into the request's body. */
typedef struct settings {
    wyrm_request job;
    const char *stops[WYRM_MAX_STOPS];
    const char *breakers[WYRM_MAX_DRY_BREAKERS];
    wyrm_bias *biases;
    size_t biases_capacity;
    char *schema_text;
} settings;

/* Fills in all of `job` but its prompt. Free the settings even if this fails. */
wyrm_status settings_read(const request *r, settings *s, wyrm_error *err);
void settings_free(settings *s);

/* With llama-server's names. */
json_t *settings_describe(const wyrm_sampling *sampling, int max_tokens);

#endif

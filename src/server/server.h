/* The HTTP server of `wyrm serve`. docs/server.md describes its routes and limits. */
#ifndef SERVER_SERVER_H
#define SERVER_SERVER_H

#include "wyrm.h"

typedef struct server_key {
    const char *text;
    const char *tenant; /* names its prompt cache and its folder of slot files; NULL for the owner */
} server_key;

/* Lists are separated by commas, and NULL if empty. Everything here outlives the server. */
typedef struct server_options {
    const char *host;
    int port;    /* 0 takes any free one */
    int timeout; /* seconds that a socket may stay silent */
    int body_mib, queue;
    const server_key *keys; /* the first is the owner's */
    size_t n_keys;
    bool admit_same_user; /* as the owner */
    bool admit_keyless;   /* anyone else, as one more tenant */
    const char *allowed_hosts, *allowed_origins;
    const char *alias;       /* the model's name */
    const char *slot_folder; /* NULL turns slot files off */

    const wyrm_model *model;
    const wyrm_chat *chat; /* NULL if the template is unusable; `chat_fault` then says why */
    const char *chat_fault;

    /* What a request gets unless it says otherwise. */
    wyrm_sampling sampling;
    wyrm_draft_options draft;         /* if it is off here, no request can turn it on */
    int max_tokens, reasoning_budget; /* negative for no limit */
    bool inline_reasoning;
    struct json_t *template_variables;
} server_options;

typedef struct server server;

/* Listens at once, answering 503 until server_ready. Stop the server even if this fails. */
wyrm_status server_start(const server_options *options, server **result, wyrm_error *err);

/* Both must outlive the server. `engine` is the description of the one that `scheduler` drives. */
void server_ready(server *srv, wyrm_scheduler *scheduler, const wyrm_engine_info *engine);

/* Ends the requests under way with a 503, and frees the server. */
void server_stop(server *srv);

/* The prompt for an OpenAI chat request, as the server renders it. `defaults` are template variables, which
 * the request may override. `body` loses its messages, and is NULL if memory ran out. */
wyrm_status prompt_render(const wyrm_chat *chat, const struct json_t *defaults, struct json_t *body,
                          wyrm_prompt **prompt, wyrm_error *err);

#endif

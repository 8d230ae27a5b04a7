/* The HTTP server of `wyrm serve`. docs/server.md describes its routes and limits. */
#ifndef SERVER_SERVER_H
#define SERVER_SERVER_H

#include "wyrm.h"

typedef struct server_key {
    const char *text;
    const char *tenant; /* names its prompt cache and its folder of slot files; NULL for the owner */
} server_key;

/* What the flags and the settings file say of one model. The server frees `chat` and `template_variables`. */
typedef struct model_settings {
    wyrm_engine_options engine;
    wyrm_scheduler_options scheduling;
    int sleep_seconds; /* of being idle, after which it is unloaded; negative for never */
    void (*report)(wyrm_engine *engine, const char *title); /* before that, unless it is NULL */

    wyrm_chat *chat; /* NULL if the template is unusable; `chat_fault` then says why */
    wyrm_error chat_fault;

    /* What a request gets unless it says otherwise. */
    wyrm_sampling sampling;
    wyrm_draft_options draft;         /* if it is off here, no request can turn it on */
    int max_tokens, reasoning_budget; /* negative for no limit */
    bool inline_reasoning;
    struct json_t *template_variables;
    wyrm_embed_request embedding;
} model_settings;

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
    bool hide_key;        /* the log has no link to the page */
    const char *allowed_hosts, *allowed_origins;
    const char *slot_folder; /* NULL turns slot files off */

    const char *model_path, *alias; /* of the named model; without one, all that are installed are served */
    int most_loaded;                /* models at once; 0 for as many as fit */
    const char *embedder;           /* that searches attached files; NULL for the default */
    int n_passages;                 /* the most that a search gives */
    bool wake_lock;                 /* hold Termux's while any is loaded */
    /* Fills in zeroed settings each time a model is opened, on any thread. */
    wyrm_status (*configure)(const void *user, wyrm_model *model, model_settings *settings, wyrm_error *err);
    const void *user;
} server_options;

typedef struct server server;

/* Opens the named model and tries its drivers, so call it before any thread starts. Stop the server even if
 * this or a later call fails. */
wyrm_status server_prepare(const server_options *options, server **result, wyrm_error *err);

/* It answers 503 until server_open. */
wyrm_status server_listen(server *srv, wyrm_error *err);

/* Where programs on this machine reach it. */
void server_local_url(const server *srv, char *url, size_t size);

/* Loads the named model, if there is one. */
wyrm_status server_load(server *srv, wyrm_error *err);

/* Says where it listens, and admits requests. */
void server_open(server *srv);

/* Loads or unloads a model if that is due, or else waits up to `seconds`. Call it over and over. */
void server_tend(server *srv, double seconds);

/* Ends the requests under way with a 503, and frees the server. */
void server_stop(server *srv);

/* The prompt for an OpenAI chat request, as the server renders it. `defaults` are template variables, which
 * the request may override. `body` loses its messages, and is NULL if memory ran out. */
wyrm_status prompt_render(const wyrm_chat *chat, const struct json_t *defaults, struct json_t *body,
                          wyrm_prompt **prompt, wyrm_error *err);

#endif

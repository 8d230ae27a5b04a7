/* What the server's parts share: the server, a request, and the ways to answer one. Each connection has a
 * thread of its own, so a handler may block. */
#ifndef SERVER_REQUEST_H
#define SERVER_REQUEST_H

#include "server/connections.h"
#include "server/model_table.h"
#include "server/tokens.h"

#include <stdatomic.h>

enum { JSON_MOST_DEPTH = 128, JSON_MOST_VALUES = 1000000 };

/* Those who share a prompt cache: the owner, the holders of one further key, or all who have none. */
typedef struct tenant {
    const char *name;          /* NULL for the owner */
    wyrm_scheduler_info tally; /* of its own jobs, under the server's `tally_lock` */
} tenant;

typedef struct attachment_cache attachment_cache;

struct server {
    server_options options;
    model_table *models;
    struct MHD_Daemon *daemon;
    struct MHD_Response *out_of_memory; /* made while there is some */
    char url[128];
    bool loopback;
    connection_table connections;
    tenant *tenants; /* one for each key, and a last one for the keyless */
    pthread_mutex_t tally_lock;

    atomic_bool ready, stopping;
    atomic_int open_requests;    /* that have arrived in full, and are not yet answered in full */
    atomic_size_t body_bytes[2]; /* held by trusted requests, and by keyless ones */
    atomic_int n_attaching;
    _Atomic(attachment_cache *) attached; /* NULL while a request has it */
};

typedef struct request request;
typedef struct pulling pulling;
typedef wyrm_status handler(request *r, wyrm_error *err);

enum {
    ROUTE_PUBLIC = 1,    /* needs no key */
    ROUTE_STATIC = 2,    /* works while the model loads */
    ROUTE_JSON = 4,      /* needs a JSON object for its body */
    ROUTE_ANTHROPIC = 8, /* errors take Anthropic's shape */
    ROUTE_POLLED = 16,   /* a success is logged only with --verbose */
    /* What the prompt is made of, if not of Anthropic's messages. */
    ROUTE_CHAT = 32,
    ROUTE_TEXT = 64,
    ROUTE_INFILL = 128,
    ROUTE_MODEL = 256,         /* holds the model that the request names */
    ROUTE_ENGINE = 512,        /* and loads it */
    ROUTE_OWNER = 1024,        /* is refused to anyone else */
    ROUTE_OLLAMA = 2048,       /* errors take Ollama's shape */
    ROUTE_RESPONSES = 1 << 14, /* the prompt is made of the items of /v1/responses */
};

typedef struct route {
    const char *method, *path; /* a path that ends in '*' is a prefix */
    handler *handle;
    unsigned flags;
} route;

struct request {
    server *server;
    struct MHD_Connection *connection;
    const route *route; /* NULL if there is none */
    tenant *tenant;     /* NULL if the caller is not admitted */
    bool keyless;
    bool versioned; /* its path begins with /v1 */
    char method[16], path[256];
    double started;

    strbuf body;
    size_t received, held; /* bytes of it, and how many of those count against the server */
    bool body_unread, is_whole;
    json_t *json;
    int n_messages; /* at least so many are in it */

    /* These are the request's until its response has ended. */
    const served_model *model;  /* NULL until it is held */
    const loaded_model *loaded; /* NULL until it is loaded */
    int context;                /* of that model; 0 while it is not known which */
    double load_seconds;        /* spent waiting for it */
    bool works;                 /* it has had the model loaded */
    bool sets_keep;
    double keep_seconds;

    int status; /* of the response, once that is decided */
    bool responded;
    size_t overflow_tokens; /* of a prompt that was too long */
    char note[256];         /* for the log line, which quotes nothing of a request */
    struct answer *answer;
    pulling *pulling;
};

/* For the log only, as is customary. */
enum { STATUS_CLIENT_LEFT = 499 };

/* A handler's failure is a 400 if the input was at fault and otherwise a 500, unless it is one of these. */
#define REFUSE(r, err, http_status, ...) \
    ((r)->status = (http_status), FAIL(err, WYRM_ERR_ARGUMENT, __VA_ARGS__))

/* NULL if absent. */
const char *request_header(const request *r, const char *name);
const char *request_query(const request *r, const char *name);

static inline bool request_is_owners(const request *r) {
    return r->tenant && !r->tenant->name;
}

/* The body's `model`, or else the query's; empty if there is neither. */
str request_model_name(const request *r);
/* Refuses a name that no model of this server answers to. */
wyrm_status request_find_model(request *r, str name, model_file *file, wyrm_error *err);
/* ROUTE_MODEL and ROUTE_ENGINE make these two calls before the handler. They set `r->model`, which wakes
 * nothing, and then `r->loaded`, which may have to wait for another model's requests to end. */
wyrm_status request_hold_model(request *r, str name, wyrm_error *err);
wyrm_status request_load_model(request *r, wyrm_error *err);
/* The second refuses a model that does not generate, and this does not. */
wyrm_status request_load_any_model(request *r, wyrm_error *err);
/* How many requests may be at the held model, or waiting for it, before this one is turned away. */
int request_most_waiting(const request *r);
/* In place of the second: sets `r->loaded` only if the model is loaded, and does not count as using it. */
void request_peek_model(request *r);
/* The held model is unloaded after this long idle, or never if it is negative. Only the owner is heeded. */
void request_keep_model(request *r, double seconds);
/* After the handler, so that a time of 0 cannot unload a model just before this request uses it. */
void request_apply_keep(const request *r);
void request_release_model(request *r);

/* Whether the client has closed its connection. */
bool request_abandoned(const request *r);

/* The time limit is for a silent client, not for our own work. */
void request_pause_timeout(const request *r, bool paused);

/* The handlers, by the file that has them. */
handler openai_chat, openai_completion;
handler responses_create;
handler ollama_chat, ollama_generate, ollama_embed, ollama_embeddings;
handler native_completion, native_infill;
handler anthropic_messages, anthropic_count_tokens;
handler text_tokenize, text_detokenize, text_apply_template;
handler info_health, info_props, info_metrics;
handler models_list, models_describe, models_load, models_unload;
handler embeddings_create, embeddings_rerank;
handler slots_list, slots_act;
handler ollama_version, ollama_tags, ollama_ps, ollama_show, ollama_delete;
handler ollama_pull;
handler attachments_read, attachments_prompt;
handler catalog_list;
handler page_root, page_send;
handler session_begin, session_answer;

/* Stops a pull that has not ended. NULL is allowed. */
void pulling_free(pulling *p);

/* NULL is allowed. */
void attachment_cache_free(attachment_cache *cache);

/* Sets `r->route`, even if the method is the wrong one. */
wyrm_status route_find(request *r, wyrm_error *err);

/* Takes over `value`. */
wyrm_status respond_json(request *r, json_t *value, wyrm_error *err);
wyrm_status respond_json_text(request *r, const strbuf *text, wyrm_error *err);
wyrm_status respond_bytes(request *r, const char *type, str bytes, wyrm_error *err);
#define JSON_TYPE "application/json; charset=utf-8"
#define EVENTS_TYPE "text/event-stream"
#define LINES_TYPE "application/x-ndjson"
/* A body of one of those types, which `read` supplies in the manner of MHD_ContentReaderCallback. */
typedef ssize_t stream_reader(void *user, uint64_t position, char *buffer, size_t size);
wyrm_status respond_stream(request *r, const char *type, stream_reader *read, void *user, wyrm_error *err);

/* In a shape that clients of both APIs read. */
#define OUT_OF_MEMORY_MESSAGE "the server is out of memory; close other programs, and try again"
#define OUT_OF_MEMORY_JSON                                                                    \
    "{\"type\":\"error\",\"error\":{\"code\":503,\"type\":\"unavailable_error\",\"message\":" \
    "\"" OUT_OF_MEMORY_MESSAGE "\"}}"
/* A 503 that needs no memory once it has been prepared. Returns whether it is on its way. */
wyrm_status respond_prepare(server *srv, wyrm_error *err);
bool respond_out_of_memory(const server *srv, struct MHD_Connection *connection);

/* `qualifier` is empty, or goes before a count that is not exact. */
wyrm_status request_refuse_overflow(request *r, const char *qualifier, size_t n_tokens, wyrm_error *err);

/* Sets the status and the log's note for a failure, and returns its body. */
json_t *request_failure(request *r, const wyrm_error *failure);

#endif

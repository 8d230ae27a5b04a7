/* A request for text, from its job in the scheduler to its response, streamed or whole. What differs between
 * the APIs is in a dialect. */
#ifndef SERVER_GENERATION_H
#define SERVER_GENERATION_H

#include "server/request.h"

typedef struct generation generation;

/* The first four write events with generation_send; `begin` and `progress` may be NULL. */
typedef struct dialect {
    void (*begin)(generation *g);
    void (*progress)(generation *g);
    void (*delta)(generation *g, const wyrm_delta *delta); /* after it has been added to `g` */
    void (*end)(generation *g);
    json_t *(*whole)(generation *g);
    const char *error_event; /* the event's name, if it has one */
} dialect;

enum { ID_BYTES = 33 };

typedef struct tool_call {
    char id[ID_BYTES];
    strbuf name, arguments;
} tool_call;

struct generation {
    request *request;
    const dialect *dialect;
    char id[ID_BYTES];
    time_t created;
    uint64_t random;

    /* What was asked. */
    wyrm_tokens prompt;
    wyrm_prompt *chat; /* NULL for a raw prompt */
    wyrm_sampling sampling;
    int max_tokens;
    bool stream, include_usage, return_progress, timings_per_token, wants_logprobs;

    /* What has come so far. */
    wyrm_job *job; /* NULL once it has ended */
    strbuf content, reasoning, stop_word;
    tool_call *calls;
    size_t n_calls, calls_capacity;
    wyrm_tokens tokens; /* these two hold only what has not been reported yet */
    json_t *logprobs;
    wyrm_usage figures;
    wyrm_finish finish;

    /* The stream: events of which `sent` bytes have gone, and what dialects remember between them. */
    strbuf out;
    size_t sent, text_offset;
    int n_blocks;
    wyrm_delta_kind block_kind;
};

/* Sets `r->generation`, which the request then owns. */
wyrm_status generation_new(request *r, const dialect *d, wyrm_error *err);
/* Cancels the job. NULL is allowed. */
void generation_free(generation *g);

/* These submit the job with the settings in the request's body, and respond. The first needs `g->prompt`. */
wyrm_status generation_answer(generation *g, wyrm_error *err);
wyrm_status generation_answer_chat(generation *g, wyrm_error *err);

/* Adds an event to the stream, and frees `data`. `name` may be NULL. */
void generation_send(generation *g, const char *name, json_t *data);

bool generation_was_cut(const generation *g);
json_t *generation_timings(const generation *g);
json_t *generation_progress(const generation *g);
/* An array with an entry for each token since the last call; JSON's null if there is nothing to report. */
json_t *generation_take_logprobs(generation *g);

#endif

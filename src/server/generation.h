/* A request for text, from its job in the scheduler to its response, streamed or whole. What differs between
 * the APIs is in a dialect. */
#ifndef SERVER_GENERATION_H
#define SERVER_GENERATION_H

#include "server/output.h"
#include "server/settings.h"

typedef struct generation generation;

/* The first four write events with generation_send; `begin`, `keep_alive` and `empty_chunk` may be NULL. */
typedef struct dialect {
    void (*begin)(generation *g);
    void (*keep_alive)(generation *g);
    void (*delta)(generation *g, const wyrm_delta *delta); /* after it has been added to `g` */
    void (*end)(generation *g);
    json_t *(*whole)(generation *g);
    json_t *(*empty_chunk)(generation *g); /* to carry a prompt's progress */
    const char *error_event;               /* the event's name, if it has one */
} dialect;

enum { ID_BYTES = 33 };

typedef struct tool_call {
    char id[ID_BYTES];
    strbuf name, arguments;
    bool whole; /* known once the job has ended */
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
    settings settings;
    int least_indent, most_ms;
    int alternatives; /* to report beside each token; -1 for no log-probabilities */
    bool stream, include_usage, return_progress, return_tokens, timings_per_token, hides_reasoning;

    /* What has come so far. */
    wyrm_job *job; /* NULL once it has ended */
    strbuf content, reasoning, stop_word;
    tool_call *calls;
    size_t n_calls, calls_capacity;
    wyrm_tokens tokens;
    wyrm_logprob *logprobs; /* see generation_scores */
    size_t logprobs_capacity;
    int indent; /* of the line so far; -1 on the first line, and once a line has text */
    wyrm_usage figures;
    wyrm_finish finish;
    bool cut; /* at a limit, or with a call or a schema's value unfinished */

    /* The response, and what dialects remember between events. */
    output out;
    size_t reported, text_offset; /* tokens and characters */
    size_t last_words_sent;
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

/* Adds an event to the stream, which reports the tokens so far, and frees `data`. `name` may be NULL. */
void generation_send(generation *g, const char *name, json_t *data);

json_t *generation_timings(const generation *g);

/* The log-probabilities of one token: its own, and then those of its alternatives up to a WYRM_NO_TOKEN. */
const wyrm_logprob *generation_scores(const generation *g, size_t index);
/* Whether there are any that have not been reported. */
bool generation_has_logprobs(const generation *g);
/* An array with an item for each token that has not been reported. */
json_t *generation_list(generation *g, item_writer *write);
item_writer generation_write_logprob;

/* llama-server's own fields for some text, or with `last` for the end of the reply. */
json_t *native_describe(generation *g, str content, bool last);

#endif

/* A request for text, from its jobs in the scheduler to its response, streamed or whole. It has one
 * generation for each choice that it asks for. What differs between the APIs is in a dialect. */
#ifndef SERVER_GENERATION_H
#define SERVER_GENERATION_H

#include "server/output.h"
#include "server/settings.h"

typedef struct generation generation;

/* Those that return nothing write events with generation_send. `delta`, `end` and `whole` must be set. */
typedef struct dialect {
    void (*begin)(generation *g);
    void (*keep_alive)(generation *g);
    void (*delta)(generation *g, const wyrm_delta *delta); /* after it has been added to `g` */
    void (*end)(generation *g);
    void (*fail)(generation *g, json_t *failure); /* takes over the body that request_failure made */
    json_t *(*whole)(generation *first);
    json_t *(*empty_chunk)(generation *g); /* to carry a prompt's progress */
    const char *error_event;               /* the event's name, if it has one */
    bool in_lines;                         /* of JSON, and not in server-sent events */
    bool has_choices;
} dialect;

/* What a request's choices share. */
typedef struct answer {
    generation *choices; /* a list, by prompt and then by repeat */
    int unended, running, most_running;
    settings settings;
    output out;
    int n_events;
    size_t last_words_sent;
} answer;

enum { ID_BYTES = 33, MOST_CHOICES = 128 };

typedef struct tool_call {
    char id[ID_BYTES];
    strbuf name, arguments;
    bool whole; /* known once the job has ended */
} tool_call;

struct generation {
    request *request;
    answer *answer;
    generation *next;
    int index, repeat; /* its place among all choices, and among those of its prompt */
    const dialect *dialect;
    char id[ID_BYTES];
    time_t created;
    uint64_t random;

    /* What was asked. */
    wyrm_tokens prompt;
    wyrm_prompt *chat; /* NULL for a raw prompt; the first of a prompt's choices owns it */
    int least_indent, most_ms;
    bool stream, include_usage, return_progress, return_tokens, timings_per_token, hides_reasoning;

    /* What has come so far. */
    wyrm_job *job; /* NULL unless it is running */
    bool ended;
    strbuf content, reasoning, stop_word;
    tool_call *calls;
    size_t n_calls, calls_capacity;
    wyrm_tokens tokens;
    size_t reasoning_tokens;
    wyrm_logprob *logprobs; /* see generation_scores */
    size_t logprobs_capacity;
    int indent; /* of the line so far; -1 on the first line, and once a line has text */
    wyrm_usage figures;
    wyrm_finish finish;
    bool cut_off; /* as in wyrm_event */
    bool cut;     /* at a limit, or with a call or a schema's value unfinished */

    /* What dialects remember between events. */
    size_t reported, text_offset; /* tokens and characters */
    int n_blocks;
    wyrm_delta_kind block_kind;
    size_t block_start; /* a call's index, or an offset into the content or reasoning */
    json_t *memo;
};

/* Adds a choice to `r->answer`, which the request owns. */
wyrm_status generation_new(request *r, const dialect *d, generation **result, wyrm_error *err);
/* Puts another choice for the same prompt after one that has not started. */
wyrm_status generation_repeat(generation *g, wyrm_error *err);
/* Cancels the jobs. NULL is allowed. */
void answer_free(answer *a);

/* answer.c. These run the choices with the settings in the request's body, and respond. The first needs each
 * one's `prompt`, and the others make that from the body's "messages" or "prompt". */
wyrm_status answer_send(request *r, wyrm_error *err);
wyrm_status answer_chat(generation *g, wyrm_error *err);
wyrm_status answer_text(request *r, const dialect *d, wyrm_error *err);

/* A job's life. Taking its last event ends it, and ending one that runs cancels it. */
wyrm_status generation_start(generation *g, wyrm_error *err);
wyrm_status generation_take(generation *g, const wyrm_event *event, wyrm_error *err);
void generation_end(generation *g);

/* The counts of tokens, for all choices. A prompt counts once. */
wyrm_usage answer_usage(const answer *a);

/* Adds an event to the stream, which reports the tokens so far, and frees `data`. `name` may be NULL. */
void generation_send(generation *g, const char *name, json_t *data);

/* A whole call's arguments, as the model wrote them, so that no number loses a digit. */
json_t *generation_arguments(generation *g, size_t call);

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

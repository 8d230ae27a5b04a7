/* One request on its way through the scheduler. */
#ifndef GENERATE_JOB_H
#define GENERATE_JOB_H

#include "base/memory.h"
#include "cache/piece.h"
#include "generate/images.h"
#include "text/chat/stops.h"
#include "wyrm/grammar.h"
#include "wyrm/scheduler.h"

#include <pthread.h>

/* An event and everything that it points to, in one allocation. */
typedef struct event_node {
    struct event_node *next;
    wyrm_event event;
} event_node;

typedef struct event_list {
    event_node *first, *last;
} event_list;

enum { MAX_MARKS = 5 };

struct wyrm_job {
    wyrm_scheduler *scheduler;
    const wyrm_vocab *vocab;
    int context;
    wyrm_request request; /* only its numbers and its callback stay valid */
    digest tenant;
    arena memory;
    int marks[MAX_MARKS]; /* lengths that a later prompt is likely to go on from, in any order */
    int settled;          /* a prompt that shares this much continues this one */
    int opening;          /* the tokens that tell its conversation from others */

    /* The engine thread's, until the job has ended. */
    wyrm_tokens tokens; /* the prompt and the reply so far; its slot has read some of them */
    job_images images;
    wyrm_sampler *sampler;
    wyrm_grammar *grammar;
    wyrm_decoder *decoder;
    wyrm_reply *reply;
    stop_filter stops;
    wyrm_delta *deltas;
    size_t deltas_capacity;
    int reasoned; /* tokens */
    wyrm_usage usage;
    wyrm_placement placed;
    double started, first_token; /* the second is 0 until then */
    bool finished;
    wyrm_finish finish;
    wyrm_error error;
    event_list made; /* not yet handed to the reader */

    /* Under the scheduler's lock. */
    pthread_cond_t changed;
    wyrm_job *next_queued;
    uint64_t number; /* among its tenant's */
    bool cancelled, ended, has_progress;
    wyrm_usage progress;
    event_list events;

    /* The reader's. */
    event_node *shown;
    wyrm_event plain; /* one without text */
    strbuf answer;    /* the content of the events so far */
};

/* job.c. Checks a request and builds all that it will need, on the caller's thread. */
wyrm_status job_create(const wyrm_model *model, int context, const wyrm_request *request, wyrm_job **job,
                       wyrm_error *err);
void job_destroy(wyrm_job *job);
void event_list_join(event_list *to, event_list *from);

/* generate.c; for the engine's thread. */

/* For wyrm_eval. */
int job_shortlist(const wyrm_job *job);
/* Chooses the next token from the scores of the last, appends it and any that it brings about, and reports
 * them; the job may finish. */
void job_generate(wyrm_job *job, wyrm_scores scores);
/* Makes the last event. For WYRM_FINISH_ERROR, set the job's error first. */
void job_finish(wyrm_job *job, wyrm_finish finish);
/* That event, without its text. */
wyrm_event job_end_event(const wyrm_job *job);

#endif

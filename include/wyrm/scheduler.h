/* Many requests on one engine: they share steps, prefixes and the prompt cache. Any thread may call a
 * scheduler, and each job is for one thread at a time. Include <wyrm.h>, not this file. */
#ifndef WYRM_SCHEDULER_H
#define WYRM_SCHEDULER_H

#include "cache.h"
#include "chat.h"
#include "draft.h"
#include "sampler.h"

/* Start from wyrm_scheduler_defaults(), since later releases add fields. */
typedef struct wyrm_scheduler_options {
    int queue; /* most jobs that wait for a slot */
    wyrm_cache_options cache;
} wyrm_scheduler_options;

WYRM_API wyrm_scheduler_options wyrm_scheduler_defaults(void);

typedef struct wyrm_scheduler wyrm_scheduler;

/* Starts a thread that has the engine to itself until the scheduler closes. Each of the engine's sequences
 * becomes a slot, which runs one job at a time. `options` may be NULL. */
WYRM_API wyrm_status wyrm_scheduler_open(wyrm_engine *engine, const wyrm_scheduler_options *options,
                                         wyrm_scheduler **scheduler, wyrm_error *err);
/* Ends every job, present and future, with WYRM_ERR_CANCELLED, which wakes the threads that wait for them. */
WYRM_API void wyrm_scheduler_stop(wyrm_scheduler *scheduler);
/* Stops, and writes the cache out. Free every job first. */
WYRM_API void wyrm_scheduler_close(wyrm_scheduler *scheduler);

enum { WYRM_MAX_STOPS = 256, WYRM_MAX_STOP_BYTES = 1024 };

typedef struct wyrm_usage {
    int slot;                     /* -1 until it has one */
    int prompt, cached, computed; /* tokens; the last two add up to the first once the prompt is read */
    int generated;                /* with the token that ended the reply, which has no event */
    double prompt_seconds;        /* from getting a slot to the first token */
    double generate_seconds;      /* since then */
    wyrm_draft_counts draft;
    const char *prompt_device, *reply_device; /* as planned; NULL until it has a slot */
    int encoded;                              /* rows of images, which are among those computed */
    double encode_seconds;                    /* a part of prompt_seconds */
} wyrm_usage;

/* Start from wyrm_request_defaults(). Everything but `prompt` is copied when it is submitted. */
typedef struct wyrm_request {
    /* A chat prompt, which must outlive the job. Its grammar applies, and its reply is split into deltas. */
    const wyrm_prompt *prompt;
    const wyrm_token *tokens; /* or else, a raw prompt */
    size_t n_tokens;

    wyrm_sampling sampling;
    const wyrm_bias *biases;
    size_t n_biases;
    const char *grammar;      /* GBNF that replaces the prompt's, or NULL */
    const char *const *stops; /* in a chat reply, they match neither in reasoning nor in a call */
    size_t n_stops;
    int max_tokens;       /* -1 for no limit; 0 only reads the prompt */
    int reasoning_budget; /* tokens, after which reasoning is ended; -1 for no limit */
    int logprobs;      /* how many of the best tokens to report beside each chosen one; -1 for no figures */
    int slot;          /* -1 for any */
    bool cache_prompt; /* if false, the whole prompt is computed, and nothing of it is kept, even in its slot
                        */
    bool special;      /* spell control tokens out in the text, as is always done for a chat prompt */
    wyrm_draft_options draft; /* drafts need an engine with more `outputs` than there are running jobs */
    /* Whose request it is; NULL for the owner. Tenants share nothing that they have read, in slots, in memory
     * or on disk. This is a name, of which a weak hash is stored: pass a key's SHA-256, never the key. */
    const char *tenant;
    /* If not NULL, the scheduler's thread calls this before each of the job's steps, and false ends the job
     * with WYRM_FINISH_INTERRUPT. It may describe or profile the engine, but must not call the scheduler. */
    bool (*before_step)(void *user, const wyrm_usage *usage);
    void *user;
    /* While it is alone, read the prompt in whole batches on a CPU too, as on a GPU or NPU, and not in steps
     * of about a second. That is fastest, but a cancellation or a second job waits longer. */
    bool whole_batches;
    /* A JSON schema in place of `grammar`. Whole output that breaks it ends the job with an error. */
    const char *schema;
} wyrm_request;

WYRM_API wyrm_request wyrm_request_defaults(void);

typedef struct wyrm_job wyrm_job;

/* Checks the request at once. A prompt longer than the context is WYRM_ERR_CONTEXT, a full queue
 * WYRM_ERR_BUSY, and a bad grammar or setting WYRM_ERR_ARGUMENT. */
WYRM_API wyrm_status wyrm_scheduler_submit(wyrm_scheduler *scheduler, const wyrm_request *request,
                                           wyrm_job **job, wyrm_error *err);
/* Cancels a job that has not ended, waiting for the step in progress. What it has read stays cached. */
WYRM_API void wyrm_job_free(wyrm_job *job);

typedef enum wyrm_event_kind {
    WYRM_EVENT_PROGRESS, /* the job has a slot, or has read more of its prompt */
    WYRM_EVENT_TOKEN,
    WYRM_EVENT_END, /* always the last; it has the text that was still held back */
} wyrm_event_kind;

typedef enum wyrm_finish {
    WYRM_FINISH_MODEL,   /* the model ended its reply */
    WYRM_FINISH_STOP,    /* at a stop string, which is left out of the text */
    WYRM_FINISH_LIMIT,   /* at max_tokens */
    WYRM_FINISH_CONTEXT, /* the context is full */
    WYRM_FINISH_ERROR,
    WYRM_FINISH_INTERRUPT, /* by before_step */
} wyrm_finish;

typedef struct wyrm_event {
    wyrm_event_kind kind;
    wyrm_usage usage; /* so far */

    /* Text is held back while it may be the start of a stop string or of a character, so it can be empty. */
    const char *text;
    size_t length;
    const wyrm_delta *deltas; /* the same text, split; for a raw prompt it is all content */
    size_t n_deltas;

    wyrm_logprob token; /* of WYRM_EVENT_TOKEN; one that a reasoning budget imposed has a logprob of 0 */
    const wyrm_logprob *best;
    int n_best;

    wyrm_finish finish;      /* of WYRM_EVENT_END */
    const char *stop;        /* the string, for WYRM_FINISH_STOP */
    const wyrm_error *error; /* for WYRM_FINISH_ERROR */

    /* Of WYRM_EVENT_END. */
    bool cut_call; /* the last call is incomplete and must not be run; any before it are complete */
    bool cut_off;  /* a grammar or schema held from the first token, and the text is not a whole match */

    const char *placement; /* of WYRM_EVENT_PROGRESS: the reason in wyrm_placement */
} wyrm_event;

/* The job's next event, valid until the next call; or NULL once `timeout_ms` has passed, where -1 waits for
 * ever. A job never waits for its reader, and progress that was not read in time is skipped. */
WYRM_API const wyrm_event *wyrm_job_next(wyrm_job *job, int timeout_ms);

/* Waits for the job to end, passing over its unread events, and gives its error or else all of its content,
 * without reasoning or calls. The text is terminated, and belongs to the job. */
WYRM_API wyrm_status wyrm_job_answer(wyrm_job *job, const char **answer, wyrm_error *err);

/* The counts are since the scheduler opened. */
typedef struct wyrm_scheduler_info {
    int slots, running, queued;
    uint64_t jobs, steps;
    uint64_t cached, computed, generated;    /* tokens */
    double prompt_seconds, generate_seconds; /* of steps, shared out by their tokens */
    bool failed;                             /* the device has failed, and so will every job */
    wyrm_draft_counts draft;
    /* As in wyrm_engine_info, and valid as long as the engine. They change when another device takes over. */
    const char *device, *device_name;
    int offloaded_layers;
    uint64_t encoded; /* tokens of images */
} wyrm_scheduler_info;

WYRM_API wyrm_scheduler_info wyrm_scheduler_describe(wyrm_scheduler *scheduler);

/* Waits for the running jobs, and then until what the slots hold is on disk. Fails if anything since the
 * scheduler opened could not be written, which is otherwise only a warning. */
WYRM_API wyrm_status wyrm_scheduler_flush(wyrm_scheduler *scheduler, wyrm_error *err);

typedef struct wyrm_slot_info {
    bool busy;
    int tokens;       /* that it holds */
    uint64_t job;     /* the number of its present or last job, from 1; 0 if it has had none */
    wyrm_usage usage; /* of that job */
} wyrm_slot_info;

/* All zero if there is no such slot. */
WYRM_API wyrm_slot_info wyrm_slot_describe(wyrm_scheduler *scheduler, int slot);

typedef struct wyrm_slot_result {
    int tokens;
    uint64_t bytes; /* of the file */
} wyrm_slot_result;

/* These wait for the slot's job to end. A file that is damaged, or belongs to another model or KV type, is
 * WYRM_ERR_FORMAT and leaves the slot as it was. Saving replaces only a slot file, and never with an empty
 * slot. Erasing also removes the conversation from the prompt cache. */
WYRM_API wyrm_status wyrm_slot_save(wyrm_scheduler *scheduler, int slot, const char *path,
                                    wyrm_slot_result *result, wyrm_error *err);
WYRM_API wyrm_status wyrm_slot_restore(wyrm_scheduler *scheduler, int slot, const char *path,
                                       wyrm_slot_result *result, wyrm_error *err);
WYRM_API wyrm_status wyrm_slot_erase(wyrm_scheduler *scheduler, int slot, wyrm_slot_result *result,
                                     wyrm_error *err);

/* The same calls for a tenant, as in wyrm_request; those above are the owner's. Another tenant's slot looks
 * empty, apart from `busy`, and another's file is refused. */
WYRM_API wyrm_slot_info wyrm_slot_describe_for(wyrm_scheduler *scheduler, const char *tenant, int slot);
WYRM_API wyrm_status wyrm_slot_save_for(wyrm_scheduler *scheduler, const char *tenant, int slot,
                                        const char *path, wyrm_slot_result *result, wyrm_error *err);
WYRM_API wyrm_status wyrm_slot_restore_for(wyrm_scheduler *scheduler, const char *tenant, int slot,
                                           const char *path, wyrm_slot_result *result, wyrm_error *err);
WYRM_API wyrm_status wyrm_slot_erase_for(wyrm_scheduler *scheduler, const char *tenant, int slot,
                                         wyrm_slot_result *result, wyrm_error *err);

#endif

/* A model loaded on a device, and the sequences it is reading. Include <wyrm.h>, not this file. */
#ifndef WYRM_ENGINE_H
#define WYRM_ENGINE_H

#include "model.h"

typedef enum wyrm_kv_type { WYRM_KV_F16, WYRM_KV_Q8_0, WYRM_KV_Q4_0 } wyrm_kv_type;
typedef enum wyrm_switch { WYRM_AUTO, WYRM_ON, WYRM_OFF } wyrm_switch;

/* Flat out, or resting between steps so that a phone stays below Android's SEVERE level of heat. */
typedef enum wyrm_power { WYRM_POWER_MAX, WYRM_POWER_SUSTAINED } wyrm_power;

/* What can guess the next tokens: see draft.h. */
typedef enum wyrm_draft_source {
    WYRM_DRAFT_NGRAMS = 1,
    WYRM_DRAFT_MODEL = 2,
    WYRM_DRAFT_HEAD = 4
} wyrm_draft_source;

/* How an engine loads its model's draft model and prediction head. */
typedef struct wyrm_draft_loading {
    unsigned skips;     /* the wyrm_draft_source bits of those to leave out */
    const char *device; /* NULL: a draft model goes by the engine's, and a head runs on the CPU */
    int gpu_layers;
    int threads;    /* 0 for the engine's */
    int context;    /* of a draft model, which reads only the end of a longer text; 0 for 1024 */
    int vocabulary; /* they guess among only this many first tokens; 0 chooses */
} wyrm_draft_loading;

/* Start from wyrm_engine_defaults(), since later releases add fields. */
typedef struct wyrm_engine_options {
    /* "auto", "cpu", "gpu", "opencl", "npu" or "ref"; or two, as in "npu:cpu", for prompts and for replies.
     * Only "auto" falls back from a device that cannot be opened. */
    const char *device;
    int gpu_layers; /* most layers to offload, the output head counting as one; -1 for all */
    int context;    /* tokens in a sequence; 0 for the model's; -1 for up to 16384, as memory allows */
    int sequences;  /* how many are held at once */
    int batch;      /* most tokens in one step */
    int outputs;    /* most tokens of one wyrm_eval that return scores; 0 for one a sequence */
    wyrm_kv_type key_type, value_type;
    wyrm_switch flash_attention;

    int threads, threads_batch; /* for generating and for prompts; 0 chooses */
    uint64_t cpu_mask;          /* cores to run on; 0 chooses */
    bool cpu_strict;            /* pin each thread to one core of the mask */
    int poll;                   /* how long idle threads spin before they sleep, 0 to 100 */
    bool no_repack;             /* the CPU reads weights from the mapped file, which the system can evict */
    int mapped_expert_layers;   /* experts of this many first layers run on the CPU, from the mapped file */
    bool mlock;                 /* keep the CPU's weights in memory */

    const char *kernels; /* for diagnosis: variants to force, or with a leading '-' to ban, by commas */
    bool profile;        /* time each op, at some cost in speed */

    /* Whether another device takes over from one that fails at work. WYRM_AUTO: unless a single device was
     * named. A named device that fails its very first step is an error whatever this says. */
    wyrm_switch recovery;
    bool fixed_batch; /* otherwise `batch` is lowered to what was measured to be fastest */
    /* For an engine that will serve one request: its tokens, the reply's being -1 if unknown. "auto" then
     * loads a second device only if that request gains by it. With a prompt of 0, any request may come. */
    int expected_prompt, expected_reply;

    wyrm_power power;
    uint64_t cpu_mask_batch; /* cores for prompts; 0 for those of `cpu_mask` */
    wyrm_draft_loading draft;
} wyrm_engine_options;

WYRM_API wyrm_engine_options wyrm_engine_defaults(void);

typedef struct wyrm_engine wyrm_engine;

/* wyrm_engine_open tries a new driver in a fork of the process, which can hang if another thread holds a lock
 * just then. A program that starts threads first calls this before it does, and the engine then needs no such
 * fork. A failure is reported when the device is opened. */
WYRM_API void wyrm_try_drivers(const wyrm_model *model, const wyrm_engine_options *options);

/* The model must outlive the engine. */
WYRM_API wyrm_status wyrm_engine_open(const wyrm_model *model, const wyrm_engine_options *options,
                                      wyrm_engine **engine, wyrm_error *err);
WYRM_API void wyrm_engine_close(wyrm_engine *engine);

typedef struct wyrm_engine_info {
    const wyrm_model *model;
    wyrm_engine_options options; /* with every choice resolved, `device` included */
    const char *device_name;     /* the hardware's own */
    int offloaded_layers;        /* counted as gpu_layers is */
    uint64_t offloaded_bytes;    /* of weights */
    uint64_t weight_bytes, state_bytes, scratch_bytes;
    uint64_t steps, launches, waits; /* since the engine opened */
    uint64_t handed_bytes;           /* of KV cache, from one of its devices to the other */
    const char *reason; /* why "auto" chose the one device that it loaded; empty if there was no choice */
    /* Where its draft model and its prediction head run; NULL for one that it lacks. */
    const char *draft_device, *head_device;
} wyrm_engine_info;

WYRM_API wyrm_engine_info wyrm_engine_describe(const wyrm_engine *engine);

typedef struct wyrm_placement {
    const char *prompt_device, *reply_device;
    char reason[200]; /* one line, if "auto" had two devices to choose from; else empty */
} wyrm_placement;

/* Announces that a sequence is about to read `prompt` new tokens and then generate at most `reply`, or -1 for
 * no limit, so that an engine with two devices can choose for the whole request. Without this, each input of
 * more than 32 tokens is a prompt of its own. `placement` may be NULL. */
WYRM_API wyrm_status wyrm_sequence_place(wyrm_engine *engine, int sequence, int prompt, int reply,
                                         wyrm_placement *placement, wyrm_error *err);

/* New tokens for one sequence. */
typedef struct wyrm_input {
    int sequence;
    const wyrm_token *tokens;
    int count;
    int outputs; /* how many of the last tokens return scores */
} wyrm_input;

/* Appends each input to its sequence (at most one input for each), in as many steps as `batch` requires.
 * With `shortlist` above 0 the scores may hold only that many of the best logits. If a device fails and
 * another takes over, this only takes longer. After a failure each sequence holds the tokens whose steps
 * finished. */
WYRM_API wyrm_status wyrm_eval(wyrm_engine *engine, const wyrm_input *inputs, int n_inputs, int shortlist,
                               wyrm_error *err);

/* After a fault, the call that next needs a sequence reads its tokens again, which can take as long as its
 * prompt did. `interrupted` is asked before each step of that, on the calling thread. If it returns true, the
 * call fails with WYRM_ERR_CANCELLED. The sequence keeps all its tokens, and the next call goes on reading
 * where this one stopped. NULL, the default, never interrupts. A scheduler does not use it. */
typedef bool wyrm_interrupt_fn(void *user);
WYRM_API void wyrm_engine_set_interrupt(wyrm_engine *engine, wyrm_interrupt_fn *interrupted, void *user);

/* With WYRM_POWER_SUSTAINED, a long step earns a longer rest than wyrm_eval takes after it, and the next one
 * waits for the remainder unless a signal arrives. A caller that must stay responsive calls this first, until
 * it returns false: it sleeps for at most 0.2 s. */
WYRM_API bool wyrm_engine_rest(wyrm_engine *engine);

/* What cannot be read is -1 or NaN. */
typedef struct wyrm_heat {
    int status;                    /* Android's: from 0, none, by 3, severe, to 6, shutdown */
    double headroom;               /* Android's: 1 is severe */
    double battery, cpu, gpu, npu; /* the hottest sensor of each, in degrees Celsius */
    double duty;                   /* the share of the time that the engine may work */
} wyrm_heat;

/* The last reading. Only the first call waits; later ones start a new reading if that is two seconds old. */
WYRM_API wyrm_status wyrm_engine_heat(wyrm_engine *engine, wyrm_heat *heat, wyrm_error *err);

/* The scores of the last wyrm_eval, numbered in the order of its inputs; valid until the next one. */
WYRM_API wyrm_scores wyrm_engine_scores(const wyrm_engine *engine, int output);

/* The tokens that a sequence has read, valid until it changes. */
WYRM_API const wyrm_token *wyrm_sequence_tokens(const wyrm_engine *engine, int sequence, int *count);

/* Cuts a sequence back to at most `length` tokens. Sliding and recurrent layers can only return to a
 * checkpoint or to the start, so see wyrm_sequence_tokens for what is left. Length 0 cannot fail. */
WYRM_API wyrm_status wyrm_sequence_rewind(wyrm_engine *engine, int sequence, int length, wyrm_error *err);

/* Rewinds to the longest usable prefix that the sequence shares with `prompt`, short of its last token,
 * whose scores the caller will want. `*kept` tokens of the prompt need no evaluation. */
WYRM_API wyrm_status wyrm_sequence_reuse(wyrm_engine *engine, int sequence, const wyrm_token *prompt,
                                         int count, int *kept, wyrm_error *err);

/* Marks the sequence's present end as a place that it can be rewound to. The first and the newest
 * few are kept. Free for a model that rewinds anyway. */
WYRM_API wyrm_status wyrm_sequence_checkpoint(wyrm_engine *engine, int sequence, wyrm_error *err);

/* Makes `to` a copy of `from`, checkpoints included. The two share their cache pages until they differ. */
WYRM_API wyrm_status wyrm_sequence_copy(wyrm_engine *engine, int to, int from, wyrm_error *err);

/* One kind of op, summed over layers and steps. */
typedef struct wyrm_profile_row {
    const char *name;
    double seconds;
    uint64_t bytes; /* of weights and cache read */
    uint64_t launches;
} wyrm_profile_row;

/* Bytes of weights, at their size in the file, and of cache that a token reads after `depth` others. */
WYRM_API uint64_t wyrm_engine_token_bytes(const wyrm_engine *engine, int depth);

/* With `profile` on: fills up to `capacity` rows with the figures since the last call, and returns how
 * many. `*bandwidth` is the device's measured read speed in bytes a second, or 0 if it has none. */
WYRM_API int wyrm_engine_profile(wyrm_engine *engine, wyrm_profile_row *rows, int capacity,
                                 double *bandwidth);

#endif

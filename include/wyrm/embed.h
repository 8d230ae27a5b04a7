/* Embeddings and reranking. Include <wyrm.h>, not this file. */
#ifndef WYRM_EMBED_H
#define WYRM_EMBED_H

#include "engine.h"

/* A model whose task is WYRM_TASK_EMBED or WYRM_TASK_RANK, loaded on a device. Threads may share one: their
 * steps take turns. */
typedef struct wyrm_embedder wyrm_embedder;

/* The model must outlive the embedder. Of the options, which may be NULL, `context` is the most tokens in one
 * input, `batch` the tokens that share a step, and those about sequences and caches do not apply. If only a
 * few tokens will ever come, as for one query, say so in `expected_prompt`: "auto" then loads no GPU or NPU
 * for them. */
WYRM_API wyrm_status wyrm_embedder_open(const wyrm_model *model, const wyrm_engine_options *options,
                                        wyrm_embedder **embedder, wyrm_error *err);
WYRM_API void wyrm_embedder_close(wyrm_embedder *embedder);

/* The most tokens in an input under these options, counting those that the model puts around a text. */
WYRM_API int wyrm_embedder_context(const wyrm_model *model, const wyrm_engine_options *options);

typedef struct wyrm_embedder_info {
    int context;
    const char *device, *device_name; /* such as "cpu", and the hardware's own; they last as it does */
    bool offloaded;
    bool failed; /* its device, or its file has changed: close it */
    uint64_t weight_bytes, scratch_bytes;
    int waiting;                   /* calls that are in a step, or waiting for their turn */
    uint64_t calls, steps, tokens; /* since it opened */
    double seconds;                /* in those steps */
} wyrm_embedder_info;

/* This never waits for a step. */
WYRM_API wyrm_embedder_info wyrm_embedder_describe(wyrm_embedder *embedder);

/* A text of `length` bytes, in which no control token is read. Or, if `text` is NULL, `length` tokens. Either
 * gets the BOS and EOS that the model expects, unless it has them. */
typedef struct wyrm_passage {
    const char *text;
    size_t length;
    const wyrm_token *tokens;
} wyrm_passage;

/* Called before each step and now and then, with the number of passages that are done. True cancels the
 * call. */
typedef bool wyrm_embed_progress_fn(void *user, size_t done);

/* Start from {0}, since later releases add fields. */
typedef struct wyrm_embed_request {
    const wyrm_passage *passages;
    size_t count;
    wyrm_embed_progress_fn *progress; /* may be NULL */
    void *user;

    /* For wyrm_embed only. */
    int dimensions;       /* keep only the first so many; 0 for all of the model's */
    wyrm_pooling pooling; /* in place of the model's own */
    bool unnormalized;    /* otherwise each vector has length 1, so that a dot product is a cosine */
} wyrm_embed_request;

/* Fills `vectors` with [count][dimensions] floats, packing many passages into each step. `n_tokens`, which
 * may be NULL, gets the number of tokens read. A passage that is too long is never cut: the call fails with
 * WYRM_ERR_CONTEXT before any step, and the message says which one it is. */
WYRM_API wyrm_status wyrm_embed(wyrm_embedder *embedder, const wyrm_embed_request *request, float *vectors,
                                size_t *n_tokens, wyrm_error *err);

/* Likewise fills `scores` with how well each passage answers the query; higher is better. These passages are
 * texts, and the limit is on the query and one of them together. */
WYRM_API wyrm_status wyrm_rank(wyrm_embedder *embedder, const char *query, size_t query_length,
                               const wyrm_embed_request *request, float *scores, size_t *n_tokens,
                               wyrm_error *err);

#endif

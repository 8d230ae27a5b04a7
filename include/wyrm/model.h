/* A model file. Include <wyrm.h>, not this file. */
#ifndef WYRM_MODEL_H
#define WYRM_MODEL_H

#include "sampler.h"

typedef struct wyrm_model wyrm_model;

/* Maps and checks a GGUF file, or the first of a split set. No weights are read yet, so anything
 * unsupported is refused before memory is spent.
 *
 * If the file is later overwritten or cut short in place, its engines fail with WYRM_ERR_IO. For that, a
 * handler for SIGBUS is installed while a model is open, and passes other faults on; one installed later
 * should too. */
WYRM_API wyrm_status wyrm_model_open(const char *path, wyrm_model **model, wyrm_error *err);
/* The same for what the command line takes: a path, or a name from `wyrm list`. Nothing is downloaded. */
WYRM_API wyrm_status wyrm_model_open_named(const char *name, wyrm_model **model, wyrm_error *err);
WYRM_API void wyrm_model_close(wyrm_model *model);

/* What a model is for. The first takes a wyrm_engine, and the others a wyrm_embedder. */
typedef enum wyrm_task { WYRM_TASK_GENERATE, WYRM_TASK_EMBED, WYRM_TASK_RANK } wyrm_task;

/* Which of an input's rows make its embedding or its score. These are the numbers of GGUF's pooling_type. */
typedef enum wyrm_pooling {
    WYRM_POOLING_DEFAULT,
    WYRM_POOLING_MEAN,
    WYRM_POOLING_FIRST,
    WYRM_POOLING_LAST,
    WYRM_POOLING_RANK,
} wyrm_pooling;

typedef struct wyrm_model_info {
    const char *path;
    const char *name; /* from the file, else empty */
    const char *architecture;
    const char *quantization;  /* such as "Q4_K_M" */
    const char *chat_template; /* Jinja source, or NULL */
    int layers, width;
    int context; /* that it was trained for */
    uint64_t parameters, bytes;
    bool rewinds; /* false if it has sliding or recurrent layers: see wyrm_sequence_rewind */
    wyrm_task task;
    int dimensions;        /* of an embedding; 1 for a reranker's score, and 0 for a model that generates */
    const char *projector; /* the path of the file that encodes its images, or NULL */
} wyrm_model_info;

/* These belong to the model. */
WYRM_API const wyrm_model_info *wyrm_model_describe(const wyrm_model *model);
WYRM_API const wyrm_vocab *wyrm_model_vocab(const wyrm_model *model);

/* Fails with WYRM_ERR_UNSUPPORTED, saying what the model is for, unless that is `task`. */
WYRM_API wyrm_status wyrm_model_check_task(const wyrm_model *model, wyrm_task task, wyrm_error *err);

typedef struct wyrm_type_share {
    const char *name; /* such as "Q6_K" */
    int tensors;
    uint64_t bytes;
} wyrm_type_share;

/* Fills up to `capacity` rows with the tensor types of the file, the largest first, and returns how many. */
WYRM_API int wyrm_model_types(const wyrm_model *model, wyrm_type_share *shares, int capacity);

/* wyrm_sampling_defaults(), overridden by what the file recommends. */
WYRM_API wyrm_sampling wyrm_model_sampling(const wyrm_model *model);

#endif

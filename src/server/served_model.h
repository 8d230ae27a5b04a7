/* One model of the server. It is open while its file is mapped and its tokenizer and template are ready,
 * which costs little, and loaded while it also has an engine. The table (model_table.h) decides when. */
#ifndef SERVER_SERVED_MODEL_H
#define SERVER_SERVED_MODEL_H

#include "server/model_names.h"

enum {
    CAN_COMPLETE = 1,
    CAN_CHAT = 2,
    CAN_THINK = 4,
    CAN_INSERT = 8,
    CAN_SEE = 16,
    CAN_EMBED = 32,
    CAN_RANK = 64
};

/* What listings say of a model. It has no pointers, and is kept while the model is closed. */
typedef struct model_facts {
    char architecture[32], quantization[16];
    uint64_t parameters, bytes;
    int width, vocab_size, trained_context;
    int context; /* that it gets if memory allows */
    unsigned abilities;
} model_facts;

/* It never changes while it is open, so requests share it. */
typedef struct served_model {
    const model_file *source;
    const char *name; /* the source's */
    wyrm_model *file;
    const wyrm_vocab *vocab;
    model_settings settings;
    model_facts facts;
} served_model;

/* `source` must outlive the model. A failure leaves nothing to close. */
wyrm_status served_model_open(served_model *m, const model_file *source, const server_options *options,
                              wyrm_error *err);
void served_model_close(served_model *m);

/* Whether it would load in the memory that is free now, with its weights packed, its whole context, its
 * drafters and its image encoder, and still leave `kept_bytes`. */
bool served_model_fits(const served_model *m, uint64_t kept_bytes);

typedef struct loaded_model {
    wyrm_engine *engine;
    wyrm_scheduler *scheduler; /* it has the engine to itself */
    wyrm_embedder *embedder;   /* in place of those two, for a model that does not generate */
    wyrm_engine_info info;     /* as it was loaded */
    uint64_t image_bytes;      /* that its first image will take */
} loaded_model;

/* A failure leaves nothing to unload. */
wyrm_status served_model_load(const served_model *m, loaded_model *loaded, wyrm_error *err);
/* Writes the prompt cache out. */
void served_model_unload(const served_model *m, loaded_model *loaded);

/* Any thread may call these three. The second is the memory that the model has yet to claim, and the third
 * ends its work, present and future. */
wyrm_scheduler_info loaded_model_counts(const loaded_model *loaded);
uint64_t loaded_model_unclaimed_bytes(const loaded_model *loaded);
void loaded_model_stop(const loaded_model *loaded);

#endif

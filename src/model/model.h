#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "model/predictor.h"
#include "model/projector.h"
#include "wyrm/draft.h"

/* Any of them may be NULL. */
typedef struct drafters {
    wyrm_model *small;
    predictor *predictor;
    gguf *predictor_file; /* unless it is in the model's own */
    unsigned asked_for; /* the wyrm_draft_source bits of those that must be loaded, whether or not they pay */
} drafters;

struct wyrm_model {
    gguf *file;
    tower text;
    projector *projector; /* or NULL */
    int image_rows;       /* the most for an image, or 0 for the projector's default */
    drafters drafters;
    wyrm_vocab *vocab;
    wyrm_model_info info;
    wyrm_sampling sampling;
    str rerank_template; /* empty if special tokens join a query and a document */
    arena strings;
};

/* drafters.c. A head in the model's own file that cannot be used is no error. */
wyrm_status model_read_own_predictor(wyrm_model *model, wyrm_error *err);
void model_close_drafters(wyrm_model *model);

#endif

#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "model/projector.h"
#include "wyrm/model.h"

struct wyrm_model {
    gguf *file;
    tower text;
    projector *projector; /* or NULL */
    int image_rows;       /* the most for an image, or 0 for the projector's default */
    wyrm_vocab *vocab;
    wyrm_model_info info;
    wyrm_sampling sampling;
    str rerank_template; /* empty if special tokens join a query and a document */
    arena strings;
};

#endif

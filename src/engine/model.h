#ifndef ENGINE_MODEL_H
#define ENGINE_MODEL_H

#include "model/description.h"
#include "wyrm/model.h"

struct wyrm_model {
    gguf *file;
    description description;
    wyrm_vocab *vocab;
    wyrm_model_info info;
    wyrm_sampling sampling;
    arena strings;
};

#endif

#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "model/tower.h"
#include "wyrm/model.h"

struct wyrm_model {
    gguf *file;
    tower text;
    wyrm_vocab *vocab;
    wyrm_model_info info;
    wyrm_sampling sampling;
    arena strings;
};

#endif

#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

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

static inline bool has_experts(const description *model) {
    for (int i = 0; i < model->n_layers; i++)
        if (model->layers[i].experts.count)
            return true;
    return false;
}

#endif

/* A prediction head: a small network, trained with a model, that drafts for it. A step takes the token at
 * position p and a hidden row h from p - 1, and gives scores for p + 1 and a new h. The first h is the
 * model's own, after its output norm. */
#ifndef MODEL_PREDICTOR_H
#define MODEL_PREDICTOR_H

#include "model/loader.h"

typedef struct predictor {
    /* Its input matrix reads [embedding_norm(embedding), hidden_norm(h)]. The new h is its normed result, by
     * way of `next_hidden` if it has that. */
    tower tower;
    norm embedding_norm, hidden_norm;
    /* Its attention reads the model's last cache of each kind and writes none, and all the steps of a draft
     * stand at one position. Otherwise it has a cache of its own. */
    bool borrows_caches;
    int usual_vocabulary; /* the first tokens, which are worth scoring; 0 for all */
} predictor;

/* Whether the file is a head and nothing more. */
bool file_is_predictor(const gguf *file);
/* Whether a model's file has its head as a last layer. */
bool file_includes_predictor(const gguf *file, const tower *model);

/* The head points into `file` and `model`. Free its tower even after a failure. */
wyrm_status predictor_read(const gguf *file, const tower *model, predictor *p, wyrm_error *err);

/* For arch/. The first reads the sizes, and makes room for the blocks. */
void read_predictor_outline(loader *l, const tower *model, int n_layers);
/* Fails, unless the head was made for this model. */
void expect_match(loader *l, bool matches);

void describe_qwen35_predictor(loader *l, const tower *model, predictor *p);
void describe_gemma4_predictor(loader *l, const tower *model, predictor *p);

#endif

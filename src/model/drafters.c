/* What drafts for a model: a small model with the same tokens, and a prediction head. */
#include "model/model.h"

#include "base/log.h"
#include "base/util.h"
#include "text/tokenizer/vocab.h"

#include <stdlib.h>

static void free_predictor(predictor *p) {
    if (p)
        tower_free(&p->tower);
    free(p);
}

static wyrm_status take_predictor(wyrm_model *model, const gguf *file, wyrm_error *err) {
    predictor *p = malloc(sizeof *p);
    const wyrm_status status = p ? predictor_read(file, &model->text, p, err) : FAIL_MEMORY(err);
    free_predictor(status == WYRM_OK ? model->drafters.predictor : p);
    if (status == WYRM_OK)
        model->drafters.predictor = p;
    return status;
}

wyrm_status model_read_own_predictor(wyrm_model *model, wyrm_error *err) {
    wyrm_error why;
    if (!file_includes_predictor(model->file, &model->text) ||
        take_predictor(model, model->file, &why) == WYRM_OK)
        return WYRM_OK;
    LOG_INFO("the prediction head is not used: %s", why.message);
    return why.status == WYRM_ERR_MEMORY ? FAIL_MEMORY(err) : WYRM_OK;
}

/* Sizes of one family differ in their padding and in a few special tokens. */
static bool tokens_agree(const wyrm_vocab *a, const wyrm_vocab *b) {
    int same = 0;
    for (wyrm_token token = 0; token < MIN(a->size, b->size); token++)
        if (str_equal(vocab_text(a, token), vocab_text(b, token)))
            same++;
        else if (!vocab_is_special(a, token) && !vocab_is_special(b, token))
            return false;
    return same >= MAX(a->size, b->size) * 0.9;
}

static wyrm_status take_small_model(wyrm_model *model, const char *path, wyrm_error *err) {
    wyrm_model *small;
    TRY(wyrm_model_open(path, &small, err));
    if (small->text.is_encoder || !tokens_agree(model->vocab, small->vocab)) {
        wyrm_model_close(small);
        return FAIL(err, WYRM_ERR_UNSUPPORTED,
                    "'%s' cannot draft for '%s', since it does not generate the same tokens; choose a "
                    "smaller model of the same family",
                    path, model->file->path);
    }
    wyrm_model_close(model->drafters.small);
    model->drafters.small = small;
    return WYRM_OK;
}

wyrm_status wyrm_model_add_drafter(wyrm_model *model, const char *path, bool optional, wyrm_error *err) {
    gguf *file;
    TRY(gguf_open(path, &file, err));
    const bool is_predictor = file_is_predictor(file);
    const wyrm_status status =
        is_predictor ? take_predictor(model, file, err) : take_small_model(model, path, err);
    const bool kept = is_predictor && status == WYRM_OK;
    gguf_close(kept ? model->drafters.predictor_file : file);
    if (kept)
        model->drafters.predictor_file = file;
    if (status == WYRM_OK && !optional)
        model->drafters.asked_for |= is_predictor ? WYRM_DRAFT_HEAD : WYRM_DRAFT_MODEL;
    return status;
}

unsigned wyrm_model_drafters(const wyrm_model *model) {
    return WYRM_DRAFT_NGRAMS | (model->drafters.small ? WYRM_DRAFT_MODEL : 0) |
           (model->drafters.predictor ? WYRM_DRAFT_HEAD : 0);
}

void model_close_drafters(wyrm_model *model) {
    wyrm_model_close(model->drafters.small);
    free_predictor(model->drafters.predictor);
    gguf_close(model->drafters.predictor_file);
}

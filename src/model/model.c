#include "model/model.h"

#include "base/util.h"
#include "model/readout.h"
#include "text/tokenizer/vocab.h"
#include "wyrm/image.h"

#include <stdlib.h>

int wyrm_model_types(const wyrm_model *model, wyrm_type_share *shares, int capacity) {
    wyrm_type_share all[TYPE_ID_END] = {0};
    for (const gguf_tensor *t = model->file->tensors; t < model->file->tensors + model->file->n_tensors; t++)
        if (t->bytes) {
            wyrm_type_share *share = &all[t->type_id];
            *share = (wyrm_type_share){t->type->name, share->tensors + 1, share->bytes + t->bytes};
        }
    for (int count = 0; count < capacity; count++) {
        wyrm_type_share *largest = all;
        for (wyrm_type_share *share = all; share < all + TYPE_ID_END; share++)
            largest = share->bytes > largest->bytes ? share : largest;
        if (!largest->bytes)
            return count;
        shares[count] = *largest;
        largest->bytes = 0;
    }
    return MAX(capacity, 0);
}

/* The file's own label where it names a mix, else the type that holds the most bytes. */
static const char *quantization_name(const wyrm_model *m) {
    static const char *const mixes[] = {
        [2] = "Q4_0",    [3] = "Q4_1",    [8] = "Q5_0",    [9] = "Q5_1",    [10] = "Q2_K",   [11] = "Q3_K_S",
        [12] = "Q3_K_M", [13] = "Q3_K_L", [14] = "Q4_K_S", [15] = "Q4_K_M", [16] = "Q5_K_S", [17] = "Q5_K_M",
    };
    int64_t label = 0;
    gguf_get_int(m->file, "general.file_type", &label, NULL);
    if (label >= 0 && label < (int64_t)COUNT_OF(mixes) && mixes[label])
        return mixes[label];
    wyrm_type_share largest = {.name = "F32"};
    wyrm_model_types(m, &largest, 1);
    return largest.name;
}

static wyrm_status read_task(wyrm_model *m, wyrm_error *err) {
    const score_kind score = m->text.readout.score;
    if (!m->text.is_encoder)
        return WYRM_OK;
    m->info.task = score == SCORE_NONE ? WYRM_TASK_EMBED : WYRM_TASK_RANK;
    m->info.dimensions = readout_width(&m->text);
    TRY(gguf_get_string(m->file, "tokenizer.chat_template.rerank", &m->rerank_template, err));
    if (score == SCORE_YES_OR_NO && !m->rerank_template.len)
        return GGUF_DAMAGED(m->file, err, "it has no template for reranking");
    return WYRM_OK;
}

wyrm_status wyrm_model_check_task(const wyrm_model *model, wyrm_task task, wyrm_error *err) {
    static const struct {
        const char *kind, *use, *example;
    } tasks[] = {
        [WYRM_TASK_GENERATE] = {"a model that generates text", "'wyrm run' or /v1/chat/completions",
                                "one from 'wyrm list --available'"},
        [WYRM_TASK_EMBED] = {"an embedding model", "'wyrm embed' or /v1/embeddings",
                             "sentence-transformers/all-MiniLM-L6-v2"},
        [WYRM_TASK_RANK] = {"a reranker", "'wyrm embed --query' or /v1/rerank",
                            "cross-encoder/ms-marco-MiniLM-L6-v2"},
    };
    const wyrm_task own = model->info.task;
    if ((unsigned)task >= COUNT_OF(tasks))
        return FAIL(err, WYRM_ERR_ARGUMENT, "there is no task %d; pass a wyrm_task", (int)task);
    if (task == own)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_UNSUPPORTED, "this is %s, not %s; use it with %s, or pull %s", tasks[own].kind,
                tasks[task].kind, tasks[own].use, tasks[task].example);
}

static wyrm_status read_info(wyrm_model *m, wyrm_error *err) {
    const tower *text = &m->text;
    str name = str_of("");
    str template = {0};
    TRY(gguf_get_string(m->file, "general.name", &name, err));
    TRY(gguf_get_string(m->file, "tokenizer.chat_template", &template, err));
    char *shown_name = arena_string(&m->strings, name.ptr, name.len);
    m->info = (wyrm_model_info){
        .path = m->file->path,
        .name = shown_name,
        .architecture = text->architecture,
        .quantization = quantization_name(m),
        .chat_template = template.len ? arena_string(&m->strings, template.ptr, template.len) : NULL,
        .layers = text->n_layers,
        .width = text->width,
        .context = text->context,
        .rewinds = !tower_window(text) && !tower_state_floats(text),
    };
    if (!shown_name || (template.len && !m->info.chat_template))
        return FAIL_MEMORY(err);
    mask_controls(shown_name);
    for (const gguf_tensor *t = m->file->tensors; t < m->file->tensors + m->file->n_tensors; t++) {
        m->info.parameters +=
            (uint64_t)t->dims[0] * (uint64_t)t->dims[1] * (uint64_t)t->dims[2] * (uint64_t)t->dims[3];
        m->info.bytes += t->bytes;
    }
    return WYRM_OK;
}

/* These are only advice, so one that makes no sense is passed over rather than refused. */
static double advice(const gguf *file, const char *key, double fallback, double low, double high) {
    const gguf_value *value = gguf_find(file, key);
    double number;
    return value && gguf_float_at(value, 0, &number) && number >= low && number <= high ? number : fallback;
}

static wyrm_sampling read_sampling(const gguf *file) {
    wyrm_sampling s = wyrm_sampling_defaults();
    s.temperature = (float)advice(file, "general.sampling.temp", s.temperature, 0, 100);
    s.top_k = (int)advice(file, "general.sampling.top_k", s.top_k, -1, INT32_MAX);
    s.top_p = (float)advice(file, "general.sampling.top_p", s.top_p, 0, 1);
    s.min_p = (float)advice(file, "general.sampling.min_p", s.min_p, 0, 1);
    s.repeat_penalty = (float)advice(file, "general.sampling.penalty_repeat", s.repeat_penalty, 0.01, 100);
    s.repeat_last_n = (int)advice(file, "general.sampling.penalty_last_n", s.repeat_last_n, -1, INT32_MAX);
    s.xtc_probability = (float)advice(file, "general.sampling.xtc_probability", s.xtc_probability, 0, 1);
    s.xtc_threshold = (float)advice(file, "general.sampling.xtc_threshold", s.xtc_threshold, 0, 1);
    s.mirostat = (int)advice(file, "general.sampling.mirostat", s.mirostat, 0, 2);
    s.mirostat_tau = (float)advice(file, "general.sampling.mirostat_tau", s.mirostat_tau, 0, 100);
    s.mirostat_eta = (float)advice(file, "general.sampling.mirostat_eta", s.mirostat_eta, 0, 100);
    return s;
}

static wyrm_status read_model(wyrm_model *m, const char *path, wyrm_error *err) {
    TRY(gguf_open(path, &m->file, err));
    TRY(tower_read(m->file, &m->text, err));
    TRY(vocab_load(m->file, &m->vocab, err));
    m->sampling = read_sampling(m->file);
    TRY(read_info(m, err));
    TRY(model_read_own_predictor(m, err));
    return read_task(m, err);
}

wyrm_status wyrm_model_open(const char *path, wyrm_model **model, wyrm_error *err) {
    *model = calloc(1, sizeof **model);
    const wyrm_status status = *model ? read_model(*model, path, err) : FAIL_MEMORY(err);
    if (status != WYRM_OK) {
        wyrm_model_close(*model);
        *model = NULL;
    }
    return status;
}

wyrm_status wyrm_model_add_projector(wyrm_model *model, const char *path, int max_tokens, wyrm_error *err) {
    if (max_tokens < 0 || max_tokens > MAX_IMAGE_ROWS)
        return FAIL(err, WYRM_ERR_ARGUMENT, "an image cannot have %d tokens; choose up to %d", max_tokens,
                    MAX_IMAGE_ROWS);
    tower *text = &model->text;
    if (text->is_encoder)
        return FAIL(err, WYRM_ERR_UNSUPPORTED,
                    "'%s' only embeds text, and takes no projector; leave that out", model->info.path);
    projector *added;
    TRY(projector_open(path, text, model->vocab, &added, err));
    projector_close(model->projector);
    model->projector = added;
    /* A sliding layer sees no further ahead than behind, which is right only for an image within its window.
     */
    const int window = added->sight == SIGHT_CAUSAL ? 0 : tower_window(text);
    model->image_rows = window ? MIN(max_tokens ? max_tokens : added->default_rows, window) : max_tokens;
    model->info.projector = added->file->path;
    text->joint_rows = added->sight == SIGHT_CAUSAL ? 0 : MAX(added->usual_tile_rows, model->image_rows);
    for (block *b = text->blocks; b < text->blocks + text->n_blocks; b++)
        if (b->kind == BLOCK_ATTENTION)
            b->attention.sees_ahead = added->sight == SIGHT_ALL_LAYERS ||
                                      (added->sight == SIGHT_SLIDING_LAYERS && b->attention.window);
    return WYRM_OK;
}

void wyrm_model_close(wyrm_model *model) {
    if (!model)
        return;
    model_close_drafters(model);
    projector_close(model->projector);
    wyrm_vocab_close(model->vocab);
    tower_free(&model->text);
    arena_free(&model->strings);
    gguf_close(model->file);
    free(model);
}

const wyrm_model_info *wyrm_model_describe(const wyrm_model *model) {
    return &model->info;
}

const wyrm_vocab *wyrm_model_vocab(const wyrm_model *model) {
    return model->vocab;
}

wyrm_sampling wyrm_model_sampling(const wyrm_model *model) {
    return model->sampling;
}

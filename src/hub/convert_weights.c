/* A checkpoint's tensors, renamed, checked and quantised a few rows at a time. */
#include "hub/convert.h"

#include "base/util.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { CHUNK_VALUES = 1 << 18, NAME_BYTES = 96 };

#define HALF_MAX 65504.0f

typedef enum role { ROLE_PLAIN, ROLE_ROTATED, ROLE_VALUE, ROLE_QK_NORM, ROLE_OUTPUT } role;

typedef struct tensor_rule {
    const char *from, *to;
    extent rows, width;
    role role;
} tensor_rule;

static const tensor_rule global_rules[] = {
    {"model.embed_tokens", "token_embd", EXTENT_VOCAB, EXTENT_EMBEDDING, ROLE_PLAIN},
    {"model.norm", "output_norm", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN},
    {"lm_head", "output", EXTENT_VOCAB, EXTENT_EMBEDDING, ROLE_OUTPUT},
};

static const tensor_rule layer_rules[] = {
    {"input_layernorm", "attn_norm", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN},
    {"self_attn.q_proj", "attn_q", EXTENT_QUERIES, EXTENT_EMBEDDING, ROLE_ROTATED},
    {"self_attn.k_proj", "attn_k", EXTENT_KEYS, EXTENT_EMBEDDING, ROLE_ROTATED},
    {"self_attn.v_proj", "attn_v", EXTENT_KEYS, EXTENT_EMBEDDING, ROLE_VALUE},
    {"self_attn.q_norm", "attn_q_norm", EXTENT_HEAD, EXTENT_ONE, ROLE_QK_NORM},
    {"self_attn.k_norm", "attn_k_norm", EXTENT_HEAD, EXTENT_ONE, ROLE_QK_NORM},
    {"self_attn.o_proj", "attn_output", EXTENT_EMBEDDING, EXTENT_QUERIES, ROLE_PLAIN},
    {"post_attention_layernorm", "ffn_norm", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN},
    {"mlp.gate_proj", "ffn_gate", EXTENT_FEED_FORWARD, EXTENT_EMBEDDING, ROLE_PLAIN},
    {"mlp.up_proj", "ffn_up", EXTENT_FEED_FORWARD, EXTENT_EMBEDDING, ROLE_PLAIN},
    {"mlp.down_proj", "ffn_down", EXTENT_EMBEDDING, EXTENT_FEED_FORWARD, ROLE_PLAIN},
};

typedef struct copy {
    const safetensor *source;
    bool interleaves; /* rows i and i + half of each head become rows 2i and 2i + 1 */
} copy;

typedef struct weights_job {
    conversion *c;
    safetensors *weights;
    copy *copies; /* in file order; there is room for every tensor of the checkpoint */
    size_t n_copies;
    const watcher *watch;
} weights_job;

/* Vectors stay exact, and rows that do not fill Q8_0's blocks become halves. */
static const tensor_type *stored_type(int64_t width) {
    const tensor_type *q8_0 = type_by_id(TYPE_Q8_0);
    return width == 1 ? type_by_id(TYPE_F32) : width % q8_0->block_len ? type_by_id(TYPE_F16) : q8_0;
}

static uint64_t rule_bytes(const conversion *c, const tensor_rule *rule) {
    const int64_t width = c->extents[rule->width];
    return (uint64_t)c->extents[rule->rows] * type_bytes(stored_type(width), (size_t)width);
}

uint64_t convert_estimate_bytes(const conversion *c) {
    uint64_t bytes = c->writer.values.len;
    for (size_t i = 0; i < COUNT_OF(global_rules); i++)
        bytes += global_rules[i].role == ROLE_OUTPUT && c->is_tied ? 0 : rule_bytes(c, &global_rules[i]);
    for (size_t i = 0; i < COUNT_OF(layer_rules); i++)
        bytes += (uint64_t)c->n_layers * rule_bytes(c, &layer_rules[i]);
    return bytes;
}

/* A `layer` of -1 means a global tensor. */
static wyrm_status declare(weights_job *job, const tensor_rule *rule, int layer, bool is_bias,
                           bool is_required, wyrm_error *err) {
    conversion *c = job->c;
    const char *kind = is_bias ? "bias" : "weight";
    char from[NAME_BYTES], to[NAME_BYTES];
    if (layer < 0) {
        snprintf(from, sizeof from, "%s.%s", rule->from, kind);
        snprintf(to, sizeof to, "%s.%s", rule->to, kind);
    } else {
        snprintf(from, sizeof from, "model.layers.%d.%s.%s", layer, rule->from, kind);
        snprintf(to, sizeof to, "blk.%d.%s.%s", layer, rule->to, kind);
    }
    safetensor *source = safetensors_find(job->weights, from);
    if (!source)
        return is_required ? CHECKPOINT_DAMAGED(err, "tensor %s is missing", from) : WYRM_OK;
    source->used = true;
    if (rule->role == ROLE_OUTPUT && c->is_tied)
        return WYRM_OK; /* a second copy of the embedding */
    const int64_t dims[] = {is_bias ? 1 : c->extents[rule->width], c->extents[rule->rows]};
    if (source->width != dims[0] || source->rows != dims[1])
        return CHECKPOINT_DAMAGED(err, "tensor %s does not have the shape that config.json gives", from);
    const bool is_vector = dims[0] == 1;
    gguf_declare_tensor(&c->writer, to, stored_type(dims[0]), 2 - is_vector, dims + is_vector);
    job->copies[job->n_copies++] = (copy){source, rule->role == ROLE_ROTATED && c->family->pairs_adjacent};
    return WYRM_OK;
}

static wyrm_status declare_layer(weights_job *job, int layer, wyrm_error *err) {
    const family *f = job->c->family;
    for (const tensor_rule *rule = layer_rules; rule < layer_rules + COUNT_OF(layer_rules); rule++) {
        if (rule->role == ROLE_QK_NORM && !f->has_qk_norm)
            continue;
        TRY(declare(job, rule, layer, false, true, err));
        if (rule->width != EXTENT_ONE)
            TRY(declare(job, rule, layer, true, f->has_qkv_bias && rule->role != ROLE_PLAIN, err));
    }
    return WYRM_OK;
}

static wyrm_status declare_all(weights_job *job, wyrm_error *err) {
    conversion *c = job->c;
    if (c->n_rope_divisors)
        gguf_declare_tensor(&c->writer, "rope_freqs.weight", type_by_id(TYPE_F32), 1,
                            &(int64_t){c->n_rope_divisors});
    for (const tensor_rule *rule = global_rules; rule < global_rules + COUNT_OF(global_rules); rule++)
        TRY(declare(job, rule, -1, false, rule->role != ROLE_OUTPUT || c->must_have_output, err));
    for (int layer = 0; layer < c->n_layers; layer++)
        TRY(declare_layer(job, layer, err));
    /* Leaving a tensor out would change the model, except for the RoPE table that old checkpoints store. */
    for (const safetensor *t = job->weights->tensors; t < job->weights->tensors + job->weights->count; t++)
        if (!t->used && !strstr(t->name, ".rotary_emb.inv_freq"))
            return CANNOT_CONVERT(err, "tensor %.200s, which a %s model does not have", t->name,
                                  c->family->name);
    return WYRM_OK;
}

/* Each holds a chunk's rows, at up to four bytes for a value. */
typedef struct chunk {
    uint8_t *read, *written;
    float *values;
    int64_t n_rows;
} chunk;

static wyrm_status copy_rows(weights_job *job, const copy *what, int fd, const chunk *buffers,
                             wyrm_error *err) {
    const safetensor *source = what->source;
    const tensor_type *type = stored_type(source->width);
    const size_t width = (size_t)source->width;
    gguf_writer *w = &job->c->writer;
    for (int64_t first = 0; first < source->rows; first += buffers->n_rows) {
        const size_t n_rows = (size_t)MIN(buffers->n_rows, source->rows - first), count = n_rows * width;
        TRY(safetensor_read(source, fd, first, (int64_t)n_rows, buffers->read, err));
        for (size_t row = 0; row < n_rows; row++) {
            const size_t from = what->interleaves ? row / 2 + row % 2 * (n_rows / 2) : row;
            type_decode(source->type, buffers->read + type_bytes(source->type, from * width),
                        buffers->values + row * width, width);
        }
        bool in_range = true;
        for (size_t i = 0; i < count; i++)
            in_range &= fabsf(buffers->values[i]) <= HALF_MAX;
        if (!in_range)
            return CHECKPOINT_DAMAGED(err, "tensor %s holds a NaN or a huge value", source->name);
        type_encode(type, buffers->values, buffers->written, count);
        TRY(gguf_write_data(w, buffers->written, type_bytes(type, count), err));
        TRY(watcher_report(job->watch, "converting", w->data_written, w->data_declared, err));
    }
    return gguf_end_tensor(w, err);
}

static wyrm_status copy_tensor(weights_job *job, const copy *what, wyrm_error *err) {
    const safetensor *source = what->source;
    const int fd = open(source->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return file_fail(err, "open", source->path);
    const int64_t n_rows = what->interleaves ? job->c->extents[EXTENT_HEAD]
                                             : MIN(source->rows, DIV_UP(CHUNK_VALUES, source->width));
    const size_t count = (size_t)(n_rows * source->width);
    float *memory = malloc(3 * count * sizeof *memory);
    const wyrm_status status =
        memory
            ? copy_rows(job, what, fd,
                        &(chunk){(uint8_t *)memory, (uint8_t *)(memory + count), memory + 2 * count, n_rows},
                        err)
            : FAIL_MEMORY(err);
    free(memory);
    close(fd);
    return status;
}

static wyrm_status write_file(weights_job *job, int fd, const char *path, wyrm_error *err) {
    gguf_writer *w = &job->c->writer;
    TRY(declare_all(job, err));
    TRY(gguf_write_header(w, fd, path, err));
    TRY(gguf_write_data(w, job->c->rope_divisors, (size_t)job->c->n_rope_divisors * sizeof(float), err));
    TRY(gguf_end_tensor(w, err));
    for (size_t i = 0; i < job->n_copies; i++)
        TRY(copy_tensor(job, &job->copies[i], err));
    return gguf_write_finish(w, err);
}

wyrm_status convert_weights(conversion *c, safetensors *weights, const char *path, const watcher *watch,
                            wyrm_error *err) {
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (fd < 0)
        return file_fail(err, "write", path);
    weights_job job = {.c = c, .weights = weights, .watch = watch};
    job.copies = calloc(weights->count + 1, sizeof *job.copies);
    const wyrm_status status = job.copies ? write_file(&job, fd, path, err) : FAIL_MEMORY(err);
    free(job.copies);
    close(fd);
    if (status != WYRM_OK)
        unlink(path);
    return status;
}

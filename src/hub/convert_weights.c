/* A checkpoint's tensors, renamed, checked and quantised a few rows at a time. */
#include "hub/convert.h"

#include "base/util.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { CHUNK_VALUES = 1 << 18, NAME_BYTES = 96 };

#define HALF_MAX 65504.0f

typedef enum role {
    ROLE_PLAIN,
    ROLE_ROTATED,
    ROLE_VALUE,
    ROLE_EMBEDDING,
    ROLE_OUTPUT,
    ROLE_EXACT,   /* small, and kept in F32 */
    ROLE_FILTERS, /* likewise, and stored in the shape of a convolution over a patch */
    /* A matrix for each expert. The last two are the halves of one in the checkpoint. */
    ROLE_STACK,
    ROLE_STACK_TOP,
    ROLE_STACK_BOTTOM,
} role;

typedef struct tensor_rule {
    const char *from, *to;
    extent rows, width;
    role role;
    family_part part;
} tensor_rule;

static const tensor_rule global_rules[] = {
    {"model.embed_tokens", "token_embd", EXTENT_VOCAB, EXTENT_EMBEDDING, ROLE_EMBEDDING, PART_ANY},
    {"model.norm", "output_norm", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN, PART_ANY},
    {"lm_head", "output", EXTENT_VOCAB, EXTENT_EMBEDDING, ROLE_OUTPUT, PART_ANY},
};

static const tensor_rule inner_global_rules[] = {
    {"model.text_model.embed_tokens", "token_embd", EXTENT_VOCAB, EXTENT_EMBEDDING, ROLE_EMBEDDING, PART_ANY},
    {"model.text_model.norm", "output_norm", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN, PART_ANY},
    {"lm_head", "output", EXTENT_VOCAB, EXTENT_EMBEDDING, ROLE_OUTPUT, PART_ANY},
};

#define EXPERTS "block_sparse_moe."

static const tensor_rule layer_rules[] = {
    {"input_layernorm", "attn_norm", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN, PART_ANY},
    {"self_attn.q_proj", "attn_q", EXTENT_QUERIES, EXTENT_EMBEDDING, ROLE_ROTATED, PART_ANY},
    {"self_attn.k_proj", "attn_k", EXTENT_KEYS, EXTENT_EMBEDDING, ROLE_ROTATED, PART_ANY},
    {"self_attn.v_proj", "attn_v", EXTENT_KEYS, EXTENT_EMBEDDING, ROLE_VALUE, PART_ANY},
    {"self_attn.q_norm", "attn_q_norm", EXTENT_HEAD, EXTENT_ONE, ROLE_PLAIN, PART_QK_NORM},
    {"self_attn.k_norm", "attn_k_norm", EXTENT_HEAD, EXTENT_ONE, ROLE_PLAIN, PART_QK_NORM},
    {"self_attn.o_proj", "attn_output", EXTENT_EMBEDDING, EXTENT_QUERIES, ROLE_PLAIN, PART_ANY},
    {"post_attention_layernorm", "ffn_norm", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN, PART_ANY},
    {"mlp.gate_proj", "ffn_gate", EXTENT_FEED_FORWARD, EXTENT_EMBEDDING, ROLE_PLAIN, PART_GLU},
    {"mlp.up_proj", "ffn_up", EXTENT_FEED_FORWARD, EXTENT_EMBEDDING, ROLE_PLAIN, PART_GLU},
    {"mlp.down_proj", "ffn_down", EXTENT_EMBEDDING, EXTENT_FEED_FORWARD, ROLE_PLAIN, PART_GLU},
    {EXPERTS "router.layer", "ffn_gate_inp", EXTENT_EXPERTS, EXTENT_EMBEDDING, ROLE_EXACT, PART_EXPERTS},
    {EXPERTS "input_linear", "ffn_gate_exps", EXTENT_FEED_FORWARD, EXTENT_EMBEDDING, ROLE_STACK_TOP,
     PART_EXPERTS},
    {EXPERTS "input_linear", "ffn_up_exps", EXTENT_FEED_FORWARD, EXTENT_EMBEDDING, ROLE_STACK_BOTTOM,
     PART_EXPERTS},
    {EXPERTS "output_linear", "ffn_down_exps", EXTENT_EMBEDDING, EXTENT_FEED_FORWARD, ROLE_STACK,
     PART_EXPERTS},
};

static const tensor_rule bert_global_rules[] = {
    {"embeddings.word_embeddings", "token_embd", EXTENT_VOCAB, EXTENT_EMBEDDING, ROLE_EMBEDDING, PART_ANY},
    {"embeddings.position_embeddings", "position_embd", EXTENT_POSITIONS, EXTENT_EMBEDDING, ROLE_EXACT,
     PART_ANY},
    {"embeddings.token_type_embeddings", "token_types", EXTENT_TOKEN_TYPES, EXTENT_EMBEDDING, ROLE_EXACT,
     PART_ANY},
    {"embeddings.LayerNorm", "token_embd_norm", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN, PART_ANY},
    {"pooler.dense", "cls", EXTENT_EMBEDDING, EXTENT_EMBEDDING, ROLE_EXACT, PART_CLASSIFIER},
    {"classifier", "cls.output", EXTENT_ONE, EXTENT_EMBEDDING, ROLE_EXACT, PART_CLASSIFIER},
};

static const tensor_rule bert_layer_rules[] = {
    {"attention.self.query", "attn_q", EXTENT_QUERIES, EXTENT_EMBEDDING, ROLE_PLAIN, PART_ANY},
    {"attention.self.key", "attn_k", EXTENT_KEYS, EXTENT_EMBEDDING, ROLE_PLAIN, PART_ANY},
    {"attention.self.value", "attn_v", EXTENT_KEYS, EXTENT_EMBEDDING, ROLE_PLAIN, PART_ANY},
    {"attention.output.dense", "attn_output", EXTENT_EMBEDDING, EXTENT_QUERIES, ROLE_PLAIN, PART_ANY},
    {"attention.output.LayerNorm", "attn_output_norm", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN, PART_ANY},
    {"intermediate.dense", "ffn_up", EXTENT_FEED_FORWARD, EXTENT_EMBEDDING, ROLE_PLAIN, PART_ANY},
    {"output.dense", "ffn_down", EXTENT_EMBEDDING, EXTENT_FEED_FORWARD, ROLE_PLAIN, PART_ANY},
    {"output.LayerNorm", "layer_output_norm", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN, PART_ANY},
};

#define VISION "model.vision_model."
#define CONNECTOR "model.connector."

static const tensor_rule vision_global_rules[] = {
    {VISION "embeddings.patch_embedding", "v.patch_embd", EXTENT_EMBEDDING, EXTENT_PATCH, ROLE_FILTERS,
     PART_ANY},
    {VISION "embeddings.position_embedding", "v.position_embd", EXTENT_POSITIONS, EXTENT_EMBEDDING,
     ROLE_EXACT, PART_ANY},
    {VISION "post_layernorm", "v.post_ln", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN, PART_ANY},
    {CONNECTOR "modality_projection.proj", "mm.model.fc", EXTENT_TEXT, EXTENT_MERGED, ROLE_PLAIN, PART_ANY},
};

static const tensor_rule vision_layer_rules[] = {
    {"layer_norm1", "ln1", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN, PART_ANY},
    {"self_attn.q_proj", "attn_q", EXTENT_EMBEDDING, EXTENT_EMBEDDING, ROLE_PLAIN, PART_ANY},
    {"self_attn.k_proj", "attn_k", EXTENT_EMBEDDING, EXTENT_EMBEDDING, ROLE_PLAIN, PART_ANY},
    {"self_attn.v_proj", "attn_v", EXTENT_EMBEDDING, EXTENT_EMBEDDING, ROLE_PLAIN, PART_ANY},
    {"self_attn.out_proj", "attn_out", EXTENT_EMBEDDING, EXTENT_EMBEDDING, ROLE_PLAIN, PART_ANY},
    {"layer_norm2", "ln2", EXTENT_EMBEDDING, EXTENT_ONE, ROLE_PLAIN, PART_ANY},
    {"mlp.fc1", "ffn_up", EXTENT_FEED_FORWARD, EXTENT_EMBEDDING, ROLE_PLAIN, PART_ANY},
    {"mlp.fc2", "ffn_down", EXTENT_EMBEDDING, EXTENT_FEED_FORWARD, ROLE_PLAIN, PART_ANY},
};

/* How a kind of network names its tensors. */
typedef struct tensor_scheme {
    const tensor_rule *globals, *layers;
    size_t n_globals, n_layers;
    const char *wrapper;  /* in front of a name, if a model with a head contains the network */
    const char *layer;    /* in front of a layer's number */
    bool has_biases;      /* on every norm and matrix, but for tables of embeddings and a projector's last */
    const char *spare[4]; /* parts of the names of tensors that do not change the results */
} tensor_scheme;

#define RULES(globals, layers) globals, layers, COUNT_OF(globals), COUNT_OF(layers)

static const tensor_scheme *scheme_of(const conversion *c) {
    static const tensor_scheme decoder = {
        RULES(global_rules, layer_rules), "", "model.layers.", false, {".rotary_emb.inv_freq"}};
    static const tensor_scheme bert = {RULES(bert_global_rules, bert_layer_rules),
                                       "bert.",
                                       "encoder.layer.",
                                       true,
                                       {"pooler.dense.", "cls.predictions.", "cls.seq_relationship."}};
    static const tensor_scheme inner = {
        RULES(inner_global_rules, layer_rules), "", "model.text_model.layers.", false, {VISION, CONNECTOR}};
    static const tensor_scheme vision = {RULES(vision_global_rules, vision_layer_rules),
                                         "",
                                         VISION "encoder.layers.",
                                         true,
                                         {"model.text_model.", "lm_head."}};
    if (family_has(c->family, PART_PATCHES))
        return &vision;
    return family_has(c->family, PART_ENCODER) ? &bert : c->is_beside_projector ? &inner : &decoder;
}

/* The same rows of each of the source's matrices. */
typedef struct copy {
    const safetensor *source;
    const tensor_type *type;
    int64_t first_row, n_rows;
    bool interleaves; /* rows i and i + half of each head become rows 2i and 2i + 1 */
} copy;

typedef struct weights_job {
    conversion *c;
    safetensors *weights;
    copy *copies; /* in file order; there is room for two of every tensor of the checkpoint */
    size_t n_copies;
    const watcher *watch;
} weights_job;

/* Vectors stay exact. Rows that do not fill a type's blocks take the next finer one. */
static const tensor_type *stored_type(const conversion *c, role r, int64_t width) {
    if (width == 1 || r == ROLE_EXACT || r == ROLE_FILTERS)
        return type_by_id(TYPE_F32);
    const bool is_head = r == ROLE_OUTPUT || (r == ROLE_EMBEDDING && c->is_tied);
    const type_id choices[] = {is_head ? c->recipe->output : c->recipe->matrices, TYPE_Q8_0, TYPE_F16};
    const type_id *id = choices;
    while (width % type_by_id(*id)->block_len != 0)
        id++;
    return type_by_id(*id);
}

static int64_t matrix_count(const conversion *c, const tensor_rule *rule) {
    return rule->role >= ROLE_STACK ? c->extents[EXTENT_EXPERTS] : 1;
}

static uint64_t rule_bytes(const conversion *c, const tensor_rule *rule) {
    if (!family_has(c->family, rule->part) || (rule->role == ROLE_OUTPUT && c->is_tied))
        return 0;
    const int64_t width = c->extents[rule->width];
    return (uint64_t)(matrix_count(c, rule) * c->extents[rule->rows]) *
           type_bytes(stored_type(c, rule->role, width), (size_t)width);
}

uint64_t convert_estimate_bytes(const conversion *c) {
    uint64_t bytes = c->writer.values.len;
    const tensor_scheme *s = scheme_of(c);
    for (size_t i = 0; i < s->n_globals; i++)
        bytes += rule_bytes(c, &s->globals[i]);
    for (size_t i = 0; i < s->n_layers; i++)
        bytes += (uint64_t)c->n_layers * rule_bytes(c, &s->layers[i]);
    return bytes;
}

/* The oldest checkpoints call a norm's weight and bias gamma and beta. */
static safetensor *find_source(const weights_job *job, const char *stem, bool is_bias) {
    static const char *const kinds[][2] = {{"weight", "bias"}, {"gamma", "beta"}};
    safetensor *found = NULL;
    for (size_t i = 0; !found && i < 2 * COUNT_OF(kinds); i++) {
        char name[2 * NAME_BYTES];
        snprintf(name, sizeof name, "%s%s.%s", i % 2 ? scheme_of(job->c)->wrapper : "", stem,
                 kinds[i / 2][is_bias]);
        found = safetensors_find(job->weights, name);
    }
    return found;
}

/* A `layer` of -1 means a global tensor. */
static wyrm_status declare(weights_job *job, const tensor_rule *rule, int layer, bool is_bias,
                           bool is_required, wyrm_error *err) {
    conversion *c = job->c;
    const char *kind = is_bias ? "bias" : "weight";
    char from[NAME_BYTES], to[NAME_BYTES];
    if (layer < 0) {
        snprintf(from, sizeof from, "%s", rule->from);
        snprintf(to, sizeof to, "%s.%s", rule->to, kind);
    } else {
        snprintf(from, sizeof from, "%s%d.%s", scheme_of(c)->layer, layer, rule->from);
        snprintf(to, sizeof to, "%sblk.%d.%s.%s", family_has(c->family, PART_PATCHES) ? "v." : "", layer,
                 rule->to, kind);
    }
    safetensor *source = find_source(job, from, is_bias);
    if (!source)
        return is_required ? CHECKPOINT_DAMAGED(err, "tensor %s.%s is missing", from, kind) : WYRM_OK;
    source->used = true;
    if (rule->role == ROLE_OUTPUT && c->is_tied)
        return WYRM_OK; /* a second copy of the embedding */
    const int64_t width = is_bias ? 1 : c->extents[rule->width], rows = c->extents[rule->rows];
    const int64_t dims[] = {width, rows, matrix_count(c, rule)};
    if (source->width != width || source->rows != (rule->role > ROLE_STACK ? 2 * rows : rows) ||
        source->count != dims[2])
        return CHECKPOINT_DAMAGED(err, "tensor %s does not have the shape that config.json gives",
                                  source->name);
    const tensor_type *type = stored_type(c, rule->role, width);
    const bool is_vector = width == 1;
    const int64_t side = c->extents[EXTENT_PATCH_SIDE];
    if (rule->role == ROLE_FILTERS && !is_bias)
        gguf_declare_tensor(&c->writer, to, type, 4, (int64_t[]){side, side, 3, rows});
    else
        gguf_declare_tensor(&c->writer, to, type, (rule->role >= ROLE_STACK ? 3 : 2) - is_vector,
                            dims + is_vector);
    job->copies[job->n_copies++] =
        (copy){source, type, rule->role == ROLE_STACK_BOTTOM ? rows : 0, rows,
               rule->role == ROLE_ROTATED && family_has(c->family, PART_ADJACENT_PAIRS)};
    return WYRM_OK;
}

static wyrm_status declare_rules(weights_job *job, const tensor_rule *rules, size_t count, int layer,
                                 wyrm_error *err) {
    const family *f = job->c->family;
    for (const tensor_rule *rule = rules; rule < rules + count; rule++) {
        if (!family_has(f, rule->part))
            continue;
        TRY(declare(job, rule, layer, false, rule->role != ROLE_OUTPUT || job->c->must_have_output, err));
        if (scheme_of(job->c)->has_biases)
            TRY(declare(job, rule, layer, true,
                        !strstr(rule->from, "_embeddings") && rule->rows != EXTENT_POSITIONS &&
                            rule->rows != EXTENT_TEXT,
                        err));
        else if (layer >= 0 && rule->width != EXTENT_ONE && rule->part != PART_EXPERTS)
            TRY(declare(job, rule, layer, true, family_has(f, PART_QKV_BIAS) && rule->role != ROLE_PLAIN,
                        err));
    }
    return WYRM_OK;
}

static bool is_spare(const tensor_scheme *s, const safetensor *t) {
    for (size_t i = 0; i < COUNT_OF(s->spare) && s->spare[i]; i++)
        if (strstr(t->name, s->spare[i]))
            return true;
    return false;
}

static wyrm_status declare_all(weights_job *job, wyrm_error *err) {
    conversion *c = job->c;
    const tensor_scheme *s = scheme_of(c);
    c->is_tied |= !c->must_have_output && !safetensors_find(job->weights, "lm_head.weight");
    if (c->n_rope_divisors)
        gguf_declare_tensor(&c->writer, "rope_freqs.weight", type_by_id(TYPE_F32), 1,
                            &(int64_t){c->n_rope_divisors});
    TRY(declare_rules(job, s->globals, s->n_globals, -1, err));
    for (int layer = 0; layer < c->n_layers; layer++)
        TRY(declare_rules(job, s->layers, s->n_layers, layer, err));
    /* Leaving a tensor out would change the model. */
    for (const safetensor *t = job->weights->tensors; t < job->weights->tensors + job->weights->count; t++)
        if (!t->used && !is_spare(s, t))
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

static wyrm_status copy_rows(weights_job *job, const copy *what, int64_t matrix, int fd, const chunk *buffers,
                             wyrm_error *err) {
    const safetensor *source = what->source;
    const tensor_type *type = what->type;
    const size_t width = (size_t)source->width;
    gguf_writer *w = &job->c->writer;
    for (int64_t first = 0; first < what->n_rows; first += buffers->n_rows) {
        const size_t n_rows = (size_t)MIN(buffers->n_rows, what->n_rows - first), count = n_rows * width;
        TRY(safetensor_read(source, fd, matrix * source->rows + what->first_row + first, (int64_t)n_rows,
                            buffers->read, err));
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
    return WYRM_OK;
}

static wyrm_status copy_tensor(weights_job *job, const copy *what, wyrm_error *err) {
    const safetensor *source = what->source;
    const int fd = open(source->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return file_fail(err, "open", source->path);
    const int64_t n_rows = what->interleaves ? job->c->extents[EXTENT_HEAD]
                                             : MIN(what->n_rows, DIV_UP(CHUNK_VALUES, source->width));
    const size_t count = (size_t)(n_rows * source->width);
    float *memory = malloc(3 * count * sizeof *memory);
    wyrm_status status = memory ? WYRM_OK : FAIL_MEMORY(err);
    for (int64_t matrix = 0; status == WYRM_OK && matrix < source->count; matrix++)
        status = copy_rows(
            job, what, matrix, fd,
            &(chunk){(uint8_t *)memory, (uint8_t *)(memory + count), memory + 2 * count, n_rows}, err);
    free(memory);
    close(fd);
    return status == WYRM_OK ? gguf_end_tensor(&job->c->writer, err) : status;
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
    job.copies = calloc(2 * weights->count + 1, sizeof *job.copies);
    const wyrm_status status = job.copies ? write_file(&job, fd, path, err) : FAIL_MEMORY(err);
    free(job.copies);
    close(fd);
    if (status != WYRM_OK)
        unlink(path);
    return status;
}

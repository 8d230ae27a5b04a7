/* config.json and generation_config.json, as GGUF keys. */
#include "hub/convert.h"

#include "base/util.h"
#include "wyrm/model.h"

#include <float.h>
#include <math.h>
#include <strings.h>

enum { MAX_LAYERS = 1024, MAX_HEADS = 1024, MAX_EXPERTS = 1024, MAX_WIDTH = 1 << 18, MAX_VOCAB = 1 << 21 };

static const family families[] = {
    {"llama", PART_GLU | PART_ADJACENT_PAIRS | PART_ROPE_FREQS, 1e4},
    {"smollm3", PART_GLU | PART_ADJACENT_PAIRS | PART_ROPE_GAPS, 2e6},
    {"qwen2", PART_GLU | PART_QKV_BIAS, 1e4},
    {"qwen3", PART_GLU | PART_QK_NORM, 1e4},
    {"granite", PART_GLU | PART_ADJACENT_PAIRS | PART_MULTIPLIERS, 1e4},
    {"granitemoe", PART_EXPERTS | PART_ADJACENT_PAIRS | PART_MULTIPLIERS, 1e4},
    {"bert", PART_ENCODER, 0},
};
static const family bert_reranker = {"bert", PART_ENCODER | PART_CLASSIFIER, 0};
static const family image_encoder = {"clip.vision", PART_PATCHES, 0};

/* Numbers that only change their names. The defaults are those of transformers, which are not GGUF's. */
static const struct number_rule {
    family_part part;
    const char *from, *to;
    double fallback;
} number_rules[] = {
    {PART_ANY, "rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6},
    {PART_MULTIPLIERS, "attention_multiplier", "attention.scale", 1},
    {PART_MULTIPLIERS, "embedding_multiplier", "embedding_scale", 1},
    {PART_MULTIPLIERS, "residual_multiplier", "residual_scale", 1},
    {PART_MULTIPLIERS, "logits_scaling", "logit_scale", 1},
};

static const recipe recipes[] = {
    {"Q8_0", 7, TYPE_Q8_0, TYPE_Q8_0},
    {"Q4_0", 2, TYPE_Q4_0, TYPE_Q6_K},
    {"F16", 1, TYPE_F16, TYPE_F16},
};

const recipe *recipe_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        if (!name || strcasecmp(name, recipes[i].name) == 0)
            return &recipes[i];
    return NULL;
}

/* In both of these, a `fallback` of 0 makes the key required. */
static wyrm_status get_count(const json_t *object, const char *key, int64_t fallback, int64_t most,
                             int64_t *count, wyrm_error *err) {
    const json_t *value = json_member(object, key);
    *count = value ? json_count(value) : fallback;
    if (*count < 1 || *count > most)
        return CHECKPOINT_DAMAGED(err, "%s in config.json is missing or out of range", key);
    return WYRM_OK;
}

static wyrm_status get_real(const json_t *object, const char *key, double fallback, double *real,
                            wyrm_error *err) {
    const json_t *value = json_member(object, key);
    *real = value ? json_number_value(value) : fallback;
    if (*real < FLT_MIN || *real > FLT_MAX)
        return CHECKPOINT_DAMAGED(err, "%s in config.json is missing or out of range", key);
    return WYRM_OK;
}

static wyrm_status require_default(const json_t *object, const char *key, double usual, wyrm_error *err) {
    const json_t *value = json_member(object, key);
    if (value && json_number_value(value) != usual)
        return CANNOT_CONVERT(err, "a model with its own %s", key);
    return WYRM_OK;
}

typedef struct key {
    char text[96];
} key;

static key family_key(const conversion *c, const char *name) {
    key k;
    snprintf(k.text, sizeof k.text, "%s.%s", c->family->name, name);
    return k;
}

static void put_count(conversion *c, const char *name, int64_t count) {
    gguf_put_u32(&c->writer, family_key(c, name).text, (uint32_t)count);
}

static void put_real(conversion *c, const char *name, double real) {
    gguf_put_f32(&c->writer, family_key(c, name).text, (float)real);
}

static wyrm_status fail_family(str type, wyrm_error *err) {
    char names[COUNT_OF(families) * 32] = "";
    for (size_t i = 0, len = 0; i < COUNT_OF(families); i++, len = strlen(names))
        snprintf(names + len, sizeof names - len, "%s%s", i ? ", " : "", families[i].name);
    return CANNOT_CONVERT(err, "the '%.*s' family, only %s and SmolVLM", STR_ARG(type), names);
}

static void put_identity(conversion *c, str architecture, const checkpoint *source) {
    gguf_put_string(&c->writer, "general.architecture", architecture);
    gguf_put_string(&c->writer, "general.name", str_of(source->name));
    gguf_put_u32(&c->writer, "general.file_type", c->recipe->file_type);
    gguf_put_u32(&c->writer, "general.quantization_version", 2);
}

static wyrm_status convert_family(conversion *c, const checkpoint *source, wyrm_error *err) {
    const json_t *config = source->config;
    const str type = json_member_str(config, "model_type"),
              activation = json_member_str(config, "hidden_act");
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (str_is(type, families[i].name))
            c->family = &families[i];
    if (!c->family)
        return fail_family(type, err);
    if (json_member(config, "quantization_config") || json_member(config, "quantization"))
        return CANNOT_CONVERT(err, "%s", "weights that are already quantised");
    if (activation.len && !str_is(activation, family_has(c->family, PART_ENCODER) ? "gelu" : "silu"))
        return CANNOT_CONVERT(err, "the activation '%.*s'", STR_ARG(activation));
    c->is_tied = json_is_true(json_member(config, "tie_word_embeddings"));
    c->must_have_output = json_is_false(json_member(config, "tie_word_embeddings"));
    put_identity(c, type, source);
    return WYRM_OK;
}

static wyrm_status convert_shape(conversion *c, const json_t *config, wyrm_error *err) {
    int64_t *e = c->extents, n_heads, n_kv_heads;
    TRY(get_count(config, "num_hidden_layers", 0, MAX_LAYERS, &c->n_layers, err));
    TRY(get_count(config, "hidden_size", 0, MAX_WIDTH, &e[EXTENT_EMBEDDING], err));
    TRY(get_count(config, "intermediate_size", 0, MAX_WIDTH, &e[EXTENT_FEED_FORWARD], err));
    TRY(get_count(config, "vocab_size", 0, MAX_VOCAB, &e[EXTENT_VOCAB], err));
    TRY(get_count(config, "num_attention_heads", 0, MAX_HEADS, &n_heads, err));
    TRY(get_count(config, "num_key_value_heads", n_heads, n_heads, &n_kv_heads, err));
    TRY(get_count(config, "head_dim", e[EXTENT_EMBEDDING] / n_heads, MAX_HEAD_LEN, &e[EXTENT_HEAD], err));
    if (e[EXTENT_HEAD] % 2 != 0 || n_heads % n_kv_heads != 0)
        return CHECKPOINT_DAMAGED(err, "%s", "the attention heads in config.json do not divide evenly");
    e[EXTENT_ONE] = 1;
    e[EXTENT_QUERIES] = n_heads * e[EXTENT_HEAD];
    e[EXTENT_KEYS] = n_kv_heads * e[EXTENT_HEAD];
    put_count(c, "block_count", c->n_layers);
    put_count(c, "embedding_length", e[EXTENT_EMBEDDING]);
    put_count(c, "feed_forward_length", e[EXTENT_FEED_FORWARD]);
    put_count(c, "vocab_size", e[EXTENT_VOCAB]);
    put_count(c, "attention.head_count", n_heads);
    put_count(c, "attention.head_count_kv", n_kv_heads);
    put_count(c, "attention.key_length", e[EXTENT_HEAD]);
    put_count(c, "attention.value_length", e[EXTENT_HEAD]);
    return WYRM_OK;
}

static wyrm_status convert_numbers(conversion *c, const json_t *config, wyrm_error *err) {
    for (const struct number_rule *rule = number_rules; rule < number_rules + COUNT_OF(number_rules);
         rule++) {
        if (!family_has(c->family, rule->part))
            continue;
        double number;
        TRY(get_real(config, rule->from, rule->fallback, &number, err));
        put_real(c, rule->to, number);
    }
    return WYRM_OK;
}

static wyrm_status convert_experts(conversion *c, const json_t *config, wyrm_error *err) {
    int64_t *n_experts = &c->extents[EXTENT_EXPERTS], n_used;
    TRY(get_count(config, "num_local_experts", 8, MAX_EXPERTS, n_experts, err));
    TRY(get_count(config, "num_experts_per_tok", 2, *n_experts, &n_used, err));
    put_count(c, "expert_count", *n_experts);
    put_count(c, "expert_used_count", n_used);
    return WYRM_OK;
}

/* Despite its name, no_rope_layers has a 1 for each layer that has RoPE. */
static wyrm_status check_rope_gaps(const conversion *c, const json_t *config, wyrm_error *err) {
    const json_t *flags = json_member(config, "no_rope_layers");
    if (!flags)
        return require_default(config, "no_rope_layer_interval", 4, err);
    for (int64_t layer = 0; layer < c->n_layers; layer++)
        if (json_count(json_array_get(flags, (size_t)layer)) != (layer % 4 != 3))
            return CANNOT_CONVERT(err, "%s", "a model with its own no_rope_layers");
    return WYRM_OK;
}

/* Long wavelengths are stretched by the whole factor, short ones not at all, and those between smoothly. */
static wyrm_status convert_llama3_scaling(conversion *c, const json_t *scaling, double base, double factor,
                                          int64_t trained_context, wyrm_error *err) {
    double low, high;
    TRY(get_real(scaling, "low_freq_factor", 1, &low, err));
    TRY(get_real(scaling, "high_freq_factor", 4, &high, err));
    c->n_rope_divisors = (int)c->extents[EXTENT_HEAD] / 2;
    for (int i = 0; i < c->n_rope_divisors; i++) {
        const double turns = (double)trained_context / (2 * M_PI * pow(base, (double)i / c->n_rope_divisors));
        const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
        c->rope_divisors[i] = (float)(1 / ((1 - kept) / factor + kept));
    }
    return WYRM_OK;
}

static wyrm_status check_plain_yarn(const json_t *scaling, wyrm_error *err) {
    TRY(require_default(scaling, "beta_fast", 32, err));
    TRY(require_default(scaling, "beta_slow", 1, err));
    if (json_member(scaling, "attention_factor") || json_member(scaling, "mscale_all_dim") ||
        json_is_false(json_member(scaling, "truncate")))
        return CANNOT_CONVERT(err, "%s", "this variant of YaRN");
    return WYRM_OK;
}

static wyrm_status convert_rope(conversion *c, const json_t *config, int64_t context, wyrm_error *err) {
    /* From transformers 5 on, rope_parameters holds both the base and the scaling. */
    const json_t *parameters = json_member(config, "rope_parameters");
    const json_t *scaling =
        json_member(config, "rope_scaling") ? json_member(config, "rope_scaling") : parameters;
    double base, factor;
    TRY(get_real(config, "rope_theta", c->family->rope_base, &base, err));
    TRY(get_real(parameters, "rope_theta", base, &base, err));
    TRY(require_default(config, "partial_rotary_factor", 1, err));
    TRY(require_default(parameters, "partial_rotary_factor", 1, err));
    put_real(c, "rope.freq_base", base);

    const str type = json_member_str(scaling, json_member(scaling, "rope_type") ? "rope_type" : "type");
    /* Dynamic scaling begins only beyond the model's context. */
    if (!type.len || str_is(type, "default") || str_is(type, "dynamic"))
        return WYRM_OK;
    const bool is_llama3 = str_is(type, "llama3") && family_has(c->family, PART_ROPE_FREQS);
    if (!is_llama3 && !str_is(type, "linear") && !str_is(type, "yarn"))
        return CANNOT_CONVERT(err, "RoPE scaling of type '%.*s'", STR_ARG(type));
    int64_t trained_context;
    TRY(get_real(scaling, "factor", 0, &factor, err));
    TRY(get_count(scaling, "original_max_position_embeddings", context, INT32_MAX, &trained_context, err));
    if (is_llama3)
        return convert_llama3_scaling(c, scaling, base, factor, trained_context, err);
    gguf_put_string(&c->writer, family_key(c, "rope.scaling.type").text, type);
    put_real(c, "rope.scaling.factor", factor);
    if (str_is(type, "linear"))
        return WYRM_OK;
    put_count(c, "rope.scaling.original_context_length", trained_context);
    return check_plain_yarn(scaling, err);
}

static void convert_sampling(gguf_writer *w, const json_t *generation) {
    static const char *const reals[][2] = {
        {"temperature", "general.sampling.temp"},
        {"top_p", "general.sampling.top_p"},
        {"min_p", "general.sampling.min_p"},
        {"repetition_penalty", "general.sampling.penalty_repeat"},
    };
    for (size_t i = 0; i < COUNT_OF(reals); i++) {
        const json_t *value = json_member(generation, reals[i][0]);
        if (json_is_number(value) && json_number_value(value) >= 0 && json_number_value(value) <= 100)
            gguf_put_f32(w, reals[i][1], (float)json_number_value(value));
    }
    const int64_t top_k = json_count(json_member(generation, "top_k"));
    if (top_k >= 0 && top_k <= INT32_MAX)
        gguf_put_i32(w, "general.sampling.top_k", (int32_t)top_k);
}

/* Without modules.json, sentence-transformers takes the mean. Its later releases name the mode, and earlier
 * ones have a switch for each. */
static wyrm_status read_pooling(const checkpoint *source, int64_t *pooling, wyrm_error *err) {
    static const char *const modes[][2] = {[WYRM_POOLING_MEAN] = {"mean", "pooling_mode_mean_tokens"},
                                           [WYRM_POOLING_FIRST] = {"cls", "pooling_mode_cls_token"},
                                           [WYRM_POOLING_LAST] = {"lasttoken", "pooling_mode_lasttoken"}};
    for (size_t i = 0; i < json_array_size(source->modules); i++) {
        const json_t *module = json_array_get(source->modules, i);
        if (!module_is(module, "Transformer") && !module_is(module, "Pooling") &&
            !module_is(module, "Normalize"))
            return CANNOT_CONVERT(err, "the module '%.*s'", STR_ARG(json_member_str(module, "type")));
    }
    *pooling = source->modules ? 0 : WYRM_POOLING_MEAN;
    for (int mode = WYRM_POOLING_MEAN; mode <= WYRM_POOLING_LAST; mode++)
        if (str_is(json_member_str(source->pooling_config, "pooling_mode"), modes[mode][0]) ||
            json_is_true(json_member(source->pooling_config, modes[mode][1])))
            *pooling = mode;
    int n_switches = 0;
    const char *name;
    json_t *value;
    json_object_foreach(source->pooling_config, name, value) {
        n_switches += strncmp(name, "pooling_mode_", strlen("pooling_mode_")) == 0 && json_is_true(value);
    }
    if (!*pooling || n_switches > 1)
        return CANNOT_CONVERT(err, "%s", "pooling other than the mean, the first token or the last");
    return WYRM_OK;
}

static wyrm_status convert_encoder(conversion *c, const checkpoint *source, wyrm_error *err) {
    const json_t *config = source->config;
    const str positions = json_member_str(config, "position_embedding_type");
    if ((positions.len && !str_is(positions, "absolute")) || json_is_true(json_member(config, "is_decoder")))
        return CANNOT_CONVERT(err, "%s", "a BERT with relative positions or causal attention");
    int64_t *e = c->extents, pooling = WYRM_POOLING_RANK;
    if (!str_is(json_str(json_array_get(json_member(config, "architectures"), 0)),
                "BertForSequenceClassification"))
        TRY(read_pooling(source, &pooling, err));
    else if (json_object_size(json_member(config, "id2label")) == 1)
        c->family = &bert_reranker;
    else
        return CANNOT_CONVERT(err, "%s", "a classifier of several labels, only a reranker with one");
    double eps;
    TRY(get_real(config, "layer_norm_eps", 1e-12, &eps, err));
    TRY(get_count(config, "max_position_embeddings", 512, MAX_WIDTH, &e[EXTENT_POSITIONS], err));
    TRY(get_count(config, "type_vocab_size", 2, MAX_WIDTH, &e[EXTENT_TOKEN_TYPES], err));
    put_real(c, "attention.layer_norm_epsilon", eps);
    put_count(c, "context_length", e[EXTENT_POSITIONS]);
    put_count(c, "pooling_type", pooling);
    gguf_put_bool(&c->writer, family_key(c, "attention.causal").text, false);
    gguf_put_u32(&c->writer, "tokenizer.ggml.token_type_count", (uint32_t)e[EXTENT_TOKEN_TYPES]);
    return WYRM_OK;
}

bool module_is(const json_t *module, const char *class_name) {
    const char *type = json_member_str(module, "type").ptr, *dot = strrchr(type, '.');
    return dot && strcmp(dot + 1, class_name) == 0;
}

bool checkpoint_takes_images(const checkpoint *source) {
    const str type = json_member_str(source->config, "model_type");
    return str_is(type, "idefics3") || str_is(type, "smolvlm");
}

static wyrm_status convert_colours(conversion *c, const json_t *preprocessor, const char *name,
                                   wyrm_error *err) {
    const json_t *values = json_member(preprocessor, name);
    gguf_begin_array(&c->writer, family_key(c, name).text, GGUF_F32, 3);
    for (size_t i = 0; i < 3; i++) {
        const double value = json_number_value(json_array_get(values, i));
        if (json_array_size(values) != 3 || value < 0 || value > 1)
            return CHECKPOINT_DAMAGED(err, "%s in preprocessor_config.json is missing or out of range", name);
        gguf_item_f32(&c->writer, (float)value);
    }
    return WYRM_OK;
}

static wyrm_status convert_preprocessor(conversion *c, const json_t *preprocessor, int64_t image_size,
                                        wyrm_error *err) {
    enum { LANCZOS = 1 };
    TRY(convert_colours(c, preprocessor, "image_mean", err));
    TRY(convert_colours(c, preprocessor, "image_std", err));
    TRY(require_default(preprocessor, "resample", LANCZOS, err));
    const int64_t longest = json_count(json_member(json_member(preprocessor, "size"), "longest_edge"));
    if (json_count(json_member(json_member(preprocessor, "max_image_size"), "longest_edge")) != image_size ||
        longest < image_size || longest > MAX_WIDTH || longest % image_size != 0)
        return CANNOT_CONVERT(err, "%s",
                              "a model whose preprocessor_config.json has sizes that its encoder has not");
    put_count(c, "preproc_image_size", longest);
    return WYRM_OK;
}

static wyrm_status convert_image_encoder(conversion *c, const checkpoint *source, wyrm_error *err) {
    enum { MAX_PATCH = 64, MAX_MERGE = 8, MAX_IMAGE = 2048 };
    const json_t *config = json_member(source->config, "vision_config");
    const str activation = json_member_str(config, "hidden_act");
    if (activation.len && !str_is(activation, "gelu_pytorch_tanh"))
        return CANNOT_CONVERT(err, "the activation '%.*s'", STR_ARG(activation));
    int64_t *e = c->extents, n_heads, image_size, merge;
    double eps;
    TRY(get_count(config, "num_hidden_layers", 12, MAX_LAYERS, &c->n_layers, err));
    TRY(get_count(config, "hidden_size", 1152, MAX_WIDTH, &e[EXTENT_EMBEDDING], err));
    TRY(get_count(config, "intermediate_size", 3072, MAX_WIDTH, &e[EXTENT_FEED_FORWARD], err));
    TRY(get_count(config, "num_attention_heads", 16, MAX_HEADS, &n_heads, err));
    TRY(get_count(config, "patch_size", 32, MAX_PATCH, &e[EXTENT_PATCH_SIDE], err));
    TRY(get_count(config, "image_size", 224, MAX_IMAGE, &image_size, err));
    TRY(get_real(config, "layer_norm_eps", 1e-6, &eps, err));
    TRY(get_count(source->config, "scale_factor", 2, MAX_MERGE, &merge, err));
    TRY(get_count(json_member(source->config, "text_config"), "hidden_size", 0, MAX_WIDTH, &e[EXTENT_TEXT],
                  err));
    const int64_t side = image_size / e[EXTENT_PATCH_SIDE];
    e[EXTENT_ONE] = 1;
    e[EXTENT_POSITIONS] = side * side;
    e[EXTENT_PATCH] = 3 * e[EXTENT_PATCH_SIDE] * e[EXTENT_PATCH_SIDE];
    e[EXTENT_MERGED] = merge * merge * e[EXTENT_EMBEDDING];
    put_count(c, "block_count", c->n_layers);
    put_count(c, "embedding_length", e[EXTENT_EMBEDDING]);
    put_count(c, "feed_forward_length", e[EXTENT_FEED_FORWARD]);
    put_count(c, "projection_dim", e[EXTENT_TEXT]);
    put_count(c, "attention.head_count", n_heads);
    put_real(c, "attention.layer_norm_epsilon", eps);
    put_count(c, "patch_size", e[EXTENT_PATCH_SIDE]);
    put_count(c, "image_size", image_size);
    put_count(c, "projector.scale_factor", merge);
    return convert_preprocessor(c, source->preprocessor_config, image_size, err);
}

wyrm_status convert_projector(conversion *text, conversion *projector, checkpoint *source, wyrm_error *err) {
    /* An encoder in four bits sees too little. */
    projector->recipe = text->recipe->matrices == TYPE_F16 ? text->recipe : recipe_find("Q8_0");
    projector->family = &image_encoder;
    put_identity(projector, str_of("clip"), source);
    gguf_put_string(&projector->writer, "general.type", str_of("mmproj"));
    gguf_put_string(&projector->writer, "clip.projector_type", str_of("idefics3"));
    gguf_put_bool(&projector->writer, "clip.has_vision_encoder", true);
    gguf_put_bool(&projector->writer, "clip.use_gelu", true);
    TRY(convert_image_encoder(projector, source, err));

    json_t *whole = source->config;
    source->config = json_incref(json_member(whole, "text_config"));
    const bool is_tied = json_is_true(json_member(whole, "tie_word_embeddings"));
    json_decref(whole);
    text->is_beside_projector = true;
    return json_object_set(source->config, "tie_word_embeddings", json_boolean(is_tied)) == 0
               ? WYRM_OK
               : FAIL_MEMORY(err);
}

wyrm_status convert_config(conversion *c, const checkpoint *source, wyrm_error *err) {
    const json_t *config = source->config;
    TRY(convert_family(c, source, err));
    TRY(convert_shape(c, config, err));
    if (family_has(c->family, PART_ENCODER))
        return convert_encoder(c, source, err);
    put_count(c, "rope.dimension_count", c->extents[EXTENT_HEAD]);
    TRY(convert_numbers(c, config, err));
    if (family_has(c->family, PART_EXPERTS))
        TRY(convert_experts(c, config, err));
    if (family_has(c->family, PART_ROPE_GAPS))
        TRY(check_rope_gaps(c, config, err));
    int64_t context, window;
    TRY(get_count(config, "max_position_embeddings", 2048, INT32_MAX, &context, err));
    TRY(convert_rope(c, config, context, err));
    /* GGUF has no sliding window for these families; within the window there is no difference. */
    const bool slides = json_is_true(json_member(config, "use_sliding_window"));
    TRY(get_count(slides ? config : NULL, "sliding_window", context, INT32_MAX, &window, err));
    put_count(c, "context_length", MIN(context, window));
    convert_sampling(&c->writer, source->generation_config);
    return WYRM_OK;
}

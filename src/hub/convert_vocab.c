/* tokenizer.json and tokenizer_config.json, as GGUF keys. GGUF names a pre-tokenizer instead of describing
 * it, so one that is not recognised exactly is refused. */
#include "hub/convert.h"

#include "base/util.h"

#include <ctype.h>
#include <stdlib.h>

enum { KIND_NORMAL = 1, KIND_UNKNOWN, KIND_CONTROL, KIND_USER_DEFINED, KIND_UNUSED, KIND_BYTE };

#define NEVER_MERGED (-1e9f)
#define SPACE_MARK "\xE2\x96\x81"

typedef struct token {
    str text; /* NULL for an id that only pads the embedding */
    int32_t kind;
    float score;
} token;

typedef struct vocab {
    const checkpoint *source;
    gguf_writer *writer;
    json_t *model;
    bool is_sentencepiece;
    token *tokens;
    int64_t count;
    strbuf scratch;
} vocab;

/* Spells out a normalizer or pre-tokenizer, with every setting that changes its result. */
static void describe_steps(const json_t *step, strbuf *out) {
    const str type = json_member_str(step, "type");
    const json_t *pattern = json_member(step, "pattern");
    if (str_is(type, "Sequence")) {
        const json_t *steps =
            json_member(step, json_member(step, "normalizers") ? "normalizers" : "pretokenizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            describe_steps(json_array_get(steps, i), out);
    } else if (str_is(type, "Split")) {
        strbuf_printf(out, "[%s%s %s]", json_is_true(json_member(step, "invert")) ? "inverted " : "",
                      json_member_str(step, "behavior").ptr, json_member_str(pattern, "Regex").ptr);
    } else if (str_is(type, "ByteLevel")) {
        strbuf_printf(out, "[%s%sbytes]",
                      json_is_true(json_member(step, "add_prefix_space")) ? "prefix " : "",
                      json_is_false(json_member(step, "use_regex")) ? "" : "words ");
    } else if (str_is(type, "Digits") && json_is_true(json_member(step, "individual_digits"))) {
        strbuf_puts(out, "[digits]");
    } else if (str_is(type, "Replace") && str_is(json_member_str(pattern, "String"), " ") &&
               str_is(json_member_str(step, "content"), SPACE_MARK)) {
        strbuf_puts(out, "[mark spaces]");
    } else if (str_is(type, "Prepend") && str_is(json_member_str(step, "prepend"), SPACE_MARK)) {
        strbuf_puts(out, "[prefix]");
    } else if (str_is(type, "Metaspace")) {
        const bool has_prefix = !str_is(json_member_str(step, "prepend_scheme"), "never") &&
                                !json_is_false(json_member(step, "add_prefix_space"));
        strbuf_printf(out, "%s[mark spaces]", has_prefix ? "[prefix]" : "");
    } else if (step && !str_is(type, "NFC")) { /* GGUF readers take text as it comes */
        strbuf_printf(out, "[%s]", type.ptr);
    }
}

#define SPLIT_WITH_DIGITS(digits)                                                  \
    "[Isolated (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+][bytes]"

static wyrm_status convert_splitting(vocab *v, wyrm_error *err) {
    static const struct {
        const char *steps;
        const char *pre; /* NULL for SentencePiece */
        bool has_prefix;
    } known[] = {
        {"[digits][words bytes]", "smollm", false},
        {"[words bytes]", "gpt-2", false},
        {SPLIT_WITH_DIGITS("\\p{N}"), "qwen2", false},
        {SPLIT_WITH_DIGITS("\\p{N}{1,3}"), "smaug-bpe", false},
        {SPLIT_WITH_DIGITS("\\p{N}{1,3}") "[whole words first]", "llama-bpe", false},
        {"[prefix][mark spaces][byte fallback]", NULL, true},
        {"[mark spaces][byte fallback]", NULL, false},
    };
    strbuf *steps = &v->scratch;
    describe_steps(json_member(v->source->tokenizer, "normalizer"), steps);
    describe_steps(json_member(v->source->tokenizer, "pre_tokenizer"), steps);
    strbuf_puts(steps, json_is_true(json_member(v->model, "byte_fallback")) ? "[byte fallback]" : "");
    strbuf_puts(steps, json_is_true(json_member(v->model, "ignore_merges")) ? "[whole words first]" : "");
    if (steps->failed)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < COUNT_OF(known) && str_is(json_member_str(v->model, "type"), "BPE"); i++) {
        if (!str_is(strbuf_view(steps), known[i].steps))
            continue;
        v->is_sentencepiece = !known[i].pre;
        gguf_put_string(v->writer, "tokenizer.ggml.model", str_of(known[i].pre ? "gpt2" : "llama"));
        gguf_put_string(v->writer, "tokenizer.ggml.pre", str_of(known[i].pre ? known[i].pre : "default"));
        gguf_put_bool(v->writer, "tokenizer.ggml.add_space_prefix", known[i].has_prefix);
        return WYRM_OK;
    }
    return CANNOT_CONVERT(err, "this tokenizer (%.*s %.*s)", STR_ARG(json_member_str(v->model, "type")),
                          STR_ARG(strbuf_view(steps)));
}

static wyrm_status set_token(vocab *v, const json_t *id, str text, int32_t kind, wyrm_error *err) {
    const int64_t index = json_count(id);
    if (index < 0 || index >= v->count || !text.len)
        return CHECKPOINT_DAMAGED(err, "the token '%.*s' is empty or lies beyond vocab_size", STR_ARG(text));
    v->tokens[index] = (token){text, kind, NEVER_MERGED};
    return WYRM_OK;
}

static bool is_between(str text, const char *start, const char *end) {
    const size_t n_start = strlen(start), n_end = strlen(end);
    return text.len >= n_start + n_end && memcmp(text.ptr, start, n_start) == 0 &&
           memcmp(text.ptr + text.len - n_end, end, n_end) == 0;
}

static int32_t plain_kind(const vocab *v, str text) {
    const bool is_byte = text.len == 6 && is_between(text, "<0x", ">") &&
                         isxdigit((unsigned char)text.ptr[3]) && isxdigit((unsigned char)text.ptr[4]);
    return v->is_sentencepiece && is_byte ? KIND_BYTE : KIND_NORMAL;
}

static int32_t added_kind(const vocab *v, str text, const json_t *added) {
    if (v->is_sentencepiece && str_equal(text, json_member_str(v->model, "unk_token")))
        return KIND_UNKNOWN;
    /* Some publishers forget to mark tokens such as <|fim_prefix|>, which no user should be able to type. */
    return json_is_true(json_member(added, "special")) || is_between(text, "<|", "|>") ? KIND_CONTROL
                                                                                       : KIND_USER_DEFINED;
}

static wyrm_status collect_tokens(vocab *v, wyrm_error *err) {
    json_t *plain = json_member(v->model, "vocab"), *id;
    if (!json_object_size(plain))
        return CHECKPOINT_DAMAGED(err, "%s", "tokenizer.json has no vocabulary");
    const char *text;
    json_object_foreach(plain, text, id) {
        TRY(set_token(v, id, str_of(text), plain_kind(v, str_of(text)), err));
    }
    const json_t *added = json_member(v->source->tokenizer, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i);
        const str content = json_member_str(entry, "content");
        TRY(set_token(v, json_member(entry, "id"), content, added_kind(v, content, entry), err));
    }
    return WYRM_OK;
}

/* A merge is "left right", or from tokenizers 0.20 on, ["left", "right"]. */
static bool split_merge(const json_t *merge, str *left, str *right) {
    *left = json_str(json_array_get(merge, 0));
    *right = json_str(json_array_get(merge, 1));
    const str whole = json_str(merge);
    const char *space = whole.len ? memchr(whole.ptr + 1, ' ', whole.len - 1) : NULL;
    if (space) {
        *left = (str){whole.ptr, (size_t)(space - whole.ptr)};
        *right = (str){space + 1, whole.len - left->len - 1};
    }
    return left->len && right->len;
}

/* SentencePiece has no merges: it joins first the pair that makes the token of highest score. */
static wyrm_status convert_merges(vocab *v, wyrm_error *err) {
    const json_t *merges = json_member(v->model, "merges"), *ids = json_member(v->model, "vocab");
    if (!v->is_sentencepiece)
        gguf_begin_array(v->writer, "tokenizer.ggml.merges", GGUF_STRING, json_array_size(merges));
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        str left, right;
        if (!split_merge(json_array_get(merges, rank), &left, &right))
            return CHECKPOINT_DAMAGED(err, "merge %zu of tokenizer.json is not a pair", rank);
        strbuf_truncate(&v->scratch, 0);
        strbuf_append(&v->scratch, left.ptr, left.len);
        strbuf_puts(&v->scratch, v->is_sentencepiece ? "" : " ");
        strbuf_append(&v->scratch, right.ptr, right.len);
        if (v->scratch.failed)
            return FAIL_MEMORY(err);
        if (!v->is_sentencepiece) {
            gguf_item_string(v->writer, strbuf_view(&v->scratch));
            continue;
        }
        const int64_t id = json_count(json_member(ids, v->scratch.data));
        if (id >= 0)
            v->tokens[id].score = MAX(v->tokens[id].score, -(float)rank);
    }
    return WYRM_OK;
}

static void write_tokens(const vocab *v) {
    gguf_begin_array(v->writer, "tokenizer.ggml.tokens", GGUF_STRING, (size_t)v->count);
    for (int64_t id = 0; id < v->count; id++) {
        char filler[32];
        snprintf(filler, sizeof filler, "[PAD%d]", (int)id);
        gguf_item_string(v->writer, v->tokens[id].text.ptr ? v->tokens[id].text : str_of(filler));
    }
    gguf_begin_array(v->writer, "tokenizer.ggml.token_type", GGUF_I32, (size_t)v->count);
    for (int64_t id = 0; id < v->count; id++)
        gguf_item_i32(v->writer, v->tokens[id].text.ptr ? v->tokens[id].kind : KIND_UNUSED);
    if (!v->is_sentencepiece)
        return;
    gguf_begin_array(v->writer, "tokenizer.ggml.scores", GGUF_F32, (size_t)v->count);
    for (int64_t id = 0; id < v->count; id++)
        gguf_item_f32(v->writer, v->tokens[id].score);
}

/* Entry `index` of a list of ids, where a lone id counts as a list; -1 if it is no token. */
static int64_t id_at(const vocab *v, const json_t *ids, size_t index) {
    const int64_t id = json_count(json_is_array(ids) ? json_array_get(ids, index) : index == 0 ? ids : NULL);
    return id < v->count ? id : -1;
}

/* The token that plays a role such as "bos", or -1. */
static int64_t role_id(const vocab *v, const char *role) {
    char name[32];
    snprintf(name, sizeof name, "%s_token", role);
    const json_t *named = json_member(v->source->tokenizer_config, name);
    const str text = json_is_object(named) ? json_member_str(named, "content") : json_str(named);
    for (int64_t id = 0; text.len && id < v->count; id++)
        if (str_equal(v->tokens[id].text, text))
            return id;
    snprintf(name, sizeof name, "%s_token_id", role);
    return id_at(v, json_member(v->source->config, name), 0);
}

static void put_id(const vocab *v, const char *role, int64_t id) {
    char name[64];
    snprintf(name, sizeof name, "tokenizer.ggml.%s_token_id", role);
    if (id >= 0)
        gguf_put_u32(v->writer, name, (uint32_t)id);
}

/* Whether a post-processor puts a token in front of the text. */
static bool adds_first_token(const json_t *processor) {
    const json_t *steps = json_member(processor, "processors");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (adds_first_token(json_array_get(steps, i)))
            return true;
    return json_member(json_array_get(json_member(processor, "single"), 0), "SpecialToken") != NULL;
}

static void write_roles(const vocab *v) {
    const int64_t bos = role_id(v, "bos"), eos = role_id(v, "eos");
    put_id(v, "bos", bos);
    put_id(v, "eos", eos);
    put_id(v, "unknown", role_id(v, "unk"));
    put_id(v, "padding", role_id(v, "pad"));
    /* GGUF has room for two more tokens that end generation. */
    static const char *const more_ends[] = {"eot", "eom"};
    const json_t *ends = json_member(v->source->generation_config, "eos_token_id");
    for (size_t i = 0, used = 0; used < COUNT_OF(more_ends) && id_at(v, ends, i) >= 0; i++)
        if (id_at(v, ends, i) != eos)
            put_id(v, more_ends[used++], id_at(v, ends, i));
    const bool adds_bos = json_is_true(json_member(v->source->tokenizer_config, "add_bos_token")) ||
                          adds_first_token(json_member(v->source->tokenizer, "post_processor"));
    gguf_put_bool(v->writer, "tokenizer.ggml.add_bos_token", adds_bos && bos >= 0);
}

/* tokenizer_config.json holds one template, or a list of named ones. */
static str template_named(const json_t *templates, const char *name) {
    for (size_t i = 0; i < json_array_size(templates); i++)
        if (str_is(json_member_str(json_array_get(templates, i), "name"), name))
            return json_member_str(json_array_get(templates, i), "template");
    return strcmp(name, "default") == 0 ? json_str(templates) : str_of("");
}

static void write_templates(const vocab *v) {
    const json_t *templates = json_member(v->source->tokenizer_config, "chat_template");
    const str usual =
        v->source->chat_template.len ? v->source->chat_template : template_named(templates, "default");
    const str for_tools = template_named(templates, "tool_use");
    if (usual.len)
        gguf_put_string(v->writer, "tokenizer.chat_template", usual);
    if (for_tools.len)
        gguf_put_string(v->writer, "tokenizer.chat_template.tool_use", for_tools);
}

static wyrm_status convert_all(vocab *v, wyrm_error *err) {
    TRY(convert_splitting(v, err));
    TRY(collect_tokens(v, err));
    TRY(convert_merges(v, err));
    write_tokens(v);
    write_roles(v);
    write_templates(v);
    return WYRM_OK;
}

wyrm_status convert_vocab(conversion *c, const checkpoint *source, wyrm_error *err) {
    vocab v = {.source = source, .writer = &c->writer, .model = json_member(source->tokenizer, "model")};
    v.count = c->extents[EXTENT_VOCAB];
    v.tokens = calloc((size_t)v.count, sizeof *v.tokens);
    const wyrm_status status = v.tokens ? convert_all(&v, err) : FAIL_MEMORY(err);
    free(v.tokens);
    strbuf_free(&v.scratch);
    return status;
}

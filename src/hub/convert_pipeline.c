/* What tokenizer.json does to a text before and after its vocabulary, as GGUF keys. GGUF names a
 * pre-tokenizer instead of describing it, so one that is not recognised exactly is refused. Both versions of
 * the file are read: 2.0 has a piece_normalizer and the model's byte_level where 1.0 has pre-tokenizers. */
#include "hub/convert.h"

#include "base/util.h"

#define GPT2_WORDS \
    "[Isolated 's|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+]"
#define WORDS(behavior, digits)                                                        \
    "[" behavior " (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+]"

/* The steps in words, with every setting that changes their result, but for those that any kind may have. */
typedef struct steps {
    strbuf text;
    bool uses_nfc, splits_at_spaces;
} steps;

static bool member_is(const json_t *object, const char *key, const char *value) {
    return str_is(json_member_str(object, key), value);
}

static const char *member_or(const json_t *object, const char *key, const char *fallback) {
    return json_member(object, key) ? json_member_str(object, key).ptr : fallback;
}

static void describe_normalizer(const json_t *step, steps *s) {
    const json_t *parts = json_member(step, "normalizers");
    if (member_is(step, "type", "Sequence")) {
        for (size_t i = 0; i < json_array_size(parts); i++)
            describe_normalizer(json_array_get(parts, i), s);
    } else if (member_is(step, "type", "NFC")) {
        s->uses_nfc = true;
    } else if (member_is(step, "type", "Replace") && member_is(json_member(step, "pattern"), "String", " ") &&
               member_is(step, "content", SPACE_MARK)) {
        strbuf_puts(&s->text, "[mark spaces]");
    } else if (member_is(step, "type", "Prepend") && member_is(step, "prepend", SPACE_MARK)) {
        strbuf_puts(&s->text, "[prefix]");
    } else if (step) {
        strbuf_printf(&s->text, "[normalizer %s]", member_or(step, "type", ""));
    }
}

static bool is_plain_metaspace(const json_t *step) {
    return member_is(step, "type", "Metaspace") && member_is(step, "replacement", SPACE_MARK) &&
           strcmp(member_or(step, "whitespace_match", "only_space"), "only_space") == 0;
}

static void describe_split(const json_t *step, steps *s) {
    const json_t *pattern = json_member(step, "pattern"), *regex = json_member(pattern, "Regex");
    const char *behavior = member_or(step, "behavior", "Isolated");
    const bool is_inverted = json_is_true(json_member(step, "invert"));
    if (member_is(pattern, "String", SPACE_MARK) && strcmp(behavior, "MergedWithNext") == 0 && !is_inverted)
        s->splits_at_spaces = true;
    else
        strbuf_printf(&s->text, "[%s%s %s]", is_inverted ? "inverted " : "", behavior,
                      member_or(regex, "pattern", regex ? json_str(regex).ptr : "String"));
}

static void describe_pre_tokenizer(const json_t *step, steps *s) {
    const json_t *parts = json_member(step, "pretokenizers");
    if (member_is(step, "type", "Sequence")) {
        for (size_t i = 0; i < json_array_size(parts); i++)
            describe_pre_tokenizer(json_array_get(parts, i), s);
    } else if (member_is(step, "type", "Split")) {
        describe_split(step, s);
    } else if (member_is(step, "type", "ByteLevel")) {
        strbuf_printf(&s->text, "%s%s[bytes]",
                      json_is_true(json_member(step, "add_prefix_space")) ? "[add_prefix_space]" : "",
                      json_is_false(json_member(step, "use_regex")) ? "" : GPT2_WORDS);
    } else if (member_is(step, "type", "Digits") && json_is_true(json_member(step, "individual_digits"))) {
        strbuf_puts(&s->text, "[digits]");
    } else if (is_plain_metaspace(step)) {
        strbuf_printf(&s->text, "[Metaspace %s]",
                      json_is_false(json_member(step, "add_prefix_space"))
                          ? "never"
                          : member_or(step, "prepend_scheme", "always"));
        s->splits_at_spaces |= !json_is_false(json_member(step, "split"));
    } else if (step) {
        strbuf_printf(&s->text, "[%s]", member_or(step, "type", ""));
    }
}

static void describe(const json_t *tokenizer, steps *s) {
    const json_t *model = json_member(tokenizer, "model"),
                 *piece_normalizer = json_member(tokenizer, "piece_normalizer");
    describe_normalizer(json_member(tokenizer, "normalizer"), s);
    if (is_plain_metaspace(piece_normalizer))
        strbuf_printf(&s->text, "[Metaspace %s]", member_or(piece_normalizer, "prepend", "always"));
    else if (piece_normalizer)
        strbuf_printf(&s->text, "[piece_normalizer %s]", member_or(piece_normalizer, "type", ""));
    describe_pre_tokenizer(json_member(tokenizer, "pre_tokenizer"), s);
    strbuf_puts(&s->text, json_is_true(json_member(model, "byte_level")) ? "[bytes]" : "");
    strbuf_printf(&s->text, "[%s]", member_or(model, "type", ""));
    strbuf_puts(&s->text, json_is_true(json_member(model, "byte_fallback")) ? "[byte_fallback]" : "");
    strbuf_puts(&s->text, json_is_true(json_member(model, "ignore_merges")) ? "[ignore_merges]" : "");
}

static const struct kind {
    const char *steps;
    const char *pre;    /* of byte-level BPE */
    const char *spaces; /* of SentencePiece */
    bool has_prefix;
} kinds[] = {
    {"[digits]" GPT2_WORDS "[bytes][BPE]", .pre = "smollm"},
    {GPT2_WORDS "[bytes][BPE]", .pre = "gpt-2"},
    {WORDS("Isolated", "\\p{N}") "[bytes][BPE]", .pre = "qwen2"},
    {WORDS("Isolated", "\\p{N}{1,3}") "[bytes][BPE]", .pre = "smaug-bpe"},
    {WORDS("Isolated", "\\p{N}{1,3}") "[bytes][BPE][ignore_merges]", .pre = "llama-bpe"},
    {WORDS("inverted Removed", "\\p{N}{1,3}") "[bytes][BPE]", .pre = "dbrx"},
    {"[prefix][mark spaces][BPE][byte_fallback]", .spaces = "normalizer", .has_prefix = true},
    {"[mark spaces][BPE][byte_fallback]", .spaces = "normalizer"},
    {"[Metaspace first][BPE][byte_fallback]", .spaces = "first", .has_prefix = true},
    {"[Metaspace always][BPE][byte_fallback]", .spaces = "always", .has_prefix = true},
    {"[Metaspace never][BPE][byte_fallback]", .spaces = "always"},
};

static wyrm_status recognise(const steps *s, const struct kind **kind, wyrm_error *err) {
    if (s->text.failed)
        return FAIL_MEMORY(err);
    for (*kind = kinds; *kind < kinds + COUNT_OF(kinds); ++*kind)
        if (str_is(strbuf_view(&s->text), (*kind)->steps) && ((*kind)->spaces || !s->splits_at_spaces))
            return WYRM_OK;
    return CANNOT_CONVERT(err, "this tokenizer (%.400s)", s->text.data);
}

/* Null, false, zero and the empty string turn a setting off. */
static wyrm_status require_off(const json_t *object, const char *key, wyrm_error *err) {
    const json_t *value = json_member(object, key);
    if (json_is_true(value) || json_number_value(value) != 0 || json_str(value).len)
        return CANNOT_CONVERT(err, "a tokenizer that sets %s", key);
    return WYRM_OK;
}

static wyrm_status check_settings(const checkpoint *source, const struct kind *kind, wyrm_error *err) {
    const json_t *model = json_member(source->tokenizer, "model"), *config = source->tokenizer_config;
    TRY(require_off(model, "dropout", err));
    TRY(require_off(model, "continuing_subword_prefix", err));
    TRY(require_off(model, "end_of_word_suffix", err));
    TRY(require_off(config, "add_eos_token", err));
    TRY(require_off(config, "do_lower_case", err));
    TRY(require_off(config, "split_special_tokens", err));
    const json_t *prefix = json_member(config, "add_prefix_space");
    if (prefix && json_is_true(prefix) != kind->has_prefix)
        return CANNOT_CONVERT(err, "%s", "a tokenizer whose add_prefix_space contradicts its tokenizer.json");
    return WYRM_OK;
}

static bool is_the_text(const json_t *item) {
    return json_member(item, "Sequence") || json_member(item, "seq");
}

/* The one token that an item of a post-processor's template stands for, or -1. */
static int64_t token_of(const json_t *step, const json_t *item) {
    const json_t *named = json_member(item, "SpecialToken");
    if (named)
        item = json_member(json_member(step, "special_tokens"), json_member_str(named, "id").ptr);
    const json_t *ids = json_member(item, "ids");
    return json_array_size(ids) == 1 ? json_count(json_array_get(ids, 0)) : -1;
}

/* A post-processor may put one token in front of the text, and nothing else. */
static wyrm_status read_post_processor(const json_t *step, int64_t *first_token, wyrm_error *err) {
    const json_t *parts = json_member(step, "processors"), *items = json_member(step, "single");
    for (size_t i = 0; i < json_array_size(parts); i++)
        TRY(read_post_processor(json_array_get(parts, i), first_token, err));
    const size_t count = json_array_size(items);
    const bool ends_with_text = is_the_text(json_array_get(items, count - 1));
    if (!step || member_is(step, "type", "Sequence") || member_is(step, "type", "ByteLevel") ||
        (count == 1 && ends_with_text))
        return WYRM_OK;
    const int64_t token = token_of(step, json_array_get(items, 0));
    if (count != 2 || !ends_with_text || token < 0 || *first_token >= 0)
        return CANNOT_CONVERT(err, "a post_processor (%.100s) that adds more than a BOS token",
                              member_or(step, "type", ""));
    *first_token = token;
    return WYRM_OK;
}

/* Whether a template is as `shape` says: 'A' is a text, 'C' and 'S' are the first and the last token, and
 * those in lower case are of the second type. */
static bool has_shape(const json_t *step, const char *name, const char *shape, const text_pipeline *found) {
    const json_t *items = json_member(step, name);
    bool fits = json_array_size(items) == strlen(shape);
    for (size_t i = 0; fits && shape[i]; i++) {
        const json_t *item = json_array_get(items, i),
                     *inner = json_member(item, is_the_text(item) ? "Sequence" : "SpecialToken");
        const int64_t token = shape[i] == 'C' ? found->first_token : found->last_token;
        fits = json_count(json_member(inner ? inner : item, "type_id")) == (shape[i] >= 'a') &&
               (strchr("Aa", shape[i]) ? is_the_text(item) : token_of(step, item) == token);
    }
    return fits;
}

static wyrm_status read_bert_post_processor(const json_t *step, text_pipeline *found, wyrm_error *err) {
    if (member_is(step, "type", "BertProcessing")) {
        found->first_token = json_count(json_array_get(json_member(step, "cls"), 1));
        found->last_token = json_count(json_array_get(json_member(step, "sep"), 1));
        return WYRM_OK;
    }
    found->first_token = token_of(step, json_array_get(json_member(step, "single"), 0));
    found->last_token = token_of(step, json_array_get(json_member(step, "single"), 2));
    if (!has_shape(step, "single", "CAS", found) || !has_shape(step, "pair", "CASas", found))
        return CANNOT_CONVERT(err, "%s", "a post_processor other than BERT's [CLS] A [SEP] B [SEP]");
    return WYRM_OK;
}

/* A switch in tokenizer_config.json overrides the normalizer's own, as it does in transformers. */
static bool bert_switch(const checkpoint *source, const char *configured, const char *own, bool fallback) {
    const json_t *value = json_member(source->tokenizer_config, configured);
    value = value ? value : json_member(json_member(source->tokenizer, "normalizer"), own);
    return value ? json_is_true(value) : fallback;
}

static wyrm_status convert_wordpiece(gguf_writer *w, const checkpoint *source, text_pipeline *found,
                                     wyrm_error *err) {
    const json_t *model = json_member(source->tokenizer, "model"),
                 *normalizer = json_member(source->tokenizer, "normalizer");
    if (!member_is(normalizer, "type", "BertNormalizer") ||
        !json_is_true(json_member(normalizer, "clean_text")) ||
        !bert_switch(source, "tokenize_chinese_chars", "handle_chinese_chars", true) ||
        !member_is(json_member(source->tokenizer, "pre_tokenizer"), "type", "BertPreTokenizer") ||
        !member_is(model, "continuing_subword_prefix", "##") ||
        json_count(json_member(model, "max_input_chars_per_word")) != 100)
        return CANNOT_CONVERT(err, "%s", "a WordPiece tokenizer with other settings than BERT's");
    const bool lowers = bert_switch(source, "do_lower_case", "lowercase", true);
    *found = (text_pipeline){.is_wordpiece = true};
    gguf_put_string(w, "tokenizer.ggml.model", str_of("bert"));
    gguf_put_string(w, "tokenizer.ggml.pre", str_of("default"));
    gguf_put_bool(w, "tokenizer.ggml.normalizer.lowercase",
                  lowers || json_is_true(json_member(source->sentence_config, "do_lower_case")));
    gguf_put_bool(w, "tokenizer.ggml.normalizer.strip_accents",
                  bert_switch(source, "strip_accents", "strip_accents", lowers));
    gguf_put_bool(w, "tokenizer.wyrm.hugging_face_rules", true);
    return read_bert_post_processor(json_member(source->tokenizer, "post_processor"), found, err);
}

wyrm_status convert_pipeline(gguf_writer *w, const checkpoint *source, text_pipeline *found,
                             wyrm_error *err) {
    /* Files from before 2021 give their model no type. */
    if (json_member(json_member(source->tokenizer, "model"), "max_input_chars_per_word"))
        return convert_wordpiece(w, source, found, err);
    steps s = {0};
    const struct kind *kind;
    describe(source->tokenizer, &s);
    const wyrm_status status = recognise(&s, &kind, err);
    strbuf_free(&s.text);
    TRY(status);
    TRY(check_settings(source, kind, err));
    *found = (text_pipeline){kind->spaces != NULL, s.splits_at_spaces, .first_token = -1, .last_token = -1};
    gguf_put_string(w, "tokenizer.ggml.model", str_of(kind->pre ? "gpt2" : "llama"));
    gguf_put_string(w, "tokenizer.ggml.pre", str_of(kind->pre ? kind->pre : "default"));
    gguf_put_bool(w, "tokenizer.ggml.add_space_prefix", kind->has_prefix);
    gguf_put_bool(w, "tokenizer.ggml.normalizer.nfc", s.uses_nfc);
    gguf_put_bool(w, "tokenizer.wyrm.hugging_face_rules", true);
    if (kind->spaces)
        gguf_put_string(w, "tokenizer.wyrm.spaces", str_of(kind->spaces));
    return read_post_processor(json_member(source->tokenizer, "post_processor"), &found->first_token, err);
}

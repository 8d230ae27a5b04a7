/* A tokenizer's tokens, merges, roles and chat templates, as GGUF keys. */
#include "hub/convert.h"

#include "base/utf8.h"
#include "base/util.h"

#include <ctype.h>
#include <stdlib.h>

enum { KIND_NORMAL = 1, KIND_UNKNOWN, KIND_CONTROL, KIND_USER_DEFINED, KIND_UNUSED, KIND_BYTE };

#define NEVER_MERGED (-1e9f)

/* Of an added token. The last is not in the files: it says that the model's own vocabulary has the token too.
 */
static const char *const settings[] = {"lstrip", "rstrip", "single_word", "normalized", "mergeable"};

typedef struct token {
    str text; /* NULL for an id that only pads the embedding */
    int32_t kind;
    float score;
    const json_t *added; /* its settings, if it is an added token */
} token;

typedef struct vocab {
    const checkpoint *source;
    gguf_writer *writer;
    json_t *model;
    text_pipeline pipeline;
    token *tokens;
    int64_t count;
    strbuf scratch;
    arena spellings;
} vocab;

static wyrm_status set_token(vocab *v, int64_t id, token t, wyrm_error *err) {
    if (id < 0 || id >= v->count || !t.text.len)
        return CHECKPOINT_DAMAGED(err, "the token '%.*s' is empty or lies beyond vocab_size",
                                  STR_ARG(t.text));
    v->tokens[id] = t;
    return WYRM_OK;
}

static int64_t find_token(const vocab *v, str text) {
    for (int64_t id = 0; text.len && id < v->count; id++)
        if (str_equal(v->tokens[id].text, text))
            return id;
    return -1;
}

static bool is_between(str text, const char *start, const char *end) {
    const size_t n_start = strlen(start), n_end = strlen(end);
    return text.len >= n_start + n_end && memcmp(text.ptr, start, n_start) == 0 &&
           memcmp(text.ptr + text.len - n_end, end, n_end) == 0;
}

static int32_t plain_kind(const vocab *v, str text) {
    const bool is_byte = text.len == 6 && is_between(text, "<0x", ">") &&
                         isxdigit((unsigned char)text.ptr[3]) && isxdigit((unsigned char)text.ptr[4]);
    return v->pipeline.is_sentencepiece && is_byte ? KIND_BYTE : KIND_NORMAL;
}

static int32_t added_kind(const vocab *v, str text, bool is_special) {
    if (v->pipeline.is_sentencepiece && str_equal(text, json_member_str(v->model, "unk_token")))
        return KIND_UNKNOWN;
    /* Some publishers forget to mark tokens such as <|fim_prefix|>, which no user should be able to type. */
    return is_special || is_between(text, "<|", "|>") ? KIND_CONTROL : KIND_USER_DEFINED;
}

static wyrm_status check_switch(const json_t *object, const char *key, wyrm_error *err) {
    const json_t *value = json_member(object, key);
    return !value || json_is_boolean(value)
               ? WYRM_OK
               : CHECKPOINT_DAMAGED(err, "the tokenizer's %s is neither true nor false", key);
}

static wyrm_status add_token(vocab *v, int64_t id, const json_t *added, wyrm_error *err) {
    const str text = json_member_str(added, "content");
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        TRY(check_switch(added, settings[i], err));
    if (json_is_true(json_member(added, "control")))
        return CANNOT_CONVERT(err, "the token '%.*s', which is marked as control", STR_ARG(text));
    return set_token(
        v, id,
        (token){text, added_kind(v, text, json_is_true(json_member(added, "special"))), NEVER_MERGED, added},
        err);
}

/* transformers adds these over those of tokenizer.json. One that has no embedding can be of no use. */
static wyrm_status add_configured_tokens(vocab *v, wyrm_error *err) {
    const char *key;
    json_t *added;
    json_object_foreach(json_member(v->source->tokenizer_config, "added_tokens_decoder"), key, added) {
        const int64_t id = strtoll(key, NULL, 10);
        if (id < 0 || id >= v->count)
            continue;
        if (v->tokens[id].text.ptr && !str_equal(v->tokens[id].text, json_member_str(added, "content")))
            return CANNOT_CONVERT(
                err, "a tokenizer whose added_tokens_decoder contradicts its tokenizer.json about token %d",
                (int)id);
        TRY(add_token(v, id, added, err));
    }
    return WYRM_OK;
}

/* tokenizer_config.json names a token by its text, or by an object that holds that. */
static str text_named(const json_t *name) {
    return json_is_object(name) ? json_member_str(name, "content") : json_str(name);
}

/* transformers also finds every token that has a role as a whole, though it is an ordinary one. Users must
 * still be able to write one such as "!". */
static void add_named_token(vocab *v, const json_t *name) {
    const str text = text_named(name);
    const int64_t id = json_count(json_member(json_member(v->model, "vocab"), text.ptr));
    if (id >= 0 && v->tokens[id].kind == KIND_NORMAL && str_equal(v->tokens[id].text, text))
        v->tokens[id] =
            (token){text, added_kind(v, text, v->pipeline.is_wordpiece || is_between(text, "<", ">")),
                    NEVER_MERGED, name};
}

static void add_named_tokens(vocab *v) {
    const char *key;
    json_t *value;
    json_object_foreach(v->source->tokenizer_config, key, value) {
        if (is_between(str_of(key), "", "_token"))
            add_named_token(v, value);
        for (size_t i = 0; is_between(str_of(key), "", "_special_tokens") && i < json_array_size(value); i++)
            add_named_token(v, json_array_get(value, i));
    }
}

static wyrm_status collect_tokens(vocab *v, wyrm_error *err) {
    json_t *plain = json_member(v->model, "vocab"), *id;
    if (!json_object_size(plain))
        return CHECKPOINT_DAMAGED(err, "%s", "tokenizer.json has no vocabulary");
    const char *text;
    json_object_foreach(plain, text, id) {
        TRY(set_token(v, json_count(id),
                      (token){str_of(text), plain_kind(v, str_of(text)), NEVER_MERGED, NULL}, err));
    }
    const json_t *added = json_member(v->source->tokenizer, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++)
        TRY(add_token(v, json_count(json_member(json_array_get(added, i), "id")), json_array_get(added, i),
                      err));
    TRY(add_configured_tokens(v, err));
    add_named_tokens(v);
    return WYRM_OK;
}

/* wyrm never gives the unknown token, so a tokenizer that has one must need it for no byte of UTF-8. */
static wyrm_status check_bytes(const vocab *v, wyrm_error *err) {
    const json_t *ids = json_member(v->model, "vocab");
    uint32_t n_unprintable = 0; /* byte-level BPE spells those from U+0100 on */
    for (uint32_t byte = 0; byte <= 0xF4 && json_member(v->model, "unk_token"); byte++) {
        const bool is_printable = byte > 0x20 && (byte < 0x7F || byte > 0xA0) && byte != 0xAD;
        char spelling[8] = "";
        if (v->pipeline.is_sentencepiece)
            snprintf(spelling, sizeof spelling, "<0x%02X>", (unsigned)byte);
        else
            utf8_encode(is_printable ? byte : 0x100 + n_unprintable++, spelling);
        if (!json_member(ids, spelling) && byte != 0xC0 && byte != 0xC1)
            return CANNOT_CONVERT(err, "a tokenizer that gives its unk_token for the byte 0x%02X",
                                  (unsigned)byte);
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

/* For SentencePiece, other programs ignore the merges and join first the pair that makes the token of highest
 * score. Cutting a text before each space changes nothing unless a merge crosses the cut. */
static wyrm_status convert_merges(vocab *v, wyrm_error *err) {
    const json_t *merges = json_member(v->model, "merges"), *ids = json_member(v->model, "vocab");
    gguf_begin_array(v->writer, "tokenizer.ggml.merges", GGUF_STRING, json_array_size(merges));
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        str left, right;
        if (!split_merge(json_array_get(merges, rank), &left, &right))
            return CHECKPOINT_DAMAGED(err, "merge %zu of tokenizer.json is not a pair", rank);
        if (v->pipeline.splits_at_spaces && is_between(right, SPACE_MARK, ""))
            return CANNOT_CONVERT(err, "%s", "a tokenizer whose split at spaces parts its own merges");
        strbuf_truncate(&v->scratch, 0);
        strbuf_append(&v->scratch, left.ptr, left.len);
        strbuf_append(&v->scratch, right.ptr, right.len);
        const int64_t id =
            v->pipeline.is_sentencepiece ? json_count(json_member(ids, strbuf_view(&v->scratch).ptr)) : -1;
        if (id >= 0)
            v->tokens[id].score = MAX(v->tokens[id].score, -(float)rank);
        strbuf_truncate(&v->scratch, left.len);
        strbuf_putc(&v->scratch, ' ');
        strbuf_append(&v->scratch, right.ptr, right.len);
        if (v->scratch.failed)
            return FAIL_MEMORY(err);
        gguf_item_string(v->writer, strbuf_view(&v->scratch));
    }
    return WYRM_OK;
}

static bool has_setting(const vocab *v, const token *t, const char *setting) {
    if (strcmp(setting, "mergeable") == 0)
        return t->kind == KIND_USER_DEFINED && json_member(json_member(v->model, "vocab"), t->text.ptr);
    return json_is_true(json_member(t->added, setting));
}

/* GGUF has no keys for these settings, so each becomes a list of ids that other programs pass over. */
static void write_setting(const vocab *v, const char *setting) {
    char key[64];
    size_t count = 0;
    for (int64_t id = 0; id < v->count; id++)
        count += has_setting(v, &v->tokens[id], setting);
    snprintf(key, sizeof key, "tokenizer.wyrm.%s_tokens", setting);
    if (count)
        gguf_begin_array(v->writer, key, GGUF_I32, count);
    for (int64_t id = 0; id < v->count; id++)
        if (has_setting(v, &v->tokens[id], setting))
            gguf_item_i32(v->writer, (int32_t)id);
}

/* GGUF marks the pieces that begin a word, where WordPiece marks the others. Added tokens stay as they are.
 */
static wyrm_status respell_pieces(vocab *v, wyrm_error *err) {
    for (token *t = v->tokens; t < v->tokens + v->count; t++) {
        if (!t->text.ptr || t->kind == KIND_CONTROL)
            continue;
        strbuf_truncate(&v->scratch, 0);
        strbuf_printf(&v->scratch, "%s%s", t->kind == KIND_NORMAL ? SPACE_MARK : "##", t->text.ptr);
        if (v->scratch.failed)
            return FAIL_MEMORY(err);
        if (t->kind != KIND_NORMAL) {
            if (json_member(json_member(v->model, "vocab"), v->scratch.data))
                return CANNOT_CONVERT(err, "the added token '%.*s', which is also a word's ending",
                                      STR_ARG(t->text));
        } else if (t->text.len > 2 && is_between(t->text, "##", "")) {
            t->text = (str){t->text.ptr + 2, t->text.len - 2};
        } else {
            t->text = (str){arena_string(&v->spellings, v->scratch.data, v->scratch.len), v->scratch.len};
            if (!t->text.ptr)
                return FAIL_MEMORY(err);
        }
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
    if (!v->pipeline.is_sentencepiece)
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

static void put_ids(const vocab *v, const char *key, const json_t *ids) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(ids); i++)
        count += id_at(v, ids, i) >= 0;
    if (count)
        gguf_begin_array(v->writer, key, GGUF_I32, count);
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (id_at(v, ids, i) >= 0)
            gguf_item_i32(v->writer, (int32_t)id_at(v, ids, i));
}

/* The token that plays a role such as "bos", or else `fallback`, or else the one in config.json, or -1. */
static int64_t role_id(const vocab *v, const char *role, int64_t fallback) {
    char name[32];
    snprintf(name, sizeof name, "%s_token", role);
    const int64_t id = find_token(v, text_named(json_member(v->source->tokenizer_config, name)));
    snprintf(name, sizeof name, "%s_token_id", role);
    return id >= 0                                ? id
           : fallback >= 0 && fallback < v->count ? fallback
                                                  : id_at(v, json_member(v->source->config, name), 0);
}

static void put_id(const vocab *v, const char *role, int64_t id) {
    char name[64];
    snprintf(name, sizeof name, "tokenizer.ggml.%s_token_id", role);
    if (id >= 0)
        gguf_put_u32(v->writer, name, (uint32_t)id);
}

static wyrm_status write_roles(const vocab *v, wyrm_error *err) {
    const int64_t first = v->pipeline.first_token, bos = role_id(v, "bos", first),
                  eos = role_id(v, "eos", -1);
    const json_t *add_bos = json_member(v->source->tokenizer_config, "add_bos_token");
    TRY(check_switch(v->source->tokenizer_config, "add_bos_token", err));
    if (!add_bos && first >= 0 && first != bos)
        return CANNOT_CONVERT(err, "%s",
                              "a post_processor that begins a text with another token than bos_token");
    gguf_put_bool(v->writer, "tokenizer.ggml.add_bos_token",
                  bos >= 0 && (add_bos ? json_is_true(add_bos) : first >= 0));
    put_id(v, "bos", bos);
    put_id(v, "eos", eos);
    put_id(v, "unknown", role_id(v, "unk", -1));
    put_id(v, "padding", role_id(v, "pad", -1));
    const json_t *generation = v->source->generation_config;
    const json_t *ends = json_member(generation ? generation : v->source->config, "eos_token_id");
    put_ids(v, "tokenizer.ggml.eos_token_ids", ends);
    put_ids(v, "tokenizer.ggml.suppress_tokens", json_member(generation, "suppress_tokens"));
    /* llama.cpp reads no list of the tokens that end generation, only these two more. */
    static const char *const more_ends[] = {"eot", "eom"};
    for (size_t i = 0, used = 0; used < COUNT_OF(more_ends) && id_at(v, ends, i) >= 0; i++)
        if (id_at(v, ends, i) != eos)
            put_id(v, more_ends[used++], id_at(v, ends, i));
    return WYRM_OK;
}

/* llama.cpp joins a pair of texts by EOS, and ends a single one by the separator. */
static wyrm_status write_wordpiece_roles(const vocab *v, wyrm_error *err) {
    const int64_t first = v->pipeline.first_token, last = v->pipeline.last_token,
                  unknown = find_token(v, json_member_str(v->model, "unk_token"));
    if (first < 0 || first >= v->count || last < 0 || last >= v->count || unknown < 0)
        return CHECKPOINT_DAMAGED(err, "%s", "its tokenizer lacks [CLS], [SEP] or [UNK]");
    gguf_put_bool(v->writer, "tokenizer.ggml.add_bos_token", true);
    gguf_put_bool(v->writer, "tokenizer.ggml.add_eos_token", true);
    gguf_put_bool(v->writer, "tokenizer.ggml.add_sep_token", false);
    put_id(v, "bos", first);
    put_id(v, "eos", last);
    put_id(v, "seperator", last);
    put_id(v, "unknown", unknown);
    put_id(v, "padding", role_id(v, "pad", -1));
    put_id(v, "mask", role_id(v, "mask", -1));
    return WYRM_OK;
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
    TRY(convert_pipeline(v->writer, v->source, &v->pipeline, err));
    TRY(collect_tokens(v, err));
    if (v->pipeline.is_wordpiece) {
        TRY(write_wordpiece_roles(v, err));
        TRY(respell_pieces(v, err));
    } else {
        TRY(check_bytes(v, err));
        TRY(convert_merges(v, err));
    }
    write_tokens(v);
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        write_setting(v, settings[i]);
    write_templates(v);
    return v->pipeline.is_wordpiece ? WYRM_OK : write_roles(v, err);
}

wyrm_status convert_vocab(conversion *c, const checkpoint *source, wyrm_error *err) {
    vocab v = {.source = source, .writer = &c->writer, .model = json_member(source->tokenizer, "model")};
    v.count = c->extents[EXTENT_VOCAB];
    v.tokens = calloc((size_t)v.count, sizeof *v.tokens);
    const wyrm_status status = v.tokens ? convert_all(&v, err) : FAIL_MEMORY(err);
    free(v.tokens);
    strbuf_free(&v.scratch);
    arena_free(&v.spellings);
    return status;
}

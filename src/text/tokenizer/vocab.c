/* Reads a tokenizer out of a GGUF file, and answers questions about its tokens. */
#include "text/tokenizer/vocab.h"

#include "base/utf8.h"
#include "base/util.h"
#include "text/tokenizer/spelling.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static wyrm_status unsupported(const gguf *file, const char *what, str name, wyrm_error *err) {
    return FAIL(err, WYRM_ERR_UNSUPPORTED,
                "'%s' uses the %s '%.*s', which wyrm does not have; choose a Qwen, Gemma, Llama, Phi, LFM2, "
                "Mistral, SmolLM or BERT model",
                file->path, what, STR_ARG(name));
}

static wyrm_status read_pre_tokenizer(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    str name = {0};
    TRY(gguf_get_string(file, "tokenizer.ggml.pre", &name, err));
    const split_rule *rule = split_rule_find(name.len ? name : str_of("default"));
    if (!rule)
        return unsupported(file, "pre-tokenizer", name, err);
    vocab->whole_first = rule->whole_first;
    vocab->adds_bos = rule->adds_bos;
    return splitter_new(rule, &vocab->splitter, err);
}

static bool contains_any_case(str text, const char *word) {
    const size_t len = strlen(word);
    for (size_t at = 0; at + len <= text.len; at++)
        if (strncasecmp(text.ptr + at, word, len) == 0)
            return true;
    return false;
}

static wyrm_status read_spaces(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    static const char *const names[] = {[SPACES_PLAIN] = "",
                                        [SPACES_NORMALIZED] = "normalizer",
                                        [SPACES_FIRST] = "first",
                                        [SPACES_ALWAYS] = "always"};
    str name = {0};
    TRY(gguf_get_string(file, "tokenizer.wyrm.spaces", &name, err));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (str_is(name, names[i])) {
            vocab->spaces = (space_rule)i;
            return gguf_get_bool(file, "tokenizer.ggml.add_space_prefix", &vocab->adds_space, err);
        }
    return unsupported(file, "rule for spaces", name, err);
}

static wyrm_status read_model(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    str name = {0}, model = {0};
    TRY(gguf_get_string(file, "general.name", &name, err));
    TRY(gguf_get_bool(file, "tokenizer.ggml.normalizer.nfc", &vocab->uses_nfc, err));
    TRY(gguf_get_bool(file, "tokenizer.wyrm.hugging_face_rules", &vocab->has_hugging_face_rules, err));
    vocab->trims_after_special = !vocab->has_hugging_face_rules &&
                                 (contains_any_case(name, "phi-3") || contains_any_case(name, "phi3"));
    TRY(gguf_get_string(file, "tokenizer.ggml.model", &model, err));
    if (!model.len)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "'%s' holds no tokenizer; name a language model's own file",
                    file->path);
    if (str_is(model, "llama")) {
        vocab->model = VOCAB_SENTENCEPIECE;
        vocab->adds_bos = vocab->adds_space = true;
        TRY(read_spaces(vocab, file, err));
        if (!vocab->has_hugging_face_rules)
            return WYRM_OK;
    } else if (str_is(model, "gpt2")) {
        vocab->model = VOCAB_BYTE_BPE;
        TRY(read_pre_tokenizer(vocab, file, err));
    } else if (str_is(model, "gemma4")) {
        vocab->model = VOCAB_GEMMA4;
    } else if (str_is(model, "bert")) {
        vocab->model = VOCAB_WORDPIECE;
        vocab->adds_space = vocab->lowers_case = true;
        TRY(gguf_get_bool(file, "tokenizer.ggml.normalizer.lowercase", &vocab->lowers_case, err));
        vocab->strips_accents = vocab->lowers_case;
        return gguf_get_bool(file, "tokenizer.ggml.normalizer.strip_accents", &vocab->strips_accents, err);
    } else {
        return unsupported(file, "tokenizer", model, err);
    }
    return string_index_build(&vocab->merges, file, "tokenizer.ggml.merges", err);
}

static wyrm_status read_tokens(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    TRY(string_index_build(&vocab->tokens, file, "tokenizer.ggml.tokens", err));
    vocab->size = vocab->tokens.count;
    const size_t size = (size_t)vocab->size;
    if (size == 0)
        return GGUF_DAMAGED(file, err, "its vocabulary is empty");
    double score;
    vocab->scores = gguf_find(file, "tokenizer.ggml.scores");
    if (vocab->scores && (vocab->scores->count < size || !gguf_float_at(vocab->scores, 0, &score)))
        return GGUF_DAMAGED(file, err, "tokenizer.ggml.scores lacks a number for each token");
    vocab->kinds = malloc(size);
    vocab->flags = calloc(size, 1);
    vocab->index = calloc(1, sizeof *vocab->index);
    if (!vocab->kinds || !vocab->flags || !vocab->index)
        return FAIL_MEMORY(err);
    const gguf_value *kinds = gguf_find(file, "tokenizer.ggml.token_type");
    for (size_t i = 0; i < size; i++) {
        int64_t kind = TOKEN_NORMAL;
        if (kinds && (i >= kinds->count || !gguf_int_at(kinds, i, &kind)))
            return GGUF_DAMAGED(file, err, "tokenizer.ggml.token_type lacks an integer for each token");
        vocab->kinds[i] = kind >= TOKEN_NORMAL && kind <= TOKEN_BYTE ? (uint8_t)kind : TOKEN_UNUSED;
    }
    return WYRM_OK;
}

/* The byte that "<0x0A>" names, or -1. */
static int named_byte(str s) {
    if (s.len != 6 || memcmp(s.ptr, "<0x", 3) != 0 || !isxdigit((uint8_t)s.ptr[3]) ||
        !isxdigit((uint8_t)s.ptr[4]) || s.ptr[5] != '>')
        return -1;
    return (int)strtol(s.ptr + 3, NULL, 16);
}

/* Writes what an ordinary token stands for, which is never longer than its spelling. */
static char *unspell(vocab_model model, str spelling, char *out) {
    for (size_t at = 0; at < spelling.len;) {
        uint32_t code;
        const size_t size = utf8_next(spelling.ptr + at, spelling.len - at, &code);
        const int byte = model == VOCAB_BYTE_BPE ? code_to_byte(code) : code == 0x2581 ? ' ' : -1;
        if (byte >= 0)
            *out++ = (char)byte;
        else
            for (size_t i = 0; i < size; i++)
                *out++ = spelling.ptr[at + i];
        at += size;
    }
    return out;
}

static wyrm_status build_texts(wyrm_vocab *vocab, wyrm_error *err) {
    vocab->text = malloc(vocab->tokens.total_bytes + (size_t)vocab->size);
    vocab->text_starts = calloc((size_t)vocab->size + 1, sizeof *vocab->text_starts);
    if (!vocab->text || !vocab->text_starts)
        return FAIL_MEMORY(err);
    char *out = vocab->text;
    for (wyrm_token token = 0; token < vocab->size; token++) {
        const str spelling = string_index_at(&vocab->tokens, token);
        /* Some converters leave byte tokens typed as normal. */
        const bool may_be_byte = vocab->kinds[token] == TOKEN_BYTE ||
                                 (vocab->kinds[token] == TOKEN_NORMAL && vocab->model != VOCAB_BYTE_BPE);
        if (may_be_byte && named_byte(spelling) >= 0) {
            vocab->kinds[token] = TOKEN_BYTE;
            *out++ = (char)named_byte(spelling);
        } else if (vocab_is_special(vocab, token)) {
            memcpy(out, spelling.ptr, spelling.len);
            out += spelling.len;
        } else if (vocab->kinds[token] != TOKEN_UNUSED) {
            out = unspell(vocab->model, spelling, out);
        }
        *out++ = '\0';
        vocab->text_starts[token + 1] = (uint32_t)(out - vocab->text);
    }
    return WYRM_OK;
}

/* The token for each byte that nothing longer covers. */
static void find_byte_tokens(wyrm_vocab *vocab) {
    for (int byte = 0; byte < 256; byte++) {
        char spelling[8];
        const size_t len = vocab->model == VOCAB_BYTE_BPE
                               ? utf8_encode(byte_to_code((uint8_t)byte), spelling)
                               : (size_t)snprintf(spelling, sizeof spelling, "<0x%02X>", (unsigned)byte);
        const wyrm_token token = string_index_find(&vocab->tokens, (str){spelling, len});
        vocab->byte_tokens[byte] = wyrm_token_is_control(vocab, token) ? WYRM_NO_TOKEN : token;
    }
}

static wyrm_status read_all(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    TRY(read_model(vocab, file, err));
    TRY(read_tokens(vocab, file, err));
    TRY(vocab_assign_roles(vocab, file, err));
    TRY(build_texts(vocab, err));
    find_byte_tokens(vocab);
    TRY(special_set_build(&vocab->specials, vocab, false, err));
    return vocab->has_hugging_face_rules ? special_set_build(&vocab->normalized_specials, vocab, true, err)
                                         : WYRM_OK;
}

wyrm_status vocab_load(const gguf *file, wyrm_vocab **vocab, wyrm_error *err) {
    *vocab = calloc(1, sizeof **vocab);
    const wyrm_status status = *vocab ? read_all(*vocab, file, err) : FAIL_MEMORY(err);
    if (status != WYRM_OK) {
        wyrm_vocab_close(*vocab);
        *vocab = NULL;
    }
    return status;
}

wyrm_status wyrm_vocab_open(const char *path, wyrm_vocab **vocab, wyrm_error *err) {
    *vocab = NULL;
    gguf *file;
    TRY(gguf_open(path, &file, err));
    const wyrm_status status = vocab_load(file, vocab, err);
    if (status == WYRM_OK)
        (*vocab)->owned_file = file;
    else
        gguf_close(file);
    return status;
}

void wyrm_vocab_close(wyrm_vocab *vocab) {
    if (!vocab)
        return;
    if (vocab->index)
        token_index_clear(vocab->index);
    free(vocab->index);
    splitter_free(vocab->splitter);
    special_set_free(&vocab->specials);
    special_set_free(&vocab->normalized_specials);
    free(vocab->text_starts);
    free(vocab->text);
    free(vocab->flags);
    free(vocab->kinds);
    string_index_free(&vocab->merges);
    string_index_free(&vocab->tokens);
    gguf_close(vocab->owned_file);
    free(vocab);
}

int wyrm_vocab_size(const wyrm_vocab *vocab) {
    return vocab->size;
}

wyrm_token wyrm_vocab_bos(const wyrm_vocab *vocab) {
    return vocab->bos;
}

wyrm_token wyrm_vocab_eos(const wyrm_vocab *vocab) {
    return vocab->eos;
}

bool wyrm_vocab_adds_bos(const wyrm_vocab *vocab) {
    return vocab->adds_bos;
}

wyrm_token wyrm_vocab_infill(const wyrm_vocab *vocab, wyrm_infill_marker marker) {
    return (unsigned)marker < VOCAB_INFILL_MARKERS ? vocab->infill[marker] : WYRM_NO_TOKEN;
}

wyrm_token wyrm_vocab_find(const wyrm_vocab *vocab, const char *text) {
    return string_index_find(&vocab->tokens, str_of(text));
}

bool wyrm_token_ends_generation(const wyrm_vocab *vocab, wyrm_token token) {
    return vocab_has(vocab, token) && (vocab->flags[token] & TOKEN_ENDS);
}

bool wyrm_token_is_control(const wyrm_vocab *vocab, wyrm_token token) {
    return vocab_has(vocab, token) &&
           (vocab->kinds[token] == TOKEN_CONTROL || vocab->kinds[token] == TOKEN_UNKNOWN);
}

const char *wyrm_token_text(const wyrm_vocab *vocab, wyrm_token token, size_t *length) {
    const str text = vocab_has(vocab, token) ? vocab_text(vocab, token) : str_of("");
    if (length)
        *length = text.len;
    return text.ptr;
}

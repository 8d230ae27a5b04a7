/* Which tokens begin, end and mark a text. Files name only some of them, so spellings count too. */
#include "text/tokenizer/vocab.h"

#include "base/log.h"
#include "base/util.h"
#include "wyrm/model.h"

#include <stdio.h>

#define SEPARATOR "seperator" /* as GGUF spells it */

static const char *const ENDINGS[] = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end|>",
    "<end_of_turn>",
    "<eos>",
    "<turn|>",
    "<|tool_response>",
    "<EOT>",
    "<｜end▁of▁sentence｜>",
    "<|role_end|>",
    "<|END_RESPONSE|>",
    "<|END_OF_TURN_TOKEN|>",
};

static const struct {
    const char *keys[2];
    const char *spellings[5];
} INFILL[VOCAB_INFILL_MARKERS] = {
    [WYRM_INFILL_PREFIX] = {{"fim_pre", "prefix"},
                            {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "▁<PRE>"}},
    [WYRM_INFILL_SUFFIX] = {{"fim_suf", "suffix"},
                            {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "▁<SUF>"}},
    [WYRM_INFILL_MIDDLE] = {{"fim_mid", "middle"},
                            {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "▁<MID>"}},
    [WYRM_INFILL_PAD] = {{"fim_pad"}, {"<|fim_pad|>", "<fim-pad>", "<fim_pad>"}},
    [WYRM_INFILL_REPOSITORY] = {{"fim_rep"}, {"<|repo_name|>", "<|fim_repo|>", "<fim-repo>", "<reponame>"}},
    [WYRM_INFILL_SEPARATOR] = {{"fim_sep"}, {"<|file_sep|>"}},
};

static const struct {
    const char *key; /* of a list of ids */
    uint8_t flag;
} FLAG_LISTS[] = {
    {"tokenizer.ggml.eos_token_ids", TOKEN_ENDS},
    {"tokenizer.ggml.suppress_tokens", TOKEN_SUPPRESSED},
    {"tokenizer.wyrm.lstrip_tokens", TOKEN_LSTRIP},
    {"tokenizer.wyrm.rstrip_tokens", TOKEN_RSTRIP},
    {"tokenizer.wyrm.single_word_tokens", TOKEN_SINGLE_WORD},
    {"tokenizer.wyrm.normalized_tokens", TOKEN_NORMALIZED},
    {"tokenizer.wyrm.mergeable_tokens", TOKEN_MERGEABLE},
};

/* Leaves `*token` alone if the key is absent or, as in some published files, out of range. */
static wyrm_status read_id(const wyrm_vocab *vocab, const gguf *file, const char *role, wyrm_token *token,
                           wyrm_error *err) {
    char key[64];
    snprintf(key, sizeof key, "tokenizer.ggml.%s_token_id", role);
    int64_t id = *token;
    TRY(gguf_get_int(file, key, &id, err));
    if (id >= 0 && id < vocab->size)
        *token = (wyrm_token)id;
    else if (id != WYRM_NO_TOKEN)
        LOG_DEBUG("ignoring %s, which is outside the vocabulary", key);
    return WYRM_OK;
}

static wyrm_token find_as_control(wyrm_vocab *vocab, const char *spelling) {
    const wyrm_token token = wyrm_vocab_find(vocab, spelling);
    if (token != WYRM_NO_TOKEN && vocab->kinds[token] != TOKEN_UNKNOWN)
        vocab->kinds[token] = TOKEN_CONTROL;
    return token;
}

static void mark_ending(wyrm_vocab *vocab, wyrm_token token) {
    if (token != WYRM_NO_TOKEN)
        vocab->flags[token] |= TOKEN_ENDS;
}

static wyrm_status find_endings(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    wyrm_token end_of_turn = WYRM_NO_TOKEN, end_of_message = WYRM_NO_TOKEN;
    TRY(read_id(vocab, file, "eot", &end_of_turn, err));
    TRY(read_id(vocab, file, "eom", &end_of_message, err));
    mark_ending(vocab, vocab->eos);
    mark_ending(vocab, end_of_turn);
    mark_ending(vocab, end_of_message);
    for (size_t i = 0; i < COUNT_OF(ENDINGS); i++)
        mark_ending(vocab, find_as_control(vocab, ENDINGS[i]));
    /* To Gemma, "</s>" is an HTML tag. */
    if (wyrm_vocab_find(vocab, "<|tool_response>") == WYRM_NO_TOKEN)
        mark_ending(vocab, find_as_control(vocab, "</s>"));
    return WYRM_OK;
}

static wyrm_status find_infill(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    for (int marker = 0; marker < VOCAB_INFILL_MARKERS; marker++) {
        const char *const *keys = INFILL[marker].keys, *const *spellings = INFILL[marker].spellings;
        wyrm_token token = WYRM_NO_TOKEN;
        for (size_t i = 0; i < COUNT_OF(INFILL->keys) && keys[i] && token == WYRM_NO_TOKEN; i++)
            TRY(read_id(vocab, file, keys[i], &token, err));
        for (size_t i = 0; i < COUNT_OF(INFILL->spellings) && spellings[i] && token == WYRM_NO_TOKEN; i++)
            token = find_as_control(vocab, spellings[i]);
        vocab->infill[marker] = token;
        if (marker >= WYRM_INFILL_PAD)
            mark_ending(vocab, token);
    }
    return WYRM_OK;
}

static wyrm_status read_flags(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    for (size_t n = 0; n < COUNT_OF(FLAG_LISTS); n++) {
        const gguf_value *list = gguf_find(file, FLAG_LISTS[n].key);
        for (size_t i = 0; list && i < list->count; i++) {
            int64_t id;
            if (!gguf_int_at(list, i, &id))
                return GGUF_DAMAGED(file, err, "%s is not a list of integers", FLAG_LISTS[n].key);
            if (id >= 0 && id < vocab->size)
                vocab->flags[id] |= FLAG_LISTS[n].flag;
        }
    }
    for (wyrm_token token = 0; token < vocab->size; token++) {
        vocab->n_ending += (vocab->flags[token] & TOKEN_ENDS) != 0;
        vocab->n_suppressed += (vocab->flags[token] & TOKEN_SUPPRESSED) != 0;
    }
    return WYRM_OK;
}

/* Every text lies between [CLS] and [SEP], whatever the file says of adding them or of EOS. */
static wyrm_status assign_wordpiece_roles(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    vocab->bos = find_as_control(vocab, "[CLS]");
    vocab->eos = find_as_control(vocab, "[SEP]");
    vocab->unknown = find_as_control(vocab, "[UNK]");
    TRY(read_id(vocab, file, "bos", &vocab->bos, err));
    TRY(read_id(vocab, file, "cls", &vocab->bos, err));
    TRY(read_id(vocab, file, SEPARATOR, &vocab->eos, err));
    TRY(read_id(vocab, file, "unknown", &vocab->unknown, err));
    if (vocab->bos == WYRM_NO_TOKEN || vocab->eos == WYRM_NO_TOKEN || vocab->unknown == WYRM_NO_TOKEN)
        return GGUF_DAMAGED(file, err, "its WordPiece vocabulary lacks [CLS], [SEP] or [UNK]");
    vocab->adds_bos = vocab->adds_eos = true;
    return WYRM_OK;
}

static int64_t architecture_number(const gguf *file, const char *name, int64_t fallback) {
    str architecture = str_of("");
    char key[256];
    gguf_get_string(file, "general.architecture", &architecture, NULL);
    snprintf(key, sizeof key, "%.*s.%s", STR_ARG(architecture), name);
    gguf_get_int(file, key, &fallback, NULL);
    return fallback;
}

/* A model that generates gets no EOS, whatever its file says. One that pools its last token was trained with
 * EOS there, which early files of Qwen3-Embedding do not mention. */
static wyrm_status read_closing_tokens(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    const int64_t pooling = architecture_number(file, "pooling_type", 0);
    if (pooling <= 0 && architecture_number(file, "attention.causal", 1))
        return WYRM_OK;
    bool separates = false;
    vocab->adds_eos = pooling == WYRM_POOLING_LAST;
    TRY(gguf_get_bool(file, "tokenizer.ggml.add_eos_token", &vocab->adds_eos, err));
    TRY(gguf_get_bool(file, "tokenizer.ggml.add_sep_token", &separates, err));
    vocab->adds_eos &= vocab->eos != WYRM_NO_TOKEN;
    return separates ? read_id(vocab, file, SEPARATOR, &vocab->separator, err) : WYRM_OK;
}

static wyrm_status assign_usual_roles(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    const bool has_defaults = vocab->model == VOCAB_SENTENCEPIECE && vocab->size > 2;
    vocab->bos = has_defaults ? 1 : WYRM_NO_TOKEN;
    vocab->eos = has_defaults ? 2 : WYRM_NO_TOKEN;
    TRY(read_id(vocab, file, "bos", &vocab->bos, err));
    TRY(read_id(vocab, file, "eos", &vocab->eos, err));
    TRY(gguf_get_bool(file, "tokenizer.ggml.add_bos_token", &vocab->adds_bos, err));
    /* Early Gemma 4 files say no, but the model needs it. */
    vocab->adds_bos = (vocab->adds_bos || vocab->model == VOCAB_GEMMA4) && vocab->bos != WYRM_NO_TOKEN;
    return read_closing_tokens(vocab, file, err);
}

wyrm_status vocab_assign_roles(wyrm_vocab *vocab, const gguf *file, wyrm_error *err) {
    vocab->separator = vocab->unknown = WYRM_NO_TOKEN;
    TRY((vocab->model == VOCAB_WORDPIECE ? assign_wordpiece_roles : assign_usual_roles)(vocab, file, err));
    TRY(find_endings(vocab, file, err));
    TRY(find_infill(vocab, file, err));
    return read_flags(vocab, file, err);
}

#include "text/tokenizer/wordpiece.h"

#include "base/utf8.h"
#include "base/util.h"
#include "text/tokenizer/spelling.h"
#include "text/tokenizer/vocab.h"

#include <utf8proc.h>

enum {
    MAX_WORD_CHARACTERS = 100, /* a longer word is unknown */
    MAX_DECOMPOSED = 4,        /* characters in the NFD of one */
    DOTTED_CAPITAL_I = 0x130,  /* the one character whose lower case is two */
};

static utf8proc_category_t category_of(uint32_t code) {
    return utf8proc_category((utf8proc_int32_t)code);
}

/* The blocks that Hugging Face lists, which leave out the start of Extension E and all later ones. */
static bool is_ideograph(uint32_t code) {
    static const uint32_t blocks[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                         {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                         {0x2F800, 0x2FA1F}};
    for (size_t i = 0; i < COUNT_OF(blocks) && code >= blocks[i][0]; i++)
        if (code <= blocks[i][1])
            return true;
    return false;
}

static void put_character(const wyrm_vocab *vocab, uint32_t code, strbuf *out) {
    char bytes[UTF8_MAX_BYTES];
    const uint32_t cased = vocab->lowers_case ? (uint32_t)utf8proc_tolower((utf8proc_int32_t)code) : code;
    strbuf_append(out, bytes, utf8_encode(cased, bytes));
    if (vocab->lowers_case && code == DOTTED_CAPITAL_I)
        strbuf_puts(out, "\xCC\x87");
}

static void put_without_accents(const wyrm_vocab *vocab, uint32_t code, strbuf *out) {
    utf8proc_int32_t parts[MAX_DECOMPOSED];
    const utf8proc_ssize_t count =
        utf8proc_decompose_char((utf8proc_int32_t)code, parts, MAX_DECOMPOSED, UTF8PROC_DECOMPOSE, NULL);
    for (utf8proc_ssize_t i = 0; i < MIN(count, MAX_DECOMPOSED); i++)
        if (utf8proc_category(parts[i]) != UTF8PROC_CATEGORY_MN)
            put_character(vocab, (uint32_t)parts[i], out);
}

void wordpiece_normalize(const wyrm_vocab *vocab, str text, strbuf *out) {
    for (size_t at = 0; at < text.len;) {
        uint32_t code;
        at += utf8_next(text.ptr + at, text.len - at, &code);
        const utf8proc_category_t category = category_of(code);
        if (code == '\t' || code == '\n' || code == '\r' ||
            (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP)) {
            strbuf_putc(out, ' ');
        } else if (code != UTF8_REPLACEMENT && category < UTF8PROC_CATEGORY_CC) {
            const bool stands_alone = is_ideograph(code);
            if (stands_alone)
                strbuf_putc(out, ' ');
            (vocab->strips_accents && code >= 0x80 ? put_without_accents : put_character)(vocab, code, out);
            if (stands_alone)
                strbuf_putc(out, ' ');
        }
    }
}

static bool is_punctuation(uint32_t code) {
    const utf8proc_category_t category = category_of(code);
    return category >= UTF8PROC_CATEGORY_PC &&
           category <= (code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

/* A file spells a word's first piece with a space mark in front, and the others bare. So a later piece that
 * begins with the mark, as a character of the text, can only be that character. */
static wyrm_token longest_piece(const wyrm_vocab *vocab, str word, size_t start, size_t *end) {
    const bool is_marked = start > 0 && word.len - start >= SPACE_MARK_BYTES &&
                           memcmp(word.ptr + start, SPACE_MARK, SPACE_MARK_BYTES) == 0;
    *end = MIN(word.len, start + (is_marked ? SPACE_MARK_BYTES : vocab->tokens.longest));
    for (; *end > (start ? start : SPACE_MARK_BYTES); --*end) {
        const wyrm_token token = string_index_find(&vocab->tokens, (str){word.ptr + start, *end - start});
        if (token != WYRM_NO_TOKEN && !wyrm_token_is_control(vocab, token))
            return token;
    }
    return WYRM_NO_TOKEN;
}

static wyrm_status encode_word(const wyrm_vocab *vocab, str word, int n_characters, wyrm_tokens *tokens,
                               wyrm_error *err) {
    if (n_characters == 0)
        return WYRM_OK;
    if (n_characters > MAX_WORD_CHARACTERS)
        return wyrm_tokens_append(tokens, &vocab->unknown, 1, err);
    char spelled[SPACE_MARK_BYTES + MAX_WORD_CHARACTERS * UTF8_MAX_BYTES] = SPACE_MARK;
    memcpy(spelled + SPACE_MARK_BYTES, word.ptr, word.len);
    word = (str){spelled, SPACE_MARK_BYTES + word.len};
    const size_t count_before = tokens->count;
    for (size_t start = 0, end; start < word.len; start = end) {
        const wyrm_token token = longest_piece(vocab, word, start, &end);
        if (token == WYRM_NO_TOKEN) {
            tokens->count = count_before;
            return wyrm_tokens_append(tokens, &vocab->unknown, 1, err);
        }
        TRY(wyrm_tokens_append(tokens, &token, 1, err));
    }
    return WYRM_OK;
}

wyrm_status wordpiece_encode(const wyrm_vocab *vocab, str text, wyrm_tokens *tokens, wyrm_error *err) {
    size_t start = 0;
    int n_characters = 0;
    for (size_t at = 0, size; at < text.len; at += size) {
        uint32_t code;
        size = utf8_next(text.ptr + at, text.len - at, &code);
        if (code != ' ' && !is_punctuation(code)) {
            n_characters++;
            continue;
        }
        TRY(encode_word(vocab, (str){text.ptr + start, at - start}, n_characters, tokens, err));
        TRY(encode_word(vocab, (str){text.ptr + at, size}, code != ' ', tokens, err));
        start = at + size;
        n_characters = 0;
    }
    return encode_word(vocab, (str){text.ptr + start, text.len - start}, n_characters, tokens, err);
}

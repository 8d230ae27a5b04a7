/* A byte that chooses the vocabulary, one of flags, two that place a guarded range, and then any text.
 * Detokenising must give the text back, apart from the exceptions in docs/text.md. */
#include "base/utf8.h"
#include "fuzz/support.h"
#include "text/tokenizer/vocab.h"

#include <unistd.h>

enum { MAX_VOCABS = 32, GUARDED = 4 };

static wyrm_vocab *vocabs[MAX_VOCABS];
static unsigned n_vocabs;

void fuzz_prepare(void) {
    for (; n_vocabs < MAX_VOCABS && access(fuzz_fixture("%u.gguf", n_vocabs), R_OK) == 0; n_vocabs++)
        MUST(wyrm_vocab_open(fuzz_fixture("%u.gguf", n_vocabs), &vocabs[n_vocabs], &fuzz_error));
    REQUIRE(n_vocabs);
}

static strbuf decode(const wyrm_vocab *vocab, const wyrm_token *tokens, size_t count, bool is_utf8) {
    wyrm_decoder *decoder;
    strbuf text = {0};
    MUST(wyrm_decoder_new(vocab, WYRM_DECODE_SPECIAL | WYRM_DECODE_START, &decoder, &fuzz_error));
    for (size_t i = 0, length; i <= count; i++) {
        const char *piece = wyrm_decode(decoder, i < count ? tokens[i] : WYRM_NO_TOKEN, &length);
        REQUIRE(!is_utf8 || utf8_valid_prefix(piece, length) == length);
        strbuf_append(&text, piece, length);
    }
    wyrm_decoder_free(decoder);
    return text;
}

static void check_round_trip(const wyrm_vocab *vocab, str text, const wyrm_tokens *tokens, wyrm_range plain) {
    bool has_special = false;
    for (size_t i = 0; i < tokens->count; i++)
        has_special |= vocab_is_special(vocab, tokens->ids[i]);
    if ((vocab->model != VOCAB_BYTE_BPE && memmem(text.ptr, text.len, "▁", strlen("▁"))) ||
        (has_special && (vocab->adds_space || vocab->trims_after_special)))
        return;
    strbuf decoded =
        decode(vocab, tokens->ids, tokens->count, utf8_valid_prefix(text.ptr, text.len) == text.len);
    REQUIRE(str_equal(strbuf_view(&decoded), text));
    strbuf_free(&decoded);
    for (size_t i = 0, at = 0; has_special && i < tokens->count; i++) {
        const size_t end = at + vocab_text(vocab, tokens->ids[i]).len;
        REQUIRE(!wyrm_token_is_control(vocab, tokens->ids[i]) || MAX(at, plain.start) >= MIN(end, plain.end));
        at = end;
    }
}

void fuzz_one(str input) {
    const wyrm_vocab *vocab = vocabs[fuzz_take_byte(&input) % n_vocabs];
    const unsigned flags = fuzz_take_byte(&input);
    wyrm_range plain = {.start = fuzz_take_byte(&input)};
    plain.end = plain.start + fuzz_take_byte(&input);
    if (!(flags & GUARDED))
        plain = (wyrm_range){0};
    wyrm_tokens tokens = {0};
    MUST(wyrm_tokenize_guarded(vocab, input.ptr, input.len,
                               flags & (WYRM_TOKENIZE_BOS | WYRM_TOKENIZE_SPECIAL), &plain, 1, &tokens,
                               &fuzz_error));
    for (size_t i = 0; i < tokens.count; i++)
        REQUIRE(vocab_has(vocab, tokens.ids[i]));
    if (flags & WYRM_TOKENIZE_BOS && vocab->adds_bos)
        REQUIRE(tokens.count && tokens.ids[0] == vocab->bos);
    else if (vocab->model != VOCAB_WORDPIECE) /* which forgets case, accents and spaces */
        check_round_trip(vocab, input, &tokens,
                         flags & WYRM_TOKENIZE_SPECIAL ? plain : (wyrm_range){0, input.len});
    wyrm_tokens_free(&tokens);
}

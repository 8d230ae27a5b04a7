/* Tokens to text, as they arrive. Bytes that can never be UTF-8 pass through unchanged. */
#include "base/utf8.h"
#include "text/tokenizer/vocab.h"

#include <stdlib.h>

struct wyrm_decoder {
    const wyrm_vocab *vocab;
    bool spells_special, drops_space;
    char held[UTF8_MAX_BYTES];
    size_t n_held;
    char text[]; /* the held bytes, the longest token and a terminator */
};

wyrm_status wyrm_decoder_new(const wyrm_vocab *vocab, unsigned flags, wyrm_decoder **decoder,
                             wyrm_error *err) {
    *decoder = calloc(1, sizeof **decoder + UTF8_MAX_BYTES + vocab->tokens.longest);
    if (!*decoder)
        return FAIL_MEMORY(err);
    (*decoder)->vocab = vocab;
    (*decoder)->spells_special = flags & WYRM_DECODE_SPECIAL;
    (*decoder)->drops_space = (flags & WYRM_DECODE_START) && vocab->adds_space;
    return WYRM_OK;
}

void wyrm_decoder_free(wyrm_decoder *decoder) {
    free(decoder);
}

const char *wyrm_decode(wyrm_decoder *decoder, wyrm_token token, size_t *length) {
    const bool is_control = wyrm_token_is_control(decoder->vocab, token);
    str piece;
    piece.ptr = wyrm_token_text(decoder->vocab, token, &piece.len);
    if (is_control && !decoder->spells_special)
        piece.len = 0;
    if (decoder->drops_space && !is_control && piece.len) {
        decoder->drops_space = false;
        if (piece.ptr[0] == ' ' && !vocab_is_special(decoder->vocab, token))
            piece = (str){piece.ptr + 1, piece.len - 1};
    }
    memcpy(decoder->text, decoder->held, decoder->n_held);
    memcpy(decoder->text + decoder->n_held, piece.ptr, piece.len);
    size_t len = decoder->n_held + piece.len;
    decoder->n_held = token == WYRM_NO_TOKEN ? 0 : utf8_unfinished_tail(decoder->text, len);
    len -= decoder->n_held;
    memcpy(decoder->held, decoder->text + len, decoder->n_held);
    decoder->text[len] = '\0';
    if (length)
        *length = len;
    return decoder->text;
}

#include "server/tokens.h"

#include "base/util.h"

str token_piece(const wyrm_vocab *vocab, wyrm_token token) {
    str piece;
    piece.ptr = wyrm_token_text(vocab, token, &piece.len);
    return piece;
}

size_t fewest_tokens(const wyrm_vocab *vocab, size_t text_bytes) {
    size_t longest = 1;
    for (wyrm_token token = 0; token < wyrm_vocab_size(vocab); token++) {
        const size_t len = token_piece(vocab, token).len;
        longest = MAX(longest, len);
    }
    return DIV_UP(text_bytes, longest);
}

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

json_t *json_tokens(const wyrm_token *tokens, size_t count) {
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_push(&array, json_integer(tokens[i]));
    return array;
}

json_t *json_bytes(str bytes) {
    json_t *array = json_array();
    for (size_t i = 0; i < bytes.len; i++)
        json_push(&array, json_integer((uint8_t)bytes.ptr[i]));
    return array;
}

json_t *json_spelling(const wyrm_vocab *vocab, const wyrm_tokens *tokens) {
    strbuf text = {0};
    for (size_t i = 0; i < tokens->count; i++) {
        const str piece = token_piece(vocab, tokens->ids[i]);
        strbuf_append(&text, piece.ptr, piece.len);
    }
    json_t *value = text.failed ? NULL : json_text(strbuf_view(&text));
    strbuf_free(&text);
    return value;
}

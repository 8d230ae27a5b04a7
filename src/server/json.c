#include "server/json.h"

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

#include "server/json.h"

#include "base/json.h"
#include "base/utf8.h"

/* Enough for a float, without the noise of its conversion to double. */
#define DIGITS JSON_REAL_PRECISION(8)

json_t *json_text(str bytes) {
    strbuf text = {0};
    for (size_t at = 0; at < bytes.len;) {
        const size_t valid = utf8_valid_prefix(bytes.ptr + at, bytes.len - at);
        strbuf_append(&text, bytes.ptr + at, valid);
        at += valid;
        if (at++ < bytes.len)
            strbuf_puts(&text, "\xEF\xBF\xBD");
    }
    json_t *value = text.failed ? NULL : json_stringn_nocheck(strbuf_view(&text).ptr, text.len);
    strbuf_free(&text);
    return value;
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

static void discard(json_t **value) {
    json_decref(*value);
    *value = NULL;
}

void json_push(json_t **array, json_t *item) {
    if (json_array_append_new(*array, item) != 0)
        discard(array);
}

void json_put(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value) != 0)
        discard(object);
}

json_t *json_merge(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) != 0)
        discard(&object);
    return object;
}

void json_append(strbuf *out, json_t *value) {
    json_encode_to(out, value, JSON_COMPACT | JSON_ENCODE_ANY | DIGITS);
    json_decref(value);
}

#include "base/json_values.h"

#include "base/utf8.h"

#include <math.h>
#include <stdlib.h>

/* Enough for a float, without the noise of its conversion to double. */
#define DIGITS JSON_REAL_PRECISION(8)

str json_str(const json_t *value) {
    return json_is_string(value) ? (str){json_string_value(value), json_string_length(value)} : str_of("");
}

str json_member_str(const json_t *object, const char *key) {
    return json_str(json_object_get(object, key));
}

json_t *json_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

int64_t json_count(const json_t *value) {
    const double number = json_is_number(value) ? json_number_value(value) : -1;
    return number >= 0 && number <= 0x1p53 && (double)(int64_t)number == number ? (int64_t)number : -1;
}

json_t *json_of_path(const char *path) {
    json_t *value = json_string(path);
    char *plain = value ? NULL : strdup(path);
    if (!plain)
        return value;
    for (char *c = plain; *c; c++)
        if ((unsigned char)*c > 127)
            *c = '?';
    value = json_string(plain);
    free(plain);
    return value;
}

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

json_t *json_masked(const char *text) {
    if (!text || !*text)
        return json_null();
    const char *home = getenv("HOME");
    strbuf masked = {0};
    for (const char *at; home && strlen(home) > 1 && (at = strstr(text, home)); text = at + strlen(home))
        strbuf_printf(&masked, "%.*s~", (int)(at - text), text);
    strbuf_puts(&masked, text);
    json_t *value = masked.failed ? NULL : json_text(strbuf_view(&masked));
    strbuf_free(&masked);
    return value;
}

json_t *json_finite(double value) {
    return isfinite(value) ? json_real(value) : json_null();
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

wyrm_status json_finish(json_t *value, char **text, wyrm_error *err) {
    *text = json_encode(value, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_decref(value);
    return *text ? WYRM_OK : FAIL_MEMORY(err);
}

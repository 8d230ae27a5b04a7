#include "server/fields.h"

#include <limits.h>
#include <math.h>

bool field_is(const json_t *object, const char *key, const char *text) {
    return str_is(json_member_str(object, key), text);
}

bool field_is_set(const json_t *value) {
    return json_is_true(value) || json_is_number(value) || json_str(value).len || json_array_size(value) ||
           json_object_size(value);
}

wyrm_status field_fail(const char *key, const char *what, wyrm_error *err) {
    return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' must be %s", key, what);
}

wyrm_status field_bool(const json_t *object, const char *key, bool *value, wyrm_error *err) {
    const json_t *field = json_member(object, key);
    if (field && !json_is_boolean(field))
        return field_fail(key, "true or false", err);
    if (field)
        *value = json_is_true(field);
    return WYRM_OK;
}

wyrm_status field_int(const json_t *object, const char *key, int min, int max, int *value, wyrm_error *err) {
    const json_t *field = json_member(object, key);
    if (!field)
        return WYRM_OK;
    /* Clients say "no limit" with any huge number. */
    const double number = fmin(json_number_value(field), INT_MAX);
    if (!json_is_number(field) || number != floor(number) || number < min || number > max)
        return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' must be a whole number from %d to %d", key, min, max);
    *value = (int)number;
    return WYRM_OK;
}

wyrm_status field_float(const json_t *object, const char *key, float min, float max, float *value,
                        wyrm_error *err) {
    const json_t *field = json_member(object, key);
    if (!field)
        return WYRM_OK;
    if (!json_is_number(field) || json_number_value(field) < min || json_number_value(field) > max)
        return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' must be a number from %g to %g", key, min, max);
    *value = (float)json_number_value(field);
    return WYRM_OK;
}

wyrm_status field_text(const json_t *object, const char *key, str *value, wyrm_error *err) {
    const json_t *field = json_member(object, key);
    if (field && !json_is_string(field))
        return field_fail(key, "a string", err);
    if (field)
        *value = json_str(field);
    return WYRM_OK;
}

wyrm_status field_choice(const json_t *object, const char *key, const char *choices, int *index,
                         wyrm_error *err) {
    const json_t *field = json_member(object, key);
    if (!field)
        return WYRM_OK;
    int place = 0;
    for (const char *at = choices; *at; at += *at == '|', place++) {
        const str choice = {at, strcspn(at, "|")};
        if (str_equal(json_str(field), choice)) {
            *index = place;
            return WYRM_OK;
        }
        at += choice.len;
    }
    return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' must be one of %s", key, choices);
}

wyrm_status field_object(const json_t *object, const char *key, json_t **value, wyrm_error *err) {
    *value = json_member(object, key);
    return !*value || json_is_object(*value) ? WYRM_OK : field_fail(key, "an object", err);
}

static void visit_text(const json_t *value, bool every_member, text_visitor *visit, void *user) {
    if (json_is_string(value))
        visit(json_str(value), user);
    for (size_t i = 0; i < json_array_size(value); i++)
        visit_text(json_array_get(value, i), every_member, visit, user);
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        const bool arguments = every_member || strcmp(key, "arguments") == 0;
        if (arguments || strcmp(key, "content") == 0 || strcmp(key, "text") == 0 ||
            strcmp(key, "tool_calls") == 0 || strcmp(key, "function") == 0)
            visit_text(member, arguments, visit, user);
    }
}

void field_visit_text(const json_t *object, const char *key, text_visitor *visit, void *user) {
    visit_text(json_object_get(object, key), false, visit, user);
}

static void count_bytes(str text, void *bytes) {
    *(size_t *)bytes += text.len;
}

size_t field_text_bytes(const json_t *object, const char *key) {
    size_t bytes = 0;
    field_visit_text(object, key, count_bytes, &bytes);
    return bytes;
}

static wyrm_status append_item(const json_t *item, const char *key, const wyrm_vocab *vocab, unsigned flags,
                               wyrm_tokens *tokens, wyrm_error *err) {
    if (json_is_string(item))
        return wyrm_tokenize(vocab, json_str(item).ptr, json_str(item).len, flags, tokens, err);
    const json_int_t id = json_integer_value(item);
    if (!json_is_integer(item) || id < 0 || id >= wyrm_vocab_size(vocab))
        return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' must be a string, or an array of token ids below %d", key,
                    wyrm_vocab_size(vocab));
    return wyrm_tokens_append(tokens, &(wyrm_token){(wyrm_token)id}, 1, err);
}

wyrm_status field_tokens(const json_t *object, const char *key, const wyrm_vocab *vocab, unsigned flags,
                         wyrm_tokens *tokens, wyrm_error *err) {
    const json_t *field = json_member(object, key);
    if (json_array_size(field) == 1 && json_is_array(json_array_get(field, 0))) /* a batch of one */
        field = json_array_get(field, 0);
    if (field && !json_is_array(field))
        return append_item(json_is_string(field) ? field : NULL, key, vocab, flags, tokens, err);
    for (size_t i = 0; i < json_array_size(field); i++) {
        const unsigned inner =
            (i ? WYRM_TOKENIZE_BOS : 0) | (i + 1 < json_array_size(field) ? WYRM_TOKENIZE_EOS : 0);
        TRY(append_item(json_array_get(field, i), key, vocab, flags & ~inner, tokens, err));
    }
    return WYRM_OK;
}

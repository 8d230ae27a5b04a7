#include "text/jinja/json.h"

#include "base/json.h"
#include "base/util.h"

wyrm_status jjson_parse_object(str text, const char *what, wyrm_status status, json_t **object,
                               wyrm_error *err) {
    json_error_t problem;
    TRY(json_decode(text, JSON_ALLOW_NUL | JSON_DECODE_ANY, object, &problem, err));
    if (!*object)
        return FAIL(err, status, "%s is not valid JSON: line %d: %s", what, problem.line, problem.text);
    if (json_is_object(*object))
        return WYRM_OK;
    json_decref(*object);
    *object = NULL;
    return FAIL(err, status, "%s must be a JSON object, in braces", what);
}

/* Borrowed bytes count as the run's too, since its steps are limited in proportion to its input. */
static jvalue import_string(jinja *j, const char *bytes, size_t len, bool marked) {
    if (j->parsed) {
        bytes = memcpy(jinja_alloc(j, len, 1), bytes, len);
    } else {
        jinja_need(j, len, 1);
        j->bytes += ROUND_UP(len, 16);
    }
    return JSTRING(jtext_borrow(j, (str){bytes, len}, marked));
}

static jvalue import_container(jinja *j, const json_t *json, bool marked) {
    const jvalue made = json_is_array(json) ? jlist_new(j, J_LIST) : jdict_new(j, J_DICT);
    jinja_enter(j);
    for (size_t i = 0; i < json_array_size(json); i++)
        jlist_push(j, made.list, jjson_import(j, json_array_get(json, i), marked));
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)json, key, value)
        jdict_set(j, made.dict, import_string(j, key, strlen(key), marked), jjson_import(j, value, marked));
    jinja_leave(j);
    return made;
}

jvalue jjson_import(jinja *j, const json_t *json, bool marked) {
    if (json_is_object(json) || json_is_array(json))
        return import_container(j, json, marked);
    if (json_is_string(json))
        return import_string(j, json_string_value(json), json_string_length(json), marked);
    if (json_is_number(json))
        return json_is_real(json) ? JFLOAT(json_real_value(json)) : JINT(json_integer_value(json));
    return json_is_boolean(json) ? JBOOL(json_is_true(json)) : json ? JNONE : JUNDEFINED;
}

jvalue jjson_read(jinja *j, str text) {
    wyrm_error err;
    jinja_spend(j, text.len);
    jinja_need(j, json_most_values(text), JSON_VALUE_BYTES);
    if (json_decode(text, JSON_ALLOW_NUL | JSON_DECODE_ANY, &j->parsed, NULL, &err) != WYRM_OK)
        jinja_stop(j, err.status, "%s", err.message);
    const jvalue value = jjson_import(j, j->parsed, true);
    json_decref(j->parsed);
    j->parsed = NULL;
    return value;
}

#include "text/grammar/schema_keywords.h"

#include "base/json.h"
#include "base/util.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum { MAX_REFERENCE_BYTES = 1024 };

static bool is_schema(const json_t *value) {
    return json_is_object(value) || json_is_boolean(value);
}

static bool is_array(const json_t *value) {
    return json_is_array(value);
}

static bool is_schema_or_array(const json_t *value) {
    return is_schema(value) || json_is_array(value);
}

/* PHP writes an empty object as []. */
static bool is_object(const json_t *value) {
    return json_is_object(value) || (json_is_array(value) && !json_array_size(value));
}

static bool is_string(const json_t *value) {
    return json_is_string(value);
}

static bool is_boolean(const json_t *value) {
    return json_is_boolean(value);
}

static bool is_number(const json_t *value) {
    return json_is_number(value);
}

static bool is_positive(const json_t *value) {
    return json_number_value(value) > 0;
}

static bool is_count(const json_t *value) {
    const double count = json_number_value(value);
    return json_is_number(value) && count >= 0 && count == floor(count);
}

/* In draft 4 it is a boolean beside the bound. */
static bool is_exclusive_bound(const json_t *value) {
    return json_is_number(value) || json_is_boolean(value);
}

static bool is_strings(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i)))
            return false;
    return json_is_array(value);
}

static bool is_type(const json_t *value) {
    return json_is_string(value) || is_strings(value);
}

/* In draft 3 it is a boolean in the property's own schema. */
static bool is_required(const json_t *value) {
    return is_strings(value) || json_is_boolean(value);
}

static const struct {
    bool (*holds)(const json_t *value);
    const char *wanted, *keywords[12];
} FORMS[] = {
    {is_type, "a string or an array of strings", {"type"}},
    {is_required, "an array of strings", {"required"}},
    {is_array, "an array", {"enum", "allOf", "anyOf", "oneOf", "prefixItems"}},
    {is_object,
     "an object",
     {"properties", "patternProperties", "dependencies", "dependentRequired", "dependentSchemas"}},
    {is_schema_or_array, "a schema", {"items"}},
    {is_schema,
     "a schema",
     {"additionalProperties", "additionalItems", "unevaluatedProperties", "unevaluatedItems", "propertyNames",
      "contains", "not", "if", "then", "else"}},
    {is_string, "a string", {"$ref", "pattern", "format"}},
    {is_boolean, "true or false", {"uniqueItems", "nullable"}},
    {is_number, "a number", {"minimum", "maximum"}},
    {is_exclusive_bound, "a number", {"exclusiveMinimum", "exclusiveMaximum"}},
    {is_positive, "a number above 0", {"multipleOf"}},
    {is_count,
     "a whole number from 0 up",
     {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minContains",
      "maxContains"}},
};

wyrm_status schema_check_keywords(json_t *schema, wyrm_error *err) {
    for (size_t f = 0; f < COUNT_OF(FORMS); f++) {
        for (const char *const *keyword = FORMS[f].keywords; *keyword; keyword++) {
            const json_t *value = json_member(schema, *keyword);
            if (value && !FORMS[f].holds(value))
                return FAIL(err, WYRM_ERR_ARGUMENT, "the JSON schema's '%s' must be %s", *keyword,
                            FORMS[f].wanted);
        }
    }
    return WYRM_OK;
}

/* One step of a JSON pointer in a URI fragment. */
static json_t *follow_step(json_t *from, str step) {
    char key[MAX_REFERENCE_BYTES];
    size_t len = 0;
    for (size_t i = 0; i < step.len; i++) {
        const char *at = step.ptr + i;
        char c = *at;
        if (c == '~' && (at[1] == '0' || at[1] == '1')) {
            c = step.ptr[++i] == '0' ? '~' : '/';
        } else if (c == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            c = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            i += 2;
        }
        key[len++] = c;
    }
    key[len] = '\0';
    if (json_is_array(from) && len && strspn(key, "0123456789") == len)
        return json_array_get(from, strtoul(key, NULL, 10));
    return json_object_get(from, key);
}

json_t *schema_follow(json_t *root, const char *reference) {
    const bool is_pointer = reference[0] == '#' && (!reference[1] || reference[1] == '/');
    json_t *target =
        is_pointer && strnlen(reference, MAX_REFERENCE_BYTES) < MAX_REFERENCE_BYTES ? root : NULL;
    for (const char *at = reference + 1; target && *at; at += 1 + strcspn(at + 1, "/"))
        target = follow_step(target, (str){at + 1, strcspn(at + 1, "/")});
    return target;
}

/* Older drafts write a tuple as `items` and `additionalItems`. */
json_t *schema_tuple(const json_t *schema, json_t **rest) {
    json_t *items = json_member(schema, "items");
    *rest = json_is_array(items) ? json_member(schema, "additionalItems") : items;
    return json_is_array(items) ? items : json_member(schema, "prefixItems");
}

#define LEAP "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                      \
    "(\\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)" \
    "|(\\d\\d" LEAP "|" LEAP "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"

const char *schema_format_pattern(const json_t *schema) {
    static const char *const FORMATS[][2] = {
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"date-time", "^" DATE "T" TIME "$"},
        {"uuid", "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"},
    };
    const char *format = json_string_value(json_object_get(schema, "format"));
    for (size_t f = 0; format && f < COUNT_OF(FORMATS); f++)
        if (strcmp(format, FORMATS[f][0]) == 0)
            return FORMATS[f][1];
    return NULL;
}

wyrm_status schema_decode(str text, json_t **value, bool *rounded, json_error_t *problem, wyrm_error *err) {
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    TRY(json_decode(text, flags, value, problem, err));
    *rounded = !*value && json_error_code(problem) == json_error_numeric_overflow;
    return *rounded ? json_decode(text, flags | JSON_DECODE_INT_AS_REAL, value, problem, err) : WYRM_OK;
}

/* Whether a value satisfies a JSON schema. It covers the keywords that no grammar can hold. */
#include "base/util.h"
#include "text/grammar/schema_keywords.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <float.h>
#include <math.h>
#include <pcre2.h>
#include <stdlib.h>

enum { MAX_DEPTH = 600, STEPS_IN_SCHEMA = 16, MAX_MATCH_KIB = 16 << 10 };

/* One schema applied to one value. */
typedef struct visit {
    schema_checker *c;
    json_t *schema, *value;
    const struct visit *outer; /* that applied this schema to the same value, or NULL */
    bool *evaluated;           /* for each member or item; NULL unless an `unevaluated` keyword needs it */
} visit;

static bool accepts(schema_checker *c, json_t *schema, json_t *value, const visit *outer);

static bool spend(schema_checker *c, size_t steps) {
    c->steps += steps;
    c->gave_up |= c->steps > SCHEMA_MAX_STEPS;
    return !c->gave_up && !c->out_of_memory;
}

static bool require(const visit *v, bool holds, const char *keyword) {
    if (!holds)
        v->c->broken = keyword;
    return holds;
}

/* A schema that is `false` has no keyword of its own to blame. */
static bool accepts_inner(const visit *v, json_t *schema, json_t *value, const char *keyword) {
    return require(v, !json_is_false(schema), keyword) && accepts(v->c, schema, value, NULL);
}

pattern_result schema_match(schema_checker *c, const char *pattern, str text) {
    const size_t limit = 16384 + 64 * text.len; /* bounds backtracking */
    if (!spend(c, 4 * strlen(pattern) + limit / 32))
        return PATTERN_FAILS;
    int error;
    PCRE2_SIZE offset;
    const uint32_t as_javascript =
        PCRE2_UTF | PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_DOLLAR_ENDONLY;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, as_javascript, &error, &offset, NULL);
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    int result = code || error == PCRE2_ERROR_HEAP_FAILED ? PCRE2_ERROR_NOMEMORY : PCRE2_ERROR_NULL;
    if (code && data && context) {
        pcre2_set_match_limit(context, (uint32_t)limit);
        pcre2_set_heap_limit(context, MAX_MATCH_KIB);
        result = pcre2_match(code, (PCRE2_SPTR)text.ptr, text.len, 0, 0, data, context);
    }
    pcre2_match_context_free(context);
    pcre2_match_data_free(data);
    pcre2_code_free(code);
    c->out_of_memory |= result == PCRE2_ERROR_NOMEMORY;
    c->gave_up |= code && result < PCRE2_ERROR_NOMATCH;
    return result >= 0 ? PATTERN_MATCHES : result == PCRE2_ERROR_NOMATCH ? PATTERN_FAILS : PATTERN_UNREADABLE;
}

static long double number_of(const json_t *number) {
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_real_value(number);
}

/* Unlike json_equal, 1 is 1.0. */
static bool is_same(schema_checker *c, json_t *a, json_t *b) {
    if (!spend(c, 1 + json_string_length(a) / 16) || !b)
        return false;
    if (json_is_number(a) && json_is_number(b))
        return number_of(a) == number_of(b);
    if (json_typeof(a) != json_typeof(b) || json_array_size(a) != json_array_size(b) ||
        json_object_size(a) != json_object_size(b))
        return false;
    for (size_t i = 0; i < json_array_size(a); i++)
        if (!is_same(c, json_array_get(a, i), json_array_get(b, i)))
            return false;
    for (void *at = json_object_iter(a); at; at = json_object_iter_next(a, at))
        if (!spend(c, json_object_iter_key_len(at) / 16) ||
            !is_same(c, json_object_iter_value(at), json_object_get(b, json_object_iter_key(at))))
            return false;
    return !json_is_string(a) || json_equal(a, b);
}

static bool is_among(schema_checker *c, json_t *value, const json_t *list, size_t count) {
    for (size_t i = 0; i < count && spend(c, 0); i++)
        if (is_same(c, value, json_array_get(list, i)))
            return true;
    return false;
}

static bool has_type(const json_t *value, const json_t *type) {
    static const char *const NAMES[] = {
        [JSON_OBJECT] = "object",  [JSON_ARRAY] = "array", [JSON_STRING] = "string",
        [JSON_INTEGER] = "number", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
        [JSON_FALSE] = "boolean",  [JSON_NULL] = "null"};
    const char *name = json_is_string(type) ? json_string_value(type) : "";
    const bool whole = json_is_number(value) && number_of(value) == floorl(number_of(value));
    return strcmp(name, NAMES[json_typeof(value)]) == 0 || (whole && strcmp(name, "integer") == 0);
}

static bool check_type(const visit *v) {
    const json_t *type = json_member(v->schema, "type");
    bool holds = !type || has_type(v->value, type) ||
                 (json_is_null(v->value) && json_is_true(json_member(v->schema, "nullable")));
    for (size_t i = 0; i < json_array_size(type) && spend(v->c, 1); i++)
        holds |= has_type(v->value, json_array_get(type, i));
    return require(v, holds, "type");
}

/* `sign` is 1 for a lower bound and -1 for an upper one. */
static bool check_bound(const visit *v, long double number, const char *keyword, int sign, bool exclusive) {
    const json_t *bound = json_member(v->schema, keyword);
    const long double margin = json_is_number(bound) ? sign * (number - number_of(bound)) : 1;
    return require(v, exclusive ? margin > 0 : margin >= 0, keyword);
}

static bool check_count(const visit *v, size_t count, const char *min_keyword, const char *max_keyword) {
    return (v->value == v->c->unfinished || check_bound(v, count, min_keyword, 1, false)) &&
           check_bound(v, count, max_keyword, -1, false);
}

/* Decimals such as 0.07 and 0.01 are not exact in binary. */
static bool is_multiple(const json_t *value, const json_t *unit) {
    if (json_is_integer(value) && json_is_integer(unit))
        return json_integer_value(value) % json_integer_value(unit) == 0;
    const double ratio = json_number_value(value) / json_number_value(unit);
    return fabs(ratio - round(ratio)) <= 4 * DBL_EPSILON * fabs(ratio);
}

static bool check_number(const visit *v) {
    const long double n = number_of(v->value);
    const json_t *unit = json_member(v->schema, "multipleOf");
    return check_bound(v, n, "minimum", 1, json_is_true(json_member(v->schema, "exclusiveMinimum"))) &&
           check_bound(v, n, "maximum", -1, json_is_true(json_member(v->schema, "exclusiveMaximum"))) &&
           check_bound(v, n, "exclusiveMinimum", 1, true) &&
           check_bound(v, n, "exclusiveMaximum", -1, true) &&
           require(v, json_number_value(unit) <= 0 || is_multiple(v->value, unit), "multipleOf");
}

/* The grammar has held a pattern that PCRE2 cannot read, or else the schema was refused. */
static bool check_string(const visit *v) {
    const str text = json_str(v->value);
    const char *pattern = json_string_value(json_member(v->schema, "pattern"));
    const char *format = schema_format_pattern(v->schema);
    size_t characters = 0;
    for (size_t i = 0; i < text.len; i++)
        characters += (text.ptr[i] & 0xC0) != 0x80;
    return spend(v->c, text.len / 16) && check_count(v, characters, "minLength", "maxLength") &&
           require(v, !pattern || schema_match(v->c, pattern, text) != PATTERN_FAILS, "pattern") &&
           require(v, !format || schema_match(v->c, format, text) != PATTERN_FAILS, "format");
}

static bool check_array(const visit *v) {
    json_t *rest, *tuple = schema_tuple(v->schema, &rest), *contains = json_member(v->schema, "contains");
    const bool unique = json_is_true(json_member(v->schema, "uniqueItems"));
    size_t n_contained = 0;
    for (size_t i = 0; i < json_array_size(v->value); i++) {
        json_t *item = json_array_get(v->value, i);
        json_t *schema = i < json_array_size(tuple) ? json_array_get(tuple, i) : rest;
        if (!accepts_inner(v, schema, item, "items") ||
            !require(v, !unique || !is_among(v->c, item, v->value, i), "uniqueItems"))
            return false;
        const bool contained = contains && accepts(v->c, contains, item, NULL);
        n_contained += contained;
        if (v->evaluated)
            v->evaluated[i] |= schema || contained;
    }
    if (contains && (!require(v, n_contained || json_member(v->schema, "minContains"), "contains") ||
                     !check_count(v, n_contained, "minContains", "maxContains")))
        return false;
    return check_count(v, json_array_size(v->value), "minItems", "maxItems");
}

static bool check_name(const visit *v, const char *key) {
    json_t *names = json_member(v->schema, "propertyNames");
    if (!names)
        return true;
    json_t *name = json_string(key);
    v->c->out_of_memory |= !name;
    const bool holds = name && accepts(v->c, names, name, NULL);
    json_decref(name);
    return require(v, holds, "propertyNames");
}

static bool check_member(const visit *v, const char *key, json_t *value, size_t index) {
    json_t *declared = json_object_get(json_member(v->schema, "properties"), key), *schema;
    json_t *patterns = json_member(v->schema, "patternProperties");
    json_t *additional = json_member(v->schema, "additionalProperties");
    bool known = declared != NULL;
    const char *pattern;
    json_object_foreach(patterns, pattern, schema) {
        const pattern_result result = schema_match(v->c, pattern, str_of(key));
        known |= result != PATTERN_FAILS;
        if (result == PATTERN_MATCHES && !require(v, accepts(v->c, schema, value, NULL), "patternProperties"))
            return false;
    }
    if (v->evaluated)
        v->evaluated[index] |= known || additional;
    return check_name(v, key) && accepts_inner(v, declared, value, "properties") &&
           (known || accepts_inner(v, additional, value, "additionalProperties"));
}

static bool has_members(const visit *v, const json_t *keys, const char *keyword) {
    for (size_t i = 0; i < json_array_size(keys) && spend(v->c, 1); i++)
        if (!json_object_get(v->value, json_string_value(json_array_get(keys, i))))
            return require(v, false, keyword);
    return true;
}

static bool check_required(const visit *v) {
    static const char *const DEPENDENT[] = {"dependencies", "dependentRequired", "dependentSchemas"};
    json_t *properties = json_member(v->schema, "properties"), *needs;
    const char *key;
    json_object_foreach(properties, key, needs) {
        if (!spend(v->c, 1) ||
            (json_is_true(json_object_get(needs, "required")) && !json_object_get(v->value, key)))
            return require(v, false, "required");
    }
    for (size_t k = 0; k < COUNT_OF(DEPENDENT); k++) {
        json_t *dependents = json_member(v->schema, DEPENDENT[k]);
        json_object_foreach(dependents, key, needs) {
            if (!spend(v->c, 1) || !json_object_get(v->value, key))
                continue;
            if (!has_members(v, needs, DEPENDENT[k]) ||
                !require(v, accepts(v->c, needs, v->value, v), DEPENDENT[k]))
                return false;
        }
    }
    return has_members(v, json_member(v->schema, "required"), "required");
}

static bool check_object(const visit *v) {
    size_t index = 0;
    for (void *at = json_object_iter(v->value); at; at = json_object_iter_next(v->value, at))
        if (!check_member(v, json_object_iter_key(at), json_object_iter_value(at), index++))
            return false;
    return check_count(v, index, "minProperties", "maxProperties") &&
           (v->value == v->c->unfinished || check_required(v));
}

static bool check_conditions(const visit *v) {
    json_t *negated = json_member(v->schema, "not"), *condition = json_member(v->schema, "if");
    if (v->value == v->c->unfinished)
        return true;
    visit apart = *v; /* what `not` evaluates does not count */
    apart.evaluated = NULL;
    if (!require(v, !negated || !accepts(v->c, negated, v->value, &apart), "not"))
        return false;
    const char *branch = condition && accepts(v->c, condition, v->value, v) ? "then" : "else";
    return !condition || require(v, accepts(v->c, json_member(v->schema, branch), v->value, v), branch);
}

static bool check_own(const visit *v, const json_t *listed) {
    json_t *only = json_object_get(v->schema, "const"), *list = json_member(v->schema, "enum");
    return spend(v->c, STEPS_IN_SCHEMA) && check_type(v) &&
           require(v, !only || is_same(v->c, only, v->value), "const") &&
           require(v, !list || list == listed || is_among(v->c, v->value, list, json_array_size(list)),
                   "enum") &&
           (!json_is_number(v->value) || check_number(v)) && (!json_is_string(v->value) || check_string(v)) &&
           (!json_is_array(v->value) || check_array(v)) && (!json_is_object(v->value) || check_object(v)) &&
           check_conditions(v);
}

/* Stops at `enough`, unless every branch must say what it evaluates. */
static size_t count_accepting(const visit *v, const json_t *branches, size_t enough) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(branches) && (count < enough || v->evaluated); i++)
        count += accepts(v->c, json_array_get(branches, i), v->value, v);
    return count;
}

static bool check_combinations(const visit *v) {
    const char *reference = json_string_value(json_member(v->schema, "$ref"));
    const json_t *all = json_member(v->schema, "allOf"), *any = json_member(v->schema, "anyOf");
    const json_t *one = json_member(v->schema, "oneOf");
    json_t *target =
        reference && spend(v->c, strlen(reference)) ? schema_follow(v->c->root, reference) : NULL;
    if (!require(v, !reference || target, "$ref") || !accepts(v->c, target, v->value, v))
        return false;
    for (size_t i = 0; i < json_array_size(all); i++)
        if (!accepts(v->c, json_array_get(all, i), v->value, v))
            return false;
    return require(v, !any || count_accepting(v, any, 1), "anyOf") &&
           require(v, !one || count_accepting(v, one, 2) == 1, "oneOf");
}

static const char *unevaluated_keyword(const json_t *value) {
    return json_is_array(value) ? "unevaluatedItems" : "unevaluatedProperties";
}

static bool check_unevaluated(const visit *v, size_t count) {
    const char *keyword = unevaluated_keyword(v->value);
    json_t *schema = json_member(v->schema, keyword);
    void *at = json_object_iter(v->value);
    for (size_t i = 0; schema && i < count; i++, at = json_object_iter_next(v->value, at)) {
        json_t *inner = at ? json_object_iter_value(at) : json_array_get(v->value, i);
        if (!v->evaluated[i] && !accepts_inner(v, schema, inner, keyword))
            return false;
        v->evaluated[i] = true;
    }
    return true;
}

static bool accepts(schema_checker *c, json_t *schema, json_t *value, const visit *outer) {
    c->gave_up |= c->depth == MAX_DEPTH;
    if (!spend(c, 1) || !json_is_object(schema))
        return spend(c, 0) && !json_is_false(schema);
    for (const visit *v = outer; v; v = v->outer)
        if (v->schema == schema) /* a cycle of references adds nothing */
            return true;
    const size_t count = json_array_size(value) + json_object_size(value);
    const bool reports = outer && outer->evaluated;
    visit v = {c, schema, value, outer, NULL};
    if ((reports || json_member(schema, unevaluated_keyword(value))) &&
        !(v.evaluated = calloc(count + 1, sizeof *v.evaluated))) {
        c->out_of_memory = true;
        return false;
    }
    c->depth++;
    const bool holds = spend(c, v.evaluated ? count : 0) && check_own(&v, NULL) && check_combinations(&v) &&
                       (!v.evaluated || check_unevaluated(&v, count));
    c->depth--;
    for (size_t i = 0; holds && reports && i < count; i++)
        outer->evaluated[i] |= v.evaluated[i];
    free(v.evaluated);
    return holds;
}

bool schema_accepts(schema_checker *c, json_t *schema, json_t *value) {
    return accepts(c, schema, value, NULL) && spend(c, 0);
}

bool schema_part_accepts(schema_checker *c, json_t *schema, json_t *value, const json_t *listed) {
    return !json_is_false(schema) && check_own(&(visit){c, schema, value, NULL, NULL}, listed) && spend(c, 0);
}

wyrm_status schema_check_text(json_t *schema, str text, wyrm_error *err) {
    json_t *value;
    json_error_t problem;
    bool rounded;
    TRY(schema_decode(text, &value, &rounded, &problem, err));
    if (!value)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "the model's output is not JSON; try again");
    schema_checker c = {.root = schema, .broken = "false"};
    const bool holds = schema_accepts(&c, schema, value);
    json_decref(value);
    if (c.out_of_memory)
        return FAIL_MEMORY(err);
    if (c.gave_up)
        return FAIL(
            err, WYRM_ERR_UNSUPPORTED,
            "the model's output is too large or deep to check against the JSON schema; simplify that");
    return holds ? WYRM_OK
                 : FAIL(err, WYRM_ERR_UNSUPPORTED,
                        "the model's output breaks the JSON schema's '%s', which no grammar can hold; "
                        "state that rule in the prompt, or remove the keyword",
                        c.broken);
}

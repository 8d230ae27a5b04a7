#include "text/chat/schema_types.h"

#include "base/util.h"

enum { MAX_VISITS = 4096, MAX_DEPTH = 32 }; /* references may form cycles */

typedef struct search {
    schema_checker *checker;
    int visits;
    bool conditional;
} search;

/* The types of the member `key` of the schema's objects, or with a NULL key those of its own values. */
static argument_types collect(search *s, json_t *schema, const str *key, int depth);

static unsigned named_types(const json_t *name) {
    static const struct {
        const char *name;
        unsigned types;
    } table[] = {
        {"string", TYPES_STRING},     {"boolean", 1 << JSON_TRUE | 1 << JSON_FALSE},
        {"null", 1 << JSON_NULL},     {"integer", 1 << JSON_REAL},
        {"number", 1 << JSON_REAL},   {"array", 1 << JSON_ARRAY},
        {"object", 1 << JSON_OBJECT},
    };
    for (size_t i = 0; json_is_string(name) && i < COUNT_OF(table); i++)
        if (strcmp(json_string_value(name), table[i].name) == 0)
            return table[i].types;
    return TYPES_ANY;
}

static unsigned own_types(const json_t *schema) {
    const json_t *type = json_member(schema, "type"), *choices = json_member(schema, "enum");
    const json_t *only = json_object_get(schema, "const");
    unsigned named = json_is_array(type) ? 0 : named_types(type), listed = choices ? 0 : TYPES_ANY;
    for (size_t i = 0; i < json_array_size(type); i++)
        named |= named_types(json_array_get(type, i));
    if (json_is_true(json_member(schema, "nullable")))
        named |= 1 << JSON_NULL;
    for (size_t i = 0; i < json_array_size(choices); i++)
        listed |= TYPES_OF(json_array_get(choices, i));
    return json_is_false(schema) ? 0 : named & listed & (only ? TYPES_OF(only) : TYPES_ANY);
}

static void narrow(argument_types *found, argument_types more) {
    found->types &= more.types;
    found->named |= more.named;
}

static argument_types member_types(search *s, const json_t *schema, str key, int depth) {
    json_t *declared = json_object_getn(json_member(schema, "properties"), key.ptr, key.len), *inner;
    json_t *patterns = json_member(schema, "patternProperties");
    json_t *additional = json_member(schema, "additionalProperties");
    argument_types found = {collect(s, declared, NULL, depth).types, declared != NULL, false};
    const char *pattern;
    json_object_foreach(patterns, pattern, inner) {
        if (schema_match(s->checker, pattern, key) == PATTERN_MATCHES)
            narrow(&found, (argument_types){collect(s, inner, NULL, depth).types, true, false});
    }
    if (!found.named && additional)
        found =
            (argument_types){collect(s, additional, NULL, depth).types, !json_is_false(additional), false};
    return found;
}

/* Branches that are silent on a key do not count, since the grammar gives them no such member. */
static argument_types either(search *s, const json_t *branches, const str *key, int depth) {
    argument_types found = {0};
    for (size_t i = 0; i < json_array_size(branches); i++) {
        const argument_types branch = collect(s, json_array_get(branches, i), key, depth);
        found.types |= !key || branch.named ? branch.types : 0;
        found.named |= branch.named;
    }
    s->conditional |= key && branches;
    found.types = (key ? found.named : branches != NULL) ? found.types : TYPES_ANY;
    return found;
}

static argument_types collect(search *s, json_t *schema, const str *key, int depth) {
    if (!schema || ++s->visits > MAX_VISITS || ++depth > MAX_DEPTH)
        return (argument_types){.types = TYPES_ANY};
    argument_types found =
        key ? member_types(s, schema, *key, depth) : (argument_types){.types = own_types(schema)};
    const char *reference = json_string_value(json_member(schema, "$ref"));
    const json_t *all = json_member(schema, "allOf");
    if (reference)
        narrow(&found, collect(s, schema_follow(s->checker->root, reference), key, depth));
    for (size_t i = 0; i < json_array_size(all); i++)
        narrow(&found, collect(s, json_array_get(all, i), key, depth));
    narrow(&found, either(s, json_member(schema, "anyOf"), key, depth));
    narrow(&found, either(s, json_member(schema, "oneOf"), key, depth));
    s->conditional |= key && (json_member(schema, "if") || json_member(schema, "dependentSchemas"));
    return found;
}

argument_types schema_argument_types(schema_checker *c, str key) {
    search s = {.checker = c};
    argument_types found = collect(&s, c->root, &key, 0);
    found.types = found.types ? found.types : TYPES_ANY;
    found.conditional = s.conditional;
    return found;
}

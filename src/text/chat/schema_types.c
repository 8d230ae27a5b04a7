#include "text/chat/schema_types.h"

#include "base/str.h"
#include "base/util.h"

enum { MAX_VISITS = 64 }; /* references may form cycles */

static const json_t *follow_reference(schema_document *d, const char *reference) {
    const json_t *root = d->root;
    d->steps += strlen(reference);
    if (*reference++ != '#')
        return NULL;
    while (*reference++ == '/') {
        const size_t len = strcspn(reference, "/");
        root = json_object_getn(root, reference, len);
        reference += len;
    }
    return root;
}

const json_t *schema_resolve(schema_document *d, const json_t *schema) {
    for (int i = 0; i < MAX_VISITS; i++) {
        const char *reference = json_string_value(json_object_get(schema, "$ref"));
        const json_t *all = json_object_get(schema, "allOf");
        const json_t *next = reference                   ? follow_reference(d, reference)
                             : json_array_size(all) == 1 ? json_array_get(all, 0)
                                                         : NULL;
        if (!next)
            break;
        schema = next;
    }
    return schema;
}

static unsigned named_types(const json_t *name) {
    static const struct {
        const char *name;
        unsigned types;
    } table[] = {
        {"string", TYPES_STRING},     {"boolean", TYPES_BOOLEAN}, {"null", TYPES_NULL},
        {"integer", 1 << JSON_REAL},  {"number", 1 << JSON_REAL}, {"array", 1 << JSON_ARRAY},
        {"object", 1 << JSON_OBJECT},
    };
    for (size_t i = 0; json_is_string(name) && i < COUNT_OF(table); i++)
        if (strcmp(json_string_value(name), table[i].name) == 0)
            return table[i].types;
    return 0;
}

static unsigned collect_types(schema_document *d, const json_t *schema, int *visits) {
    if (++*visits > MAX_VISITS)
        return TYPES_ANY;
    schema = schema_resolve(d, schema);
    const json_t *type = json_object_get(schema, "type"), *choices = json_object_get(schema, "enum");
    const json_t *only = json_object_get(schema, "const"), *any = json_object_get(schema, "anyOf");
    const json_t *alternatives = any ? any : json_object_get(schema, "oneOf");
    d->steps += json_array_size(type) + json_array_size(choices) + json_array_size(alternatives);
    unsigned types = only ? TYPES_OF(only) : named_types(type);
    for (size_t i = 0; i < json_array_size(type); i++)
        types |= named_types(json_array_get(type, i));
    for (size_t i = 0; !type && i < json_array_size(choices); i++)
        types |= TYPES_OF(json_array_get(choices, i));
    for (size_t i = 0; !type && i < json_array_size(alternatives); i++)
        types |= collect_types(d, json_array_get(alternatives, i), visits);
    return types ? types : TYPES_ANY;
}

unsigned schema_types(schema_document *d, const json_t *schema) {
    int visits = 0;
    return collect_types(d, schema, &visits);
}

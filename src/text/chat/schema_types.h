/* The JSON types that a schema allows. Formats that leave strings unquoted depend on them. */
#ifndef CHAT_SCHEMA_TYPES_H
#define CHAT_SCHEMA_TYPES_H

#include <jansson.h>

/* Sets of Jansson's types, in which every number counts as real. */
#define TYPES_OF(json) (1U << (json_is_integer(json) ? JSON_REAL : json_typeof(json)))
enum {
    TYPES_STRING = 1 << JSON_STRING,
    TYPES_BOOLEAN = 1 << JSON_TRUE | 1 << JSON_FALSE,
    TYPES_NULL = 1 << JSON_NULL,
    TYPES_ANY = 0xFF,
};

/* `root` is what references refer to. A NULL schema allows anything. */
unsigned schema_types(const json_t *root, const json_t *schema);

/* Follows references, and combinations that have only one member. */
const json_t *schema_resolve(const json_t *root, const json_t *schema);

#endif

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

typedef struct schema_document {
    json_t *root; /* what references refer to */
    size_t steps; /* that the calls below have taken */
} schema_document;

/* A NULL schema allows anything. */
unsigned schema_types(schema_document *d, const json_t *schema);

/* Follows references, and combinations that have only one member. */
const json_t *schema_resolve(schema_document *d, const json_t *schema);

#endif

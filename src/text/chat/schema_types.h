/* The JSON types that a schema allows for an argument. Formats that leave strings unquoted depend on them. */
#ifndef CHAT_SCHEMA_TYPES_H
#define CHAT_SCHEMA_TYPES_H

#include "text/grammar/schema_keywords.h"

/* Sets of Jansson's types, in which every number counts as real. */
#define TYPES_OF(json) (1U << (json_is_integer(json) ? JSON_REAL : json_typeof(json)))
enum { TYPES_STRING = 1 << JSON_STRING, TYPES_ANY = 0xFF };

typedef struct argument_types {
    unsigned types;
    bool named;       /* the schema says something of this key */
    bool conditional; /* which of the types is right may depend on other arguments */
} argument_types;

/* For the object schema at the checker's root, which may be NULL. */
argument_types schema_argument_types(schema_checker *c, str key);

#endif

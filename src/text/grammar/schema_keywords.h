/* Reading a JSON schema: the forms of its keywords, its references, and whether a value satisfies it.
 * Keywords other than `const` are read with json_member, since some clients write null for every field of a
 * struct that they have not set. */
#ifndef TEXT_GRAMMAR_SCHEMA_KEYWORDS_H
#define TEXT_GRAMMAR_SCHEMA_KEYWORDS_H

#include "base/json_values.h"

enum { SCHEMA_MAX_STEPS = 20000000 }; /* a step is about one lookup of a keyword */

/* schema_keywords.c */

/* Refuses a keyword of this object whose value has the wrong type. */
wyrm_status schema_check_keywords(json_t *schema, wyrm_error *err);
/* The target of a reference such as "#/$defs/name", or NULL. */
json_t *schema_follow(json_t *root, const char *reference);
/* The schemas of an array's first items, or NULL; and in `*rest` that of the others. */
json_t *schema_tuple(const json_t *schema, json_t **rest);
/* The regular expression for the schema's `format`, or NULL if that is only an annotation. */
const char *schema_format_pattern(const json_t *schema);
/* Reads JSON. If an integer has over 64 bits, all become reals, and `*rounded` is set. As json_decode. */
wyrm_status schema_decode(str text, json_t **value, bool *rounded, json_error_t *problem, wyrm_error *err);

/* schema_check.c */

/* Start from {.root = ...}. */
typedef struct schema_checker {
    json_t *root;
    const json_t *unfinished; /* an object that may yet get more members */
    size_t steps;
    int depth;
    const char *broken; /* the keyword that a value last failed */
    bool gave_up, out_of_memory;
} schema_checker;

bool schema_accepts(schema_checker *c, json_t *schema, json_t *value);
/* The same without the schema's `$ref`, `allOf`, `anyOf` and `oneOf`, or `listed` if that is its `enum`. */
bool schema_part_accepts(schema_checker *c, json_t *schema, json_t *value, const json_t *listed);

typedef enum pattern_result { PATTERN_FAILS, PATTERN_MATCHES, PATTERN_UNREADABLE } pattern_result;
pattern_result schema_match(schema_checker *c, const char *pattern, str text);

/* Fails with WYRM_ERR_UNSUPPORTED, naming the keyword, unless `text` is JSON that satisfies `schema`. */
wyrm_status schema_check_text(json_t *schema, str text, wyrm_error *err);

#endif

/* What the parts of the JSON schema converter share. */
#ifndef TEXT_GRAMMAR_SCHEMA_H
#define TEXT_GRAMMAR_SCHEMA_H

#include "base/str.h"
#include "wyrm/grammar.h"

#include <jansson.h>

enum { SCHEMA_MAX_PARTS = 32 };

/* The schemas that one value must all satisfy, with $ref and allOf followed. Each becomes one rule. */
typedef struct schema_set {
    json_t *parts[SCHEMA_MAX_PARTS];  /* in the order met */
    uint8_t chosen[SCHEMA_MAX_PARTS]; /* of each part's anyOf and oneOf, how many have had a branch added */
    int count;
    int free_depth; /* how many arrays and objects without any schema enclose it */
} schema_set;

/* After a failure `status` stays set, and the rest of the work is harmless and soon over. */
typedef struct schema_writer {
    json_t *root; /* of the schema being written */
    wyrm_schema_options options;
    strbuf out;
    schema_set *sets; /* by rule number */
    size_t n_sets, capacity;
    json_t *numbers;              /* a set's key -> its rule number */
    json_t *warned;               /* keywords */
    json_t *held;                 /* every schema so far, since keys are made of addresses */
    size_t first_set, first_byte; /* of the schema being written */
    size_t steps;                 /* of that schema; they bound the work that writes nothing */
    wyrm_status status;
    wyrm_error *err;
} schema_writer;

/* Schemas that go through one writer share the rules for the parts that they have in common. Free it even
 * if this fails. */
wyrm_status schema_writer_init(schema_writer *w, const wyrm_schema_options *options, wyrm_error *err);
void schema_writer_free(schema_writer *w);

/* Adds the rule `name` for `schema`, whose references lead into `root`. After a failure `out` is as it was,
 * and `steps` includes the bytes that were taken back. */
wyrm_status schema_write(schema_writer *w, const char *name, json_t *root, json_t *schema, wyrm_error *err);
/* Adds the rules that all schemas refer to. Running out of memory shows in `out`. */
void schema_writer_finish(schema_writer *w);

bool schema_ok(schema_writer *w);
void schema_fail_memory(schema_writer *w);
/* Says once that generation does not honour a keyword. */
void schema_warn(schema_writer *w, const char *keyword);

/* Adds `schema`, which may be NULL for none. */
void schema_set_add(schema_writer *w, schema_set *set, json_t *schema);
/* The number of the set's rule, which is written later. */
size_t schema_rule(schema_writer *w, const schema_set *set);

/* Appends GBNF in which '@' stands for the prefix of rule names, and '~' for optional whitespace. */
void schema_emit(schema_writer *w, const char *format, ...) PRINTF_LIKE(2);
/* Appends GBNF that matches exactly this key or this value. */
void schema_emit_key(schema_writer *w, const char *key);
void schema_emit_value(schema_writer *w, json_t *value);
/* Appends the opening or closing quote of a string. */
void schema_emit_quote(schema_writer *w);

typedef struct schema_counts {
    long min, max; /* max is -1 if there is none */
} schema_counts;

schema_counts schema_read_counts(const schema_set *set, const char *min_keyword, const char *max_keyword);
/* Appends {min,max}. */
void schema_emit_counts(schema_writer *w, schema_counts counts);

/* Each of these appends the right side of a rule, and perhaps further rules that begin with its number. */
void schema_emit_object(schema_writer *w, const schema_set *set, size_t rule);
void schema_emit_array(schema_writer *w, const schema_set *set, size_t rule);
void schema_emit_string(schema_writer *w, const schema_set *set);
void schema_emit_number(schema_writer *w, const schema_set *set, bool whole);

bool schema_number_in_bounds(const schema_set *set, const json_t *number);

#endif

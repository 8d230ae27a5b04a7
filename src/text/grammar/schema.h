/* What the parts of the JSON schema converter share. */
#ifndef TEXT_GRAMMAR_SCHEMA_H
#define TEXT_GRAMMAR_SCHEMA_H

#include "text/grammar/schema_keywords.h"
#include "wyrm/grammar.h"

enum { SCHEMA_MAX_PARTS = 32 };

typedef enum schema_place {
    PLACE_VALUE,
    PLACE_ARGUMENTS, /* of a call: an object, in the writer's `arguments` syntax if it has one */
    PLACE_TAGGED,    /* one argument, whose strings have no quotes */
} schema_place;

/* The schemas that one value must all satisfy, with $ref and allOf followed. Each becomes one rule. */
typedef struct schema_set {
    json_t *parts[SCHEMA_MAX_PARTS];  /* in the order met */
    uint8_t chosen[SCHEMA_MAX_PARTS]; /* of each part's anyOf and oneOf, how many have had a branch added */
    int count;
    int free_depth; /* how many arrays and objects without any schema enclose it */
    schema_place place;
} schema_set;

/* One way to write a string or a key. The GBNF is as for schema_emit. */
typedef struct spelling {
    const char *quote;     /* before and after it; NULL for none, in which case a key cannot be empty */
    const char *barred;    /* ASCII that cannot stand for itself, besides control characters; NULL for none */
    const char *first;     /* more that cannot begin a key */
    bool escapes;          /* a backslash brings back what is barred */
    const char *character; /* any one; NULL for those not barred */
    const char *text;      /* any number of them; NULL for `character` repeated */
} spelling;

/* For arguments that are not written as an object. The caller defines the rules `arguments-open`,
 * `argument-separator`, `arguments-close`, `key-open`, `key-close` and `value-close`. If they are tagged, it
 * also defines `tagged-text` for any string, `tagged-bracket` for one that begins with '<', and `tagged-line`
 * for one that begins with a line end and '<'. */
typedef struct arguments_syntax {
    spelling key;
    bool tagged;
} arguments_syntax;

/* What becomes of a keyword that the grammar cannot hold. */
typedef enum schema_rigour {
    SCHEMA_WARNS,
    SCHEMA_CHECKED, /* nothing, since schema_check_text will see the output */
    SCHEMA_LENIENT, /* a warning, as also for a broken reference or an unknown type, which are else refused */
} schema_rigour;

enum { MAX_SPELLINGS = 2 };

/* After a failure `status` stays set, and the rest of the work is harmless and soon over. */
typedef struct schema_writer {
    wyrm_schema_options options;
    spelling strings[MAX_SPELLINGS], keys[MAX_SPELLINGS];
    int n_strings, n_keys;
    const arguments_syntax *arguments; /* or NULL */
    schema_rigour rigour;
    bool rounded; /* the schema's integers were read as reals */

    strbuf out;
    schema_set *sets; /* by rule number */
    size_t n_sets, capacity;
    json_t *numbers; /* a set's key -> its rule number */
    json_t *warned;  /* keywords */
    json_t *sound;   /* the addresses of schemas whose keywords have the right types */
    json_t *held;    /* every schema so far, since keys are made of addresses */

    /* Of the schema being written. The checker's steps bound all the work that writes nothing. */
    schema_checker checker;
    size_t first_set, first_byte;
    bool malformed; /* it failed for a keyword of the wrong type */
    wyrm_status status;
    wyrm_error *err;
} schema_writer;

/* Schemas that go through one writer share the rules for the parts that they have in common. Free it even
 * if this fails. */
wyrm_status schema_writer_init(schema_writer *w, const wyrm_schema_options *options, wyrm_error *err);
void schema_writer_free(schema_writer *w);

/* Adds the rule `name` for `schema`, whose references lead into `root`. After a failure `out` is as it was,
 * and the steps include the bytes that were taken back. */
wyrm_status schema_write(schema_writer *w, const char *name, json_t *root, json_t *schema, schema_place place,
                         wyrm_error *err);
/* Adds the rules that all schemas refer to. Running out of memory shows in `out`. */
void schema_writer_finish(schema_writer *w);

/* As wyrm_schema_to_gbnf. The caller releases `*root`, the parsed schema, even on failure. */
wyrm_status schema_convert(const char *schema, const wyrm_schema_options *options, schema_rigour rigour,
                           json_t **root, char **gbnf, wyrm_error *err);

bool schema_ok(schema_writer *w);
void schema_fail_memory(schema_writer *w);
/* The grammar does not hold this keyword. */
void schema_warn(schema_writer *w, const char *keyword);
/* Nor can the output be checked for it. */
void schema_cannot_obey(schema_writer *w, const char *keyword);

/* Adds `schema`, which may be NULL for none. */
void schema_set_add(schema_writer *w, schema_set *set, json_t *schema);
/* The first value that a part gives this keyword, or NULL. */
json_t *schema_set_get(const schema_set *set, const char *keyword);
/* The number of the set's rule, which is written later. */
size_t schema_rule(schema_writer *w, const schema_set *set);

/* An empty set for a member or an item. */
static inline schema_set schema_inner_set(const schema_set *outer) {
    return (schema_set){.free_depth = outer->free_depth + 1};
}

/* Appends GBNF in which '@' stands for the prefix of rule names, and '~' for optional whitespace. */
void schema_emit(schema_writer *w, const char *format, ...) PRINTF_LIKE(2);
/* Appends GBNF that matches exactly this key or this value. */
void schema_emit_key(schema_writer *w, const spelling *spellings, int count, const char *key);
void schema_emit_value(schema_writer *w, json_t *value, schema_place place);
void schema_emit_quote(schema_writer *w, const spelling *s);

bool spelling_bars(const spelling *s, uint32_t code);
/* Appends what is barred, as members of a class. */
void schema_emit_barred(schema_writer *w, const spelling *s);
/* Appends GBNF for any text, without its quotes. */
void schema_emit_any_text(schema_writer *w, const spelling *s);
/* The same for the texts that a regular expression finds a match in. Returns false, and appends nothing, if
 * it is beyond a grammar. */
bool schema_emit_pattern(schema_writer *w, const spelling *s, const char *pattern);

typedef struct schema_counts {
    long min, max; /* max is -1 if there is none */
} schema_counts;

schema_counts schema_read_counts(const schema_set *set, const char *min_keyword, const char *max_keyword);
/* Appends {min,max}. */
void schema_emit_counts(schema_writer *w, schema_counts counts);

/* Each of these appends the right side of a rule, and perhaps further rules that begin with its number. */
void schema_emit_object(schema_writer *w, const schema_set *set);
void schema_emit_array(schema_writer *w, const schema_set *set, size_t rule);
void schema_emit_string(schema_writer *w, const schema_set *set);
void schema_emit_number(schema_writer *w, const schema_set *set, bool whole);
/* The rule for whole numbers of 19 digits, which is too long to repeat. */
void schema_emit_longest_integers(schema_writer *w);

#endif

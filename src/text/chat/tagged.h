/* Turns tagged arguments into a JSON object. Their strings have no quotes, so only the schema tells the
 * text 12 from the number. Running out of memory shows in `json`. */
#ifndef CHAT_TAGGED_H
#define CHAT_TAGGED_H

#include "text/chat/literal.h"
#include "text/chat/schema_types.h"

enum { MAX_DOUBTS = 8 };

/* A value that is in the JSON as what it spells, but that may be meant as a string. */
typedef struct doubt {
    size_t start, end; /* in the JSON */
    size_t string_end; /* in `strings`; it starts where the one before ends */
} doubt;

/* Start from {0}. */
typedef struct tagged_reader {
    json_t *schema;
    strbuf keys; /* so far, each terminated */
    doubt doubts[MAX_DOUBTS];
    int n_doubts;
    strbuf strings;

    /* The open value. Unless it can only be a string, it is kept until its end shows what it is. */
    argument_types types;
    literal_reader literal;
    strbuf text, spelled;
    size_t used; /* of the text, to make `spelled` */
} tagged_reader;

/* `json` is empty. `schema` may be NULL. */
void tagged_open(tagged_reader *t, json_t *schema, strbuf *json);
void tagged_key(tagged_reader *t, str key, strbuf *json);
void tagged_text(tagged_reader *t, str text, strbuf *json);
void tagged_end_value(tagged_reader *t, strbuf *json);
void tagged_close(tagged_reader *t, strbuf *json);
void tagged_free(tagged_reader *t);

/* Whether the schema has this argument, and the call not yet. */
bool tagged_expects(const tagged_reader *t, str key, strbuf *json);

/* Whether the text so far ends within a string of an array or object, where no tag counts. */
bool tagged_in_inner_string(const tagged_reader *t);

/* How much of the JSON will not change. */
static inline size_t tagged_settled(const tagged_reader *t, const strbuf *json) {
    return t->n_doubts ? t->doubts[0].start : json->len;
}

#endif

/* The grammar of one tool's arguments, in a given format. */
#ifndef CHAT_ARGUMENTS_GRAMMAR_H
#define CHAT_ARGUMENTS_GRAMMAR_H

#include "text/chat/format.h"
#include "text/chat/schema_types.h"
#include "text/grammar/schema.h"

typedef struct grammar_writer {
    const call_format *format;
    size_t n_tools;
    strbuf rules;
    schema_writer values; /* its rules are to be added to those */
    schema_document tool; /* the one being written; the steps are those of all */
    bool warned;
} grammar_writer;

/* Whether no grammar could be compiled from it, in which case nothing more is written. */
bool grammar_is_too_large(const grammar_writer *w);

/* Appends the rules that all tools' arguments refer to, and opens `w->values`. */
void grammar_write_values(grammar_writer *w, const wyrm_vocab *vocab);

/* Appends the rule `arguments-<tool>`. Running out of memory shows in `w->rules`. */
void grammar_write_arguments(grammar_writer *w, int tool, json_t *schema);

#endif

/* The grammar of one tool's arguments, in a given format. */
#ifndef CHAT_ARGUMENTS_GRAMMAR_H
#define CHAT_ARGUMENTS_GRAMMAR_H

#include "text/chat/format.h"
#include "text/grammar/schema.h"

typedef struct grammar_writer {
    const call_format *format;
    strbuf rules;
    schema_writer values; /* its rules are to be added to those */
    arguments_syntax syntax;
    size_t steps; /* that all tools have taken */
    bool warned;
} grammar_writer;

/* Whether no grammar could be compiled from it, in which case nothing more is written. */
bool grammar_is_too_large(const grammar_writer *w);

/* Appends the rules that all tools' arguments refer to, and opens `w->values`. */
wyrm_status grammar_write_values(grammar_writer *w, const wyrm_vocab *vocab, wyrm_error *err);

/* Appends the rule `arguments-<tool>`. Unless the tool is `strict`, a schema that no grammar can hold gives a
 * looser one, so that it does not spoil a request that may never call it. */
wyrm_status grammar_write_arguments(grammar_writer *w, int tool, json_t *schema, bool strict,
                                    wyrm_error *err);

#endif

/* The grammar of one tool's arguments, in a given format. */
#ifndef CHAT_ARGUMENTS_GRAMMAR_H
#define CHAT_ARGUMENTS_GRAMMAR_H

#include "text/chat/format.h"
#include "wyrm/vocab.h"

#include <jansson.h>

typedef struct grammar_writer {
    const call_format *format;
    size_t n_tools;
    strbuf rules;
} grammar_writer;

/* Appends the rule `name`, for the part of `schema` at `pointer` (NULL for all of it), in the format's
 * notation for arguments, or else as JSON. */
wyrm_status grammar_write_schema(grammar_writer *w, const char *name, const json_t *schema,
                                 const char *pointer, bool argument, wyrm_error *err);

/* Appends the rules that all tools' arguments refer to. */
void grammar_write_values(grammar_writer *w, const wyrm_vocab *vocab);

/* Appends the rule `arguments-<tool>`. Running out of memory shows in `w->rules`. */
void grammar_write_arguments(grammar_writer *w, int tool, const json_t *schema);

#endif

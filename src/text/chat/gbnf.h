/* Writing GBNF. */
#ifndef CHAT_GBNF_H
#define CHAT_GBNF_H

#include "base/str.h"

/* The rule that `~` in a marker refers to. */
#define GBNF_SPACE_RULE "space ::= [ \\n]? | \"\\n\" [ \\t\\n]{1,16}\n"

/* Each of these appends items of a sequence, with a space in front. */

void gbnf_literal(strbuf *out, str text);
/* A format's text, in which `~` is optional white space. NULL is nothing. */
void gbnf_marker(strbuf *out, const char *marker);
/* Any text without `end`, which is ASCII and does not repeat its first character. */
void gbnf_text_without(strbuf *out, str end);

#endif

/* Writing GBNF. */
#ifndef CHAT_GBNF_H
#define CHAT_GBNF_H

#include "base/str.h"

/* The rule that `~` in a marker refers to. */
#define GBNF_SPACE_RULE "space ::= [ \\n]? | \"\\n\" [ \\t\\n]{1,16}\n"

/* Each of these appends items of a sequence, with a space in front. */

void gbnf_literal(strbuf *out, str text);
/* A format's text, in which `~` is optional white space and two `%` enclose what may be left out. NULL is
 * nothing. */
void gbnf_marker(strbuf *out, const char *marker);

/* Appends the rule `name` for any text that holds none of `ends`; and `name-bracket` and `name-line` for such
 * text that begins with '<', or with a line end and '<'. `ends` has up to 8 ASCII strings of under 64 bytes,
 * then NULL. In them `~` is any white space, and a leading `^` the start of the text. */
void gbnf_text_without(strbuf *out, const char *name, const char *const *ends);

#endif

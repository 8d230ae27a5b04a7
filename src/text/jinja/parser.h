/* What the parsers of expressions and of statements share. */
#ifndef JINJA_PARSER_H
#define JINJA_PARSER_H

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct jparser {
    jinja *j;
    const jtoken *token;
    unsigned macro_flags; /* the special names seen in the macro being read */
    bool in_loop;
} jparser;

jnode *jparser_node(jparser *p, jnode_kind kind);
_Noreturn void jparser_reject(jparser *p, const char *wanted);

/* A `word` is a name or a symbol. */
bool jparser_sees(const jparser *p, const char *word);
bool jparser_accept(jparser *p, const char *word);
void jparser_expect(jparser *p, const char *word);
const jtext *jparser_name(jparser *p);

jnode *jparser_expression(jparser *p);
/* Expressions separated by commas, which make a tuple. Without `choices`, an `if` ends them. */
jnode *jparser_tuple(jparser *p, bool choices);
/* After a `|`. */
jnode *jparser_filter(jparser *p, jnode *input);

/* Appends to a list, given the address of its last link; gives the new one. */
static inline jnode **jnode_link(jnode **tail, jnode *node) {
    *tail = node;
    return &node->next;
}

#endif

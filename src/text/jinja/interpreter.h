/* Runs a syntax tree. */
#ifndef JINJA_INTERPRETER_H
#define JINJA_INTERPRETER_H

#include "text/jinja/builtins.h"
#include "text/jinja/syntax.h"

/* Loops, macros and blocks that capture have a scope of their own; `if` has none. */
typedef struct jscope {
    jdict variables;
    struct jscope *outer;
} jscope;

typedef struct jmacro {
    const jnode *node;
    jscope *scope;
} jmacro;

typedef enum jflow { JFLOW_ON, JFLOW_BREAK, JFLOW_CONTINUE } jflow;

/* `variables` is a dict. */
const jtext *jinja_render(jinja *j, const jnode *body, jvalue variables);

jscope *jscope_new(jinja *j, jscope *outer);
void jscope_assign(jinja *j, jscope *scope, const jnode *target, jvalue value);
jvalue jinja_evaluate(jinja *j, jscope *scope, const jnode *node);
jflow jinja_execute(jinja *j, jscope *scope, const jnode *body, jbuffer *out);

jflow jloop_run(jinja *j, jscope *outer, const jnode *node, jvalue items, int depth, jbuffer *out);
jvalue jloop_attribute(jinja *j, struct jloop *loop, const jtext *name);
/* `loop(items)` in a recursive loop. */
jvalue jloop_recurse(jinja *j, struct jloop *loop, jvalue items);

#endif

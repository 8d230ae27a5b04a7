/* `for` loops and their `loop` variable. */
#include "text/jinja/interpreter.h"

typedef struct jloop {
    const jnode *node;
    jscope *outer, *trial; /* the condition is evaluated in `trial` */
    jlist source, items;   /* `items` are those of `source` that have met the condition so far */
    size_t tried, index;
    int depth;
    jvalue last_seen; /* by loop.changed */
} jloop;

/* The condition is tested as late as possible, since it may read a namespace that the body changes. */
static bool has_item(jinja *j, jloop *loop, size_t index) {
    while (index >= loop->items.count && loop->tried < loop->source.count) {
        const jvalue item = jlist_at(&loop->source, loop->tried++);
        jscope_assign(j, loop->trial, loop->node->a, item);
        if (jvalue_truth(jinja_evaluate(j, loop->trial, loop->node->condition)))
            jlist_push(j, &loop->items, item);
    }
    return index < loop->items.count;
}

/* What one pass sets, the next does not see. */
static void forget_variables(jinja *j, jdict *variables) {
    variables->count = 0;
    if (variables->slots) {
        jinja_spend(j, variables->capacity / 8);
        memset(variables->slots, 0, 2 * variables->capacity * sizeof *variables->slots);
    }
}

jflow jloop_run(jinja *j, jscope *outer, const jnode *node, jvalue items, int depth, jbuffer *out) {
    static const jtext loop_name = {.ptr = "loop", .len = 4};
    jloop *loop = JINJA_NEW(j, jloop);
    *loop = (jloop){.node = node, .outer = outer, .depth = depth};
    *(node->condition ? &loop->source : &loop->items) = jvalue_items(j, items);
    if (node->condition)
        loop->trial = jscope_new(j, outer);
    jscope *scope = jscope_new(j, outer);
    bool completed_a_pass = false;
    for (size_t i = 0; has_item(j, loop, i); i++) {
        loop->index = i;
        forget_variables(j, &scope->variables);
        jscope_assign(j, scope, node->a, jlist_at(&loop->items, i));
        jdict_set(j, &scope->variables, JSTRING(&loop_name), (jvalue){.type = J_LOOP, .loop = loop});
        const jflow flow = jinja_execute(j, scope, node->body, out);
        completed_a_pass |= flow == JFLOW_ON;
        if (flow == JFLOW_BREAK)
            break;
    }
    forget_variables(j, &scope->variables);
    return completed_a_pass ? JFLOW_ON : jinja_execute(j, scope, node->otherwise, out);
}

jvalue jloop_recurse(jinja *j, jloop *loop, jvalue items) {
    if (!(loop->node->flags & JLOOP_RECURSIVE))
        JINJA_FAIL(j, "only a loop marked 'recursive' can be called");
    jbuffer out = {0};
    jloop_run(j, loop->outer, loop->node, items, loop->depth + 1, &out);
    return JSTRING(jbuffer_finish(j, &out));
}

static jvalue loop_cycle(const jcall *c) {
    if (!c->positional.count)
        JINJA_FAIL(c->j, "loop.cycle needs values to cycle through");
    return jlist_at(&c->positional, c->self.loop->index % c->positional.count);
}

static jvalue loop_changed(const jcall *c) {
    const jvalue seen = jlist_wrap(c->j, J_TUPLE, c->positional);
    const bool changed = !jvalue_equal(c->j, seen, c->self.loop->last_seen);
    c->self.loop->last_seen = seen;
    return JBOOL(changed);
}

jvalue jloop_attribute(jinja *j, jloop *loop, const jtext *name) {
    static const jbuiltin methods[] = {{"cycle", loop_cycle, 0}, {"changed", loop_changed, 0}, {0}};
    const str word = jtext_view(name);
    const size_t index = loop->index;
    if (str_is(word, "index0") || str_is(word, "index"))
        return JINT(index + str_is(word, "index"));
    if (str_is(word, "first"))
        return JBOOL(index == 0);
    if (str_is(word, "last"))
        return JBOOL(!has_item(j, loop, index + 1));
    if (str_is(word, "previtem") && index > 0)
        return jlist_at(&loop->items, index - 1);
    if (str_is(word, "nextitem") && has_item(j, loop, index + 1))
        return jlist_at(&loop->items, index + 1);
    if (str_is(word, "depth0") || str_is(word, "depth"))
        return JINT(loop->depth + str_is(word, "depth"));
    if (str_is(word, "length") || str_is(word, "revindex") || str_is(word, "revindex0")) {
        has_item(j, loop, SIZE_MAX);
        return JINT(loop->items.count - (str_is(word, "length") ? 0 : index) - str_is(word, "revindex0"));
    }
    const jbuiltin *method = jbuiltin_find(methods, word);
    return method ? jbuiltin_bind(j, method, (jvalue){.type = J_LOOP, .loop = loop})
                  : (jvalue){.type = J_UNDEFINED, .text = name};
}

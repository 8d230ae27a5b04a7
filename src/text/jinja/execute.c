/* Statements. */
#include "text/jinja/interpreter.h"

#include "base/util.h"
#include "text/jinja/print.h"

jscope *jscope_new(jinja *j, jscope *outer) {
    jscope *scope = JINJA_NEW(j, jscope);
    scope->outer = outer;
    return scope;
}

static void unpack(jinja *j, jscope *scope, const jnode *targets, jvalue value) {
    const jlist items = jvalue_items(j, value);
    size_t wanted = 0;
    for (const jnode *target = targets; target; target = target->next, wanted++)
        if (wanted < items.count)
            jscope_assign(j, scope, target, jlist_at(&items, wanted));
    if (wanted != items.count)
        JINJA_FAIL(j, "expected %zu values to unpack, not %zu", wanted, items.count);
}

void jscope_assign(jinja *j, jscope *scope, const jnode *target, jvalue value) {
    jinja_enter(j);
    if (target->kind == JNODE_NAME) {
        jdict_set(j, &scope->variables, JSTRING(target->name), value);
    } else if (target->kind == JNODE_TUPLE) {
        unpack(j, scope, target->items, value);
    } else {
        const jvalue object = jinja_evaluate(j, scope, target->a);
        if (object.type != J_NAMESPACE)
            jvalue_reject(j, object, "a namespace to assign to");
        jdict_set(j, object.dict, JSTRING(target->name), value);
    }
    jinja_leave(j);
}

/* The body to run. A chain of `elif` takes no stack. */
static const jnode *choose_branch(jinja *j, jscope *scope, const jnode *node) {
    do {
        if (jvalue_truth(jinja_evaluate(j, scope, node->condition)))
            return node->body;
        node = node->otherwise;
    } while (node && node->kind == JNODE_IF && !node->next);
    return node;
}

static jflow execute_with(jinja *j, jscope *scope, const jnode *node, jbuffer *out) {
    jscope *inner = jscope_new(j, scope);
    for (const jnode *binding = node->items; binding; binding = binding->next)
        jscope_assign(j, inner, binding->a, jinja_evaluate(j, scope, binding->b));
    return jinja_execute(j, inner, node->body, out);
}

static jflow execute_one(jinja *j, jscope *scope, const jnode *node, jbuffer *out) {
    j->line = node->line;
    switch (node->kind) {
    case JNODE_PRINT:
        jprint_str(j, out, jinja_evaluate(j, scope, node->a));
        return JFLOW_ON;
    case JNODE_DO:
        jinja_evaluate(j, scope, node->a);
        return JFLOW_ON;
    case JNODE_SET:
        jscope_assign(j, scope, node->a, jinja_evaluate(j, scope, node->b));
        return JFLOW_ON;
    case JNODE_IF:
        return jinja_execute(j, scope, choose_branch(j, scope, node), out);
    case JNODE_FOR:
        return jloop_run(j, scope, node, jinja_evaluate(j, scope, node->b), 0, out);
    case JNODE_WITH:
        return execute_with(j, scope, node, out);
    default:
        return node->kind == JNODE_BREAK ? JFLOW_BREAK : JFLOW_CONTINUE;
    }
}

jflow jinja_execute(jinja *j, jscope *scope, const jnode *body, jbuffer *out) {
    jflow flow = JFLOW_ON;
    jinja_enter(j);
    for (; body && flow == JFLOW_ON; body = body->next)
        flow = execute_one(j, scope, body, out);
    jinja_leave(j);
    return flow;
}

const jtext *jinja_render(jinja *j, const jnode *body, jvalue variables) {
    j->most_steps = MIN(JINJA_LEAST_STEPS + JINJA_STEPS_PER_INPUT_BYTE * (uint64_t)j->bytes, JINJA_MAX_STEPS);
    jscope *given = jscope_new(j, NULL);
    given->variables = *variables.dict;
    jbuffer out = {0};
    jinja_execute(j, jscope_new(j, given), body, &out);
    j->line = 0;
    return jbuffer_finish(j, &out);
}

/* Expressions and calls. */
#include "text/jinja/interpreter.h"

static jvalue look_up(jinja *j, const jscope *scope, const jtext *name) {
    for (; scope; scope = scope->outer) {
        const jentry *entry = jdict_find(j, &scope->variables, JSTRING(name));
        if (entry)
            return entry->value;
        jinja_spend(j, 1);
    }
    const jbuiltin *global = jbuiltin_global(jtext_view(name));
    return global ? jbuiltin_bind(j, global, JUNDEFINED) : (jvalue){.type = J_UNDEFINED, .text = name};
}

static void gather_arguments(jscope *scope, const jnode *node, jcall *call) {
    jinja *j = call->j;
    for (const jnode *item = node->items; item; item = item->next) {
        const bool wrapped = item->kind == JNODE_KEYWORD || item->kind == JNODE_SPREAD;
        const jvalue value = jinja_evaluate(j, scope, wrapped ? item->a : item);
        if (!wrapped)
            jlist_push(j, &call->positional, value);
        else if (item->kind == JNODE_KEYWORD)
            jdict_set(j, &call->named, JSTRING(item->name), value);
        else if (value.type == J_DICT)
            jdict_update(j, &call->named, value);
        else
            jlist_extend(j, &call->positional, jvalue_items(j, value));
    }
    j->line = node->line;
}

static jvalue capture(jinja *j, jscope *scope, const jnode *body) {
    jbuffer out = {0};
    jinja_execute(j, scope, body, &out);
    return JSTRING(jbuffer_finish(j, &out));
}

/* Takes the named arguments that it uses out of `call`, and gives the number of parameters. */
static size_t bind_parameters(jscope *scope, const jnode *parameters, jcall *call) {
    jinja *j = call->j;
    size_t count = 0;
    for (const jnode *parameter = parameters; parameter; parameter = parameter->next, count++) {
        const jentry *named = jdict_find(j, &call->named, JSTRING(parameter->name));
        jvalue value = {.type = J_UNDEFINED, .text = parameter->name};
        if (count < call->positional.count) {
            value = jlist_at(&call->positional, count);
        } else if (named) {
            value = named->value;
            jdict_remove(j, &call->named, named);
        } else if (parameter->a) {
            value = jinja_evaluate(j, scope, parameter->a);
        }
        jdict_set(j, &scope->variables, JSTRING(parameter->name), value);
    }
    return count;
}

static jvalue call_macro(const jmacro *macro, jcall *call) {
    static const jtext caller_name = {.ptr = "caller", .len = 6};
    jinja *j = call->j;
    const jnode *node = macro->node;
    jscope *scope = jscope_new(j, macro->scope);
    const jvalue variables = {.type = J_DICT, .dict = &scope->variables};
    const size_t n_parameters = bind_parameters(scope, node->items, call);
    const jentry *caller = jdict_find(j, &call->named, JSTRING(&caller_name));
    if (caller) {
        jdict_set(j, variables.dict, caller->key, caller->value);
        jdict_remove(j, &call->named, caller);
    }
    if (node->flags & JMACRO_VARARGS) {
        const jvalue all = jlist_wrap(j, J_TUPLE, call->positional);
        jvalue_set_field(j, variables, "varargs", joperator_slice(j, all, JINT(n_parameters), JNONE, JNONE));
    } else if (call->positional.count > n_parameters) {
        JINJA_FAIL(j, "macro '%.*s' takes at most %zu arguments", STR_ARG(*node->name), n_parameters);
    }
    if (node->flags & JMACRO_KWARGS)
        jvalue_set_field(j, variables, "kwargs", jdict_copy(j, &call->named));
    else if (call->named.count)
        JINJA_FAIL(j, "macro '%.*s' takes no argument '%.*s' here", STR_ARG(*node->name),
                   STR_ARG(*jvalue_text(j, call->named.entries[0].key)));
    return capture(j, scope, node->body);
}

static jvalue evaluate_call(jinja *j, jscope *scope, const jnode *node) {
    jcall call = {.j = j, .self = jinja_evaluate(j, scope, node->a)};
    const jvalue callee = call.self;
    gather_arguments(scope, node, &call);
    if (node->kind == JNODE_FILTER) {
        if (!node->builtin)
            JINJA_FAIL(j, "no filter or test is named '%.*s'", STR_ARG(*node->name));
        return jbuiltin_call(node->builtin, &call);
    }
    if (callee.type == J_MACRO)
        return call_macro(callee.macro, &call);
    if (callee.type == J_LOOP)
        return jloop_recurse(j, callee.loop, jcall_need(&call, 0, "iterable"));
    if (callee.type != J_FUNCTION)
        jvalue_reject(j, callee, "a macro or function to call");
    call.self = callee.function->self;
    return jbuiltin_call(callee.function->builtin, &call);
}

static jvalue evaluate_collection(jinja *j, jscope *scope, const jnode *node) {
    if (node->kind == JNODE_DICT) {
        const jvalue dict = jdict_new(j, J_DICT);
        for (const jnode *item = node->items; item; item = item->next->next) {
            const jvalue key = jinja_evaluate(j, scope, item);
            jdict_set(j, dict.dict, key, jinja_evaluate(j, scope, item->next));
        }
        return dict;
    }
    const jvalue list = jlist_new(j, node->kind == JNODE_LIST ? J_LIST : J_TUPLE);
    for (const jnode *item = node->items; item; item = item->next)
        jlist_push(j, list.list, jinja_evaluate(j, scope, item));
    return list;
}

static jvalue evaluate_slice(jinja *j, jscope *scope, const jnode *node, jvalue object) {
    const jvalue start = jinja_evaluate(j, scope, node->items);
    const jvalue stop = jinja_evaluate(j, scope, node->items->next);
    return joperator_slice(j, object, start, stop, jinja_evaluate(j, scope, node->items->next->next));
}

static jvalue evaluate_comparisons(jinja *j, jscope *scope, const jnode *node, jvalue left) {
    for (const jnode *link = node->items; link; link = link->next) {
        const jvalue right = jinja_evaluate(j, scope, link->b);
        if (!joperator_apply(j, link->op, left, right).integer)
            return JBOOL(false);
        left = right;
    }
    return JBOOL(true);
}

/* The kinds that begin by evaluating their first operand. */
static jvalue evaluate_operator(jinja *j, jscope *scope, const jnode *node) {
    const jvalue a = jinja_evaluate(j, scope, node->a);
    switch (node->kind) {
    case JNODE_ATTRIBUTE:
        return joperator_attribute(j, a, node->name);
    case JNODE_ITEM:
        return joperator_item(j, a, jinja_evaluate(j, scope, node->b));
    case JNODE_SLICE:
        return evaluate_slice(j, scope, node, a);
    case JNODE_NOT:
        return JBOOL(!jvalue_truth(a));
    case JNODE_NEGATE:
        return joperator_negate(j, a);
    case JNODE_COMPARE:
        return evaluate_comparisons(j, scope, node, a);
    case JNODE_BINARY:
        return joperator_apply(j, node->op, a, jinja_evaluate(j, scope, node->b));
    default:
        return jvalue_truth(a) == (node->kind == JNODE_OR) ? a : jinja_evaluate(j, scope, node->b);
    }
}

static jvalue evaluate_node(jinja *j, jscope *scope, const jnode *node) {
    switch (node->kind) {
    case JNODE_CONSTANT:
        return node->value;
    case JNODE_NAME:
        return look_up(j, scope, node->name);
    case JNODE_LIST:
    case JNODE_TUPLE:
    case JNODE_DICT:
        return evaluate_collection(j, scope, node);
    case JNODE_CALL:
    case JNODE_FILTER:
        return evaluate_call(j, scope, node);
    case JNODE_CHOICE:
        return jinja_evaluate(j, scope,
                              jvalue_truth(jinja_evaluate(j, scope, node->condition)) ? node->a : node->b);
    case JNODE_CAPTURE:
        return capture(j, jscope_new(j, scope), node->body);
    case JNODE_MACRO: {
        jmacro *macro = JINJA_NEW(j, jmacro);
        *macro = (jmacro){node, scope};
        return (jvalue){.type = J_MACRO, .macro = macro};
    }
    default:
        return evaluate_operator(j, scope, node);
    }
}

jvalue jinja_evaluate(jinja *j, jscope *scope, const jnode *node) {
    jinja_enter(j);
    j->line = node->line;
    const jvalue value = evaluate_node(j, scope, node);
    jinja_leave(j);
    return value;
}

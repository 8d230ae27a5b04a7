#include "text/jinja/parser.h"

#include "base/util.h"

static jnode *parse_statements(jparser *p);

static void expect_close(jparser *p) {
    if (p->token->kind != JTOKEN_CLOSE)
        jparser_reject(p, "the end of the tag");
    p->token = p->token->next;
}

/* From the end of the opening tag up to the first word of the tag that ends or divides the body. */
static jnode *parse_body(jparser *p) {
    jparser_accept(p, ":");
    expect_close(p);
    jnode *body = parse_statements(p);
    p->token = p->token->next;
    return body;
}

/* A body whose output is a value, which `break` and `continue` cannot leave. */
static jnode *parse_enclosed_body(jparser *p, const char *end) {
    const bool in_loop = p->in_loop;
    p->in_loop = false;
    jnode *body = parse_body(p);
    p->in_loop = in_loop;
    jparser_expect(p, end);
    return body;
}

static jnode *parse_if(jparser *p) {
    jnode *first = NULL, **link = &first;
    do {
        jnode *node = *link = jparser_node(p, JNODE_IF);
        node->condition = jparser_tuple(p, true);
        node->body = parse_body(p);
        link = &node->otherwise;
    } while (jparser_accept(p, "elif"));
    if (jparser_accept(p, "else"))
        *link = parse_body(p);
    jparser_expect(p, "endif");
    return first;
}

static jnode *parse_targets(jparser *p);

static jnode *parse_target(jparser *p) {
    if (jparser_accept(p, "(")) {
        jnode *inner = parse_targets(p);
        jparser_expect(p, ")");
        return inner;
    }
    jnode *node = jparser_node(p, JNODE_NAME);
    node->name = jparser_name(p);
    if (!jparser_accept(p, "."))
        return node;
    jnode *field = jparser_node(p, JNODE_ATTRIBUTE);
    field->a = node;
    field->name = jparser_name(p);
    return field;
}

static jnode *parse_targets(jparser *p) {
    jinja_enter(p->j);
    jnode *node = parse_target(p);
    if (jparser_sees(p, ",")) {
        jnode *tuple = jparser_node(p, JNODE_TUPLE);
        jnode **tail = jnode_link(&tuple->items, node);
        while (jparser_accept(p, ",") && !jparser_sees(p, "in") && !jparser_sees(p, ")"))
            tail = jnode_link(tail, parse_target(p));
        node = tuple;
    }
    jinja_leave(p->j);
    return node;
}

static jnode *parse_for(jparser *p) {
    jnode *node = jparser_node(p, JNODE_FOR);
    node->a = parse_targets(p);
    jparser_expect(p, "in");
    node->b = jparser_tuple(p, false);
    if (jparser_accept(p, "if"))
        node->condition = jparser_expression(p);
    node->flags = jparser_accept(p, "recursive") ? JLOOP_RECURSIVE : 0;
    const bool in_loop = p->in_loop;
    p->in_loop = true;
    node->body = parse_body(p);
    p->in_loop = in_loop;
    if (jparser_accept(p, "else"))
        node->otherwise = parse_body(p);
    jparser_expect(p, "endfor");
    return node;
}

/* An expression for a body's output, through the filters that follow in the opening tag. */
static jnode *parse_filtered_capture(jparser *p, bool filter_first, const char *end) {
    jnode *capture = jparser_node(p, JNODE_CAPTURE);
    jnode *node = filter_first ? jparser_filter(p, capture) : capture;
    while (jparser_accept(p, "|"))
        node = jparser_filter(p, node);
    capture->body = parse_enclosed_body(p, end);
    return node;
}

static jnode *parse_set(jparser *p) {
    jnode *node = jparser_node(p, JNODE_SET);
    node->a = parse_targets(p);
    node->b = jparser_accept(p, "=") ? jparser_tuple(p, true) : parse_filtered_capture(p, false, "endset");
    return node;
}

static jnode *parse_filter_block(jparser *p) {
    jnode *node = jparser_node(p, JNODE_PRINT);
    node->a = parse_filtered_capture(p, true, "endfilter");
    return node;
}

/* After the opening parenthesis. */
static jnode *parse_parameters(jparser *p) {
    jnode *items = NULL, **tail = &items;
    while (!jparser_accept(p, ")")) {
        jnode *parameter = jparser_node(p, JNODE_KEYWORD);
        parameter->name = jparser_name(p);
        if (jparser_accept(p, "="))
            parameter->a = jparser_expression(p);
        tail = jnode_link(tail, parameter);
        if (!jparser_sees(p, ")"))
            jparser_expect(p, ",");
    }
    return items;
}

static void parse_macro_body(jparser *p, jnode *macro, const char *end) {
    const unsigned outer_flags = p->macro_flags;
    p->macro_flags = 0;
    macro->body = parse_enclosed_body(p, end);
    macro->flags = p->macro_flags;
    p->macro_flags |= outer_flags;
}

static jnode *parse_macro(jparser *p) {
    jnode *node = jparser_node(p, JNODE_SET);
    node->a = jparser_node(p, JNODE_NAME);
    node->b = jparser_node(p, JNODE_MACRO);
    node->a->name = node->b->name = jparser_name(p);
    jparser_expect(p, "(");
    node->b->items = parse_parameters(p);
    parse_macro_body(p, node->b, "endmacro");
    return node;
}

/* A call block is a call whose argument `caller` is the body, as a macro. */
static jnode *parse_call_block(jparser *p) {
    jnode *node = jparser_node(p, JNODE_PRINT), *argument = jparser_node(p, JNODE_KEYWORD);
    argument->a = jparser_node(p, JNODE_MACRO);
    argument->name = argument->a->name = jtext_borrow(p->j, str_of("caller"), false);
    if (jparser_accept(p, "("))
        argument->a->items = parse_parameters(p);
    node->a = jparser_expression(p);
    if (node->a->kind != JNODE_CALL)
        jparser_reject(p, "a call");
    argument->next = node->a->items;
    node->a->items = argument;
    parse_macro_body(p, argument->a, "endcall");
    return node;
}

static jnode *parse_with(jparser *p) {
    jnode *node = jparser_node(p, JNODE_WITH);
    for (jnode **tail = &node->items; p->token->kind != JTOKEN_CLOSE;) {
        if (node->items)
            jparser_expect(p, ",");
        jnode *binding = jparser_node(p, JNODE_SET);
        binding->a = parse_targets(p);
        jparser_expect(p, "=");
        binding->b = jparser_expression(p);
        tail = jnode_link(tail, binding);
    }
    node->body = parse_body(p);
    jparser_expect(p, "endwith");
    return node;
}

/* Hugging Face's mark around an assistant's text, which matters only in training. */
static jnode *parse_generation(jparser *p) {
    jnode *node = jparser_node(p, JNODE_WITH);
    node->body = parse_enclosed_body(p, "endgeneration");
    return node;
}

static jnode *parse_evaluation(jparser *p, jnode_kind kind) {
    jnode *node = jparser_node(p, kind);
    node->a = jparser_tuple(p, true);
    return node;
}

static jnode *parse_block(jparser *p) {
    static const struct {
        const char *word;
        jnode *(*parse)(jparser *p);
    } blocks[] = {
        {"if", parse_if},           {"for", parse_for},
        {"set", parse_set},         {"macro", parse_macro},
        {"with", parse_with},       {"filter", parse_filter_block},
        {"call", parse_call_block}, {"generation", parse_generation},
    };
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if (jparser_accept(p, blocks[i].word))
            return blocks[i].parse(p);
    if (jparser_accept(p, "do"))
        return parse_evaluation(p, JNODE_DO);
    if (jparser_accept(p, "print"))
        return parse_evaluation(p, JNODE_PRINT);
    jnode *node = jparser_node(p, jparser_sees(p, "break") ? JNODE_BREAK : JNODE_CONTINUE);
    if (!p->in_loop || !(jparser_accept(p, "break") || jparser_accept(p, "continue")))
        jparser_reject(p, "a statement that is supported here");
    return node;
}

static bool ends_body(const jtoken *token) {
    const str word = token->next->spelling;
    return token->kind == JTOKEN_END ||
           (token->kind == JTOKEN_BLOCK_OPEN && (str_is(word, "else") || str_is(word, "elif") ||
                                                 str_is((str){word.ptr, MIN(word.len, 3)}, "end")));
}

static jnode *parse_statements(jparser *p) {
    jnode *first = NULL, **tail = &first;
    jinja_enter(p->j);
    while (!ends_body(p->token)) {
        const jtoken *open = p->token;
        jnode *node;
        if (open->kind == JTOKEN_DATA) {
            node = jparser_node(p, JNODE_PRINT);
            node->a = jparser_node(p, JNODE_CONSTANT);
            node->a->value = JSTRING(jtext_borrow(p->j, open->spelling, false));
            p->token = open->next;
        } else {
            p->token = open->next;
            node = open->kind == JTOKEN_BLOCK_OPEN ? parse_block(p) : parse_evaluation(p, JNODE_PRINT);
            expect_close(p);
        }
        tail = jnode_link(tail, node);
    }
    jinja_leave(p->j);
    return first;
}

const jnode *jinja_parse(jinja *j, str source) {
    jparser p = {.j = j, .token = jlexer_read(j, source)};
    const jnode *body = parse_statements(&p);
    if (p.token->kind != JTOKEN_END) {
        p.token = p.token->next;
        jparser_reject(&p, "a statement");
    }
    j->line = 0;
    return body;
}

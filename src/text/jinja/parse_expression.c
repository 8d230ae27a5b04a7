#include "text/jinja/parser.h"

#include "base/util.h"
#include "text/jinja/builtins.h"

jnode *jparser_node(jparser *p, jnode_kind kind) {
    jnode *node = JINJA_NEW(p->j, jnode);
    node->kind = kind;
    node->line = p->j->line = p->token->line;
    return node;
}

void jparser_reject(jparser *p, const char *wanted) {
    p->j->line = p->token->line;
    if (p->token->kind == JTOKEN_END || p->token->kind == JTOKEN_CLOSE)
        JINJA_FAIL(p->j, "expected %s before the end of the %s", wanted,
                   p->token->kind == JTOKEN_END ? "template" : "tag");
    JINJA_FAIL(p->j, "expected %s, not '%.*s'", wanted, STR_ARG(p->token->spelling));
}

static bool is_word(const jtoken *token, const char *word) {
    return (token->kind == JTOKEN_NAME || token->kind == JTOKEN_SYMBOL) && str_is(token->spelling, word);
}

bool jparser_sees(const jparser *p, const char *word) {
    return is_word(p->token, word);
}

bool jparser_accept(jparser *p, const char *word) {
    const bool seen = jparser_sees(p, word);
    if (seen)
        p->token = p->token->next;
    return seen;
}

void jparser_expect(jparser *p, const char *word) {
    if (!jparser_accept(p, word))
        jparser_reject(p, word);
}

const jtext *jparser_name(jparser *p) {
    if (p->token->kind != JTOKEN_NAME)
        jparser_reject(p, "a name");
    const jtext *name = jtext_borrow(p->j, p->token->spelling, false);
    p->token = p->token->next;
    return name;
}

static jnode *constant(jparser *p, jvalue value) {
    jnode *node = jparser_node(p, JNODE_CONSTANT);
    node->value = value;
    return node;
}

static jnode *wrap(jparser *p, jnode_kind kind, jnode *a) {
    jnode *node = jparser_node(p, kind);
    node->a = a;
    return node;
}

static jnode *parse_literal(jparser *p) {
    jnode *node = constant(p, p->token->value);
    p->token = p->token->next;
    for (; node->value.type == J_STRING && p->token->value.type == J_STRING; p->token = p->token->next)
        node->value.text = jtext_concat(p->j, node->value.text, p->token->value.text);
    if (node->value.type == J_STRING)
        node->value.text = jtext_borrow(p->j, jtext_view(node->value.text), false);
    return node;
}

static jnode *parse_name(jparser *p) {
    if (jparser_accept(p, "true") || jparser_accept(p, "True"))
        return constant(p, JBOOL(true));
    if (jparser_accept(p, "false") || jparser_accept(p, "False"))
        return constant(p, JBOOL(false));
    if (jparser_accept(p, "none") || jparser_accept(p, "None"))
        return constant(p, JNONE);
    p->macro_flags |= jparser_sees(p, "varargs") ? JMACRO_VARARGS : 0;
    p->macro_flags |= jparser_sees(p, "kwargs") ? JMACRO_KWARGS : 0;
    jnode *node = jparser_node(p, JNODE_NAME);
    node->name = jparser_name(p);
    return node;
}

/* Whether another item comes before `close`, taking the comma or the bracket. */
static bool more_items(jparser *p, const jnode *items, const char *close) {
    if (items && !jparser_accept(p, ",")) {
        jparser_expect(p, close);
        return false;
    }
    return !jparser_accept(p, close);
}

static jnode *parse_collection(jparser *p, jnode_kind kind, const char *close) {
    jnode *node = jparser_node(p, kind);
    for (jnode **tail = &node->items; more_items(p, node->items, close);) {
        tail = jnode_link(tail, jparser_expression(p));
        if (kind == JNODE_DICT) {
            jparser_expect(p, ":");
            tail = jnode_link(tail, jparser_expression(p));
        }
    }
    return node;
}

static jnode *parse_primary(jparser *p) {
    if (p->token->kind == JTOKEN_LITERAL)
        return parse_literal(p);
    if (p->token->kind == JTOKEN_NAME)
        return parse_name(p);
    if (jparser_accept(p, "["))
        return parse_collection(p, JNODE_LIST, "]");
    if (jparser_accept(p, "{"))
        return parse_collection(p, JNODE_DICT, "}");
    if (!jparser_accept(p, "("))
        jparser_reject(p, "an expression");
    jnode *node = jparser_sees(p, ")") ? jparser_node(p, JNODE_TUPLE) : jparser_tuple(p, true);
    jparser_expect(p, ")");
    return node;
}

/* After the opening parenthesis. */
static jnode *parse_arguments(jparser *p) {
    jnode *items = NULL;
    for (jnode **tail = &items; more_items(p, items, ")");) {
        jnode *named = NULL;
        if (jparser_accept(p, "*") || jparser_accept(p, "**")) {
            named = jparser_node(p, JNODE_SPREAD);
        } else if (p->token->kind == JTOKEN_NAME && is_word(p->token->next, "=")) {
            named = jparser_node(p, JNODE_KEYWORD);
            named->name = jparser_name(p);
            jparser_expect(p, "=");
        }
        jnode *value = jparser_expression(p);
        if (named)
            named->a = value;
        tail = jnode_link(tail, named ? named : value);
    }
    return items;
}

static jnode *parse_bound(jparser *p) {
    return jparser_sees(p, ":") || jparser_sees(p, "]") ? constant(p, JNONE) : jparser_expression(p);
}

static jnode *parse_subscript(jparser *p, jnode *object) {
    jnode *node = wrap(p, JNODE_ITEM, object);
    node->b = parse_bound(p);
    if (jparser_accept(p, ":")) {
        node->kind = JNODE_SLICE;
        jnode **tail = jnode_link(jnode_link(&node->items, node->b), parse_bound(p));
        *tail = jparser_accept(p, ":") ? parse_bound(p) : constant(p, JNONE);
    }
    jparser_expect(p, "]");
    return node;
}

static jnode *parse_postfix(jparser *p, jnode *node) {
    for (;;) {
        if (jparser_accept(p, "[")) {
            node = parse_subscript(p, node);
        } else if (jparser_accept(p, "(")) {
            node = wrap(p, JNODE_CALL, node);
            node->items = parse_arguments(p);
        } else if (!jparser_accept(p, ".")) {
            return node;
        } else if (p->token->value.type == J_INT) {
            node = wrap(p, JNODE_ITEM, node);
            node->b = parse_literal(p);
        } else {
            node = wrap(p, JNODE_ATTRIBUTE, node);
            node->name = jparser_name(p);
        }
    }
}

jnode *jparser_filter(jparser *p, jnode *input) {
    jnode *node = wrap(p, JNODE_FILTER, input);
    node->name = jparser_name(p);
    node->builtin = jbuiltin_filter(jtext_view(node->name));
    if (jparser_accept(p, "("))
        node->items = parse_arguments(p);
    return node;
}

/* A test may take one argument without parentheses: `n is divisibleby 3`. */
static bool sees_bare_argument(const jparser *p) {
    if (p->token->kind == JTOKEN_NAME)
        return !jparser_sees(p, "else") && !jparser_sees(p, "or") && !jparser_sees(p, "and") &&
               !jparser_sees(p, "if");
    return p->token->kind == JTOKEN_LITERAL || jparser_sees(p, "[") || jparser_sees(p, "{");
}

static jnode *parse_test(jparser *p, jnode *input) {
    const bool negated = jparser_accept(p, "not");
    jnode *node = wrap(p, JNODE_FILTER, input);
    node->name = jparser_name(p);
    node->builtin = jbuiltin_test(jtext_view(node->name));
    if (jparser_accept(p, "("))
        node->items = parse_arguments(p);
    else if (sees_bare_argument(p))
        node->items = parse_postfix(p, parse_primary(p));
    return negated ? wrap(p, JNODE_NOT, node) : node;
}

static jnode *parse_signed(jparser *p) {
    const bool plus = jparser_accept(p, "+");
    if (!plus && !jparser_accept(p, "-"))
        return parse_postfix(p, parse_primary(p));
    jinja_enter(p->j);
    jnode *node = wrap(p, JNODE_NEGATE, parse_signed(p));
    jinja_leave(p->j);
    return plus ? wrap(p, JNODE_NEGATE, node) : node;
}

static jnode *parse_filtered(jparser *p) {
    jnode *node = parse_signed(p);
    for (;;) {
        if (jparser_accept(p, "|"))
            node = jparser_filter(p, node);
        else if (jparser_accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

enum { LEVEL_OR, LEVEL_AND, LEVEL_NOT, LEVEL_COMPARE, LEVEL_SUM, LEVEL_CONCAT, LEVEL_PRODUCT, LEVEL_POWER };

typedef struct infix {
    const char *word;
    int level;
    jnode_kind kind;
    joperator op;
} infix;

static const infix *peek_infix(const jparser *p) {
    static const infix table[] = {
        {"or", LEVEL_OR, JNODE_OR, 0},
        {"and", LEVEL_AND, JNODE_AND, 0},
        {"==", LEVEL_COMPARE, JNODE_COMPARE, JOP_EQUAL},
        {"!=", LEVEL_COMPARE, JNODE_COMPARE, JOP_NOT_EQUAL},
        {"<", LEVEL_COMPARE, JNODE_COMPARE, JOP_LESS},
        {"<=", LEVEL_COMPARE, JNODE_COMPARE, JOP_LESS_EQUAL},
        {">", LEVEL_COMPARE, JNODE_COMPARE, JOP_GREATER},
        {">=", LEVEL_COMPARE, JNODE_COMPARE, JOP_GREATER_EQUAL},
        {"in", LEVEL_COMPARE, JNODE_COMPARE, JOP_IN},
        {"not", LEVEL_COMPARE, JNODE_COMPARE, JOP_NOT_IN},
        {"+", LEVEL_SUM, JNODE_BINARY, JOP_ADD},
        {"-", LEVEL_SUM, JNODE_BINARY, JOP_SUBTRACT},
        {"~", LEVEL_CONCAT, JNODE_BINARY, JOP_CONCAT},
        {"*", LEVEL_PRODUCT, JNODE_BINARY, JOP_MULTIPLY},
        {"/", LEVEL_PRODUCT, JNODE_BINARY, JOP_DIVIDE},
        {"//", LEVEL_PRODUCT, JNODE_BINARY, JOP_FLOOR_DIVIDE},
        {"%", LEVEL_PRODUCT, JNODE_BINARY, JOP_MODULO},
        {"**", LEVEL_POWER, JNODE_BINARY, JOP_POWER},
    };
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (jparser_sees(p, table[i].word))
            return &table[i];
    return NULL;
}

/* Reads operators that bind at least as tightly as `level`. All of them group to the left. */
static jnode *parse_operators(jparser *p, int level) {
    jinja_enter(p->j);
    const bool negated = level <= LEVEL_NOT && jparser_accept(p, "not");
    jnode *left = negated ? wrap(p, JNODE_NOT, parse_operators(p, LEVEL_NOT)) : parse_filtered(p);
    jnode **chain = NULL;
    for (const infix *next; (next = peek_infix(p)) && next->level >= level;) {
        jnode *node = wrap(p, next->kind, left);
        node->op = next->op;
        jparser_expect(p, next->word);
        if (next->op == JOP_NOT_IN)
            jparser_expect(p, "in");
        node->b = parse_operators(p, next->level + 1);
        if (next->kind != JNODE_COMPARE) {
            left = node;
            continue;
        }
        if (!chain) {
            left = wrap(p, JNODE_COMPARE, left);
            chain = &left->items;
        }
        chain = jnode_link(chain, node);
    }
    jinja_leave(p->j);
    return left;
}

jnode *jparser_expression(jparser *p) {
    jinja_enter(p->j);
    jnode *node = parse_operators(p, LEVEL_OR);
    while (jparser_accept(p, "if")) {
        node = wrap(p, JNODE_CHOICE, node);
        node->condition = parse_operators(p, LEVEL_OR);
        node->b = jparser_accept(p, "else") ? jparser_expression(p) : constant(p, JUNDEFINED);
    }
    jinja_leave(p->j);
    return node;
}

jnode *jparser_tuple(jparser *p, bool choices) {
    jnode *first = choices ? jparser_expression(p) : parse_operators(p, LEVEL_OR);
    if (!jparser_sees(p, ","))
        return first;
    jnode *tuple = jparser_node(p, JNODE_TUPLE);
    jnode **tail = jnode_link(&tuple->items, first);
    while (jparser_accept(p, ",") && p->token->kind != JTOKEN_CLOSE && !jparser_sees(p, ")"))
        tail = jnode_link(tail, choices ? jparser_expression(p) : parse_operators(p, LEVEL_OR));
    return tuple;
}

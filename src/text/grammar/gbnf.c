/* Reads GBNF, the grammar notation of llama.cpp. A rule ends where the next one begins. */
#include "base/memory.h"
#include "base/utf8.h"
#include "text/grammar/graph.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>

enum { MAX_NESTING = 200, MAX_REPEAT = 1000000000 };
#define UNDEFINED UINT32_MAX

typedef struct parser {
    const wyrm_vocab *vocab;
    const char *source, *at, *end; /* terminated */
    graph *graph;
    json_t *rules; /* name -> node */
    strbuf text;   /* of the literal or token name being read */
    code_range *ranges;
    wyrm_token *marks;
    size_t ranges_capacity, marks_capacity;
    wyrm_error *err;
} parser;

static wyrm_status expected(const parser *p, const char *what) {
    int line = 1;
    for (const char *at = p->source; at < p->at; at++)
        line += *at == '\n';
    const size_t len = utf8_valid_prefix(p->at, strnlen(p->at, 20));
    if (p->at == p->end)
        return FAIL(p->err, WYRM_ERR_ARGUMENT, "the grammar ends on line %d where it needs %s", line, what);
    return FAIL(p->err, WYRM_ERR_ARGUMENT, "line %d of the grammar has '%.*s' where it needs %s", line,
                (int)(strcspn(p->at, "\r\n") < len ? strcspn(p->at, "\r\n") : len), p->at, what);
}

static const char *past_space(const char *at) {
    while (*(at += strspn(at, " \t\r\n")) == '#')
        at += strcspn(at, "\r\n");
    return at;
}

static bool take(parser *p, char c) {
    p->at = past_space(p->at);
    const bool found = *p->at == c;
    p->at += found;
    return found;
}

static str name_at(const char *at) {
    size_t len = 0;
    while ((uint8_t)at[len] < 0x80 && (isalnum((uint8_t)at[len]) || at[len] == '-' || at[len] == '_'))
        len++;
    return (str){at, len};
}

static bool begins_rule(const char *at) {
    const str name = name_at(at);
    return name.len && strncmp(past_space(at + name.len), "::=", 3) == 0;
}

static wyrm_status check_graph(const parser *p) {
    if (p->graph->status == WYRM_ERR_ARGUMENT)
        return FAIL(p->err, WYRM_ERR_ARGUMENT, "the grammar has more than %d parts; make it smaller",
                    GRAPH_MAX_NODES);
    return p->graph->status != WYRM_OK || p->text.failed ? FAIL_MEMORY(p->err) : WYRM_OK;
}

static wyrm_status rule_named(parser *p, str name, uint32_t *node) {
    const json_t *known = json_object_getn(p->rules, name.ptr, name.len);
    *node = known ? (uint32_t)json_integer_value(known)
                  : graph_add(p->graph, (graph_node){.kind = NODE_RULE, .first = UNDEFINED});
    if (!known && json_object_setn_new(p->rules, name.ptr, name.len, json_integer(*node)) != 0)
        return FAIL_MEMORY(p->err);
    return check_graph(p);
}

static wyrm_status read_escape(parser *p, uint32_t *code) {
    const char c = p->at[1];
    const size_t digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    char hex[9] = "";
    for (size_t i = 0; i < digits && isxdigit((uint8_t)p->at[2 + i]); i++)
        hex[i] = p->at[2 + i];
    if (digits)
        *code = (uint32_t)strtoul(hex, NULL, 16);
    else
        *code = c == 'n' ? '\n' : c == 'r' ? '\r' : c == 't' ? '\t' : (uint8_t)c;
    if (digits ? strlen(hex) < digits || *code > UTF8_MAX_CODE : *code == (uint8_t)c && !ispunct((uint8_t)c))
        return expected(p, "an escape such as \\n, \\\", \\x41 or \\u20AC");
    p->at += 2 + digits;
    return WYRM_OK;
}

static wyrm_status read_character(parser *p, const char *closer, uint32_t *code) {
    if (p->at == p->end)
        return expected(p, closer);
    if (*p->at == '\\')
        return read_escape(p, code);
    const int size = utf8_decode(p->at, (size_t)(p->end - p->at), code);
    if (size <= 0)
        return expected(p, "UTF-8");
    p->at += size;
    return WYRM_OK;
}

static void append_bytes(graph *g, node_list *list, const char *bytes, size_t len) {
    for (size_t i = 0; i < len; i++) {
        const uint8_t byte = (uint8_t)bytes[i];
        graph_append(g, list, graph_add(g, (graph_node){.kind = NODE_BYTES, .min = byte, .max = byte}));
    }
}

/* Where the literal spells a control token, that token will do as well as its text. */
static wyrm_status build_literal(parser *p, str text, uint32_t *node) {
    if (!ARRAY_RESERVE(p->marks, p->marks_capacity, text.len))
        return FAIL_MEMORY(p->err);
    TRY(special_mark(p->vocab, text, NULL, 0, p->marks, p->err));
    graph *g = p->graph;
    node_list whole = {.kind = NODE_SEQUENCE};
    for (size_t at = 0; at < text.len;) {
        const wyrm_token token = p->marks[at];
        if (!wyrm_token_is_control(p->vocab, token)) {
            append_bytes(g, &whole, &text.ptr[at++], 1);
            continue;
        }
        const size_t len = vocab_text(p->vocab, token).len;
        node_list spelled = {.kind = NODE_SEQUENCE}, either = {.kind = NODE_CHOICE};
        append_bytes(g, &spelled, text.ptr + at, len);
        graph_append(g, &either, graph_close(&spelled));
        graph_append(g, &either, graph_add(g, (graph_node){.kind = NODE_TOKEN, .min = (uint32_t)token}));
        graph_append(g, &whole, graph_close(&either));
        at += len;
    }
    *node = graph_close(&whole);
    return WYRM_OK;
}

static wyrm_status read_literal(parser *p, uint32_t *node) {
    strbuf_truncate(&p->text, 0);
    while (*p->at != '"') {
        uint32_t code;
        char bytes[UTF8_MAX_BYTES];
        TRY(read_character(p, "a closing '\"'", &code));
        strbuf_append(&p->text, bytes, utf8_encode(code, bytes));
    }
    p->at++;
    return build_literal(p, strbuf_view(&p->text), node);
}

static wyrm_status read_class(parser *p, uint32_t *node) {
    const bool negated = *p->at == '^';
    size_t count = 0;
    for (p->at += negated; *p->at != ']'; count++) {
        if (!ARRAY_RESERVE(p->ranges, p->ranges_capacity, count + 1))
            return FAIL_MEMORY(p->err);
        const char *start = p->at;
        code_range *range = &p->ranges[count];
        TRY(read_character(p, "a closing ']'", &range->low));
        range->high = range->low;
        if (p->at[0] == '-' && p->at[1] != ']') {
            p->at++;
            TRY(read_character(p, "a closing ']'", &range->high));
        }
        if (range->high < range->low) {
            p->at = start;
            return expected(p, "a range from low to high");
        }
    }
    p->at++;
    *node = graph_characters(p->graph, p->ranges, count, negated);
    return WYRM_OK;
}

/* <[id]>, or a spelling that includes the angle brackets. */
static wyrm_status read_token(parser *p, node_kind kind, uint32_t *node) {
    const size_t len = strcspn(p->at, ">") + 1;
    if (p->at[0] != '<' || p->at[len - 1] != '>')
        return expected(p, "a token such as <|name|> or <[123]>");
    long token = string_index_find(&p->vocab->tokens, (str){p->at, len});
    if (len > 4 && p->at[1] == '[' && strspn(p->at + 2, "0123456789") == len - 4 && p->at[len - 2] == ']')
        token = strtol(p->at + 2, NULL, 10);
    if (token < 0 || token >= p->vocab->size)
        return expected(p, "one of this model's tokens");
    p->at += len;
    *node = graph_add(p->graph, (graph_node){.kind = kind, .min = (uint32_t)token});
    return WYRM_OK;
}

/* Leaves `*count` alone if there is no number. */
static void read_count(parser *p, uint32_t *count) {
    p->at = past_space(p->at);
    if (!isdigit((uint8_t)*p->at))
        return;
    const unsigned long long value = strtoull(p->at, NULL, 10);
    p->at += strspn(p->at, "0123456789");
    *count = value < MAX_REPEAT ? (uint32_t)value : MAX_REPEAT;
}

/* From after the opening brace. */
static wyrm_status read_counts(parser *p, graph_node *node) {
    read_count(p, &node->min);
    if (take(p, ','))
        read_count(p, &node->max);
    else
        node->max = node->min;
    if (node->min > node->max || !take(p, '}'))
        return expected(p, "the end of a count such as {3}, {2,} or {2,5}");
    return WYRM_OK;
}

static wyrm_status read_choice(parser *p, int nesting, uint32_t *node);
static wyrm_status read_atom(parser *p, int nesting, uint32_t *node);

/* &{1,3}(a b? c*) % separator, from after the ampersand. */
static wyrm_status read_any_order(parser *p, int nesting, uint32_t *node) {
    graph_node whole = {
        .kind = NODE_ANY_ORDER, .first = THE_EMPTY, .second = THE_EMPTY, .max = REPEAT_FOREVER};
    if (take(p, '{'))
        TRY(read_counts(p, &whole));
    if (!take(p, '('))
        return expected(p, "'('");
    uint32_t n_required = 0;
    while (!take(p, ')')) {
        graph_node member = {.kind = NODE_MEMBER, .second = whole.first, .max = 1};
        TRY(read_atom(p, nesting, &member.first));
        if (take(p, '*'))
            member.max = REPEAT_FOREVER;
        else
            member.min = !take(p, '?');
        n_required += member.min;
        whole.first = graph_add(p->graph, member);
    }
    if (take(p, '%'))
        TRY(read_atom(p, nesting, &whole.second));
    *node = n_required <= whole.max ? graph_add(p->graph, whole) : THE_NOTHING;
    return WYRM_OK;
}

static wyrm_status read_atom(parser *p, int nesting, uint32_t *node) {
    if (take(p, '"'))
        return read_literal(p, node);
    if (take(p, '['))
        return read_class(p, node);
    if (take(p, '!'))
        return read_token(p, NODE_OTHER_TOKEN, node);
    if (*p->at == '<')
        return read_token(p, NODE_TOKEN, node);
    if (take(p, '.')) {
        *node = graph_characters(p->graph, NULL, 0, true);
        return WYRM_OK;
    }
    if (take(p, '^')) {
        *node = graph_add(p->graph, (graph_node){.kind = NODE_RELEASE});
        return WYRM_OK;
    }
    if (nesting == MAX_NESTING && (*p->at == '(' || *p->at == '&'))
        return expected(p, "fewer nested parentheses");
    if (take(p, '&'))
        return read_any_order(p, nesting + 1, node);
    if (take(p, '(')) {
        TRY(read_choice(p, nesting + 1, node));
        return take(p, ')') ? WYRM_OK : expected(p, "')'");
    }
    const str name = name_at(p->at);
    if (name.len == 0)
        return expected(p, "a \"literal\", a [class], a <token> or a rule's name");
    p->at += name.len;
    return rule_named(p, name, node);
}

static wyrm_status read_repeats(parser *p, uint32_t *node) {
    for (;;) {
        graph_node repeat = {.kind = NODE_REPEAT, .first = *node, .max = REPEAT_FOREVER};
        if (take(p, '+')) {
            repeat.min = 1;
        } else if (take(p, '?')) {
            repeat.max = 1;
        } else if (take(p, '{')) {
            TRY(read_counts(p, &repeat));
        } else if (!take(p, '*')) {
            return WYRM_OK;
        }
        *node = repeat.max ? graph_add(p->graph, repeat) : THE_EMPTY;
    }
}

static wyrm_status read_choice(parser *p, int nesting, uint32_t *node) {
    node_list choice = {.kind = NODE_CHOICE};
    do {
        node_list sequence = {.kind = NODE_SEQUENCE};
        while ((p->at = past_space(p->at)) < p->end && *p->at != '|' && *p->at != ')' &&
               !begins_rule(p->at)) {
            uint32_t item;
            TRY(read_atom(p, nesting, &item));
            TRY(read_repeats(p, &item));
            graph_append(p->graph, &sequence, item);
        }
        graph_append(p->graph, &choice, graph_close(&sequence));
    } while (take(p, '|'));
    *node = graph_close(&choice);
    return check_graph(p);
}

static wyrm_status read_rules(parser *p) {
    while ((p->at = past_space(p->at)) < p->end) {
        if (!begins_rule(p->at))
            return expected(p, "a rule, as in 'name ::= ...'");
        const str name = name_at(p->at);
        p->at = past_space(p->at + name.len) + strlen("::=");
        uint32_t rule, body;
        TRY(rule_named(p, name, &rule));
        TRY(read_choice(p, 0, &body));
        p->graph->nodes[rule].first = body;
    }
    return WYRM_OK;
}

static wyrm_status check_rules(parser *p, uint32_t *root) {
    TRY(rule_named(p, str_of("root"), root));
    const char *name;
    json_t *node;
    json_object_foreach(p->rules, name, node) {
        if (p->graph->nodes[json_integer_value(node)].first == UNDEFINED)
            return FAIL(p->err, WYRM_ERR_ARGUMENT, "the grammar has no rule '%.80s'; define it with '::='",
                        name);
    }
    uint32_t looping;
    if (!graph_analyse(p->graph, &looping))
        return FAIL_MEMORY(p->err);
    json_object_foreach(p->rules, name, node) {
        if (json_integer_value(node) == looping)
            return FAIL(p->err, WYRM_ERR_ARGUMENT,
                        "the grammar's rule '%.80s' is left-recursive; write the repetition with * or +",
                        name);
    }
    if (!p->graph->nodes[*root].productive)
        return FAIL(
            p->err, WYRM_ERR_ARGUMENT,
            "no text can satisfy the grammar or schema; look for contradictions or endless recursion");
    return WYRM_OK;
}

wyrm_status gbnf_parse(const wyrm_vocab *vocab, str source, graph *g, uint32_t *root, wyrm_error *err) {
    parser p = {vocab, source.ptr, source.ptr, source.ptr + source.len, g, json_object(), .err = err};
    if (strncmp(p.at, "\xEF\xBB\xBF", 3) == 0) /* an editor's byte-order mark */
        p.at += 3;
    wyrm_status status = p.rules ? read_rules(&p) : FAIL_MEMORY(err);
    if (status == WYRM_OK)
        status = check_rules(&p, root);
    json_decref(p.rules);
    strbuf_free(&p.text);
    free(p.ranges);
    free(p.marks);
    return status;
}

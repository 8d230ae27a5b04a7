#include "text/grammar/graph.h"
#include "text/grammar/matcher.h"
#include "text/grammar/schema.h"

#include <stdlib.h>

static wyrm_status store_triggers(wyrm_grammar *g, const char *const *triggers, size_t count,
                                  wyrm_error *err) {
    for (size_t i = 0; i < count; i++) {
        const size_t len = strlen(triggers[i]);
        if (len == 0 || g->triggers.len + len >= GRAMMAR_MAX_TRIGGER_BYTES)
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "a grammar trigger is empty, or together they pass %d bytes; use a few short ones",
                        GRAMMAR_MAX_TRIGGER_BYTES);
        strbuf_append(&g->triggers, triggers[i], len + 1);
    }
    return g->triggers.failed ? FAIL_MEMORY(err) : WYRM_OK;
}

static void classify_bytes(wyrm_grammar *g) {
    bool begins_class[257] = {false};
    for (size_t i = 0; i < g->graph.count; i++) {
        const graph_node *node = &g->graph.nodes[i];
        if (node->kind == NODE_BYTES)
            begins_class[node->min] = begins_class[node->max + 1] = true;
    }
    for (size_t i = 0; i < g->triggers.len; i++) {
        const uint8_t byte = (uint8_t)g->triggers.data[i];
        begins_class[byte] = begins_class[byte + 1] = true;
    }
    for (int byte = 1; byte < 256; byte++)
        g->byte_classes[byte] = g->byte_classes[byte - 1] + begins_class[byte];
    g->n_classes = g->byte_classes[255] + 1;
}

static wyrm_status classify_tokens(wyrm_grammar *g, wyrm_error *err) {
    const wyrm_vocab *vocab = g->vocab;
    g->named = calloc((size_t)vocab->size, 1);
    if (!g->named)
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < g->graph.count; i++)
        if (g->graph.nodes[i].kind == NODE_TOKEN || g->graph.nodes[i].kind == NODE_OTHER_TOKEN)
            g->named[g->graph.nodes[i].min] = true;
    for (wyrm_token token = 0; token < vocab->size; token++) {
        if (g->named[token] || vocab_is_special(vocab, token) || (vocab->flags[token] & TOKEN_ENDS))
            TRY(wyrm_tokens_append(&g->specials, &token, 1, err));
        if (g->named[token] && vocab->kinds[token] != TOKEN_USER_DEFINED)
            g->named[token] = false;
    }
    return WYRM_OK;
}

static wyrm_status check_triggers(const wyrm_grammar *g, wyrm_error *err) {
    for (size_t i = 0; i < g->graph.count && !g->triggers.len; i++)
        if (g->graph.nodes[i].kind == NODE_RELEASE)
            return FAIL(err, WYRM_ERR_ARGUMENT, "the grammar has a '^' but no triggers; remove it");
    if (g->triggers.len == 0)
        return WYRM_OK;
    matcher *m;
    TRY(matcher_new(g, &m, err));
    const char *trigger = g->triggers.data, *end = trigger + g->triggers.len;
    while (trigger < end && matcher_begins_with(m, str_of(trigger)))
        trigger += strlen(trigger) + 1;
    matcher_free(m);
    if (trigger < end)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "the grammar cannot begin with its trigger '%.80s'; make 'root' match the trigger too",
                    trigger);
    return WYRM_OK;
}

static wyrm_status compile(wyrm_grammar *g, str source, const char *const *triggers, size_t n_triggers,
                           wyrm_error *err) {
    if (source.len > GRAMMAR_MAX_SOURCE_BYTES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the grammar is longer than 8 MiB; make it smaller");
    TRY(store_triggers(g, triggers, n_triggers, err));
    graph_init(&g->graph);
    TRY(gbnf_parse(g->vocab, source, &g->graph, &g->root, err));
    classify_bytes(g);
    TRY(classify_tokens(g, err));
    TRY(vocab_index(g->vocab, &g->index, err));
    return check_triggers(g, err);
}

wyrm_status wyrm_grammar_new(const wyrm_vocab *vocab, const char *gbnf, const char *const *triggers,
                             size_t n_triggers, wyrm_grammar **grammar, wyrm_error *err) {
    *grammar = NULL;
    wyrm_grammar *g = calloc(1, sizeof *g);
    if (!g)
        return FAIL_MEMORY(err);
    g->vocab = vocab;
    const wyrm_status status = compile(g, str_of(gbnf), triggers, n_triggers, err);
    if (status == WYRM_OK)
        *grammar = g;
    else
        wyrm_grammar_free(g);
    return status;
}

wyrm_status wyrm_grammar_from_schema(const wyrm_vocab *vocab, const char *schema, wyrm_grammar **grammar,
                                     wyrm_error *err) {
    json_t *root;
    char *gbnf;
    *grammar = NULL;
    wyrm_status status = schema_convert(schema, NULL, SCHEMA_CHECKED, &root, &gbnf, err);
    if (status == WYRM_OK)
        status = wyrm_grammar_new(vocab, gbnf, NULL, 0, grammar, err);
    if (*grammar)
        (*grammar)->schema = json_incref(root);
    json_decref(root);
    free(gbnf);
    return status;
}

wyrm_status wyrm_grammar_check(const wyrm_grammar *grammar, const wyrm_token *tokens, size_t count,
                               wyrm_error *err) {
    if (!grammar->schema)
        return WYRM_OK;
    strbuf text = {0};
    for (size_t i = 0, len; i < count; i++) {
        const char *piece = wyrm_token_text(grammar->vocab, tokens[i], &len);
        strbuf_append(&text, piece, len);
    }
    const wyrm_status status =
        text.failed ? FAIL_MEMORY(err) : schema_check_text(grammar->schema, strbuf_view(&text), err);
    strbuf_free(&text);
    return status;
}

void wyrm_grammar_free(wyrm_grammar *grammar) {
    if (!grammar)
        return;
    free(grammar->graph.nodes);
    strbuf_free(&grammar->triggers);
    json_decref(grammar->schema);
    free(grammar->named);
    wyrm_tokens_free(&grammar->specials);
    free(grammar);
}

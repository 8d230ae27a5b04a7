#include "text/grammar/matcher.h"

#include "base/util.h"
#include "text/grammar/plain_run.h"

#include <stdlib.h>

struct matcher {
    automaton automaton;
    state_id state;
    state_id masked; /* the state that `mask` is for: inside a string it is the same for token after token */
    size_t mask_words;
    uint32_t mask[];
};

wyrm_status matcher_new(const wyrm_grammar *grammar, matcher **result, wyrm_error *err) {
    const size_t mask_words = DIV_UP((size_t)grammar->vocab->size, 32);
    matcher *m = calloc(1, sizeof *m + mask_words * sizeof *m->mask);
    if (!m || !automaton_init(&m->automaton, grammar)) {
        matcher_free(m);
        return FAIL_MEMORY(err);
    }
    m->mask_words = mask_words;
    m->state = grammar->triggers.len ? STATE_WAITING : automaton_start(&m->automaton);
    *result = m;
    return WYRM_OK;
}

void matcher_free(matcher *m) {
    if (m)
        automaton_free(&m->automaton);
    free(m);
}

bool matcher_satisfied(const matcher *m) {
    return m->automaton.states[m->state].accepts;
}

static state_id after_text(automaton *a, state_id state, wyrm_token token) {
    const wyrm_grammar *g = a->grammar;
    if (!vocab_is_text(g->vocab, token) || g->named[token])
        return STATE_DEAD;
    return automaton_read_text(a, state, vocab_text(g->vocab, token));
}

static state_id after_active(automaton *a, state_id state, wyrm_token token) {
    return automaton_read_token(a, state, token, after_text(a, state, token));
}

static bool is_trigger(const wyrm_grammar *g, str text) {
    for (size_t at = 0; at < g->triggers.len; at += strlen(g->triggers.data + at) + 1)
        if (str_is(text, g->triggers.data + at))
            return true;
    return false;
}

static state_id after_waiting(automaton *a, state_id state, wyrm_token token) {
    const wyrm_vocab *vocab = a->grammar->vocab;
    const str text = vocab_text(vocab, token);
    if (vocab_is_special(vocab, token) && is_trigger(a->grammar, text))
        return after_active(a, automaton_start(a), token);
    if (wyrm_token_is_control(vocab, token))
        return STATE_WAITING;
    return text.len ? automaton_read_text(a, state, text) : STATE_DEAD;
}

static state_id after(matcher *m, wyrm_token token) {
    automaton *a = &m->automaton;
    /* A token that ends generation either follows a whole match, or is the last part of one. */
    if (a->grammar->vocab->flags[token] & TOKEN_ENDS) {
        const state_id next = matcher_satisfied(m) ? m->state : after_active(a, m->state, token);
        return a->states[next].accepts ? next : STATE_DEAD;
    }
    return automaton_waits(a, m->state) ? after_waiting(a, m->state, token)
                                        : after_active(a, m->state, token);
}

bool matcher_allows(matcher *m, wyrm_token token) {
    const automaton *a = &m->automaton;
    /* No node that is entered is a dead end, so there is no need to follow it. */
    if (!(a->grammar->vocab->flags[token] & TOKEN_ENDS) && automaton_expects_token(a, m->state, token))
        return true;
    return after(m, token) != STATE_DEAD;
}

void matcher_advance(matcher *m, wyrm_token token) {
    bool renewed = automaton_renew(&m->automaton, &m->state);
    m->state = after(m, token);
    renewed |= automaton_renew(&m->automaton, &m->state);
    if (renewed)
        m->masked = STATE_UNKNOWN;
}

static void allow_from_trie(matcher *m, const token_trie *trie) {
    state_id path[STRING_INDEX_MAX_BYTES + 1];
    path[0] = m->state;
    for (size_t i = 0; i < trie->count;) {
        const trie_node node = trie->nodes[i];
        const state_id next = automaton_read_byte(&m->automaton, path[node.depth], node.byte);
        if (next == STATE_DEAD) {
            i = node.after;
            continue;
        }
        if (node.token != WYRM_NO_TOKEN)
            m->mask[node.token / 32] |= 1U << node.token % 32;
        path[node.depth + 1] = next;
        i++;
    }
}

static void mask_texts(matcher *m) {
    const token_index *index = m->automaton.grammar->index;
    const int run = plain_run(&m->automaton, m->state);
    memcpy(m->mask, index->plain + (size_t)MAX(run, 0) * m->mask_words, m->mask_words * sizeof *m->mask);
    allow_from_trie(m, run == PLAIN_RUN_UNKNOWN ? &index->all : &index->not_plain);
}

const uint32_t *matcher_mask(matcher *m) {
    if (m->masked == m->state)
        return m->mask;
    m->masked = m->state;
    if (automaton_expects_token(&m->automaton, m->state, WYRM_NO_TOKEN))
        memset(m->mask, 0xFF, m->mask_words * sizeof *m->mask);
    else
        mask_texts(m);
    const wyrm_tokens *specials = &m->automaton.grammar->specials;
    for (size_t i = 0; i < specials->count; i++) {
        const wyrm_token token = specials->ids[i];
        m->mask[token / 32] &= ~(1U << token % 32);
        m->mask[token / 32] |= (uint32_t)matcher_allows(m, token) << token % 32;
    }
    return m->mask;
}

bool matcher_begins_with(matcher *m, str text) {
    automaton *a = &m->automaton;
    const wyrm_token token = string_index_find(&a->grammar->vocab->tokens, text);
    const bool as_token = token != WYRM_NO_TOKEN && vocab_is_special(a->grammar->vocab, token);
    return (as_token && after_active(a, automaton_start(a), token) != STATE_DEAD) ||
           automaton_read_text(a, automaton_start(a), text) != STATE_DEAD;
}

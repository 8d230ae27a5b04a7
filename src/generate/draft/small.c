#include "generate/draft/small.h"

#include "base/log.h"

#include <stdlib.h>

wyrm_status small_init(small_reader *r, wyrm_engine *engine, int index, wyrm_error *err) {
    const size_t bytes = engine_state_bytes(engine);
    *r = (small_reader){engine, index, calloc((size_t)engine_options(engine)->context, sizeof *r->view),
                        .saved = bytes ? malloc(bytes) : NULL};
    return r->view && (r->saved || !bytes) ? WYRM_OK : FAIL_MEMORY(err);
}

void small_free(small_reader *r) {
    free(r->view);
    free(r->saved);
}

void small_forget(small_reader *r) {
    r->length = r->start = r->end = r->saved_length = 0;
    sequence_clear(r->engine, r->sequence);
}

/* Where in the text it is to start again, or -1. */
static int new_start(const small_reader *r, int length, int tail) {
    const int room = engine_options(r->engine)->context - WYRM_DRAFT_ROWS, unread = length - r->end;
    const int start = MAX(length - MIN(tail, room / 2), 0);
    const bool gains = start < r->start && (start == 0 || length - start >= 2 * (length - r->start));
    return r->end == 0 || unread > tail || r->length + unread > room || gains ? start : -1;
}

int small_unread(const small_reader *r, int length, int tail) {
    const int start = new_start(r, length, tail);
    const int guesses = engine_sequence(r->engine, r->sequence)->length - r->length;
    return start >= 0 ? length - start : MAX(length - r->end - guesses, 1);
}

/* Rows of images, and tokens that only the larger model has, are left out. */
static void view_token(small_reader *r, wyrm_token token) {
    if (token >= 0 && token < wyrm_vocab_size(engine_model(r->engine)->vocab))
        r->view[r->length++] = token;
}

static wyrm_status evaluate(const small_reader *r, const wyrm_token *tokens, int count, wyrm_scores *scores,
                            wyrm_error *err) {
    TRY(wyrm_eval(r->engine, &(wyrm_input){r->sequence, tokens, count, 1}, 1, GUESS_SHORTLIST, err));
    *scores = wyrm_engine_scores(r->engine, 0);
    return WYRM_OK;
}

/* The sequence may hold guesses, of which those that were right can stay. */
static wyrm_status read_view(small_reader *r, wyrm_scores *scores, wyrm_error *err) {
    const sequence *s = engine_sequence(r->engine, r->sequence);
    int kept = common_prefix(s->tokens, r->view, MIN(s->length, r->length - 1));
    if (kept < s->length && r->saved_length > 0 && r->saved_length <= kept)
        TRY(sequence_return_to(r->engine, r->sequence, r->saved_length, r->saved, err));
    r->saved_length = 0;
    TRY(wyrm_sequence_reuse(r->engine, r->sequence, r->view, r->length, &kept, err));
    return evaluate(r, r->view + kept, r->length - kept, scores, err);
}

static bool succeeded(small_reader *r, wyrm_status status, const wyrm_error *why) {
    if (status == WYRM_OK)
        return true;
    if (engine_has_failed(r->engine))
        LOG_WARNING("the draft model failed, so it drafts no more: %s", why->message);
    small_forget(r);
    return false;
}

bool small_guess_first(small_reader *r, const wyrm_token *text, int length, int tail, wyrm_scores *scores) {
    const int first = new_start(r, length, tail);
    if (first >= 0) {
        small_forget(r);
        r->start = r->end = first;
        if (first > 0)
            view_token(r, text[0]); /* attention rests on it, and goes astray without it */
    }
    for (; r->end < length; r->end++)
        view_token(r, text[r->end]);
    wyrm_error why;
    return r->length > 0 && succeeded(r, read_view(r, scores, &why), &why);
}

static wyrm_status read_guess(small_reader *r, wyrm_token token, wyrm_scores *scores, wyrm_error *err) {
    if (r->saved && r->saved_length == 0) {
        TRY(sequence_read_state(r->engine, r->sequence, r->saved, err));
        r->saved_length = r->length;
    }
    return evaluate(r, &token, 1, scores, err);
}

bool small_guess_next(small_reader *r, wyrm_token token, wyrm_scores *scores) {
    wyrm_error why;
    return succeeded(r, read_guess(r, token, scores, &why), &why);
}

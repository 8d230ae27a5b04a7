#include "generate/draft/draft.h"

#include "base/util.h"

wyrm_draft_options wyrm_draft_defaults(void) {
    return (wyrm_draft_options){.most = WYRM_DRAFT_ROWS - 1};
}

wyrm_status draft_init(draft *d, wyrm_engine *engine, int index, wyrm_error *err) {
    *d = (draft){.engine = engine, .sequence = index};
    if (!ngrams_init(&d->text, engine_options(engine)->context + 1))
        return FAIL_MEMORY(err);
    TRY(guesser_init(&d->guessers[0], WYRM_DRAFT_HEAD, engine, index, err));
    return guesser_init(&d->guessers[1], WYRM_DRAFT_MODEL, engine, index, err);
}

void draft_free(draft *d) {
    for (int i = 0; i < N_GUESSERS; i++)
        guesser_free(&d->guessers[i]);
    ngrams_free(&d->text);
}

void draft_begin(draft *d, wyrm_draft_options options, const wyrm_token *prompt, int count, int reply) {
    d->options = options;
    d->options.most = MIN(options.most, WYRM_DRAFT_ROWS - 1);
    d->options.least = MIN(options.least, d->options.most);
    d->counts = (wyrm_draft_counts){0};
    d->offer.chosen = d->first = d->used = 0;
    ngrams_begin(&d->text, prompt, count);
    for (int i = 0; i < N_GUESSERS; i++)
        guesser_begin(&d->guessers[i], reply < 0 ? USUAL_REPLY : MIN(reply, USUAL_REPLY));
}

void draft_append(draft *d, wyrm_token token) {
    ngrams_add(&d->text, token);
    for (int i = 0; i < N_GUESSERS; i++)
        guesser_add(&d->guessers[i], token);
}

static int length_read(const draft *d) {
    return sequence_length(engine_sequence(d->engine, d->sequence));
}

int draft_room(const wyrm_engine *engine, int rows, int outputs) {
    return MIN(engine_options(engine)->outputs - outputs, engine_least_batch(engine) - rows);
}

void draft_propose(draft *d, int more) {
    ngrams *text = &d->text;
    draft_offer *o = &d->offer;
    *o = (draft_offer){.unread = text->length - length_read(d), .least = d->options.least};
    d->guesser = NULL;
    d->remaining = MIN(MIN(more, USUAL_REPLY), engine_options(d->engine)->context - text->length);
    d->most = MIN(d->remaining, d->options.most);
    const int guessed = d->options.skips & WYRM_DRAFT_NGRAMS ? 0 : ngrams_guess(text, d->most, o->chances);
    while (o->most < guessed && !draft_ends_at(d, text->tokens[text->length + o->most]))
        o->most++;
}

wyrm_input draft_input(draft *d) {
    const int drafted = d->offer.chosen;
    d->first = d->text.length;
    d->counts.drafts += drafted > 0;
    d->counts.tokens += (uint64_t)drafted;
    return (wyrm_input){d->sequence, d->text.tokens + length_read(d), d->offer.unread + drafted, 1 + drafted};
}

int draft_next_output(draft *d) {
    const wyrm_token *read = engine_sequence(d->engine, d->sequence)->tokens;
    const int output = d->text.length - d->first;
    if (d->text.length > length_read(d) ||
        common_prefix(read + d->first, d->text.tokens + d->first, output) < output)
        return -1;
    const int accepted = d->text.length - MAX(d->used, d->first);
    d->counts.accepted += (uint64_t)accepted;
    if (d->guesser)
        guesser_earn(d->guesser, (float)accepted);
    d->used = d->text.length;
    return output;
}

wyrm_status draft_settle(draft *d, wyrm_error *err) {
    const bool drafted = d->offer.chosen > 0;
    d->offer.chosen = 0;
    /* After a step that failed, the sequence is short of `first`. */
    if (!drafted || length_read(d) <= MAX(d->used, d->first))
        return WYRM_OK;
    const wyrm_status status = sequence_take_back(d->engine, d->sequence, d->used, err);
    if (status != WYRM_OK)
        wyrm_sequence_rewind(d->engine, d->sequence, 0, NULL);
    return status;
}

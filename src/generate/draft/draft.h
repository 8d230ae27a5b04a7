/* Drafting for one sequence, step by step. Whoever runs the steps goes round:
 *
 *     draft_propose, drafts_choose, draft_input, wyrm_eval,
 *     draft_next_output, sample and draft_append for as long as there is an output,
 *     draft_settle */
#ifndef GENERATE_DRAFT_DRAFT_H
#define GENERATE_DRAFT_DRAFT_H

#include "generate/draft/guesser.h"
#include "generate/draft/lengths.h"

enum { N_GUESSERS = 2 };

typedef struct draft {
    wyrm_engine *engine;
    int sequence;
    wyrm_draft_options options;
    wyrm_draft_counts counts; /* of this reply */
    ngrams text;              /* the prompt and the reply */
    guesser guessers[N_GUESSERS];
    int most, remaining; /* tokens: that this step may draft, and that the reply is taken to have left */
    draft_offer offer;
    guesser *guesser; /* that made the offer, or NULL if the n-grams did */
    int first;        /* the text's length when the step began */
    int used;         /* and when it last took scores: what the sequence would hold without drafts */
} draft;

/* Nothing else here allocates. Free it even if this fails. */
wyrm_status draft_init(draft *d, wyrm_engine *engine, int index, wyrm_error *err);
void draft_free(draft *d);

/* The reply has at most `reply` tokens, or with -1 any number. */
void draft_begin(draft *d, wyrm_draft_options options, const wyrm_token *prompt, int count, int reply);

/* The text may grow to one token past the context. */
void draft_append(draft *d, wyrm_token token);

/* Nobody wants the scores that follow the end of a reply, and the rows of an image are no tokens. */
static inline bool draft_ends_at(const draft *d, wyrm_token token) {
    return token < 0 || wyrm_token_ends_generation(engine_model(d->engine)->vocab, token);
}

/* The most tokens that a step can draft beside `rows` others, of which `outputs` return scores. */
int draft_room(const wyrm_engine *engine, int rows, int outputs);

/* Offers what the n-grams guess, for a reply that can read at most `more` tokens after this one. */
void draft_propose(draft *d, int more);

/* choose.c: for the sequences of one step, runs a draft model or a head where that promises more, and sets
 * how much of each offer is drafted. */
void drafts_choose(const forecast *costs, draft *const *drafts, int count, int room);

/* What the sequence has not read of the text, and then what was chosen of the guess. */
wyrm_input draft_input(draft *d);

/* A sampler's shortlist may grow by one with each token that it chooses. */
static inline int draft_shortlist(const wyrm_input *input, int shortlist) {
    return shortlist > 0 ? shortlist + input->outputs - 1 : 0;
}

/* Which of the input's outputs follows the text as it is now, or -1 if the step has not read that. */
int draft_next_output(draft *d);

/* Takes back the rows whose scores were not used. */
wyrm_status draft_settle(draft *d, wyrm_error *err);

/* In place of draft_settle, when the caller has cut the sequence back itself. */
static inline void draft_abandon(draft *d) {
    d->offer.chosen = 0;
}

#endif

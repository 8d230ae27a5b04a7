/* Drafting for one sequence, step by step. Whoever runs the steps goes round:
 *
 *     draft_propose, lengths_choose, draft_input, wyrm_eval,
 *     draft_next_output, sample and draft_append for as long as there is an output,
 *     draft_settle */
#ifndef GENERATE_DRAFT_DRAFT_H
#define GENERATE_DRAFT_DRAFT_H

#include "engine/sequence.h"
#include "generate/draft/lengths.h"
#include "generate/draft/ngrams.h"

typedef struct draft {
    wyrm_engine *engine;
    int sequence;
    wyrm_draft_options options;
    wyrm_draft_counts counts; /* of this reply */
    ngrams text;              /* the prompt and the reply */
    draft_offer offer;
    int first; /* the text's length when the step began */
    int used;  /* and when it last took scores: what the sequence would hold without drafts */

    float *saved;       /* the recurrent state, in the portable form; NULL if the model has none */
    int saved_length;   /* of the sequence that it belongs to, or -1 */
    int saved_imported; /* that sequence's `imported` then */
} draft;

/* Nothing else here allocates. Free it even if this fails. */
wyrm_status draft_init(draft *d, wyrm_engine *engine, int index, wyrm_error *err);
void draft_free(draft *d);

void draft_begin(draft *d, wyrm_draft_options options, const wyrm_token *prompt, int count);

/* The text may grow to one token past the context. */
static inline void draft_append(draft *d, wyrm_token token) {
    ngrams_add(&d->text, token);
}

/* The most tokens that a step can draft beside `rows` others, of which `outputs` return scores. */
int draft_room(const wyrm_engine *engine, int rows, int outputs);

/* Guesses up to `most` tokens. */
draft_offer *draft_propose(draft *d, int most);

/* What the sequence has not read of the text, and then what was chosen of the guess. */
wyrm_status draft_input(draft *d, wyrm_input *input, wyrm_error *err);

/* A sampler's shortlist may grow by one with each token that it chooses. */
static inline int draft_shortlist(const wyrm_input *input, int shortlist) {
    return shortlist > 0 ? shortlist + input->outputs - 1 : 0;
}

/* Which of the input's outputs follows the text as it is now, or -1 if the step has not read that. */
int draft_next_output(draft *d);

/* Takes back the rows whose scores were not used. On a device that keeps no state for each row, a recurrent
 * model goes back to the start of the step, and the next input has the accepted tokens again. */
wyrm_status draft_settle(draft *d, wyrm_error *err);

/* In place of draft_settle, when the caller has cut the sequence back itself. */
static inline void draft_abandon(draft *d) {
    d->offer.chosen = 0;
    d->saved_length = -1;
}

/* Reads those tokens, when the reply has ended and no input will. This replaces the engine's scores. */
wyrm_status draft_catch_up(draft *d, wyrm_error *err);

#endif

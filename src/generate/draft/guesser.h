/* Guesses how a text goes on by running a draft model or a prediction head, a token at a time. It learns how
 * often that is right, and keeps an account of what it has gained and cost in this reply. Costs are in steps
 * of one row of the model. */
#ifndef GENERATE_DRAFT_GUESSER_H
#define GENERATE_DRAFT_GUESSER_H

#include "generate/draft/ngrams.h"
#include "generate/draft/small.h"

enum { SURENESS_CLASSES = 6 };

typedef struct guesser {
    wyrm_draft_source source;
    wyrm_engine *engine;
    int sequence;
    small_reader small; /* if it is a draft model */

    /* The latest guess, and how much of it the text has since confirmed. */
    wyrm_token tokens[WYRM_DRAFT_ROWS];
    int classes[WYRM_DRAFT_ROWS];
    int count, confirmed;
    guess_cost cost;
    int tail; /* for small_guess_first */

    hit_record records[SURENESS_CLASSES], overall; /* by how sure it was, and of all guesses */
    float credit;                                  /* what it may still lose */
} guesser;

/* Nothing else here allocates. Free it even if this fails. */
wyrm_status guesser_init(guesser *g, wyrm_draft_source source, wyrm_engine *engine, int index,
                         wyrm_error *err);
void guesser_free(guesser *g);

/* Forgets all earlier replies. About `reply` tokens are expected. */
void guesser_begin(guesser *g, int reply);

/* For each token of the reply. It scores the guess, whether or not that was drafted. */
void guesser_add(guesser *g, wyrm_token token);

/* Starts a new guess, if it is able to and can afford one. `*backlog` is this draft's share of the cost of
 * first reading the text, given that about `remaining` tokens are still to come. */
bool guesser_prepare(guesser *g, const ngrams *text, int remaining, float *backlog);

/* Adds a token to the guess, and returns the chance that it is right if those before it are. That is 0 after
 * a failure. */
float guesser_extend(guesser *g, const ngrams *text);
/* The same chance for a token that is yet to be guessed. */
float guesser_usual_chance(const guesser *g);
/* The most that this may well be. Trying it on that hope is how a good drafter is found out. */
float guesser_hoped_chance(const guesser *g);

/* Notes what a step gained by its guess, which may be less than nothing. */
void guesser_earn(guesser *g, float gain);

#endif

/* Keeps one sequence of a draft model in step with a text. It reads only the text's first token and its end:
 * a long prompt would cost more to read than its drafts gain. */
#ifndef GENERATE_DRAFT_SMALL_H
#define GENERATE_DRAFT_SMALL_H

#include "engine/drafters.h"

typedef struct small_reader {
    wyrm_engine *engine;
    int sequence;
    wyrm_token *view; /* [its context]: the part of the text that it reads */
    int length;
    int start, end; /* of that part in the text */

    float *saved;     /* the recurrent state from before the last guess; NULL if the model has none */
    int saved_length; /* or 0 if there is none */
} small_reader;

/* Nothing else here allocates. Free it even if this fails. */
wyrm_status small_init(small_reader *r, wyrm_engine *engine, int index, wyrm_error *err);
void small_free(small_reader *r);

/* Before another text. */
void small_forget(small_reader *r);

/* About how many rows small_guess_first would read. */
int small_unread(const small_reader *r, int length, int tail);

/* The scores of what follows the text, and then of what follows each guess; false after a failure. It starts
 * again from the last `tail` tokens if it is further behind than that, or if they are far more than it has.
 */
bool small_guess_first(small_reader *r, const wyrm_token *text, int length, int tail, wyrm_scores *scores);
bool small_guess_next(small_reader *r, wyrm_token token, wyrm_scores *scores);

#endif

/* What an engine has loaded to draft with, as the generation loop sees it. */
#ifndef ENGINE_DRAFTERS_H
#define ENGINE_DRAFTERS_H

#include "engine/sequence.h"

enum { GUESS_SHORTLIST = 16 }; /* enough scores to tell how sure a drafter is of its best */

/* Adds the memory that those the options call for would take on the CPU. The context must be resolved. */
wyrm_status drafters_add_bytes(const wyrm_model *model, const wyrm_engine_options *options, uint64_t *bytes,
                               wyrm_error *err);

/* The draft model's engine, which has the same sequences; or NULL, as it is once that has failed. */
wyrm_engine *engine_small(const wyrm_engine *e);

/* Of a draft model or a head that is loaded, for the sequence's next tokens. */
guess_cost engine_guess_cost(const wyrm_engine *e, int index, wyrm_draft_source source);

/* head.c. Whether there is a head, and it has followed the sequence to all but the last of `length` tokens.
 */
bool head_can_guess(const wyrm_engine *e, int index, int length);
/* The scores of what follows those tokens, and then of what follows each guess, valid until the next call.
 * These are false after a failure. */
bool head_guess_first(wyrm_engine *e, int index, const wyrm_token *text, int length, wyrm_scores *scores);
bool head_guess_next(wyrm_engine *e, int index, wyrm_token token, wyrm_scores *scores);

#endif

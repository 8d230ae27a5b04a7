/* Speculative decoding: the next tokens are guessed from earlier text, by a small model or by a prediction
 * head, and several guesses are checked in one step. See docs/drafting.md. Include <wyrm.h>, not this file.
 */
#ifndef WYRM_DRAFT_H
#define WYRM_DRAFT_H

#include "engine.h"

/* The most rows of a step that has drafts. Each returns scores, so open the engine with this many `outputs`;
 * with fewer, drafts are shorter. */
enum { WYRM_DRAFT_ROWS = 16 };

/* Gives a model a draft model, which is a small one with the same tokens, or its prediction head; the file
 * says which. Call it before opening an engine. One that has more `outputs` than `sequences` then loads it.
 * An `optional` one is left out if it does not fit, and a draft model also unless the devices' speeds say
 * that it pays. */
WYRM_API wyrm_status wyrm_model_add_drafter(wyrm_model *model, const char *path, bool optional,
                                            wyrm_error *err);
/* Adds what was pulled, as optional: the model's head, or else the small sibling of a catalog model. */
WYRM_API wyrm_status wyrm_model_find_drafters(wyrm_model *model, wyrm_error *err);
/* The wyrm_draft_source bits of all that it has, a head within its own file included. */
WYRM_API unsigned wyrm_model_drafters(const wyrm_model *model);

/* Start from wyrm_draft_defaults(), since later releases add fields. */
typedef struct wyrm_draft_options {
    int most;       /* tokens in a draft; 0 turns drafting off */
    int least;      /* a shorter draft is not checked */
    unsigned skips; /* the wyrm_draft_source bits of those that are not to guess */
} wyrm_draft_options;

WYRM_API wyrm_draft_options wyrm_draft_defaults(void);

typedef struct wyrm_draft_counts {
    uint64_t drafts;           /* that were checked */
    uint64_t tokens, accepted; /* in those */
} wyrm_draft_counts;

/* For a program that calls wyrm_eval itself; a scheduler has drafters of its own. */
typedef struct wyrm_drafter wyrm_drafter;

/* The engine must outlive the drafter. `options` may be NULL. */
WYRM_API wyrm_status wyrm_drafter_new(wyrm_engine *engine, int sequence, const wyrm_draft_options *options,
                                      wyrm_drafter **drafter, wyrm_error *err);
WYRM_API void wyrm_drafter_free(wyrm_drafter *drafter);

/* In place of wyrm_eval and wyrm_engine_scores for each token of a reply: gives the scores that follow
 * `token`, at once if an earlier call has guessed it. `more` is the most calls that can follow, or -1.
 *
 * From the first call until wyrm_drafter_finish, the sequence may run ahead, so change nothing in
 * the engine, and neither store nor copy the sequence. */
WYRM_API wyrm_status wyrm_drafter_eval(wyrm_drafter *drafter, wyrm_token token, int shortlist, int more,
                                       wyrm_scores *scores, wyrm_error *err);

/* Ends the reply, even one that failed, and leaves the sequence as wyrm_eval would have. `counts` may be
 * NULL. The drafter can then serve another reply. */
WYRM_API wyrm_status wyrm_drafter_finish(wyrm_drafter *drafter, wyrm_draft_counts *counts, wyrm_error *err);

#endif

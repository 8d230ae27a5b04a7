/* Runs a prediction head beside its model, on a lane of its own. It follows the model's steps for their
 * hidden rows. What it holds is never stored or handed over: after a prompt that was restored, it starts from
 * there.
 */
#ifndef ENGINE_HEAD_H
#define ENGINE_HEAD_H

#include "engine/drafters.h"
#include "engine/lane.h"

/* Positions are the model's. */
typedef struct head_sequence {
    int first, read; /* a cache of its own holds these positions, from its start */
    int end;
    float *hidden;       /* the model's h from position read - 1, which is zeros if unknown, up to end - 1 */
    int copied[N_POOLS]; /* how far its copy of a borrowed cache goes */
    int guessing;        /* the position of its last guess */
} head_sequence;

typedef struct head {
    const predictor *predictor;
    tower tower; /* the predictor's, with the part of the vocabulary that is scored */
    lane lane;
    head_sequence *sequences;
    int32_t *pages[N_POOLS]; /* [sequence][pages_per_sequence]; a page stays with its sequence */
    int n_pages[N_POOLS];
    step_row *rows;
    float *stream;
    float *hidden; /* its own h, of the last guess */
} head;

/* What its lane is planned with. */
wyrm_engine_options head_options(const predictor *p, wyrm_engine_options options);

/* Close it even after a failure. `options` are the model's, with every choice resolved. */
wyrm_status head_open(head *h, const predictor *p, tower t, const backend *b, wyrm_engine_options options,
                      wyrm_error *err);
void head_close(head *h);

/* Takes the hidden rows of the step that `l` has just run, once its sequences have advanced. */
void head_follow(wyrm_engine *e, const lane *l, const step *s);

#endif

/* Drafting behind a call that looks like one step for each token. */
#include "generate/draft/draft.h"

#include <limits.h>
#include <stdlib.h>

struct wyrm_drafter {
    draft draft;
    wyrm_draft_options options;
    bool replying;
    bool has_scores; /* of a step of this reply */
    int shortlist;   /* that they were made with */
};

wyrm_status wyrm_drafter_new(wyrm_engine *engine, int index, const wyrm_draft_options *options,
                             wyrm_drafter **drafter, wyrm_error *err) {
    *drafter = NULL;
    TRY(engine_check(engine, index, err));
    wyrm_drafter *own = calloc(1, sizeof *own);
    if (!own)
        return FAIL_MEMORY(err);
    own->options = options ? *options : wyrm_draft_defaults();
    const wyrm_status status = draft_init(&own->draft, engine, index, err);
    if (status == WYRM_OK)
        *drafter = own;
    else
        wyrm_drafter_free(own);
    return status;
}

void wyrm_drafter_free(wyrm_drafter *drafter) {
    if (drafter)
        draft_free(&drafter->draft);
    free(drafter);
}

static wyrm_status run_step(wyrm_drafter *own, int shortlist, int more, wyrm_error *err) {
    draft *d = &own->draft;
    own->has_scores = false;
    TRY(draft_settle(d, err));
    draft_propose(d, more < 0 ? INT_MAX : more);
    drafts_choose(engine_forecast(d->engine, d->sequence), &d, 1, draft_room(d->engine, d->offer.unread, 1));
    const wyrm_input input = draft_input(d);
    own->shortlist = draft_shortlist(&input, shortlist);
    TRY(wyrm_eval(d->engine, &input, 1, own->shortlist, err));
    own->has_scores = true;
    return WYRM_OK;
}

wyrm_status wyrm_drafter_eval(wyrm_drafter *drafter, wyrm_token token, int shortlist, int more,
                              wyrm_scores *scores, wyrm_error *err) {
    draft *d = &drafter->draft;
    if (!drafter->replying) {
        const sequence *s = engine_sequence(d->engine, d->sequence);
        draft_begin(d, drafter->options, s->tokens, sequence_length(s), more);
        drafter->replying = true;
    }
    const int context = engine_options(d->engine)->context;
    if (d->text.length >= context)
        return FAIL(err, WYRM_ERR_CONTEXT, "the context of %d tokens is full; raise -c", context);
    draft_append(d, token);
    const bool enough = drafter->shortlist == 0 || (shortlist > 0 && shortlist <= drafter->shortlist);
    int output = drafter->has_scores && enough ? draft_next_output(d) : -1;
    if (output < 0) {
        TRY(run_step(drafter, shortlist, more, err));
        output = draft_next_output(d);
    }
    *scores = wyrm_engine_scores(d->engine, output);
    return WYRM_OK;
}

wyrm_status wyrm_drafter_finish(wyrm_drafter *drafter, wyrm_draft_counts *counts, wyrm_error *err) {
    const bool replied = drafter->replying;
    drafter->replying = drafter->has_scores = false;
    if (counts)
        *counts = replied ? drafter->draft.counts : (wyrm_draft_counts){0};
    if (!replied)
        return WYRM_OK;
    return draft_settle(&drafter->draft, err);
}

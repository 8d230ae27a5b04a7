/* A lane is one whole copy of the model that can take steps. An engine has one, or two when it reads prompts
 * on one device and generates on another. A page or a sequence has the same number in every lane.
 *
 * A call that fails here marks the lane as faulted, for engine_recover to deal with. */
#ifndef ENGINE_LANE_H
#define ENGINE_LANE_H

#include "engine/pipeline.h"
#include "host/speeds/forecast.h"
#include "platform/marker.h"

enum { MAX_LANES = 2 };

typedef struct lane {
    pipeline pipeline; /* without stages while the lane is closed */
    int n_pages[N_POOLS];
    forecast forecast;
    wyrm_error fault;
    const char *not_finite;   /* what was, if that is the fault */
    int spoilt_sequence;      /* whose those were, or -1 if that is not known */
    int spoilt_rows;          /* of the step that found them, or 0 if none did */
    bool has_worked, watched; /* it has taken a step; its crashes go to `watch` */
    marker watch;
} lane;

static inline bool lane_is_open(const lane *l) {
    return l->pipeline.n_stages > 0;
}

/* The one that has the output head, and gives the lane its name. */
static inline device *lane_device(const lane *l) {
    return l->pipeline.stages[l->pipeline.n_stages - 1].device;
}

/* From now on a crash in one of its calls counts against its device. Fails if two in a row have. */
wyrm_status lane_watch(lane *l, wyrm_error *err);
void lane_close(lane *l);
/* Once a fault is known to be the device's own: tells its back end of one that it could not see. */
void lane_blame(const lane *l);

wyrm_status lane_reserve(lane *l, page_pool pool, int n_pages, wyrm_error *err);
/* Logits that are not finite, and listed tokens that do not exist, are faults too. */
wyrm_status lane_run(lane *l, const step *whole, int n_tokens, step_result *result, wyrm_error *err);

/* What is read is finite: in its first `rows` positions, for a page. */
wyrm_status lane_read_page(lane *l, page_pool pool, int page, int rows, void *portable, wyrm_error *err);
wyrm_status lane_write_page(lane *l, page_pool pool, int page, const void *portable, wyrm_error *err);
wyrm_status lane_read_state(lane *l, int sequence, float *portable, wyrm_error *err);
wyrm_status lane_write_state(lane *l, int sequence, const float *portable, wyrm_error *err);

#endif

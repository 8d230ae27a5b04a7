/* What a model would take and give on this machine, without loading it. */
#include "host/speeds/speeds.h"

#include "base/util.h"
#include "engine/drafters.h"
#include "engine/embedder.h"
#include "engine/lane.h"
#include "engine/sequence.h"
#include "engine/vision.h"
#include "host/speeds/sample.h"
#include "model/model.h"
#include "platform/android.h"

/* Without the file, a cache and scratch for this context are taken to be those of a usual 3B model. */
enum { ASSUMED_CONTEXT = 4096 };
#define ASSUMED_OTHER_BYTES (512 * MIB)

static memory_budget budget_now(void) {
    const memory_budget budget = budget_begin_claim();
    budget_end_claim(&(memory_claim){0}, 0);
    return budget;
}

static uint64_t free_bytes(memory_budget budget) {
    return budget.total > 0 ? (uint64_t)budget.room : 0;
}

wyrm_estimate wyrm_estimate_size(uint64_t weight_bytes, uint64_t token_bytes) {
    const memory_budget budget = budget_now();
    const double bytes = (double)weight_bytes + ASSUMED_OTHER_BYTES;
    const bool can_map = ASSUMED_OTHER_BYTES <= budget.room && !budget_evicts(budget, bytes);
    /* Only a mixture of experts reads less than all its weights for a token. */
    const bool streams = bytes > budget.room && token_bytes < weight_bytes &&
                         !(can_map && android_present()) &&
                         (double)token_bytes + ASSUMED_OTHER_BYTES <= budget.room;
    wyrm_estimate estimate = {
        .fit = bytes <= budget.room ? WYRM_FIT_PACKED
               : can_map || streams ? WYRM_FIT_MAPPED
                                    : WYRM_FIT_TOO_LARGE,
        .context = ASSUMED_CONTEXT,
        .weight_bytes = weight_bytes,
        .other_bytes = (uint64_t)ASSUMED_OTHER_BYTES,
        .free_bytes = free_bytes(budget),
    };
    if (!streams)
        estimate_generation(&estimate, (double)token_bytes);
    return estimate;
}

static void read_lane(const lane *l, wyrm_estimate *estimate) {
    const plan_work work = count_work(&l->stages[0].plan, 0, 0);
    estimate->fit = l->claim.whole == 0 || l->fit.evicts     ? WYRM_FIT_TOO_LARGE
                    : l->fit.maps_all || l->fit.maps_experts ? WYRM_FIT_MAPPED
                                                             : WYRM_FIT_PACKED;
    estimate->context = MAX(l->options.context, 0);
    estimate->weight_bytes = (uint64_t)MAX(l->fit.weight_bytes, work.bytes);
    estimate->other_bytes = (uint64_t)(l->claim.whole - l->fit.weight_bytes);
    estimate->spare_bytes = (uint64_t)MIN(MAX(l->fit.room - l->claim.whole, 0), 1e18);
    /* No stored speed tells how fast the storage is. */
    if (l->fit.resident_share == 0 && !l->layout.model->is_encoder)
        estimate_generation(estimate, work.reply_bytes);
}

wyrm_status wyrm_estimate_model(const wyrm_model *model, const wyrm_engine_options *options,
                                wyrm_estimate *estimate, wyrm_error *err) {
    wyrm_engine_options o = options ? *options : wyrm_engine_defaults();
    TRY(engine_check_options(&o, err));
    o.outputs = o.outputs ? o.outputs : o.sequences;
    if (model->text.is_encoder)
        o = encoder_lane_options(o, embedder_limits(model, &o));
    *estimate = (wyrm_estimate){.free_bytes = free_bytes(budget_now())};
    lane l = {0};
    wyrm_status status = lane_plan(&l, backend_fallback(), &model->text, &o, err);
    status = lane_was_refused(&l, status) ? WYRM_OK : status;
    if (status == WYRM_OK)
        read_lane(&l, estimate);
    lane_close(&l);
    TRY(status);
    o.context = estimate->context;
    if (o.context > 0)
        TRY(drafters_add_bytes(model, &o, &estimate->draft_bytes, err));
    return model->projector
               ? vision_add_bytes(model->projector, model->image_rows, &o, &estimate->image_bytes, err)
               : WYRM_OK;
}

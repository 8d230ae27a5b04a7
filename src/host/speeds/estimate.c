/* Generation is bound by reading the weights, so a device's stored time is scaled by their bytes. */
#include "host/speeds/speeds.h"

#include "base/log.h"
#include "host/speeds/records.h"

#include <math.h>
#include <stdio.h>

/* The NPU is left out, since it does not run every architecture. */
static bool applies(const speed_record *r, uint64_t machine, wyrm_fit fit) {
    return r->machine == machine && r->failure.status == WYRM_OK && r->speed.token_bytes > 0 &&
           strcmp(r->device, "npu") != 0 && r->speed.mapped == (fit == WYRM_FIT_MAPPED);
}

/* A token's fixed costs distort the scaling, least so for the model of the nearest size. Of two equally near,
 * the later wins. */
static const speed_record *nearest_on(const record_list *list, const speed_record *like, wyrm_fit fit,
                                      double token_bytes) {
    const speed_record *nearest = like;
    double least = INFINITY;
    for (const speed_record *r = list->records; r < list->records + list->count; r++) {
        if (!applies(r, like->machine, fit) || strcmp(r->device, like->device) != 0)
            continue;
        const double distance = fabs(log(r->speed.token_bytes / token_bytes));
        if (distance <= least) {
            least = distance;
            nearest = r;
        }
    }
    return nearest;
}

void estimate_generation(wyrm_estimate *estimate, double token_bytes) {
    if (estimate->fit == WYRM_FIT_TOO_LARGE || token_bytes <= 0)
        return;
    record_list list = {0};
    wyrm_error why;
    if (records_read(&list, &why) != WYRM_OK)
        LOG_DEBUG("ignoring stored speeds: %s", why.message);
    const uint64_t machine = machine_key();
    for (size_t i = 0; i < list.count; i++) {
        if (!applies(&list.records[i], machine, estimate->fit))
            continue;
        const speed_record *r = nearest_on(&list, &list.records[i], estimate->fit, token_bytes);
        const double generation = r->speed.token_bytes / token_bytes / r->speed.reply_token;
        if (generation > estimate->generation) {
            estimate->generation = generation;
            snprintf(estimate->basis, sizeof estimate->basis, "%s, on %s", r->model, r->device);
        }
    }
    records_free(&list);
}

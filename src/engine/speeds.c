#include "engine/speeds.h"

void speeds_find(const wyrm_model *model, const wyrm_engine_options *options,
                 const backend *const *candidates, bool probe, speed_table *table) {
    (void)model, (void)options, (void)candidates, (void)probe;
    table->count = 0;
}

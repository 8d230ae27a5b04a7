/* The forward pass, written once: a tower in, ops out. */
#ifndef PLAN_PLANNER_H
#define PLAN_PLANNER_H

#include "plan/layout.h"

/* The output head counts as layer number n_layers. An encoder's range is the whole of it. */
typedef struct plan_range {
    int first, end;
    int mapped_expert_layers; /* the experts of layers below this stay in the file */
    double resident_share;    /* if not 0, the share of their bytes that the CPU keeps packed */
    bool keeps_all_rows; /* to the end of the layers; the range then has those or the head, but not both */
} plan_range;

/* The first place at or after layer `first` where a range may begin: no cut parts a layer from its cache. */
int plan_next_cut(const tower *model, int first);

/* The plan lives in `memory`, and points into the tower. */
wyrm_status plan_build(const layout *y, plan_range range, arena *memory, plan *result, wyrm_error *err);

#endif

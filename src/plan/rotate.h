/* The planner's last pass: puts an OP_ROTATE before every product whose weights are stored rotated. */
#ifndef PLAN_ROTATE_H
#define PLAN_ROTATE_H

#include "base/error.h"
#include "base/memory.h"
#include "plan/plan.h"

enum { BUFFER_ROTATED = MAX_BUFFERS - 1 };

wyrm_status plan_add_rotations(plan *p, const rotations *all, arena *memory, wyrm_error *err);

#endif

/* A tier computes for users only after it has matched `ref` on each kind of core. */
#ifndef BACKEND_CPU_PROBE_H
#define BACKEND_CPU_PROBE_H

#include "backend/backend.h"

/* The file of passes, in the state folder "devices". */
#define TIER_PASSES "cpu-passed"

/* Withdraws the tiers that fail, with one warning. Fails only if none is left, or if the options force one
 * that is not. */
wyrm_status cpu_probe(const wyrm_engine_options *options, wyrm_error *err);

const char *cpu_fastest_tier(void); /* of those that have not been withdrawn */

/* What the full checks found. A tier that is not `correct` is withdrawn in every later process too. */
void cpu_judge_tier(const char *tier, bool correct);

#endif

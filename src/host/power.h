/* With WYRM_POWER_SUSTAINED, rests between steps so that the machine stays cool. The process has one watch on
 * the heat and one account of work and rest, and each engine a governor that shares them. */
#ifndef HOST_POWER_H
#define HOST_POWER_H

#include "wyrm/engine.h"

typedef struct governor {
    bool watches, paces;
    double step_started;
} governor;

wyrm_status governor_open(governor *g, wyrm_power power, wyrm_error *err);
/* Also safe on {0}. */
void governor_close(governor *g);

/* These two neither allocate nor wait for a sensor. The first takes any rest that is still due, unless a
 * signal arrives, and the second only a short one. */
void governor_before_step(governor *g);
void governor_after_step(governor *g);

/* As wyrm_engine_rest and wyrm_engine_heat. */
bool governor_rest(governor *g);
wyrm_status governor_heat(governor *g, wyrm_heat *heat, wyrm_error *err);

#endif

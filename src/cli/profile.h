/* The table of --profile. */
#ifndef CLI_PROFILE_H
#define CLI_PROFILE_H

#include "wyrm.h"

/* If the engine is profiling, prints its figures since the last call on standard error. A NULL `title`
 * only discards them. */
void profile_print(wyrm_engine *engine, const char *title);

#endif

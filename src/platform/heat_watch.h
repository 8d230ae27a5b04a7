/* Reads the heat in the background, so that a step never waits for a sensor. */
#ifndef PLATFORM_HEAT_WATCH_H
#define PLATFORM_HEAT_WATCH_H

#include "base/error.h"
#include "platform/heat.h"

typedef struct heat_watch heat_watch;

/* Returns with the first reading taken. Android is asked only if the program allows restarts. */
wyrm_status heat_watch_open(heat_watch **watch, wyrm_error *err);
void heat_watch_close(heat_watch *watch);

/* The last reading, at once. If that is two seconds old, the next is begun: nothing runs unless this is
 * called. */
heat_reading heat_watch_read(heat_watch *watch);

/* A process that was started with this task calls heat_watch_serve. */
#define HEAT_TASK "heat"
_Noreturn void heat_watch_serve(void);

#endif

/* Which one or two devices are worth loading a model on, best first. */
#ifndef HOST_SPEEDS_RANKING_H
#define HOST_SPEEDS_RANKING_H

#include "host/speeds/forecast.h"

/* A request's reply is taken to be no longer than this: a limit says little about what will come. */
enum { USUAL_REPLY = 256 };

typedef struct line_up {
    const device_speed *first, *second; /* the second may be NULL; it is never the better at prompts */
    double regret; /* its time over the best that any line-up takes, on the request where that is worst */
} line_up;

enum { MAX_LINE_UPS = MAX_SPEEDS * (MAX_SPEEDS + 1) / 2 };

/* The mapped CPU appears only as a second, since alone the memory plan decides on it. Returns how many. */
int rank_line_ups(const speed_table *table, const layout *y, const wyrm_engine_options *options,
                  line_up ranked[MAX_LINE_UPS]);

#endif

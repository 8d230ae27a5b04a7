/* How hot the machine is. Makers differ in what they let an app read, so any figure may be unknown. */
#ifndef PLATFORM_HEAT_H
#define PLATFORM_HEAT_H

#include <stdbool.h>

typedef enum heat_part { HEAT_BATTERY, HEAT_CPU, HEAT_GPU, HEAT_NPU, N_HEAT_PARTS } heat_part;

/* The hottest sensor of each part, in degrees Celsius; NaN if it has none. */
void heat_read_sensors(double celsius[N_HEAT_PARTS]);

enum { HEAT_UNKNOWN = -1, HEAT_NONE, HEAT_LIGHT, HEAT_MODERATE, HEAT_SEVERE, HEAT_SHUTDOWN = 6 };

typedef struct heat_status {
    int level;       /* Android's: from 0, none, to 6, shutdown; or HEAT_UNKNOWN */
    double headroom; /* 1 is where severe throttling starts; NaN if unknown */
} heat_status;

typedef struct heat_reading {
    heat_status status;
    double celsius[N_HEAT_PARTS];
    double taken; /* by clock_seconds */
} heat_reading;

/* Android's thermal service, for a process that may load its system libraries. */
typedef struct heat_service {
    void *manager;
    int (*level)(void *manager);
    float (*headroom)(void *manager, int forecast_seconds); /* NULL before Android 12 */
} heat_service;

bool heat_service_open(heat_service *service);
/* A value that cannot be true is unknown. */
int heat_service_level(const heat_service *service);
double heat_service_headroom(const heat_service *service);

/* Asks Android in a child process, to keep its system libraries out of this one. */
heat_status heat_ask_android(void);

#endif

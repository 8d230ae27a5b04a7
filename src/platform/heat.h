/* How hot the machine is. Makers differ in what they let an app read, so any figure may be unknown. */
#ifndef PLATFORM_HEAT_H
#define PLATFORM_HEAT_H

typedef enum heat_part { HEAT_BATTERY, HEAT_CPU, HEAT_GPU, HEAT_NPU, N_HEAT_PARTS } heat_part;

/* The hottest sensor of each part, in degrees Celsius; NaN if it has none. */
void heat_read_sensors(double celsius[N_HEAT_PARTS]);

enum { HEAT_UNKNOWN = -1, HEAT_MODERATE = 2 };

typedef struct heat_status {
    int level;       /* Android's: from 0, none, to 6, shutdown; or HEAT_UNKNOWN */
    double headroom; /* 1 is where severe throttling starts; NaN if unknown */
} heat_status;

/* Asks Android in a child process, to keep its system libraries out of this one. */
heat_status heat_ask_android(void);

#endif

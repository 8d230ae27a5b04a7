/* Devices of any speed, on a clock that moves only while they work. All compute with the real CPU back end,
 * so their results are the same to the bit, but each has memory of its own.
 *
 * WYRM_SIM_CPU, WYRM_SIM_GPU and WYRM_SIM_NPU hold the fields below, as in "pp=839,tg=33". The GPU and the
 * NPU exist only if theirs is set. Speeds are those of the model that was opened last, and a plan that is
 * part of it takes its share. At exit the time and each device's counts go to the JSON file in
 * WYRM_SIM_REPORT. */
#ifndef TESTS_SIMULATED_H
#define TESTS_SIMULATED_H

#include <stdbool.h>

typedef struct sim_settings {
    double pp, tg;           /* tokens a second at depth 0 */
    double pp_half, tg_half; /* the depths at which those halve */
    double launch;           /* seconds added to every step */
    double move;             /* seconds to read or write the state of 1000 tokens */
    double load;             /* seconds */
    double mapped;           /* how many times slower it is with no_repack */
    double threads;          /* the best number; each one more or fewer costs a fifth */
    double cores;            /* how many the process is allowed; the machine's own if 0 */
    double mask;             /* the best one; any other costs a fifth */
    double mask_batch;       /* the same for prompts, if it differs */
    double streams;       /* if not 0, the best number, at a distance of 1024; anything else costs a fifth */
    double batch;         /* the best number of rows; each doubling past it costs a fifth */
    double variant;       /* if not 0, there is a variant "other" that takes this many times as long */
    double bad_variant;   /* if not 0, that variant's results are off by half */
    double warming;       /* with each of this many seconds on the clock, its first time is added again */
    double hollow;        /* if not 0, steps of a lone sequence that return nothing compute nothing */
    double window, remap; /* the share of the weights that stays mapped, and seconds to map them all */
    double work;          /* its step_work */
    double heat;          /* seconds of work after which it is twice as slow, which is the worst */
    /* The call, counted from 1, from which it gives errors, or NaN; and the one that raises `signal`. */
    double fail, nan, die, signal;
    double wrong; /* if not 0, its results are off by half */

    bool present;
    int calls, steps, rows, pages_written;
    double busy;
} sim_settings;

enum { SIM_CPU, SIM_GPU, SIM_NPU, N_SIMS };
extern sim_settings sims[N_SIMS];

void sim_clock_advance(double seconds);
double sim_clock_elapsed(void);

#endif

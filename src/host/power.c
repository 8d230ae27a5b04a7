#include "host/power.h"

#include "base/log.h"
#include "base/util.h"

#include <math.h>

#define PAUSE_SECONDS 0.2 /* the longest that a caller is kept from hearing Ctrl-C or a disconnect */
#define NOTICEABLE_DUTY 0.9

static bool knows_anything(const heat_reading *reading) {
    bool known = reading->status.level != HEAT_UNKNOWN || !isnan(reading->status.headroom);
    for (int part = 0; part < N_HEAT_PARTS; part++)
        known |= !isnan(reading->celsius[part]);
    return known;
}

wyrm_status governor_open(governor *g, wyrm_power power, wyrm_error *err) {
    *g = (governor){.pacer = pacer_new()};
    if (power == WYRM_POWER_MAX)
        return WYRM_OK;
    TRY(heat_watch_open(&g->watch, err));
    g->paces = true;
    const heat_reading first = heat_watch_read(g->watch);
    if (!knows_anything(&first))
        LOG_WARNING("no heat sensor can be read here, so --power sustained runs at full speed");
    return WYRM_OK;
}

void governor_close(governor *g) {
    heat_watch_close(g->watch);
}

static void observe(governor *g) {
    const heat_reading reading = heat_watch_read(g->watch);
    pacer_observe(&g->pacer, &reading);
    const bool backing_off = g->pacer.duty < (g->backing_off ? 1 : NOTICEABLE_DUTY);
    if (backing_off && !g->backing_off)
        LOG_WARNING("backing off to stay cool, going by %s; --power max keeps full speed", g->pacer.cause);
    else if (!backing_off && g->backing_off)
        LOG_WARNING("no longer backing off for heat");
    g->backing_off = backing_off;
}

typedef enum pause_end { PAUSE_NOT_DUE, PAUSE_TAKEN, PAUSE_INTERRUPTED } pause_end;

static pause_end pause_once(governor *g) {
    observe(g);
    const double seconds = fmin(pacer_rest(&g->pacer, clock_seconds()), PAUSE_SECONDS);
    if (seconds == 0)
        return PAUSE_NOT_DUE;
    const double started = clock_seconds();
    const bool whole = nanosleep(&(struct timespec){0, (long)(seconds * 1e9)}, NULL) == 0;
    g->rested += clock_seconds() - started;
    return whole ? PAUSE_TAKEN : PAUSE_INTERRUPTED;
}

void governor_before_step(governor *g) {
    if (!g->paces)
        return;
    while (pause_once(g) == PAUSE_TAKEN)
        continue;
    g->step_started = clock_seconds();
}

void governor_after_step(governor *g) {
    if (!g->paces)
        return;
    const double ended = clock_seconds();
    observe(g);
    pacer_count_step(&g->pacer, g->step_started, ended);
    pause_once(g);
}

bool governor_rest(governor *g) {
    return g->paces && pause_once(g) != PAUSE_NOT_DUE;
}

wyrm_status governor_heat(governor *g, wyrm_heat *heat, wyrm_error *err) {
    if (!g->watch)
        TRY(heat_watch_open(&g->watch, err));
    const heat_reading r = heat_watch_read(g->watch);
    *heat = (wyrm_heat){.status = r.status.level,
                        .headroom = r.status.headroom,
                        .battery = r.celsius[HEAT_BATTERY],
                        .cpu = r.celsius[HEAT_CPU],
                        .gpu = r.celsius[HEAT_GPU],
                        .npu = r.celsius[HEAT_NPU],
                        .duty = g->pacer.duty};
    return WYRM_OK;
}

/* Each reading has a band, across which the duty falls from 1 to its least. A phone is slow to warm, so it
 * settles inside the band wherever its cooling matches the work, and the band ends short of SEVERE. Android's
 * status has too few steps for a band, so there the duty drifts down for as long as the phone is too warm. */
#include "host/pacer.h"

#include "base/util.h"

#include <math.h>

#define LEAST_DUTY 0.05
/* Shorter rests are saved up: threads spin and clocks stay high through them. */
#define LEAST_REST_SECONDS 0.05
#define SMOOTHING_SECONDS 6.0
#define STILL_SECONDS 30.0
#define LONGEST_GAP_SECONDS                                                        \
    10.0 /* between readings that counts as work; the engine was idle for the rest \
          */

typedef struct band {
    double from, to;
    const char *name;
} band;

/* A Galaxy S24 Ultra reached SEVERE with its battery at 41 C on the CPU, and on the NPU at 38.5 C with that
 * at 96 C. */
static const band headroom_band = {0.89, 0.985, "Android's thermal headroom"};
static const band part_bands[N_HEAT_PARTS] = {
    [HEAT_BATTERY] = {35.5, 39.5, "the battery's temperature"},
    [HEAT_CPU] = {75, 95, "the CPU's temperature"},
    [HEAT_GPU] = {70, 90, "the GPU's temperature"},
    [HEAT_NPU] = {70, 90, "the NPU's temperature"},
};

pacer pacer_new(void) {
    return (pacer){.duty = 1, .status_duty = 1, .taken = -INFINITY, .cause = ""};
}

/* NaN if the value is not believed, or has been missing for a while. */
static double band_duty(const band *b, gauge *g, double value, double gap) {
    g->age = isnan(value) ? g->age + gap : 0;
    if (isnan(value) && (!g->seen || g->age > LONGEST_GAP_SECONDS))
        return NAN;
    value = isnan(value) ? g->last : value;
    if (!g->seen)
        *g = (gauge){.first = value, .seen = true};
    else
        g->seconds_still += MIN(gap, LONGEST_GAP_SECONDS);
    g->last = value;
    g->moved |= value != g->first;
    if (!g->moved && g->seconds_still > STILL_SECONDS)
        return NAN;
    return 1 - (1 - LEAST_DUTY) * fmin(fmax((value - b->from) / (b->to - b->from), 0), 1);
}

/* `duty` after `gap` seconds at this level. */
static double drift(double duty, int level, double gap) {
    if (level >= HEAT_SEVERE)
        return LEAST_DUTY;
    if (level == HEAT_MODERATE)
        return fmax(duty * exp(-MIN(gap, LONGEST_GAP_SECONDS) / 10), LEAST_DUTY);
    return fmin(duty + gap / (level == HEAT_LIGHT ? 100 : 30), 1);
}

typedef struct verdict {
    double duty;
    const char *cause;
} verdict;

static void consider(verdict *v, double duty, const char *cause) {
    if (duty < v->duty)
        *v = (verdict){duty, cause};
}

void pacer_observe(pacer *p, const heat_reading *reading) {
    if (reading->taken <= p->taken)
        return;
    const double gap = reading->taken - p->taken;
    const int level = reading->status.level;
    p->taken = reading->taken;

    verdict v = {1, p->cause};
    const double by_headroom = band_duty(&headroom_band, &p->headroom, reading->status.headroom, gap);
    /* Headroom that calls for nothing on a phone that is throttling follows the wrong sensor. */
    const bool headroom_rules = level < HEAT_SEVERE && by_headroom < 1;
    p->status_duty = drift(p->status_duty, headroom_rules ? HEAT_NONE : level, gap);
    consider(&v, by_headroom, headroom_band.name);
    consider(&v, p->status_duty, "Android's thermal status");
    /* Some phones never report a second status. */
    p->levels_seen |= level == HEAT_UNKNOWN ? 0 : 1U << level;
    const bool status_moves = p->levels_seen & (p->levels_seen - 1);
    for (int part = 0; part < N_HEAT_PARTS; part++) {
        const double duty = band_duty(&part_bands[part], &p->parts[part], reading->celsius[part], gap);
        if (isnan(by_headroom) && !status_moves)
            consider(&v, duty, part_bands[part].name);
    }
    p->duty += (v.duty - p->duty) * (1 - exp(-gap / SMOOTHING_SECONDS));
    if (v.duty == 1 && p->duty > 0.98)
        p->duty = 1;
    p->cause = v.cause;
}

static double owed_at(const pacer *p, double now) {
    return fmax(p->owed - (now - p->step_ended), 0);
}

void pacer_count_step(pacer *p, double started, double ended) {
    /* A step that seems to take minutes was stopped or frozen part of the way. */
    enum { MOST_OWED_SECONDS = 60 };
    p->owed = fmin(owed_at(p, started) + (ended - started) * (1 / p->duty - 1), MOST_OWED_SECONDS);
    p->step_ended = ended;
}

double pacer_rest(const pacer *p, double now) {
    return p->owed >= LEAST_REST_SECONDS && p->duty < 1 ? owed_at(p, now) : 0;
}

#include "host/power.h"

#include "base/log.h"
#include "base/util.h"
#include "host/pacer.h"
#include "platform/heat_watch.h"

#include <math.h>
#include <pthread.h>

#define PAUSE_SECONDS 0.2 /* the longest that a caller is kept from hearing Ctrl-C or a disconnect */
#define NOTICEABLE_DUTY 0.9

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct shared_heat {
    int watchers;
    heat_watch *watch;
    pacer pacer;
    bool backing_off;
} shared;

static wyrm_status join_watch(governor *g, wyrm_error *err) {
    if (g->watches)
        return WYRM_OK;
    wyrm_status status = WYRM_OK;
    pthread_mutex_lock(&lock);
    if (shared.watchers == 0) {
        shared = (struct shared_heat){.pacer = pacer_new()};
        status = heat_watch_open(&shared.watch, err);
    }
    g->watches = status == WYRM_OK;
    shared.watchers += g->watches;
    pthread_mutex_unlock(&lock);
    return status;
}

static bool knows_anything(const heat_reading *reading) {
    bool known = reading->status.level != HEAT_UNKNOWN || !isnan(reading->status.headroom);
    for (int part = 0; part < N_HEAT_PARTS; part++)
        known |= !isnan(reading->celsius[part]);
    return known;
}

wyrm_status governor_open(governor *g, wyrm_power power, wyrm_error *err) {
    *g = (governor){0};
    if (power == WYRM_POWER_MAX)
        return WYRM_OK;
    TRY(join_watch(g, err));
    g->paces = true;
    const heat_reading first = heat_watch_read(shared.watch);
    if (!knows_anything(&first))
        LOG_WARNING("no heat sensor can be read here, so --power sustained runs at full speed");
    return WYRM_OK;
}

void governor_close(governor *g) {
    pthread_mutex_lock(&lock);
    if (g->watches && --shared.watchers == 0)
        heat_watch_close(shared.watch);
    pthread_mutex_unlock(&lock);
}

/* With the lock held. */
static void observe(void) {
    const heat_reading reading = heat_watch_read(shared.watch);
    pacer_observe(&shared.pacer, &reading);
    const bool backing_off = shared.pacer.duty < (shared.backing_off ? 1 : NOTICEABLE_DUTY);
    if (backing_off && !shared.backing_off)
        LOG_WARNING("backing off to stay cool, going by %s; --power max keeps full speed",
                    shared.pacer.cause);
    else if (!backing_off && shared.backing_off)
        LOG_WARNING("no longer backing off for heat");
    shared.backing_off = backing_off;
}

typedef enum pause_end { PAUSE_NOT_DUE, PAUSE_TAKEN, PAUSE_INTERRUPTED } pause_end;

static pause_end pause_once(void) {
    pthread_mutex_lock(&lock);
    observe();
    const double seconds = fmin(pacer_rest(&shared.pacer, clock_seconds()), PAUSE_SECONDS);
    pthread_mutex_unlock(&lock);
    if (seconds == 0)
        return PAUSE_NOT_DUE;
    const bool whole = nanosleep(&(struct timespec){0, (long)(seconds * 1e9)}, NULL) == 0;
    return whole ? PAUSE_TAKEN : PAUSE_INTERRUPTED;
}

void governor_before_step(governor *g) {
    if (!g->paces)
        return;
    while (pause_once() == PAUSE_TAKEN)
        continue;
    g->step_started = clock_seconds();
}

void governor_after_step(governor *g) {
    if (!g->paces)
        return;
    const double ended = clock_seconds();
    pthread_mutex_lock(&lock);
    observe();
    pacer_count_step(&shared.pacer, g->step_started, ended);
    pthread_mutex_unlock(&lock);
    pause_once();
}

bool governor_rest(governor *g) {
    return g->paces && pause_once() != PAUSE_NOT_DUE;
}

wyrm_status governor_heat(governor *g, wyrm_heat *heat, wyrm_error *err) {
    TRY(join_watch(g, err));
    pthread_mutex_lock(&lock);
    const heat_reading r = heat_watch_read(shared.watch);
    *heat = (wyrm_heat){.status = r.status.level,
                        .headroom = r.status.headroom,
                        .battery = r.celsius[HEAT_BATTERY],
                        .cpu = r.celsius[HEAT_CPU],
                        .gpu = r.celsius[HEAT_GPU],
                        .npu = r.celsius[HEAT_NPU],
                        .duty = g->paces ? shared.pacer.duty : 1};
    pthread_mutex_unlock(&lock);
    return WYRM_OK;
}

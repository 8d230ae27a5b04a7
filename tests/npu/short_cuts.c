/* What the linker wraps to make wyrm_short_cuts, a wyrm that spares the tests two long waits.
 *
 * A driver's time limit runs out at once when the stand-in NPU is stuck for good, so that no test needs a
 * limit that a healthy call could miss. clock/held_clock.c would also rush the wait for the kill that cures a
 * hang.
 *
 * And a whole verification takes only the smallest cases. */
#include "backend/check/check.h"
#include "base/file.h"
#include "base/thread.h"
#include "base/util.h"
#include "phone/sim.h"

#include <poll.h>
#include <stdatomic.h>

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
WRAPPED(check_device);
WRAPPED(clock_gettime);
WRAPPED(condition_wait_until);
WRAPPED(poll);
WRAPPED(thread_start);

enum { LONG_SECONDS = 50, GLANCE_MS = 5 }; /* only a driver is waited for that long */

static atomic_int skipped_seconds;
static pid_t parent;

__attribute__((constructor)) static void note_parent(void) {
    parent = getpid();
}

wyrm_status __wrap_check_device(device *dev, const check_options *options, wyrm_error *err) {
    check_options fewer = *options;
    fewer.filter = options->filter ? options->filter : "first";
    return __real_check_device(dev, &fewer, err);
}

/* A child's waits are left alone, since the parent's limit on the child is the shorter. */
static bool is_stuck(void) {
    static const char last_event[] = " stuck\n";
    const size_t size = sizeof last_event - 1;
    strbuf journal = {0};
    const bool stuck = getpid() == parent &&
                       file_read(getenv("SIM_JOURNAL"), 1 << 24, &journal, NULL) == WYRM_OK &&
                       journal.len >= size && strcmp(journal.data + journal.len - size, last_event) == 0;
    strbuf_free(&journal);
    return stuck;
}

/* It may be the one that frees the DSP. */
wyrm_status __wrap_thread_start(pthread_t *thread, void *(*run)(void *), void *argument, wyrm_error *err) {
    sim_journal("new-thread");
    return __real_thread_start(thread, run, argument, err);
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
    const int result = __real_clock_gettime(clock, now);
    now->tv_sec += clock == CLOCK_MONOTONIC ? skipped_seconds : 0;
    return result;
}

/* Callers allow for being woken early, and then ask again. */
bool __wrap_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline) {
    const double now = clock_seconds();
    if (deadline - now < LONG_SECONDS)
        return __real_condition_wait_until(condition, lock, deadline - skipped_seconds);
    if (is_stuck())
        return false;
    __real_condition_wait_until(condition, lock, now + GLANCE_MS * 1e-3 - skipped_seconds);
    return true;
}

int __wrap_poll(struct pollfd *fds, nfds_t count, int milliseconds) {
    if (milliseconds < 1000 * LONG_SECONDS)
        return __real_poll(fds, count, milliseconds);
    const int ready = __real_poll(fds, count, GLANCE_MS);
    if (ready == 0 && is_stuck())
        skipped_seconds += milliseconds / 1000;
    return ready;
}

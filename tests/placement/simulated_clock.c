/* CLOCK_MONOTONIC moves by what is simulated or slept, and by a microsecond at each look, so that loops end.
 */
#include "placement/simulated.h"

#include "base/util.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_nanosleep(const struct timespec *time, struct timespec *left);
int __real_pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *lock,
                                  const struct timespec *end);
int __wrap_pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *lock,
                                  const struct timespec *end);

static atomic_int_least64_t elapsed;
/* A thread that waits in the background must not make the work seem slower. */
static _Thread_local int64_t own;

static struct timespec time_of(int64_t ns) {
    return (struct timespec){ns / SECOND_NS, ns % SECOND_NS};
}

static int64_t look(void) {
    own += 1000;
    return 1000 * SECOND_NS + elapsed + own;
}

void sim_clock_advance(double seconds) {
    elapsed += (int64_t)(seconds * 1e9);
}

double sim_clock_elapsed(void) {
    return (double)elapsed * 1e-9;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now) {
    if (clock != CLOCK_MONOTONIC)
        return __real_clock_gettime(clock, now);
    *now = time_of(look());
    return 0;
}

int __wrap_nanosleep(const struct timespec *time, struct timespec *left) {
    (void)left;
    elapsed += nanoseconds(*time);
    return 0;
}

int __wrap_pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *lock,
                                  const struct timespec *end) {
    const int64_t left = MAX(nanoseconds(*end) - look(), 0);
    struct timespec now;
    __real_clock_gettime(CLOCK_MONOTONIC, &now);
    const struct timespec real_end = time_of(nanoseconds(now) + left);
    const int result = __real_pthread_cond_timedwait(condition, lock, &real_end);
    own += result == ETIMEDOUT ? left : 0;
    return result;
}

/* Preloaded, this stops the clock, so that healthy work never meets a time limit and a hang meets it at once.
 *
 * The monotonic clocks of all processes show the nanoseconds in the file $HELD_CLOCK. A test adds to them,
 * and so does a stand-in that hangs in pause(). A thread also sees its own sleeps, and a tick at each look so
 * that its spinning ends. $HELD_DATE, in seconds, stops the date too.
 *
 * A wait lasts until that clock reaches its end. One of a second or less is taken for a nap between two looks
 * at the clock, and also ends in real time. */
#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

enum { TICK_NS = 100000, MILLISECOND_NS = 1000000, SLICE_NS = 2 * MILLISECOND_NS };
#define START_NS (1000 * SECOND_NS)
#define HANG_STRIDE_NS (1000 * SECOND_NS)
#define EARLIEST_DATE 1000000000 /* tells a deadline by the date from one by the monotonic clock */

static atomic_int_least64_t unmoved, *passed = &unmoved;
static _Thread_local __attribute__((tls_model("initial-exec"))) int64_t own;
static time_t date;

__attribute__((constructor)) static void open_clock(void) {
    const char *path = getenv("HELD_CLOCK"), *seconds = getenv("HELD_DATE");
    const int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if ((passed = mmap(NULL, sizeof *passed, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED)
        abort();
    close(fd);
    date = seconds ? strtol(seconds, NULL, 10) : 0;
}

static struct timespec time_of(int64_t ns) {
    return (struct timespec){ns / SECOND_NS, ns % SECOND_NS};
}

static int64_t held_now(void) {
    return START_NS + *passed + own;
}

static int64_t real_now(void) {
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return nanoseconds(now);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_RAW || clock == CLOCK_MONOTONIC_COARSE) {
        own += TICK_NS;
        *now = time_of(held_now());
    } else if (clock == CLOCK_REALTIME && date) {
        *now = (struct timespec){.tv_sec = date};
    } else {
        return (int)syscall(SYS_clock_gettime, clock, now);
    }
    return 0;
}

int nanosleep(const struct timespec *time, struct timespec *left) {
    (void)left;
    own += nanoseconds(*time);
    return 0;
}

int pause(void) {
    *passed += HANG_STRIDE_NS;
    return usleep(1000);
}

int poll(struct pollfd *fds, nfds_t count, int milliseconds) {
    if (milliseconds < 0)
        return ppoll(fds, count, NULL, NULL);
    const int64_t length = (int64_t)milliseconds * MILLISECOND_NS;
    const int64_t end = held_now() + length, real_end = length <= SECOND_NS ? real_now() + length : INT64_MAX;
    const struct timespec slice = time_of(MIN(length, SLICE_NS));
    for (;;) {
        const int ready = ppoll(fds, count, &slice, NULL);
        if (ready != 0 || held_now() >= end || real_now() >= real_end)
            return ready;
    }
}

/* Waiting again after a slice could miss a signal, so a long wait wakes early, as POSIX allows. */
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *lock, const struct timespec *end) {
    if (end->tv_sec >= EARLIEST_DATE)
        return pthread_cond_clockwait(condition, lock, CLOCK_REALTIME, end);
    const int64_t length = nanoseconds(*end) - held_now();
    const bool is_nap = length <= SECOND_NS;
    const struct timespec real_end = time_of(real_now() + (is_nap ? MAX(length, 0) : SLICE_NS));
    const int result = pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &real_end);
    return result == ETIMEDOUT && !is_nap && held_now() < nanoseconds(*end) ? 0 : result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* Arithmetic and clocks that every part needs. */
#ifndef BASE_UTIL_H
#define BASE_UTIL_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#undef MIN
#undef MAX
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIV_UP(n, step) (((n) + (step) - 1) / (step))
#define ROUND_UP(n, step) (DIV_UP(n, step) * (step))

#define MIB (1024.0 * 1024.0)

/* 0 if nothing has been done or timed yet. */
static inline double per_second(double count, double seconds) {
    return count > 0 && seconds > 0 ? count / seconds : 0;
}

static inline double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#define SECOND_NS INT64_C(1000000000)

static inline int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec);
}

/* Since 1970, as files are dated. */
static inline int64_t wall_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return nanoseconds(now);
}

#endif

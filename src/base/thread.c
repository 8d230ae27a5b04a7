#include "base/thread.h"

#include <signal.h>
#include <string.h>
#include <time.h>

enum { ROOMY_STACK_BYTES = 8 << 20 };

static wyrm_status start(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                         void *argument, wyrm_error *err) {
    sigset_t blocked, before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    const int code = pthread_create(thread, attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code != 0)
        return FAIL(err, WYRM_ERR_MEMORY, "cannot start a thread: %s; close other programs", strerror(code));
    return WYRM_OK;
}

wyrm_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument, wyrm_error *err) {
    return start(thread, NULL, run, argument, err);
}

wyrm_status thread_start_roomy(pthread_t *thread, void *(*run)(void *), void *argument, wyrm_error *err) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, ROOMY_STACK_BYTES);
    const wyrm_status status = start(thread, &attributes, run, argument, err);
    pthread_attr_destroy(&attributes);
    return status;
}

void condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline) {
    const time_t seconds = (time_t)deadline;
    const struct timespec until = {seconds, (long)((deadline - (double)seconds) * 1e9)};
    return pthread_cond_timedwait(condition, lock, &until) == 0;
}

/* Background threads, and waiting for them with a time limit. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>

/* The thread leaves SIGINT, SIGTERM and SIGHUP to the program's own threads. */
wyrm_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument, wyrm_error *err);
/* For work that expects a main thread's stack, such as a driver's compiler. Android's usual one is 1 MiB. */
wyrm_status thread_start_roomy(pthread_t *thread, void *(*run)(void *), void *argument, wyrm_error *err);

/* A condition whose deadlines are in clock_seconds(). */
void condition_init(pthread_cond_t *condition);
/* False once the deadline has passed. */
bool condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, double deadline);

#endif

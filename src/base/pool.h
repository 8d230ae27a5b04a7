/* Threads that share out numbered tasks.
 *
 * There are no barriers: a job is over when its tasks are, so a thread that is slow, asleep or descheduled
 * holds up nothing but the one task that it has taken. One thread at a time may use a pool. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/error.h"

typedef struct thread_pool thread_pool;

/* No two tasks run at once with the same `thread`, which is below the pool's size. */
typedef void pool_task(void *context, int task, int thread);

/* `size` counts the caller. A thread without work spins for `spin_seconds`, and then sleeps. */
wyrm_status pool_open(int size, double spin_seconds, thread_pool **out, wyrm_error *err);
void pool_close(thread_pool *pool);

/* Until pool_leave, jobs run on `threads` threads, the caller among them, on the cores of `mask` (0 for
 * any). If `strict`, each has one core, from the highest down. The system may refuse, which is no error. */
void pool_enter(thread_pool *pool, int threads, uint64_t mask, bool strict);
/* Gives the caller its own cores back. */
void pool_leave(thread_pool *pool);

/* Runs tasks 0 to count - 1, and returns when all are done. Each thread goes through a share of them in
 * order, so that what it reads ahead is for its own next task, and then helps with the other shares. */
void pool_run(thread_pool *pool, pool_task *task, void *context, int count);

#endif

/* Threads that share out numbered tasks.
 *
 * There are no barriers: a job is over when its tasks are, so a thread that is slow, asleep or descheduled
 * holds up nothing but the one task that it has taken. The process has one pool, whose users take turns. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/error.h"

typedef struct thread_pool thread_pool;

/* No two tasks run at once with the same `thread`, which is below the number that the turn asked for. */
typedef void pool_task(void *context, int task, int thread);

enum { POOL_MOST_THREADS = 64 };

/* Shares the pool, which grows to at least `size` threads, counting the caller. Its threads end with its last
 * user. */
wyrm_status pool_open(int size, thread_pool **out, wyrm_error *err);
void pool_close(thread_pool *pool);

typedef struct pool_use {
    int threads;         /* the caller among them */
    uint64_t mask;       /* of the cores; 0 for any. The system may refuse, which is no error */
    bool strict;         /* each has one core, from the highest down */
    double spin_seconds; /* before a thread without work sleeps */
} pool_use;

/* Waits for the caller's turn, which lasts until pool_leave. One thread alone needs none. */
void pool_enter(thread_pool *pool, pool_use use);
/* Also gives the caller its own cores back. */
void pool_leave(thread_pool *pool);
/* Between the jobs of a long turn, lets whoever is waiting have one. */
void pool_yield(thread_pool *pool);

/* Runs tasks 0 to count - 1, and returns when all are done. Each thread goes through a share of them in
 * order, so that what it reads ahead is for its own next task, and then helps with the other shares. */
void pool_run(thread_pool *pool, pool_task *task, void *context, int count);

#endif

#include "base/pool.h"

#include "base/util.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CACHE_LINE = 64, MASK_BITS = 64, SPINS_BETWEEN_YIELDS = 256 };

typedef struct worker {
    alignas(CACHE_LINE) atomic_uint asleep; /* a futex, which whoever wakes the thread clears */
    thread_pool *pool;
    int index;
    pthread_t thread;
    unsigned placed_at; /* the pool's `entries` when this thread last looked where it runs */
    uint64_t pinned_to;
    alignas(CACHE_LINE) atomic_int next_task; /* of its share, */
    int end_task;                             /* which stops short of this one */
} worker;

struct thread_pool {
    /* The job's count of tasks above the number that have been drawn. A thread that draws a valid ticket
     * keeps the job from ending, and so may read the rest of it and take one task from a share. */
    alignas(CACHE_LINE) _Atomic uint64_t ticket;
    pool_task *task;
    void *context;
    int shares;
    alignas(CACHE_LINE) atomic_int unfinished;

    alignas(CACHE_LINE) atomic_int active;
    atomic_uint entries;
    _Atomic uint64_t mask;
    atomic_bool strict, closing;
    _Atomic double spin_seconds;
    int size, users;
    worker workers[POOL_MOST_THREADS]; /* the first stands for the caller */
};

static thread_pool shared;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER; /* also held to open and close */
static pthread_mutex_t next_in_line = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local struct {
    bool has_turn, pinned;
    cpu_set_t cores;
    pool_use use;
} caller;

/* A mutex alone is not fair: whoever lets it go can take it again before a waiter has woken. */
static void take_turn(void) {
    pthread_mutex_lock(&next_in_line);
    pthread_mutex_lock(&turn);
    pthread_mutex_unlock(&next_in_line);
}

static void wake(worker *w) {
    if (atomic_load(&w->asleep) && atomic_exchange(&w->asleep, 0))
        syscall(SYS_futex, &w->asleep, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* `yield` does nothing on a core with one thread */
#endif
}

/* Whoever makes `ready` true calls wake. The yields matter when the thread awaited needs this very core. */
static void await(worker *w, bool (*ready)(const worker *w)) {
    const thread_pool *pool = w->pool;
    double deadline = 0;
    while (pool->spin_seconds > 0 && w->index < atomic_load(&pool->active)) {
        for (int i = 0; i < SPINS_BETWEEN_YIELDS; i++, relax())
            if (ready(w))
                return;
        const double now = clock_seconds();
        if (deadline == 0)
            deadline = now + pool->spin_seconds;
        if (now >= deadline)
            break;
        sched_yield();
    }
    atomic_store(&w->asleep, 1);
    if (!ready(w))
        syscall(SYS_futex, &w->asleep, FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0);
    atomic_store(&w->asleep, 0);
}

static bool ticket_is_valid(uint64_t ticket) {
    return (uint32_t)ticket < ticket >> 32;
}

static bool has_work(const worker *w) {
    const thread_pool *pool = w->pool;
    return atomic_load(&pool->closing) ||
           (ticket_is_valid(atomic_load(&pool->ticket)) && w->index < atomic_load(&pool->active));
}

static bool job_is_over(const worker *w) {
    return atomic_load(&w->pool->unfinished) == 0;
}

/* From the thread's own share, or else the next that has any left. A ticket means that one has. */
static int choose_task(const worker *w) {
    thread_pool *pool = w->pool;
    for (int i = w->index;; i++) {
        worker *owner = &pool->workers[i % pool->shares];
        const int task = atomic_fetch_add(&owner->next_task, 1);
        if (task < owner->end_task)
            return task;
    }
}

static void take_tasks(worker *w) {
    thread_pool *pool = w->pool;
    int done = 0;
    for (; ticket_is_valid(atomic_fetch_add(&pool->ticket, 1)); done++)
        pool->task(pool->context, choose_task(w), w->index);
    if (done && atomic_fetch_sub(&pool->unfinished, done) == done)
        wake(&pool->workers[0]);
}

static uint64_t cores_for(int index, uint64_t mask, bool strict) {
    if (!mask || !strict)
        return mask;
    for (int skip = __builtin_popcountll(mask) - 1 - index % __builtin_popcountll(mask); skip > 0; skip--)
        mask &= mask - 1;
    return mask & -mask;
}

static bool runs_within(uint64_t mask) {
    const int core = sched_getcpu();
    return core >= 0 && core < MASK_BITS && mask >> core & 1;
}

static bool pin(uint64_t mask) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int i = 0; i < MASK_BITS; i++)
        if (mask >> i & 1)
            CPU_SET(i, &set);
    return sched_setaffinity(0, sizeof set, &set) == 0;
}

/* Android resets a thread's cores whenever the app changes state, so having pinned once is not enough. */
static void place_worker(worker *w) {
    const unsigned entries = atomic_load(&w->pool->entries);
    if (entries == w->placed_at)
        return;
    w->placed_at = entries;
    const uint64_t mask = cores_for(w->index, atomic_load(&w->pool->mask), atomic_load(&w->pool->strict));
    if (mask && (mask != w->pinned_to || !runs_within(mask)) && pin(mask))
        w->pinned_to = mask;
}

static void *work(void *argument) {
    worker *w = argument;
    while (!atomic_load(&w->pool->closing)) {
        if (has_work(w)) {
            place_worker(w);
            take_tasks(w);
        } else {
            await(w, has_work);
        }
    }
    return NULL;
}

/* A fork has none of the threads. */
static void forget_in_child(void) {
    shared.users = 0;
    pthread_mutex_init(&turn, NULL);
    pthread_mutex_init(&next_in_line, NULL);
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

wyrm_status pool_open(int size, thread_pool **out, wyrm_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    thread_pool *pool = &shared;
    CPU_ZERO(&caller.cores);
    take_turn();
    if (pool->users == 0) {
        memset(pool, 0, sizeof *pool);
        pool->size = 1;
        for (int i = 0; i < POOL_MOST_THREADS; i++) {
            pool->workers[i].pool = pool;
            pool->workers[i].index = i;
        }
    }
    pool->users++;

    /* Signals sent to the process belong to the program's own threads. Faults cannot be handed over. */
    sigset_t blocked, saved;
    sigfillset(&blocked);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    int failure = 0;
    for (; pool->size < MIN(size, POOL_MOST_THREADS) && !failure; pool->size += !failure)
        failure = pthread_create(&pool->workers[pool->size].thread, NULL, work, &pool->workers[pool->size]);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_mutex_unlock(&turn);
    if (failure) {
        pool_close(pool);
        return FAIL(err, WYRM_ERR_MEMORY, "cannot start %d threads: %s; ask for fewer with -t", size,
                    strerror(failure));
    }
    *out = pool;
    return WYRM_OK;
}

void pool_close(thread_pool *pool) {
    if (!pool)
        return;
    take_turn();
    if (--pool->users == 0) {
        atomic_store(&pool->closing, true);
        for (int i = 1; i < pool->size; i++)
            wake(&pool->workers[i]);
        for (int i = 1; i < pool->size; i++)
            pthread_join(pool->workers[i].thread, NULL);
    }
    pthread_mutex_unlock(&turn);
}

void pool_enter(thread_pool *pool, pool_use use) {
    caller.use = use;
    caller.has_turn = use.threads > 1;
    if (caller.has_turn) {
        take_turn();
        atomic_store(&pool->active, MIN(use.threads, pool->size));
        atomic_store(&pool->mask, use.mask);
        atomic_store(&pool->strict, use.strict);
        atomic_store(&pool->spin_seconds, use.spin_seconds);
        atomic_fetch_add(&pool->entries, 1);
    }
    const uint64_t own = cores_for(0, use.mask, use.strict);
    cpu_set_t now;
    if (!own || sched_getaffinity(0, sizeof now, &now) != 0 || CPU_COUNT(&now) <= __builtin_popcountll(own))
        return;
    /* Restoring every core ever allowed keeps a passing restriction from becoming the thread's own wish. */
    CPU_OR(&caller.cores, &caller.cores, &now);
    caller.pinned = pin(own);
}

void pool_leave(thread_pool *pool) {
    (void)pool;
    if (caller.pinned)
        sched_setaffinity(0, sizeof caller.cores, &caller.cores);
    if (caller.has_turn)
        pthread_mutex_unlock(&turn);
    caller.pinned = caller.has_turn = false;
}

void pool_yield(thread_pool *pool) {
    pool_leave(pool);
    pool_enter(pool, caller.use);
}

void pool_run(thread_pool *pool, pool_task *task, void *context, int count) {
    const int threads = caller.has_turn ? MIN(count, atomic_load(&pool->active)) : 1;
    if (threads <= 1) {
        for (int i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->shares = threads;
    for (int i = 0, first = 0; i < threads; first = pool->workers[i++].end_task) {
        atomic_store_explicit(&pool->workers[i].next_task, first, memory_order_relaxed);
        pool->workers[i].end_task = (int)((int64_t)count * (i + 1) / threads);
    }
    atomic_store(&pool->unfinished, count);
    atomic_store(&pool->ticket, (uint64_t)count << 32);
    for (int i = 1; i < threads; i++)
        wake(&pool->workers[i]);
    take_tasks(&pool->workers[0]);
    while (!job_is_over(&pool->workers[0]))
        await(&pool->workers[0], job_is_over);
}

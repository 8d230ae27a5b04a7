/* Threads that share out numbered tasks. A job is over when its tasks are, so a worker that never gets an HVX
 * unit holds nothing up. */
#include "dsp.h"
#include "imports.h"

enum { STACK_BYTES = 32768, HVX_128_BYTES = 1, SPINS = 2000, USUAL_UNITS = 4, USUAL_PRIORITY = 192 };

/* qurt_thread_attr_t, with room for fields that later firmware has added. */
typedef struct thread_attributes {
    char name[16];
    uint8_t partition, affinity;
    uint16_t priority;
    uint8_t asid, bus_priority;
    uint16_t timetest;
    uint32_t stack_bytes;
    void *stack;
    uint64_t later[12];
} thread_attributes;

static struct {
    worker_task *task;
    void *job;
    int first;
    atomic_int next, end, done; /* tasks are numbered on through all the jobs of a call */
    atomic_int news, sleepers;  /* `news` changes whenever a job begins or ends */
    atomic_bool stopping;
    unsigned threads[MAX_WORKERS];
    int n_threads;
} pool;

static _Alignas(VECTOR_BYTES) uint8_t stacks[MAX_WORKERS - 1][STACK_BYTES];

static void announce(void) {
    pool.news++;
    if (pool.sleepers > 0)
        qurt_futex_wake(&pool.news, MAX_WORKERS);
}

static void await_news(int seen) {
    for (int spins = 0; pool.news == seen; spins++) {
        if (spins < SPINS || !qurt_futex_wait || !qurt_futex_wake) {
            spin_pause();
            continue;
        }
        pool.sleepers++;
        qurt_futex_wait(&pool.news, seen);
        pool.sleepers--;
    }
}

static void take_tasks(int worker) {
    for (int next = pool.next, end; next < (end = pool.end); next = pool.next) {
        if (!atomic_compare_exchange_strong(&pool.next, &next, next + 1))
            continue;
        pool.task(pool.job, next - pool.first, worker);
        complete_stores();
        if (++pool.done == end)
            announce();
    }
}

/* Firmware without the lock gives a thread its unit at its first vector instruction. */
static int lock_hvx(void) {
    return qurt_hvx_lock && qurt_hvx_unlock ? qurt_hvx_lock(HVX_128_BYTES) : 0;
}

static void unlock_hvx(void) {
    if (qurt_hvx_lock && qurt_hvx_unlock)
        qurt_hvx_unlock();
}

static void work(void *argument) {
    if (lock_hvx() == 0) {
        for (int seen = pool.news; !pool.stopping; seen = pool.news) {
            take_tasks((int)(intptr_t)argument);
            await_news(seen);
        }
        unlock_hvx();
    }
    if (qurt_thread_exit)
        qurt_thread_exit(0);
}

static bool start_threads(dsp_reply *reply) {
    NEED(FEATURE_THREADS, qurt_thread_join);
    const int reported = qurt_hvx_get_units ? qurt_hvx_get_units() : 0;
    const int units = reported > 0xFF ? reported >> 8 & 0xFF : USUAL_UNITS;
    const int priority =
        qurt_thread_get_id && qurt_thread_get_priority ? qurt_thread_get_priority(qurt_thread_get_id()) : 0;
    for (; pool.n_threads + 1 < MIN(units, MAX_WORKERS); pool.n_threads++) {
        thread_attributes attributes = {
            .name = "wyrm",
            .affinity = 255,
            .priority = priority > 0 && priority < 255 ? priority : USUAL_PRIORITY,
            .bus_priority = 255,
            .timetest = 0xFFFE,
            .stack_bytes = STACK_BYTES,
            .stack = stacks[pool.n_threads],
        };
        CALL(FEATURE_THREADS, qurt_thread_create, &pool.threads[pool.n_threads], &attributes, work,
             (void *)(intptr_t)(pool.n_threads + 1));
    }
    return true;
}

bool workers_start(bool threads, dsp_reply *reply) {
    const int code = lock_hvx();
    if (code != 0)
        return reply_fail(reply, "qurt_hvx_lock failed", code);
    memset(&pool, 0, sizeof pool);
    if (threads)
        start_threads(reply);
    return true;
}

void workers_stop(void) {
    pool.stopping = true;
    announce();
    unlock_hvx(); /* first, since a worker may still be waiting for a unit */
    int status;
    for (int i = 0; i < pool.n_threads; i++)
        qurt_thread_join(pool.threads[i], &status);
}

int workers_count(void) {
    return pool.n_threads + 1;
}

void workers_share(shared_tasks *s, worker_task *task, void *job, int count, int worker) {
    for (int next; (next = s->next++) < count;) {
        task(job, next, worker);
        complete_stores();
        if (++s->done == count)
            announce();
    }
    for (int seen = pool.news; s->done != count; seen = pool.news)
        await_news(seen);
}

void workers_begin(worker_task *task, void *job, int count) {
    pool.task = task;
    pool.job = job;
    pool.first = pool.end;
    complete_stores();
    pool.end += count;
    if (count > 1)
        announce();
}

void workers_finish(void) {
    take_tasks(0);
    for (int seen = pool.news; pool.done != pool.end; seen = pool.news)
        await_news(seen);
}

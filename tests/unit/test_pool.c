#include "base/file.h"
#include "base/pool.h"
#include "platform/cores.h"
#include "unit.h"

#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { THREADS = 5, TASKS = 40 };

typedef struct tally {
    int runs[TASKS];
    atomic_int inside[THREADS], clashes, arrived;
    uint64_t cores[THREADS];
    long ids[THREADS];
    int meeting, first_tasks[THREADS];
} tally;

static void count_task(void *context, int task, int thread) {
    tally *t = context;
    t->clashes += atomic_fetch_add(&t->inside[thread], 1);
    t->runs[task]++;
    atomic_fetch_sub(&t->inside[thread], 1);
}

/* Ends only once `meeting` threads each have a task. */
static void meet_task(void *context, int task, int thread) {
    tally *t = context;
    if (!t->ids[thread])
        t->first_tasks[thread] = task;
    t->cores[thread] = cores_allowed();
    t->ids[thread] = syscall(SYS_gettid);
    t->arrived++;
    while (t->arrived < t->meeting)
        usleep(100);
}

static double spin_seconds;

static thread_pool *open_pool(double spin) {
    wyrm_error err;
    thread_pool *pool = NULL;
    spin_seconds = spin;
    ASSERT_OK(pool_open(THREADS, &pool, &err));
    return pool;
}

TEST(every_task_runs_once_however_threads_wait) {
    for (int spins = 0; spins < 2; spins++) {
        thread_pool *pool = open_pool(spins ? 2e-5 : 0);
        for (int job = 0; job < 1000; job++) {
            tally t = {0};
            const int count = job % (TASKS + 1);
            pool_enter(pool, (pool_use){1 + job / 7 % THREADS, 0, false, spin_seconds});
            pool_run(pool, count_task, &t, count);
            pool_leave(pool);
            for (int i = 0; i < TASKS; i++)
                assert_int_equal(t.runs[i], i < count);
            assert_int_equal(t.clashes, 0);
        }
        pool_close(pool);
    }
}

TEST(each_thread_begins_with_its_own_share) {
    thread_pool *pool = open_pool(0);
    tally t = {.meeting = THREADS};
    pool_enter(pool, (pool_use){THREADS, 0, false, spin_seconds});
    pool_run(pool, meet_task, &t, TASKS);
    pool_leave(pool);
    pool_close(pool);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(t.first_tasks[i], i * TASKS / THREADS);
}

/* The first task to begin ends last. */
static void stall_task(void *context, int task, int thread) {
    (void)thread;
    tally *t = context;
    t->runs[task]++;
    if (t->arrived++ == 0)
        while (t->arrived < TASKS)
            usleep(100);
}

TEST(a_stalled_threads_share_is_done_by_the_others) {
    thread_pool *pool = open_pool(0);
    tally t = {0};
    pool_enter(pool, (pool_use){2, 0, false, spin_seconds});
    pool_run(pool, stall_task, &t, TASKS);
    pool_leave(pool);
    pool_close(pool);
    for (int i = 0; i < TASKS; i++)
        assert_int_equal(t.runs[i], 1);
}

static bool is_asleep(long id) {
    char path[PATH_BYTES];
    wyrm_error err;
    strbuf text = {0};
    ASSERT_OK(path_format(path, &err, "/proc/self/task/%ld/status", id));
    ASSERT_OK(file_read(path, 1 << 16, &text, &err));
    const bool asleep = strstr(text.data, "State:\tS") != NULL;
    strbuf_free(&text);
    return asleep;
}

TEST(idle_threads_sleep_and_all_wake_again) {
    thread_pool *pool = open_pool(1e-3);
    pool_enter(pool, (pool_use){THREADS, 0, false, spin_seconds});
    for (int round = 0; round < 2; round++) {
        tally t = {.meeting = THREADS};
        pool_run(pool, meet_task, &t, THREADS);
        for (int i = 1; i < THREADS; i++)
            for (int tries = 0; !is_asleep(t.ids[i]); tries++) {
                assert_true(tries < 30000);
                usleep(1000);
            }
    }
    pool_leave(pool);
    pool_close(pool);
}

TEST(threads_go_where_they_are_told_and_the_caller_comes_back) {
    const uint64_t allowed = cores_allowed();
    if (__builtin_popcountll(allowed) < 2)
        skip();
    const uint64_t low = allowed & -allowed, high = 1ULL << (63 - __builtin_clzll(allowed));
    const struct {
        uint64_t mask;
        bool strict;
        uint64_t caller, worker;
    } cases[] = {
        {low | high, true, high, low}, {high, false, high, high}, {allowed, false, allowed, allowed}};
    thread_pool *pool = open_pool(0);
    for (int i = 0; i < 3; i++) {
        tally t = {.meeting = 2};
        pool_enter(pool, (pool_use){2, cases[i].mask, cases[i].strict, spin_seconds});
        pool_run(pool, meet_task, &t, 2);
        pool_leave(pool);
        assert_int_equal(t.cores[0], cases[i].caller);
        assert_int_equal(t.cores[1], cases[i].worker);
        assert_int_equal(cores_allowed(), allowed);
    }
    pool_close(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_however_threads_wait),
        cmocka_unit_test(each_thread_begins_with_its_own_share),
        cmocka_unit_test(a_stalled_threads_share_is_done_by_the_others),
        cmocka_unit_test(idle_threads_sleep_and_all_wake_again),
        cmocka_unit_test(threads_go_where_they_are_told_and_the_caller_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* check_scheduler MODEL DEVICE [PATTERN]: the scheduler and the prompt cache, through the public API. It
 * works in $WYRM_HOME. */
#include "cache/rig.h"

#include "base/file.h"
#include "base/random.h"
#include "base/util.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { N_PROMPTS = 3, N_CLIENTS = 3, REQUESTS_EACH = 8 };
enum { THREE_STEPS = 32 + 2 * BATCH }; /* tokens of a prompt; the first step is a short one */

static const wyrm_cache_options no_cache = {0}, in_memory = {.memory_mib = 64},
                                on_disk = {.memory_mib = -1, .disk_mib = 64};
static wyrm_token prompts[N_PROMPTS][CONTEXT + 1];
static char slot_path[PATH_BYTES];
static wyrm_error err;

static reply ask(const wyrm_token *prompt, int count) {
    const reply r = collect(submit(request_for(prompt, count, 3)));
    assert_int_equal(r.count, 3);
    assert_int_equal(r.usage.cached + r.usage.computed, count);
    assert_true(agrees_with_fresh(prompt, count, &r));
    return r;
}

static int clean_up(void **state) {
    (void)state;
    rig_close();
    uint64_t bytes;
    return wyrm_cache_clear(NULL, &bytes, NULL);
}

TEST(requests_share_steps) {
    rig_open(N_PROMPTS, 0, no_cache);
    steps_allowed = 0;
    wyrm_job *jobs[N_PROMPTS];
    for (int i = 0; i < N_PROMPTS; i++)
        jobs[i] = submit(request_for(prompts[i], 5 + i, MAX_REPLY));
    rig_run_steps(0);
    steps_allowed = FREE_RUNNING;
    for (int i = 0; i < N_PROMPTS; i++) {
        const reply r = collect(jobs[i]);
        assert_int_equal(r.count, MAX_REPLY);
        assert_true(agrees_with_fresh(prompts[i], 5 + i, &r));
    }
    const wyrm_scheduler_info info = wyrm_scheduler_describe(scheduler);
    /* A checkpoint before its last token makes a prompt two steps. */
    assert_int_equal(info.steps, MAX_REPLY + !wyrm_model_describe(model)->rewinds);
    assert_int_equal(info.generated, N_PROMPTS * MAX_REPLY);
}

TEST(a_short_request_overtakes_a_long_one_and_does_not_evict_it) {
    rig_open(2, 0, no_cache);
    steps_allowed = 0;
    wyrm_job *main_job = submit(request_for(prompts[0], 600, 1));
    rig_run_steps(1);
    wyrm_job *title = submit(request_for(prompts[1], 40, 3));
    rig_run_steps(7);
    assert_int_equal(collect(title).count, 3);
    assert_in_range(wyrm_slot_describe(scheduler, 0).usage.computed, 100, 400);
    steps_allowed = FREE_RUNNING;
    collect(main_job);
    assert_int_equal(ask(prompts[0], 600).usage.cached, 599);
}

TEST(a_slow_device_takes_short_steps) {
    rig_open(2, 0, no_cache);
    steps_allowed = 0;
    wyrm_job *talker = submit(request_for(prompts[1], 2, -1));
    rig_run_steps(3);
    microseconds_a_row = 9000;
    wyrm_job *reader = submit(request_for(prompts[0], 600, 1));
    rig_run_steps(3);
    assert_int_equal(rows_in_step, 16);
    wyrm_job_free(reader);
    wyrm_job_free(talker);
}

TEST(a_common_prefix_is_read_once) {
    rig_open(2, 0, no_cache);
    wyrm_token other[340];
    memcpy(other, prompts[0], sizeof other);
    other[300]++;
    steps_allowed = 0;
    wyrm_job *first = submit(request_for(prompts[0], 340, 3)), *second = submit(request_for(other, 340, 3));
    steps_allowed = FREE_RUNNING;
    const reply a = collect(first), b = collect(second);
    assert_int_equal(b.usage.cached, 300);
    assert_true(agrees_with_fresh(prompts[0], 340, &a));
    assert_true(agrees_with_fresh(other, 340, &b));
}

TEST(a_third_prompt_goes_on_from_where_two_parted) {
    rig_open(2, 0, no_cache);
    wyrm_token prompt[220];
    memcpy(prompt, prompts[0], sizeof prompt);
    int cached = 0;
    for (int i = 0; i < 3; i++, prompt[200]++)
        cached = ask(prompt, 220).usage.cached;
    assert_int_equal(cached, 200);
}

TEST(stopping_ends_every_job_within_a_step_and_keeps_the_prefix) {
    rig_open(1, 1, on_disk);
    steps_allowed = 0;
    wyrm_job *running = submit(request_for(prompts[0], 600, 1)),
             *queued = submit(request_for(prompts[1], 9, 1));
    rig_run_steps(3);
    wyrm_scheduler_stop(scheduler);
    const reply r = collect(running);
    assert_int_equal(r.status, WYRM_ERR_CANCELLED);
    assert_int_equal(r.usage.computed, THREE_STEPS);
    assert_int_equal(collect(queued).status, WYRM_ERR_CANCELLED);
    rig_close();
    rig_open(1, 0, on_disk);
    assert_int_equal(ask(prompts[0], 600).usage.cached, r.usage.computed);
}

TEST(a_cancelled_job_keeps_its_prefix) {
    rig_open(1, 0, no_cache);
    steps_allowed = 0;
    wyrm_job *job = submit(request_for(prompts[0], 600, -1));
    rig_run_steps(3);
    wyrm_job_free(job);
    steps_allowed = FREE_RUNNING;
    const wyrm_slot_info slot = wyrm_slot_describe(scheduler, 0);
    assert_false(slot.busy);
    assert_int_equal(slot.tokens, THREE_STEPS);
    assert_int_equal(ask(prompts[0], 600).usage.cached, THREE_STEPS);
}

TEST(a_job_that_nobody_reads_holds_nothing_up) {
    rig_open(1, 1, no_cache);
    wyrm_job *unread = submit(request_for(prompts[0], CONTEXT - 100, -1));
    ask(prompts[1], 10);
    const reply r = collect(unread);
    assert_int_equal(r.finish, WYRM_FINISH_CONTEXT);
    assert_int_equal(r.usage.generated, 101);
}

static wyrm_status refusal(wyrm_request request) {
    wyrm_job *job;
    const wyrm_status status = wyrm_scheduler_submit(scheduler, &request, &job, &err);
    assert_null(job);
    return status;
}

TEST(bad_requests_are_refused_at_once) {
    rig_open(1, 1, no_cache);
    assert_int_equal(refusal(request_for(prompts[0], CONTEXT + 1, 1)), WYRM_ERR_CONTEXT);
    assert_int_equal(refusal(request_for(prompts[0], 0, 1)), WYRM_ERR_ARGUMENT);
    assert_int_equal(refusal(request_for(&(wyrm_token){1 << 30}, 1, 1)), WYRM_ERR_ARGUMENT);
    const wyrm_request good = request_for(prompts[0], 9, 1);
    wyrm_request bad[] = {good, good, good};
    bad[0].slot = 1;
    bad[1].grammar = "root ::= (";
    bad[2].logprobs = WYRM_MAX_LOGPROBS + 1;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(refusal(bad[i]), WYRM_ERR_ARGUMENT);

    steps_allowed = 0;
    wyrm_job *running = submit(good);
    rig_run_steps(0);
    wyrm_job *queued = submit(good);
    assert_int_equal(refusal(good), WYRM_ERR_BUSY);
    assert_null(wyrm_job_next(queued, 1));
    wyrm_job_free(queued);
    steps_allowed = FREE_RUNNING;
    assert_int_equal(collect(running).count, 1);
}

static void displace_and_ask_again(wyrm_cache_options cache, int expected) {
    rig_open(1, 0, cache);
    ask(prompts[0], 200);
    ask(prompts[1], 100);
    assert_int_equal(ask(prompts[0], 200).usage.cached, expected);
    rig_close();
}

TEST(a_displaced_prompt_comes_back) {
    displace_and_ask_again(no_cache, 0);
    displace_and_ask_again(in_memory, 199);
    displace_and_ask_again((wyrm_cache_options){.disk_mib = 64}, 199);
    rig_open(1, 0, on_disk);
    assert_int_equal(ask(prompts[1], 100).usage.cached, 99);
    wyrm_request uncached = request_for(prompts[1], 100, 1);
    uncached.cache_prompt = false;
    assert_int_equal(collect(submit(uncached)).usage.cached, 0);
}

TEST(a_slot_file_brings_its_checkpoints) {
    rig_open(1, 0, no_cache);
    ask(prompts[0], 70);
    ask(prompts[0], 200);
    wyrm_slot_result saved, result;
    ASSERT_OK(wyrm_slot_save(scheduler, 0, slot_path, &saved, &err));
    assert_int_equal(saved.tokens, 202);
    rig_close();
    rig_open(1, 0, no_cache);
    ASSERT_OK(wyrm_slot_restore(scheduler, 0, slot_path, &result, &err));
    assert_int_equal(result.bytes, saved.bytes);
    assert_int_equal(ask(prompts[0], 200).usage.cached, 199);
    assert_int_equal(ask(prompts[0], 70).usage.cached, 69);
    ASSERT_OK(wyrm_slot_erase(scheduler, 0, &result, &err));
    assert_int_equal(result.tokens, 72);
    assert_int_equal(wyrm_slot_save(scheduler, 0, slot_path, &saved, &err), WYRM_ERR_FORMAT);
    assert_int_equal(unlink(slot_path), 0);
    ASSERT_OK(wyrm_slot_save(scheduler, 0, slot_path, &saved, &err));
    ASSERT_OK(wyrm_slot_restore(scheduler, 0, slot_path, &result, &err));
    assert_int_equal(ask(prompts[0], 70).usage.cached, 0);
}

static int cached_for(const char *tenant, const wyrm_token *prompt, int count) {
    wyrm_request request = request_for(prompt, count, 1);
    request.tenant = tenant;
    return collect(submit(request)).usage.cached;
}

TEST(tenants_share_nothing_in_slots_in_memory_or_on_disk) {
    static const char *const tenants[] = {NULL, "one", "two", ""};
    const wyrm_cache_options caches[] = {no_cache, in_memory, {.disk_mib = 64, .reuse = 8}};
    for (size_t kind = 0; kind < COUNT_OF(caches); kind++) {
        rig_open(kind == 0 ? COUNT_OF(tenants) : 2, 0, caches[kind]);
        for (size_t i = 0; i < COUNT_OF(tenants); i++)
            assert_int_equal(cached_for(tenants[i], prompts[0], 100), 0);
        if (caches[kind].disk_mib) {
            rig_close();
            rig_open(1, 0, caches[kind]);
        }
        for (size_t i = 0; i < COUNT_OF(tenants); i++)
            assert_int_equal(cached_for(tenants[i], prompts[0], 100), 99);
        wyrm_token moved[100];
        memcpy(moved, prompts[0], sizeof moved);
        moved[10] ^= 1;
        assert_int_equal(cached_for("three", moved, 100), 0);
        rig_close();
    }
}

TEST(a_tenant_does_not_wait_for_the_prefix_of_another) {
    rig_open(2, 0, no_cache);
    steps_allowed = 0;
    wyrm_request request = request_for(prompts[0], 400, 1);
    wyrm_job *first = submit(request);
    request.tenant = "one";
    wyrm_job *second = submit(request);
    rig_run_steps(1);
    assert_int_equal(wyrm_scheduler_describe(scheduler).running, 2);
    steps_allowed = FREE_RUNNING;
    assert_int_equal(collect(first).usage.computed, 400);
    assert_int_equal(collect(second).usage.computed, 400);
}

TEST(the_slot_of_another_tenant_looks_empty) {
    rig_open(1, 0, on_disk);
    cached_for(NULL, prompts[1], 40);
    cached_for("one", prompts[0], 100);
    const wyrm_slot_info own = wyrm_slot_describe_for(scheduler, "one", 0),
                         seen = wyrm_slot_describe(scheduler, 0);
    assert_true(own.tokens == 100 && own.job == 1);
    assert_true(seen.tokens == 0 && seen.job == 0 && seen.usage.prompt == 0);
    wyrm_slot_result result;
    unlink(slot_path);
    ASSERT_OK(wyrm_slot_save_for(scheduler, "two", 0, slot_path, &result, &err));
    assert_true(result.tokens == 0 && result.bytes < 100);
    ASSERT_OK(wyrm_slot_erase(scheduler, 0, &result, &err));
    assert_int_equal(result.tokens, 0);
    ASSERT_OK(wyrm_slot_save_for(scheduler, "one", 0, slot_path, &result, &err));
    assert_int_equal(result.tokens, 100);
    assert_int_equal(wyrm_slot_restore(scheduler, 0, slot_path, &result, &err), WYRM_ERR_FORMAT);
    assert_int_equal(wyrm_slot_restore_for(scheduler, "two", 0, slot_path, &result, &err), WYRM_ERR_FORMAT);

    assert_int_equal(cached_for("two", prompts[0], 100), 0);
    ASSERT_OK(wyrm_slot_restore_for(scheduler, "one", 0, slot_path, &result, &err));
    assert_int_equal(wyrm_slot_describe_for(scheduler, "one", 0).usage.prompt, 0);
    assert_int_equal(wyrm_slot_describe_for(scheduler, "two", 0).tokens, 0);
    ASSERT_OK(wyrm_slot_erase_for(scheduler, "one", 0, &result, &err));
    assert_int_equal(cached_for("two", prompts[0], 100), 99);
    assert_int_equal(cached_for("one", prompts[0], 100), 0);
    assert_int_equal(unlink(slot_path), 0);
}

typedef struct client {
    pthread_t thread;
    uint64_t seed;
    int wrong;
} client;

/* Prompts of a few lengths that part from each other at a few places, so that they often meet. */
static void *run_client(void *argument) {
    client *c = argument;
    for (int i = 0; i < REQUESTS_EACH; i++) {
        static const int lengths[] = {33, 64, 65, 100, 129, 200, 257};
        wyrm_token prompt[257];
        memcpy(prompt, prompts[random_below(&c->seed, 2)], sizeof prompt);
        prompt[lengths[random_below(&c->seed, COUNT_OF(lengths))] - 1] += random_below(&c->seed, 2);
        const int count = lengths[random_below(&c->seed, COUNT_OF(lengths))];
        wyrm_request request = request_for(prompt, count, random_below(&c->seed, 4));
        request.tenant = random_below(&c->seed, 4) ? NULL : "one";
        wyrm_job *job = submit(request);
        wyrm_slot_result result;
        const int action = random_below(&c->seed, 12);
        if (action == 0)
            c->wrong += wyrm_slot_erase(scheduler, 0, &result, NULL) != WYRM_OK;
        if (action == 1) { /* an empty slot replaces no file */
            const wyrm_status saved = wyrm_slot_save(scheduler, 0, slot_path, &result, NULL);
            c->wrong += (saved != WYRM_OK && saved != WYRM_ERR_FORMAT) ||
                        wyrm_slot_restore(scheduler, 0, slot_path, &result, NULL) != WYRM_OK;
        }
        if (action == 2)
            c->wrong += wyrm_cache_clear(NULL, &result.bytes, NULL) != WYRM_OK;
        if (action >= 10) {
            wyrm_job_next(job, action - 10);
            wyrm_job_free(job);
            continue;
        }
        const reply r = collect(job);
        c->wrong += r.finish != WYRM_FINISH_LIMIT || !agrees_with_fresh(prompt, count, &r);
    }
    return NULL;
}

TEST(many_clients_get_what_each_would_alone) {
    const wyrm_cache_options caches[] = {
        on_disk, {.memory_mib = 1}, {.disk_mib = 1}, {.memory_mib = 1, .disk_mib = 2}};
    const char *wanted = getenv("WYRM_TEST_ROUNDS");
    for (int round = 0; round < (wanted ? strtol(wanted, NULL, 10) : 3); round++) {
        rig_open(1 + (round + 1) % 3, N_CLIENTS, caches[round % 4]);
        client clients[N_CLIENTS];
        for (int i = 0; i < N_CLIENTS; i++) {
            clients[i] = (client){.seed = (uint64_t)round * N_CLIENTS + (uint64_t)i};
            assert_int_equal(pthread_create(&clients[i].thread, NULL, run_client, &clients[i]), 0);
        }
        int wrong = 0;
        for (int i = 0; i < N_CLIENTS; i++) {
            pthread_join(clients[i].thread, NULL);
            wrong += clients[i].wrong;
        }
        assert_int_equal(wrong, 0);
        ask(prompts[0], 257); /* whatever they left behind, the cache still works */
        assert_int_equal(ask(prompts[0], 257).usage.cached, 256);
        rig_close();
    }
}

/* Each allocation of a request that displaces one prompt and restores another fails in turn. */
TEST(running_out_of_memory_is_an_error_or_nothing) {
    for (int nth = 1, left = 0; left <= 0; nth++) {
        rig_open(1, 0, on_disk);
        collect(submit(request_for(prompts[1], 33, 1)));
        const wyrm_request request = request_for(prompts[0], 34 + nth % 2, 2);
        wyrm_job *job;
        failing_allocation = nth;
        reply r = {.status = wyrm_scheduler_submit(scheduler, &request, &job, NULL)};
        if (job)
            r = collect(job);
        rig_close();
        left = atomic_exchange(&failing_allocation, 0);
        if (r.status != WYRM_ERR_MEMORY) {
            assert_int_equal(r.count, 2);
            assert_true(agrees_with_fresh(prompts[0], 34 + nth % 2, &r));
        }
    }
}

#define CHECK(name) cmocka_unit_test_teardown(name, clean_up)

int main(int argc, char **argv) {
    const char *home = getenv("WYRM_HOME");
    if (argc < 3 || !home || folder_create(home, NULL) != WYRM_OK ||
        path_format(slot_path, NULL, "%s/slot", home) != WYRM_OK ||
        wyrm_model_open(argv[1], &model, NULL) != WYRM_OK)
        return 2;
    device_name = argv[2];
    cmocka_set_test_filter(argv[3]);
    uint64_t seed = 1;
    for (int i = 0; i < N_PROMPTS; i++)
        for (int j = 0; j <= CONTEXT; j++)
            prompts[i][j] = random_below(&seed, 300);
    const struct CMUnitTest tests[] = {
        CHECK(requests_share_steps),
        CHECK(a_short_request_overtakes_a_long_one_and_does_not_evict_it),
        CHECK(a_slow_device_takes_short_steps),
        CHECK(a_common_prefix_is_read_once),
        CHECK(a_third_prompt_goes_on_from_where_two_parted),
        CHECK(stopping_ends_every_job_within_a_step_and_keeps_the_prefix),
        CHECK(a_cancelled_job_keeps_its_prefix),
        CHECK(a_job_that_nobody_reads_holds_nothing_up),
        CHECK(bad_requests_are_refused_at_once),
        CHECK(a_displaced_prompt_comes_back),
        CHECK(a_slot_file_brings_its_checkpoints),
        CHECK(tenants_share_nothing_in_slots_in_memory_or_on_disk),
        CHECK(a_tenant_does_not_wait_for_the_prefix_of_another),
        CHECK(the_slot_of_another_tenant_looks_empty),
        CHECK(many_clients_get_what_each_would_alone),
        CHECK(running_out_of_memory_is_an_error_or_nothing),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    close_fresh();
    wyrm_model_close(model);
    return failed != 0;
}

/* check_takeover MODEL: a scheduler whose simulated device fails reads what was lost in ordinary steps. It
 * works in $WYRM_HOME. */
#include "engine/sequence.h" /* first, since it has parameters called `model` */

#include "cache/rig.h"

#include "base/file.h"
#include "base/random.h"
#include "base/util.h"
#include "placement/simulated.h"

#include <stdlib.h>

enum { N_JOBS = 3, SLOTS = 4, LONG_PROMPT = 400 };

static wyrm_token text[LONG_PROMPT], refrain[20];
static const wyrm_bias favourites[] = {{7, 100}, {8, 100}};
static char slot_path[PATH_BYTES];
static wyrm_error err;
static int takeovers, most_rows;

static void count_takeover(void *user, wyrm_log_level level, const char *line) {
    (void)user, (void)level;
    takeovers += strstr(line, "takes over") != NULL;
}

__typeof__(forecast_add_device) __real_forecast_add_device, __wrap_forecast_add_device;

/* A tiny model's recurrent state is so large beside its weights that no draft would pay. */
void __wrap_forecast_add_device(forecast *f, const device *dev, bool has_experts) {
    __real_forecast_add_device(f, dev, has_experts);
    f->assumed = (assumed_cost){.row = 0.01f, .fixed = true};
}

/* Between two steps, the scheduler is deaf for as long as the devices work. */
static void count_rows(void) {
    int rows = 0;
    for (int i = 0; i < N_SIMS; i++) {
        rows += sims[i].rows;
        sims[i].rows = 0;
    }
    most_rows = MAX(most_rows, rows);
}

static void open_on(const char *devices) {
    device_name = devices;
    rig_open(SLOTS, 0, (wyrm_cache_options){.memory_mib = 8});
    microseconds_a_row = 0;
    steps_allowed = 0;
    count_rows();
    takeovers = most_rows = 0;
}

static void close_and_check_steps(void) {
    rig_close();
    count_rows();
    for (int i = 0; i < N_SIMS; i++)
        sims[i].fail = sims[i].nan = 0;
    /* A recurrent model's reply may end with one more step, for the drafts that it accepted. */
    assert_in_range(most_rows, 1, BATCH + SLOTS);
}

/* Prompts, replies and drafts share steps, and the last job copies the first one's prefix. Returns the calls
 * that `kind` got after the first step, of which number `nth` sets off `fault`. */
static int converse(const char *devices, int kind, double *fault, int nth, reply replies[N_JOBS]) {
    open_on(devices);
    wyrm_job *jobs[N_JOBS] = {submit(request_for(text, 70, MAX_REPLY))};
    rig_run_steps(1);
    const int before = sims[kind].calls;
    *fault = nth ? before + nth : 0;
    rig_run_steps(3);
    wyrm_request repetitive = request_for(refrain, COUNT_OF(refrain), MAX_REPLY);
    /* A toss between two tokens, so that some drafts hit and some miss. */
    repetitive.sampling =
        (wyrm_sampling){.temperature = 1e6f, .top_k = 2, .top_p = 1, .repeat_penalty = 1, .seed = 1};
    repetitive.biases = favourites;
    repetitive.n_biases = COUNT_OF(favourites);
    jobs[1] = submit(repetitive);
    rig_run_steps(2);
    jobs[2] = submit(request_for(text, 90, 3));
    steps_allowed = FREE_RUNNING;
    for (int i = 0; i < N_JOBS; i++)
        replies[i] = collect(jobs[i]);
    close_and_check_steps();
    return sims[kind].calls - before;
}

static void fail_each_call(const char *devices, int kind) {
    reply clean[N_JOBS], got[N_JOBS];
    const int calls = converse(devices, kind, &sims[kind].fail, 0, clean);
    assert_true(clean[1].usage.draft.tokens > clean[1].usage.draft.accepted);
    assert_true(clean[2].usage.cached > 0);
    for (int nth = 1; nth <= calls; nth++) {
        const bool nan = nth % 5 == 0;
        converse(devices, kind, nan ? &sims[kind].nan : &sims[kind].fail, nth, got);
        assert_true(takeovers == 1 || nan);
        for (int i = 0; i < N_JOBS; i++) {
            assert_int_equal(got[i].status, WYRM_OK);
            assert_int_equal(got[i].usage.generated, clean[i].usage.generated);
            assert_int_equal(got[i].usage.cached + got[i].usage.computed, clean[i].usage.prompt);
            assert_memory_equal(got[i].tokens, clean[i].tokens, sizeof got[i].tokens);
        }
    }
}

TEST(a_device_fails_alone) {
    fail_each_call("gpu", SIM_GPU);
}

TEST(the_prompt_device_of_two_fails) {
    fail_each_call("npu:gpu", SIM_NPU);
}

TEST(the_reply_device_of_two_fails) {
    fail_each_call("npu:gpu", SIM_GPU);
}

TEST(a_short_request_overtakes_the_reading_and_leaving_stops_it) {
    open_on("gpu");
    wyrm_job *interrupted = submit(request_for(text, LONG_PROMPT, -1));
    rig_run_steps(12);
    assert_true(wyrm_slot_describe(scheduler, 0).usage.generated > 0);
    sims[SIM_GPU].fail = 1;
    rig_run_steps(2);
    wyrm_job *title = submit(request_for(refrain, COUNT_OF(refrain), 2));
    rig_run_steps(3);
    assert_int_equal(collect(title).count, 2);
    const int read_again = wyrm_slot_describe(scheduler, 0).tokens;
    assert_in_range(read_again, 1, 4 * BATCH);
    wyrm_job_free(interrupted);
    assert_int_equal(wyrm_slot_describe(scheduler, 0).tokens, read_again);
    close_and_check_steps();
}

TEST(an_idle_slot_is_saved_whole) {
    open_on("gpu");
    steps_allowed = FREE_RUNNING;
    const reply first = collect(submit(request_for(text, 200, 3)));
    ASSERT_OK(wyrm_scheduler_flush(scheduler, &err));
    sims[SIM_GPU].fail = 1;
    assert_int_equal(collect(submit(request_for(refrain, COUNT_OF(refrain), 2))).count, 2);
    assert_int_equal(takeovers, 1);
    wyrm_slot_result result;
    ASSERT_OK(wyrm_slot_save(scheduler, 0, slot_path, &result, &err));
    assert_int_equal(result.tokens, 202);
    close_and_check_steps();

    open_on("cpu");
    steps_allowed = FREE_RUNNING;
    ASSERT_OK(wyrm_slot_restore(scheduler, 0, slot_path, &result, &err));
    wyrm_token longer[203];
    for (int i = 0; i < 203; i++)
        longer[i] = i < 200 ? text[i] : first.tokens[i - 200].token;
    const reply next = collect(submit(request_for(longer, 203, 2)));
    assert_int_equal(next.usage.cached, 202);
    rig_close();
    assert_true(agrees_with_fresh(longer, 203, &next));
}

int main(int argc, char **argv) {
    const char *home = getenv("WYRM_HOME");
    if (argc != 2 || !home || folder_create(home, NULL) != WYRM_OK ||
        path_format(slot_path, NULL, "%s/slot", home) != WYRM_OK ||
        wyrm_model_open(argv[1], &model, NULL) != WYRM_OK)
        return 2;
    wyrm_set_log(count_takeover, NULL);
    uint64_t seed = 1;
    for (int i = 0; i < LONG_PROMPT; i++)
        text[i] = random_below(&seed, 300);
    for (size_t i = 0; i < COUNT_OF(refrain); i++)
        refrain[i] = favourites[random_below(&seed, COUNT_OF(favourites))].token;
    for (int i = 0; i < N_SIMS; i++) {
        sims[i].present = true;
        sims[i].pp = 1000;
    }
    recovery = WYRM_ON;
    before_step = count_rows;
    open_on("cpu"); /* the rig's plain engine stays on the first device */
    rig_close();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_device_fails_alone),
        cmocka_unit_test(the_prompt_device_of_two_fails),
        cmocka_unit_test(the_reply_device_of_two_fails),
        cmocka_unit_test(a_short_request_overtakes_the_reading_and_leaving_stops_it),
        cmocka_unit_test(an_idle_slot_is_saved_whole),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    close_fresh();
    wyrm_model_close(model);
    return failed != 0;
}

/* check_recovery MODEL: whichever call of a simulated device fails, every logit stays the same to the bit. */
#include "unit/unit.h"

#include "base/random.h"
#include "base/util.h"
#include "placement/simulated.h"

#include <string.h>

enum { CONTEXT = 128, N_RESULTS = 12, MAX_VOCABULARY = 512 };

typedef struct run {
    wyrm_engine *engine;
    wyrm_cache *cache;
    uint32_t logits[N_RESULTS][MAX_VOCABULARY]; /* their bits */
    int n_results;
    int opening_calls[N_SIMS], first_step_calls[N_SIMS];
} run;

static wyrm_model *model;
static wyrm_token text[2][CONTEXT]; /* they part at 40 */
static wyrm_error err;
static int takeovers, rejections, warnings;

static void count_warning(void *user, wyrm_log_level level, const char *line) {
    (void)user;
    warnings += level == WYRM_LOG_WARNING;
    takeovers += strstr(line, "takes over") != NULL;
    rejections += strstr(line, "restored from") != NULL;
}

static wyrm_input input_up_to(const run *r, int sequence, int length) {
    int have;
    wyrm_sequence_tokens(r->engine, sequence, &have);
    return (wyrm_input){sequence, text[sequence] + have, length - have, 1};
}

static wyrm_status evaluate(run *r, const wyrm_input *inputs, int count) {
    const wyrm_status status = wyrm_eval(r->engine, inputs, count, 0, &err);
    for (int i = 0; status == WYRM_OK && i < count; i++) {
        const wyrm_scores scores = wyrm_engine_scores(r->engine, i);
        assert_in_range(r->n_results, 0, N_RESULTS - 1);
        memcpy(r->logits[r->n_results++], scores.logits, (size_t)scores.count * sizeof(float));
    }
    return status;
}

static void read_up_to(run *r, int sequence, int length) {
    ASSERT_OK(evaluate(r, (wyrm_input[]){input_up_to(r, sequence, length)}, 1));
}

/* Every kind of call that reaches a device, across a page boundary. */
static void converse(run *r) {
    ASSERT_OK(wyrm_sequence_checkpoint(r->engine, 0, &err));
    read_up_to(r, 0, 37);
    ASSERT_OK(wyrm_sequence_copy(r->engine, 1, 0, &err));
    ASSERT_OK(wyrm_sequence_place(r->engine, 1, 29, -1, NULL, &err));
    ASSERT_OK(evaluate(r, (wyrm_input[]){input_up_to(r, 1, 66), input_up_to(r, 0, 38)}, 2));
    ASSERT_OK(evaluate(r, (wyrm_input[]){input_up_to(r, 0, 39), input_up_to(r, 1, 67)}, 2));
    ASSERT_OK(wyrm_cache_store(r->cache, 1, &err));
    ASSERT_OK(wyrm_sequence_rewind(r->engine, 0, 37, &err));
    read_up_to(r, 0, 44);
    ASSERT_OK(wyrm_sequence_rewind(r->engine, 1, 0, &err));
    int kept;
    ASSERT_OK(wyrm_cache_restore(r->cache, 1, text[1], 70, &kept, &err));
    ASSERT_OK(wyrm_sequence_place(r->engine, 1, 70 - kept, -1, NULL, &err));
    read_up_to(r, 1, 70);
    read_up_to(r, 1, 71);
    read_up_to(r, 0, 45);
}

static void note_calls(int calls[N_SIMS]) {
    for (int i = 0; i < N_SIMS; i++)
        calls[i] = sims[i].calls;
}

/* Fails only in opening, or in the first step. */
static wyrm_status play(const char *device, wyrm_switch recovery, run *r) {
    *r = (run){0};
    takeovers = rejections = warnings = 0;
    for (int i = 0; i < N_SIMS; i++)
        sims[i].calls = 0;
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = device;
    options.context = CONTEXT;
    options.sequences = 2;
    options.recovery = recovery;
    wyrm_status status = wyrm_engine_open(model, &options, &r->engine, &err);
    note_calls(r->opening_calls);
    if (status == WYRM_OK)
        status = evaluate(r, (wyrm_input[]){input_up_to(r, 0, 36)}, 1);
    note_calls(r->first_step_calls);
    if (status == WYRM_OK) {
        ASSERT_OK(wyrm_cache_open(r->engine, &(wyrm_cache_options){.memory_mib = 8}, &r->cache, &err));
        converse(r);
    }
    wyrm_cache_close(r->cache);
    wyrm_engine_close(r->engine);
    return status;
}

static run clean, faulty;

static void fail_each_call(const char *device, wyrm_switch recovery, int kind) {
    ASSERT_OK(play(device, recovery, &clean)); /* the first opening also checks and times the devices */
    ASSERT_OK(play(device, recovery, &clean));
    assert_int_equal(warnings, 0);
    const int calls = sims[kind].calls;
    assert_true(calls > clean.first_step_calls[kind] + 4);
    int caught_nans = 0;
    for (int n = 1; n <= 2 * calls; n++) {
        const bool nan = n > calls;
        const int call = nan ? n - calls : n;
        double *fault = nan ? &sims[kind].nan : &sims[kind].fail;
        *fault = call;
        const wyrm_status status = play(device, recovery, &faulty);
        *fault = 0;
        if (strcmp(device, "auto") != 0 && call <= clean.first_step_calls[kind] && status != WYRM_OK) {
            assert_non_null(strstr(err.message, nan ? "not finite" : "simulated fault"));
            continue;
        }
        ASSERT_OK(status);
        if (memcmp(clean.logits, faulty.logits, sizeof clean.logits) != 0)
            fail_msg("the logits differ after %s in call %d", nan ? "NaN" : "an error", call);
        caught_nans += nan && takeovers;
        if (!nan)
            assert_int_equal(takeovers, call > clean.opening_calls[kind]);
        assert_in_range(rejections, 0, nan); /* the restored prefix is suspected before the device */
        assert_int_equal(warnings, nan ? takeovers + rejections : 1);
    }
    assert_true(caught_nans > calls / 2);
}

TEST(the_prompt_device_of_two_fails) {
    fail_each_call("auto", WYRM_AUTO, SIM_NPU);
}

TEST(the_reply_device_of_two_fails) {
    fail_each_call("npu:gpu", WYRM_AUTO, SIM_GPU);
}

TEST(a_device_fails_alone) {
    fail_each_call("gpu", WYRM_ON, SIM_GPU);
}

TEST(one_device_after_another_fails) {
    ASSERT_OK(play("auto", WYRM_AUTO, &clean));
    sims[SIM_NPU].fail = clean.first_step_calls[SIM_NPU] + 3;
    sims[SIM_CPU].fail = clean.first_step_calls[SIM_CPU] + 12;
    ASSERT_OK(play("auto", WYRM_AUTO, &faulty));
    sims[SIM_NPU].fail = sims[SIM_CPU].fail = 0;
    assert_int_equal(takeovers, 2);
    assert_true(sims[SIM_GPU].calls > 0);
    assert_memory_equal(clean.logits, faulty.logits, sizeof clean.logits);
}

static bool every_other_time(void *asked) {
    return ++*(int *)asked % 2 == 0;
}

TEST(reading_again_can_be_interrupted_and_goes_on_from_there) {
    enum { BATCH = 16, LENGTH = 5 * BATCH };
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = "gpu";
    options.recovery = WYRM_ON;
    options.batch = BATCH;
    run *runs[] = {&clean, &faulty};
    for (int broken = 0; broken < 2; broken++) {
        run *r = runs[broken];
        *r = (run){0};
        ASSERT_OK(wyrm_engine_open(model, &options, &r->engine, &err));
        int asked = 0;
        wyrm_engine_set_interrupt(r->engine, every_other_time, &asked);
        read_up_to(r, 0, LENGTH);
        sims[SIM_GPU].fail = broken;
        sims[SIM_CPU].rows = 0;
        const wyrm_input next = {0, text[0] + LENGTH, 1, 1};
        for (int steps = 1; broken && steps < LENGTH / BATCH; steps++) {
            assert_int_equal(evaluate(r, &next, 1), WYRM_ERR_CANCELLED);
            assert_int_equal(wyrm_engine_scores(r->engine, 0).count, 0);
            assert_int_equal(sims[SIM_CPU].rows, steps * BATCH);
            assert_int_equal(input_up_to(r, 0, LENGTH).count, 0);
        }
        ASSERT_OK(evaluate(r, &next, 1));
        assert_int_equal(sims[SIM_CPU].rows, broken ? LENGTH + 1 : 0);
        wyrm_engine_close(r->engine);
    }
    sims[SIM_GPU].fail = 0;
    assert_memory_equal(clean.logits, faulty.logits, sizeof clean.logits);
}

TEST(without_recovery_a_fault_is_final) {
    wyrm_engine_options options = wyrm_engine_defaults();
    const struct {
        const char *device;
        wyrm_switch recovery;
    } cases[] = {{"npu", WYRM_AUTO}, {"auto", WYRM_OFF}, {"npu:cpu", WYRM_OFF}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        options.device = cases[i].device;
        options.recovery = cases[i].recovery;
        wyrm_engine *engine;
        ASSERT_OK(wyrm_engine_open(model, &options, &engine, &err));
        const wyrm_input input = {0, text[0], 40, 1};
        ASSERT_OK(wyrm_eval(engine, &input, 1, 0, &err));
        sims[SIM_NPU].fail = 1;
        assert_int_equal(wyrm_eval(engine, &input, 1, 0, &err), WYRM_ERR_DEVICE);
        sims[SIM_NPU].fail = 0;
        assert_int_equal(wyrm_eval(engine, &input, 1, 0, &err), WYRM_ERR_DEVICE);
        assert_non_null(strstr(wyrm_engine_describe(engine).device_name, "simulated npu"));
        wyrm_engine_close(engine);
    }
}

int main(int argc, char **argv) {
    if (argc != 2 || wyrm_model_open(argv[1], &model, &err) != WYRM_OK)
        return 2;
    wyrm_set_log(count_warning, NULL);
    uint64_t seed = 1;
    for (int i = 0; i < CONTEXT; i++) {
        text[0][i] = random_below(&seed, 300);
        text[1][i] = i < 40 ? text[0][i] : random_below(&seed, 300);
    }
    sims[SIM_NPU].present = sims[SIM_GPU].present = true;
    sims[SIM_NPU].pp = 1000;
    sims[SIM_NPU].tg = sims[SIM_GPU].tg = 10;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_prompt_device_of_two_fails),
        cmocka_unit_test(the_reply_device_of_two_fails),
        cmocka_unit_test(a_device_fails_alone),
        cmocka_unit_test(one_device_after_another_fails),
        cmocka_unit_test(reading_again_can_be_interrupted_and_goes_on_from_there),
        cmocka_unit_test(without_recovery_a_fault_is_final),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    wyrm_model_close(model);
    return failures;
}

/* check_routes MODEL: where an engine with a simulated NPU and CPU sends each request, and what it moves. */
#include "unit/unit.h"

#include "base/util.h"
#include "placement/simulated.h"

#include <string.h>

static wyrm_model *model;
static wyrm_engine *engine;
static wyrm_error err;
static wyrm_token zeros[1024];

static void open_on(const char *device) {
    sims[SIM_NPU] =
        (sim_settings){.pp = 330, .tg = 4, .pp_half = 1e5, .tg_half = 1e5, .move = 0.1, .present = true};
    sims[SIM_CPU] = (sim_settings){
        .pp = 21, .tg = 6, .pp_half = 1e5, .tg_half = 1e5, .move = 0.1, .mapped = 1.2, .present = true};
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = device;
    options.context = 2048;
    options.sequences = 2;
    ASSERT_OK(wyrm_engine_open(model, &options, &engine, &err));
    assert_string_equal(wyrm_engine_describe(engine).options.device, "npu:cpu");
    for (int i = 0; i < N_SIMS; i++)
        sims[i].rows = sims[i].steps = sims[i].pages_written = 0;
}

static int close_engine(void **state) {
    (void)state;
    wyrm_engine_close(engine);
    return 0;
}

static void generate(int count) {
    for (int i = 0; i < count; i++)
        ASSERT_OK(wyrm_eval(engine, &(wyrm_input){0, zeros, 1, 1}, 1, 0, &err));
}

static wyrm_placement ask(int prompt, int reply) {
    wyrm_placement placed;
    ASSERT_OK(wyrm_sequence_place(engine, 0, prompt, reply, &placed, &err));
    ASSERT_OK(wyrm_eval(engine, &(wyrm_input){0, zeros, prompt, 1}, 1, 0, &err));
    generate(reply);
    return placed;
}

TEST(only_new_pages_are_handed_over) {
    open_on("npu:cpu");
    ask(640, 10);
    assert_int_equal(sims[SIM_NPU].rows, 640);
    assert_int_equal(sims[SIM_CPU].rows, 10);
    assert_int_equal(sims[SIM_CPU].pages_written, 10);
    assert_int_equal(sims[SIM_NPU].pages_written, 0);
    ask(100, 10); /* positions 640 to 649 go to the NPU, and 650 to 749 come back */
    assert_int_equal(sims[SIM_NPU].pages_written, 1);
    assert_int_equal(sims[SIM_CPU].pages_written, 12);
}

TEST(a_request_goes_where_it_is_quickest) {
    open_on("auto");
    wyrm_placement placed = ask(1000, 20);
    assert_string_equal(placed.prompt_device, "npu");
    assert_string_equal(placed.reply_device, "cpu");
    assert_non_null(strstr(placed.reason, "prompt on the NPU, reply on the CPU"));
    placed = ask(1, 20); /* not worth a hand-over */
    assert_string_equal(placed.prompt_device, "cpu");
    ASSERT_OK(wyrm_sequence_rewind(engine, 0, 0, &err));
    placed = ask(1000, 1); /* nor is this */
    assert_string_equal(placed.reply_device, "npu");
}

TEST(a_prompt_that_was_not_announced_is_recognised) {
    open_on("auto");
    const wyrm_input inputs[] = {{0, zeros, 1, 1}, {1, zeros, 200, 1}};
    ask(1, 300);
    ASSERT_OK(wyrm_eval(engine, inputs, 2, 0, &err));
    assert_int_equal(sims[SIM_NPU].rows, 200);
    assert_int_equal(sims[SIM_CPU].rows, 302);
}

TEST(a_reply_leaves_a_device_that_has_slowed_down_and_returns_once_it_has_rested) {
    open_on("auto");
    ask(100, 64);
    assert_int_equal(sims[SIM_NPU].rows, 100);
    sims[SIM_CPU].tg = 2;
    generate(96);
    assert_in_range(sims[SIM_CPU].rows, 64, 64 + 64);
    sims[SIM_CPU].tg = 6;
    sim_clock_advance(600);
    assert_string_equal(ask(50, 50).reply_device, "cpu");
}

int main(int argc, char **argv) {
    if (argc != 2 || wyrm_model_open(argv[1], &model, &err) != WYRM_OK)
        return 2;
#define CLOSING(test) cmocka_unit_test_teardown(test, close_engine)
    const struct CMUnitTest tests[] = {
        CLOSING(only_new_pages_are_handed_over),
        CLOSING(a_request_goes_where_it_is_quickest),
        CLOSING(a_prompt_that_was_not_announced_is_recognised),
        CLOSING(a_reply_leaves_a_device_that_has_slowed_down_and_returns_once_it_has_rested),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    wyrm_model_close(model);
    return failures;
}

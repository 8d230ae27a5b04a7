/* check_drafter MODEL DEVICE: a drafter gives what wyrm_eval does, token by token. */
#include "../unit/unit.h"

#include "engine/sequence.h"

#include <math.h>
#include <string.h>

enum { PERIOD = 40, PROMPT = 100, CONTEXT = 240 };

static const char *device_name;
static wyrm_model *model;
static wyrm_token text[CONTEXT + 1];
static wyrm_error err;

typedef struct rig {
    wyrm_engine *plain, *engine;
    wyrm_drafter *drafter;
} rig;

/* With as many checkpoints as a sequence keeps. */
static wyrm_engine *open_and_read(int outputs) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = device_name;
    options.threads = 1;
    options.context = CONTEXT;
    options.outputs = outputs;
    wyrm_engine *engine;
    ASSERT_OK(wyrm_engine_open(model, &options, &engine, &err));
    for (int at = 0; at < PROMPT; at += 10) {
        ASSERT_OK(wyrm_eval(engine, &(wyrm_input){0, text + at, 10, 0}, 1, 0, &err));
        ASSERT_OK(wyrm_sequence_checkpoint(engine, 0, &err));
    }
    return engine;
}

static int open_rig(void **state) {
    static rig r;
    r = (rig){open_and_read(1), open_and_read(WYRM_DRAFT_ROWS), NULL};
    *state = &r;
    return wyrm_drafter_new(r.engine, 0, NULL, &r.drafter, NULL) != WYRM_OK;
}

static int close_rig(void **state) {
    const rig *r = *state;
    wyrm_drafter_free(r->drafter);
    wyrm_engine_close(r->engine);
    wyrm_engine_close(r->plain);
    return 0;
}

/* A GPU's kernels for one row and for several round differently. */
static void assert_same(wyrm_scores got, wyrm_scores expected) {
    assert_int_equal(got.count, expected.count);
    if (strcmp(device_name, "opencl") != 0)
        assert_memory_equal(got.logits, expected.logits, (size_t)got.count * sizeof *got.logits);
    for (int i = 0; i < got.count; i++)
        assert_true(fabsf(got.logits[i] - expected.logits[i]) < 0.02f);
}

static void feed(const rig *r, int from, int to) {
    for (int at = from; at < to; at++) {
        wyrm_scores scores;
        ASSERT_OK(wyrm_drafter_eval(r->drafter, text[at], 0, -1, &scores, &err));
        ASSERT_OK(wyrm_eval(r->plain, &(wyrm_input){0, text + at, 1, 1}, 1, 0, &err));
        assert_same(scores, wyrm_engine_scores(r->plain, 0));
    }
}

static wyrm_draft_counts finish(const rig *r, int expected_length) {
    wyrm_draft_counts counts;
    ASSERT_OK(wyrm_drafter_finish(r->drafter, &counts, &err));
    int length;
    const wyrm_token *tokens = wyrm_sequence_tokens(r->engine, 0, &length);
    assert_int_equal(length, expected_length);
    assert_memory_equal(tokens, text, (size_t)length * sizeof *text);
    return counts;
}

static void replies_end_within_a_draft_and_at_the_end_of_the_context(void **state) {
    const rig *r = *state;
    const uint64_t steps = wyrm_engine_describe(r->engine).steps;
    feed(r, PROMPT, PROMPT + 3);
    assert_int_equal(wyrm_engine_describe(r->engine).steps, steps + 1);
    assert_int_equal(finish(r, PROMPT + 3).accepted, 2);

    feed(r, PROMPT + 3, CONTEXT);
    wyrm_scores scores;
    assert_int_equal(wyrm_drafter_eval(r->drafter, text[CONTEXT], 0, -1, &scores, NULL), WYRM_ERR_CONTEXT);
    const wyrm_draft_counts counts = finish(r, CONTEXT);
    assert_in_range(counts.accepted, 1, counts.tokens - 1);

    for (int length = PROMPT; length > 0; length -= 10) {
        int kept, expected;
        ASSERT_OK(wyrm_sequence_reuse(r->engine, 0, text, length + 1, &kept, &err));
        ASSERT_OK(wyrm_sequence_reuse(r->plain, 0, text, length + 1, &expected, &err));
        assert_true(kept >= expected);
    }
}

static void a_miss_reads_nothing_again(void **state) {
    const rig *r = *state;
    feed(r, PROMPT, PROMPT + 3);
    const uint64_t steps = wyrm_engine_describe(r->engine).steps;
    const wyrm_draft_counts counts = finish(r, PROMPT + 3);
    assert_true(counts.accepted < counts.tokens);
    assert_int_equal(wyrm_engine_describe(r->engine).steps, steps);
    assert_int_equal(engine_sequence(r->engine, 0)->lost, 0);
}

static void a_bad_token_loses_nothing(void **state) {
    const rig *r = *state;
    feed(r, PROMPT, PROMPT + 2);
    wyrm_scores scores;
    assert_int_equal(wyrm_drafter_eval(r->drafter, -5, 0, -1, &scores, NULL), WYRM_ERR_ARGUMENT);
    finish(r, PROMPT + 2);
    feed(r, PROMPT + 2, PROMPT + 4);
}

int main(int argc, char **argv) {
    if (argc != 3 || wyrm_model_open(argv[1], &model, &err) != WYRM_OK)
        return 1;
    device_name = argv[2];
    /* The misses fall at many places in a draft, two of them side by side. */
    for (int i = 0; i <= CONTEXT; i++)
        text[i] = i > PROMPT && (i % 37 == 0 || i == 112 || i == 191) ? i : i % PERIOD;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(replies_end_within_a_draft_and_at_the_end_of_the_context, open_rig,
                                        close_rig),
        cmocka_unit_test_setup_teardown(a_miss_reads_nothing_again, open_rig, close_rig),
        cmocka_unit_test_setup_teardown(a_bad_token_loses_nothing, open_rig, close_rig),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    wyrm_model_close(model);
    return failed;
}

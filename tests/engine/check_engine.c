/* check_engine MODEL DEVICE: sequences, rewinding and the cost of a step, through the public API. */
#include "unit/unit.h"

#include "base/random.h"
#include "base/util.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* The linker sends all of wyrm's allocations through these. */
static atomic_int allocations;
#define COUNTED(type, name, parameters, arguments) \
    type __real_##name parameters;                 \
    type __wrap_##name parameters;                 \
    type __wrap_##name parameters {                \
        allocations++;                             \
        return __real_##name arguments;            \
    }
COUNTED(void *, malloc, (size_t size), (size))
COUNTED(void *, calloc, (size_t count, size_t size), (count, size))
COUNTED(void *, realloc, (void *old, size_t size), (old, size))
COUNTED(int, posix_memalign, (void **memory, size_t alignment, size_t size), (memory, alignment, size))
COUNTED(void *, mmap, (void *at, size_t size, int access, int flags, int fd, off_t offset),
        (at, size, access, flags, fd, offset))

enum { CONTEXT = 400, SEQUENCES = 3, WITNESS = SEQUENCES, MAX_VOCABULARY = 1024 };

static const char *device;
static wyrm_model *model;
static wyrm_engine *engine;
static wyrm_error err;
static uint64_t seed = 1;

static int open_engine(void **state) {
    (void)state;
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = device;
    options.context = CONTEXT;
    options.sequences = SEQUENCES + 1;
    options.batch = 48;
    ASSERT_OK(wyrm_engine_open(model, &options, &engine, &err));
    return 0;
}

static int close_engine(void **state) {
    (void)state;
    wyrm_engine_close(engine);
    return 0;
}

static int length_of(int sequence) {
    int length;
    wyrm_sequence_tokens(engine, sequence, &length);
    return length;
}

static wyrm_input random_input(int sequence, int count, wyrm_token *tokens) {
    for (int i = 0; i < count; i++)
        tokens[i] = random_below(&seed, 300);
    return (wyrm_input){sequence, tokens, count, 1};
}

static void append(int sequence, int count) {
    wyrm_token tokens[CONTEXT];
    const wyrm_input input = random_input(sequence, count, tokens);
    ASSERT_OK(wyrm_eval(engine, &input, 1, 0, &err));
}

/* However a sequence came by its tokens, it must predict what a fresh reading of them does. */
static void assert_as_if_fresh(int sequence, const float *logits) {
    wyrm_input input = {.sequence = WITNESS, .outputs = 1};
    input.tokens = wyrm_sequence_tokens(engine, sequence, &input.count);
    ASSERT_OK(wyrm_sequence_rewind(engine, WITNESS, 0, &err));
    ASSERT_OK(wyrm_eval(engine, &input, 1, 0, &err));
    const wyrm_scores fresh = wyrm_engine_scores(engine, 0);
    for (int i = 0; i < fresh.count; i++)
        if (!(fabsf(logits[i] - fresh.logits[i]) <= (strcmp(device, "ref") == 0 ? 0 : 0.02f)))
            fail_msg("after %d tokens, logit %d is %g instead of %g", input.count, i, logits[i],
                     fresh.logits[i]);
}

static void append_to_all_and_check(void) {
    wyrm_token tokens[SEQUENCES][CONTEXT];
    wyrm_input inputs[SEQUENCES];
    for (int s = 0; s < SEQUENCES; s++) {
        if (length_of(s) > CONTEXT - 90)
            ASSERT_OK(wyrm_sequence_rewind(engine, s, 100, &err));
        inputs[s] = random_input(s, 1 + random_below(&seed, random_below(&seed, 2) ? 3 : 90), tokens[s]);
    }
    ASSERT_OK(wyrm_eval(engine, inputs, SEQUENCES, 0, &err));
    static float logits[SEQUENCES][MAX_VOCABULARY];
    for (int s = 0; s < SEQUENCES; s++) {
        const wyrm_scores scores = wyrm_engine_scores(engine, s);
        assert_in_range(scores.count, 1, MAX_VOCABULARY);
        memcpy(logits[s], scores.logits, (size_t)scores.count * sizeof(float));
    }
    for (int s = 0; s < SEQUENCES; s++)
        assert_as_if_fresh(s, logits[s]);
}

TEST(any_history_gives_the_logits_of_its_tokens) {
    for (int round = 0; round < 16; round++) {
        append_to_all_and_check();
        for (int edit = 0; edit < 4; edit++) {
            const int s = random_below(&seed, SEQUENCES);
            const int choice = random_below(&seed, 4);
            if (choice == 0)
                ASSERT_OK(wyrm_sequence_copy(engine, s, random_below(&seed, SEQUENCES), &err));
            else if (choice == 1)
                ASSERT_OK(wyrm_sequence_rewind(engine, s, length_of(s) - random_below(&seed, 110), &err));
            else
                ASSERT_OK(wyrm_sequence_checkpoint(engine, s, &err));
        }
    }
}

TEST(a_checkpoint_outlasts_the_window_and_later_checkpoints) {
    append(0, 70);
    for (int turn = 0; turn < 10; turn++) {
        ASSERT_OK(wyrm_sequence_checkpoint(engine, 0, &err));
        append(0, 30);
    }
    ASSERT_OK(wyrm_sequence_rewind(engine, 0, 340, &err));
    assert_int_equal(length_of(0), 340);
    ASSERT_OK(wyrm_sequence_rewind(engine, 0, 75, &err));
    assert_in_range(length_of(0), wyrm_model_describe(model)->rewinds ? 75 : 70, 75);
    append_to_all_and_check();
}

TEST(copies_share_their_pages_and_memory_is_reused) {
    append(0, CONTEXT - 1);
    const uint64_t one_sequence = wyrm_engine_describe(engine).state_bytes;
    for (int round = 0; round < 20; round++) {
        ASSERT_OK(wyrm_sequence_copy(engine, 1 + round % SEQUENCES, 0, &err));
        append(1 + round % SEQUENCES, 1);
    }
    assert_int_equal(wyrm_engine_describe(engine).state_bytes, one_sequence);
}

TEST(a_decode_step_allocates_nothing_and_waits_once) {
    const wyrm_sampling sampling = wyrm_sampling_defaults();
    wyrm_sampler *sampler;
    allocations = 0;
    ASSERT_OK(wyrm_sampler_new(wyrm_model_vocab(model), &sampling, &sampler, &err));
    assert_true(allocations > 0); /* the counter is alive */
    append(0, 20);
    wyrm_token token = 5;
    for (int i = 0; i < 150; i++) { /* across two page boundaries */
        const uint64_t waits = wyrm_engine_describe(engine).waits;
        allocations = 0;
        ASSERT_OK(
            wyrm_eval(engine, &(wyrm_input){0, &token, 1, 1}, 1, wyrm_sampler_shortlist(sampler), &err));
        token = wyrm_sample(sampler, wyrm_engine_scores(engine, 0));
        assert_int_equal(allocations, 0);
        assert_int_equal(wyrm_engine_describe(engine).waits, waits + 1);
    }
    wyrm_sampler_free(sampler);
}

TEST(a_bad_input_changes_nothing) {
    append(0, 10);
    wyrm_token tokens[CONTEXT] = {0};
    const wyrm_token outside = wyrm_vocab_size(wyrm_model_vocab(model));
    const wyrm_input good = {1, tokens, 5, 0};
    const struct {
        wyrm_input input;
        wyrm_status status;
    } cases[] = {
        {{0, tokens, CONTEXT - 9, 1}, WYRM_ERR_CONTEXT},
        {{0, &outside, 1, 1}, WYRM_ERR_ARGUMENT},
        {{SEQUENCES + 1, tokens, 1, 1}, WYRM_ERR_ARGUMENT},
        {{1, tokens, 1, 1}, WYRM_ERR_ARGUMENT},
        {{0, tokens, 1, 2}, WYRM_ERR_ARGUMENT},
        {{0, tokens, 9, 9}, WYRM_ERR_ARGUMENT},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(wyrm_eval(engine, (wyrm_input[]){good, cases[i].input}, 2, 0, &err),
                         cases[i].status);
        assert_int_equal(length_of(0), 10);
        assert_int_equal(length_of(1), 0);
    }
    append(0, CONTEXT - 10);
}

int main(int argc, char **argv) {
    if (argc != 3 || wyrm_model_open(argv[1], &model, &err) != WYRM_OK)
        return 2;
    device = argv[2];
#define WITH_ENGINE(test) cmocka_unit_test_setup_teardown(test, open_engine, close_engine)
    const struct CMUnitTest tests[] = {
        WITH_ENGINE(any_history_gives_the_logits_of_its_tokens),
        WITH_ENGINE(a_checkpoint_outlasts_the_window_and_later_checkpoints),
        WITH_ENGINE(copies_share_their_pages_and_memory_is_reused),
        WITH_ENGINE(a_decode_step_allocates_nothing_and_waits_once),
        WITH_ENGINE(a_bad_input_changes_nothing),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    wyrm_model_close(model);
    return failures;
}

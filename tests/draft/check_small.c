/* check_small MODEL: whatever a draft model has guessed before, its scores are those of the text that it
 * sees. */
#include "../unit/unit.h"

#include "base/random.h"
#include "generate/draft/small.h"

enum { CONTEXT = 64, LENGTH = 200, TAIL = 20, IMAGE = -77 };

static wyrm_model *model;
static wyrm_error err;

static wyrm_engine *open_engine(void) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = "cpu";
    options.threads = 1;
    options.context = CONTEXT;
    wyrm_engine *engine;
    ASSERT_OK(wyrm_engine_open(model, &options, &engine, &err));
    return engine;
}

static void assert_follows(wyrm_engine *plain, const wyrm_token *tokens, int count, wyrm_scores scores) {
    sequence_clear(plain, 0);
    ASSERT_OK(wyrm_eval(plain, &(wyrm_input){0, tokens, count, 1}, 1, 0, &err));
    assert_memory_equal(scores.logits, wyrm_engine_scores(plain, 0).logits,
                        (size_t)scores.count * sizeof(float));
}

TEST(guesses_leave_no_trace) {
    wyrm_token text[LENGTH], seen[CONTEXT];
    uint64_t seed = 1;
    for (int i = 0; i < LENGTH; i++)
        text[i] = i >= 85 && i < 92 ? IMAGE : random_below(&seed, 200);
    wyrm_engine *plain = open_engine(), *engine = open_engine();
    small_reader r;
    ASSERT_OK(small_init(&r, engine, 0, &err));
    int starts = 0;
    for (int length = 100, start = -1; length < LENGTH - 4;) {
        wyrm_scores scores;
        assert_true(small_guess_first(&r, text, length, TAIL, &scores));
        starts += r.start != start;
        start = r.start;
        int count = 0;
        for (int i = 0; i < length; i++)
            if ((i == 0 || i >= start) && text[i] != IMAGE)
                seen[count++] = text[i];
        assert_follows(plain, seen, count, scores);
        const int guesses = random_below(&seed, 4), right = random_below(&seed, guesses + 1);
        for (int i = 0; i < guesses; i++) {
            seen[count] = i < right ? text[length + i] : 222;
            assert_true(small_guess_next(&r, seen[count++], &scores));
        }
        assert_follows(plain, seen, count, scores);
        length += right + 1;
    }
    assert_in_range(starts, 3, 5);
    small_free(&r);
    wyrm_engine_close(engine);
    wyrm_engine_close(plain);
}

int main(int argc, char **argv) {
    if (argc != 2 || wyrm_model_open(argv[1], &model, &err) != WYRM_OK)
        return 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(guesses_leave_no_trace)};
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    wyrm_model_close(model);
    return failed;
}

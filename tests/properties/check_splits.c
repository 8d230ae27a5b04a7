/* check_splits MODEL: on the CPU, a prompt gives the same bits at every position however it is cut into calls
 * and steps, and whatever shares those steps. */
#include "unit/unit.h"

#include "base/random.h"
#include "base/util.h"

#include <string.h>

enum { LENGTH = 150, MAX_VOCABULARY = 400, ROUNDS = 3 };

static wyrm_model *model;
static wyrm_error err;
static uint64_t seed = 1;
static wyrm_token tokens[LENGTH];
static float expected[LENGTH][MAX_VOCABULARY];

static wyrm_engine *open_engine(int batch, wyrm_kv_type type) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = "cpu";
    options.context = options.outputs = LENGTH;
    options.sequences = 2;
    options.batch = batch;
    options.key_type = options.value_type = type;
    options.threads = options.threads_batch = 1;
    wyrm_engine *engine;
    ASSERT_OK(wyrm_engine_open(model, &options, &engine, &err));
    return engine;
}

static void read_whole(wyrm_kv_type type) {
    wyrm_engine *engine = open_engine(LENGTH, type);
    ASSERT_OK(wyrm_eval(engine, &(wyrm_input){0, tokens, LENGTH, LENGTH}, 1, 0, &err));
    for (int i = 0; i < LENGTH; i++) {
        const wyrm_scores scores = wyrm_engine_scores(engine, i);
        assert_in_range(scores.count, 1, MAX_VOCABULARY);
        memcpy(expected[i], scores.logits, (size_t)scores.count * sizeof(float));
    }
    wyrm_engine_close(engine);
}

static void read_in_pieces(wyrm_kv_type type) {
    const int batch = 1 + random_below(&seed, 70);
    wyrm_engine *engine = open_engine(batch, type);
    for (int at = 0, others = 0; at < LENGTH;) {
        const int wanted = 1 + random_below(&seed, random_below(&seed, 2) ? 5 : 80);
        const int count = MIN(wanted, LENGTH - at), outputs = 1 + random_below(&seed, count);
        const int beside = random_below(&seed, 2) ? random_below(&seed, (LENGTH - others) / 4 + 1) : 0;
        const wyrm_input inputs[] = {{1, tokens + 1, beside, 0}, {0, tokens + at, count, outputs}};
        ASSERT_OK(wyrm_eval(engine, inputs + !beside, 2 - !beside, 0, &err));
        at += count;
        others += beside;
        for (int i = 0; i < outputs; i++) {
            const wyrm_scores scores = wyrm_engine_scores(engine, i);
            if (memcmp(scores.logits, expected[at - outputs + i], (size_t)scores.count * sizeof(float)) != 0)
                fail_msg("position %d differs in a call of %d tokens beside %d, in steps of %d, KV type %d",
                         at - outputs + i, count, beside, batch, type);
        }
    }
    wyrm_engine_close(engine);
}

TEST(any_split_gives_the_same_bits) {
    for (int i = 0; i < LENGTH; i++)
        tokens[i] = random_below(&seed, 300);
    for (wyrm_kv_type type = WYRM_KV_F16; type <= WYRM_KV_Q8_0; type++) {
        read_whole(type);
        for (int round = 0; round < ROUNDS; round++)
            read_in_pieces(type);
    }
}

int main(int argc, char **argv) {
    if (argc != 2 || wyrm_model_open(argv[1], &model, &err) != WYRM_OK)
        return 2;
    seed += wyrm_model_describe(model)->bytes;
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_split_gives_the_same_bits)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    wyrm_model_close(model);
    return failures;
}

#include "text_vocab.h"

#include "base/random.h"
#include "text/grammar/matcher.h"

#include <math.h>
#include <stdlib.h>

static float logits[VOCAB_SIZE];
static const wyrm_scores ALL = {logits, NULL, VOCAB_SIZE};
static const wyrm_sampling PLAIN = {
    .temperature = 1, .top_p = 1, .repeat_penalty = 1, .repeat_last_n = 64, .seed = 7};

static wyrm_sampler *new_sampler(wyrm_sampling settings) {
    wyrm_error err;
    wyrm_sampler *sampler;
    ASSERT_OK(wyrm_sampler_new(vocab, &settings, &sampler, &err));
    return sampler;
}

static void fill(float value) {
    for (int i = 0; i < VOCAB_SIZE; i++)
        logits[i] = value;
}

/* Five tokens have the probabilities 0.05, 0.4, 0.1, 0.3 and 0.15. Each count must lie within 4.5 standard
 * deviations of what `weights` predict. */
static void check_distribution(wyrm_sampling settings, const double weights[5]) {
    enum { DRAWS = 20000, FIRST = 29, COUNT = 40 };
    static const float MODEL[] = {0.05f, 0.4f, 0.1f, 0.3f, 0.15f};
    int seen[COUNT] = {0};
    double total = 0;
    fill(-INFINITY);
    logits[FIRST - 1] = NAN;
    logits[SUPPRESSED] = 100;
    for (int i = 0; i < 5; i++) {
        logits[FIRST + i] = logf(MODEL[i]) + 50;
        total += weights[i];
    }
    wyrm_sampler *sampler = new_sampler(settings);
    for (int i = 0; i < DRAWS; i++)
        seen[wyrm_sample(sampler, (wyrm_scores){logits, NULL, COUNT})]++;
    wyrm_sampler_free(sampler);
    for (int i = 0; i < COUNT; i++) {
        const double p = i >= FIRST && i < FIRST + 5 ? weights[i - FIRST] / total : 0;
        if (fabs(seen[i] - DRAWS * p) > 4.5 * sqrt(DRAWS * p * (1 - p)))
            fail_msg("token %d came %d times instead of about %.0f", i, seen[i], DRAWS * p);
    }
}

TEST(each_setting_gives_its_distribution) {
    static const struct {
        float temperature;
        int top_k;
        float top_p, min_p;
        double weights[5];
    } CASES[] = {
        {1, 0, 1, 0, {5, 40, 10, 30, 15}},  {0.5f, 40, 1, 0, {25, 1600, 100, 900, 225}},
        {1, 3, 1, 0, {0, 40, 0, 30, 15}},   {1, 0, 0.8f, 0, {0, 40, 0, 30, 15}},
        {1, 3, 0.8f, 0, {0, 40, 0, 30, 0}}, {0.5f, 0, 0.9f, 0.2f, {0, 1600, 100, 900, 225}},
        {1, 9, 1, 0.5f, {0, 40, 0, 30, 0}}, {1, 0, 0.8f, 0.3f, {0, 40, 0, 30, 15}},
        {0, 0, 1, 0, {0, 1, 0, 0, 0}},      {1e-30f, 0, 1, 0, {0, 1, 0, 0, 0}},
        {1, 0, 0, 2, {0, 1, 0, 0, 0}},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        wyrm_sampling settings = PLAIN;
        settings.temperature = CASES[i].temperature;
        settings.top_k = CASES[i].top_k;
        settings.top_p = CASES[i].top_p;
        settings.min_p = CASES[i].min_p;
        check_distribution(settings, CASES[i].weights);
    }
}

/* A quarter of the time, 0.4 and 0.3 go, and 0.15 is the last to reach the threshold. */
TEST(xtc_acts_with_its_probability) {
    wyrm_sampling settings = PLAIN;
    settings.xtc_probability = 0.25f;
    settings.xtc_threshold = 0.12f;
    check_distribution(settings, (double[]){15 + 5 / 0.3, 120, 30 + 10 / 0.3, 90, 45 + 15 / 0.3});
}

TEST(a_large_top_k_keeps_the_lowest_ids_of_a_tie) {
    wyrm_sampling settings = PLAIN;
    settings.top_k = 2000;
    settings.top_p = 0.75f;
    wyrm_sampler *sampler = new_sampler(settings);
    fill(0);
    wyrm_token highest = 0;
    for (int i = 0; i < 500; i++) {
        const wyrm_token token = wyrm_sample(sampler, ALL);
        highest = MAX(highest, token);
    }
    assert_in_range(highest, 1470, 1500);
    wyrm_sampler_free(sampler);
}

/* Whether token 300, with this logit and seen twice in a window of three, beats an unseen rival. */
static bool beats(wyrm_sampling settings, float logit, float rival) {
    wyrm_error err;
    settings.temperature = 0;
    settings.repeat_last_n = 3;
    wyrm_sampler *sampler = new_sampler(settings);
    ASSERT_OK(wyrm_sampler_set_history(sampler, (wyrm_token[]){20, 20}, 2, &err));
    ASSERT_OK(wyrm_sampler_set_history(sampler, (wyrm_token[]){300, 20, 300, 9, 300}, 5, &err));
    fill(-50);
    logits[300] = logit;
    logits[20] = rival;
    const bool won = wyrm_sample(sampler, ALL) == 300;
    wyrm_sampler_free(sampler);
    return won;
}

TEST(penalties_follow_their_formulas) {
    static const float CASES[][5] = {
        /* repeat, presence, frequency, logit before and after */
        {2, 0, 0, 6, 3}, {2, 0, 0, -3, -6},  {1, 1, 0, 6, 5},
        {1, 0, 1, 6, 4}, {2, 1, 0.5f, 6, 1}, {1, -9, 0, 1, 10},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        wyrm_sampling settings = PLAIN;
        settings.repeat_penalty = CASES[i][0];
        settings.presence_penalty = CASES[i][1];
        settings.frequency_penalty = CASES[i][2];
        assert_true(beats(settings, CASES[i][3], CASES[i][4] - 0.01f));
        assert_false(beats(settings, CASES[i][3], CASES[i][4] + 0.01f));
    }
}

TEST(biases_move_and_ban_tokens) {
    wyrm_error err;
    wyrm_sampling settings = PLAIN;
    settings.temperature = 0;
    wyrm_sampler *sampler = new_sampler(settings);
    fill(0);
    logits[40] = 5;
    ASSERT_OK(wyrm_sampler_set_bias(sampler, (wyrm_bias[]){{2000, 6}}, 1, &err));
    assert_int_equal(wyrm_sampler_shortlist(sampler), 0);
    assert_int_equal(wyrm_sample(sampler, ALL), 2000);
    ASSERT_OK(wyrm_sampler_set_bias(sampler, (wyrm_bias[]){{40, -INFINITY}, {0, -1}}, 2, &err));
    assert_int_equal(wyrm_sample(sampler, ALL), 1);
    assert_int_equal(wyrm_sampler_set_bias(sampler, (wyrm_bias[]){{VOCAB_SIZE, 1}}, 1, NULL),
                     WYRM_ERR_ARGUMENT);
    fill(NAN);
    assert_int_equal(wyrm_sample(sampler, ALL), EOS);
    wyrm_sampler_free(sampler);
    settings.top_p = NAN;
    assert_int_equal(wyrm_sampler_new(vocab, &settings, &sampler, NULL), WYRM_ERR_ARGUMENT);
}

static int best_first(const void *a, const void *b) {
    const wyrm_token x = *(const wyrm_token *)a, y = *(const wyrm_token *)b;
    return logits[x] != logits[y] ? (logits[x] < logits[y] ? 1 : -1) : x - y;
}

/* The logits stay the same, so the penalised tokens are the best ones; the banned ones lead, and many tie. */
TEST(a_shortlist_gives_the_same_tokens) {
    static wyrm_token ids[VOCAB_SIZE];
    static float listed[VOCAB_SIZE];
    uint64_t random = 1;
    for (int i = 0; i < VOCAB_SIZE; i++) {
        logits[i] = i < FIRST_BYTE ? 9 : (float)random_below(&random, 500) / 64;
        ids[i] = i;
    }
    qsort(ids, VOCAB_SIZE, sizeof *ids, best_first);
    for (int i = 0; i < VOCAB_SIZE; i++)
        listed[i] = logits[ids[i]];
    for (int round = 0; round < 32; round++) {
        wyrm_sampling settings = PLAIN;
        settings.top_k = round & 1 ? 1 : 40;
        settings.top_p = 0.99f;
        settings.repeat_penalty = round & 2 ? 1 : 1.5f;
        settings.ignore_eos = round & 4;
        settings.dry_multiplier = round & 8 ? 5 : 0;
        settings.dry_base = 2;
        settings.dry_last_n = 50;
        settings.typical_p = round & 16 ? 0.8f : 1;
        settings.xtc_probability = round & 16 ? 0.5f : 0;
        settings.xtc_threshold = 0.03f;
        wyrm_sampler *full = new_sampler(settings), *brief = new_sampler(settings);
        for (int step = 0; step < 200; step++) {
            const int count = wyrm_sampler_shortlist(brief);
            assert_in_range(count, 1, 40 + 64 + 4);
            const wyrm_token token = wyrm_sample(full, ALL);
            assert_int_equal(wyrm_sample(brief, (wyrm_scores){listed, ids, count}), token);
            assert_false(settings.ignore_eos && wyrm_token_ends_generation(vocab, token));
        }
        wyrm_sampler_free(full);
        wyrm_sampler_free(brief);
    }
}

/* A second sampler, with the same seed and no grammar, gets logits from which refused tokens are struck. */
static void check_settings_against_masking(const wyrm_grammar *grammar, wyrm_sampling settings) {
    wyrm_error err;
    wyrm_sampler *constrained = new_sampler(settings), *unconstrained = new_sampler(settings);
    matcher *m;
    ASSERT_OK(matcher_new(grammar, &m, &err));
    ASSERT_OK(wyrm_sampler_set_grammar(constrained, grammar, &err));
    uint64_t random = 5;
    for (int step = 0; step < 60; step++) {
        for (int i = 0; i < VOCAB_SIZE; i++)
            logits[i] = 3 * (float)random_unit(&random);
        const wyrm_token token = wyrm_sample(constrained, ALL);
        const uint32_t *mask = matcher_mask(m);
        for (int i = 0; i < VOCAB_SIZE; i++) {
            if (matcher_allows(m, i) != (mask[i / 32] >> i % 32 & 1))
                fail_msg("step %d: the mask is wrong about token %d", step, i);
            logits[i] = matcher_allows(m, i) ? logits[i] : -INFINITY;
        }
        assert_int_equal(wyrm_sample(unconstrained, ALL), token);
        matcher_advance(m, token);
    }
    matcher_free(m);
    wyrm_sampler_free(constrained);
    wyrm_sampler_free(unconstrained);
}

static void check_against_masking(const wyrm_grammar *grammar, int top_k) {
    wyrm_sampling settings = wyrm_sampling_defaults();
    settings.top_k = top_k;
    settings.seed = 3;
    check_settings_against_masking(grammar, settings);
}

TEST(a_grammar_acts_like_masking_first) {
    static const char GBNF[] =
        "root ::= (\"1\" [^7]{3,9} \"7\" <turn> [é€] !<tool> ([0-3] | <tool> | \" a\") [1-8]{5})+";
    for (size_t n_triggers = 0; n_triggers < 2; n_triggers++) {
        wyrm_error err;
        wyrm_grammar *grammar;
        ASSERT_OK(wyrm_grammar_new(vocab, GBNF, (const char *[]){"1a"}, n_triggers, &grammar, &err));
        check_against_masking(grammar, 0);
        check_against_masking(grammar, 1);
        check_against_masking(grammar, 40);
        wyrm_sampling settings = PLAIN;
        settings.top_n_sigma = settings.dry_multiplier = settings.dry_base = 2;
        settings.dry_last_n = -1;
        settings.mirostat_tau = 3;
        settings.mirostat_eta = 0.2f;
        for (; settings.mirostat <= 2; settings.mirostat++)
            check_settings_against_masking(grammar, settings);
        wyrm_grammar_free(grammar);
    }
}

/* Counted and endless runs, and states that tell plain characters apart at once, late or within UTF-8. */
TEST(plain_tokens_are_masked_as_each_would_be_judged) {
    static const char *const GRAMMARS[] = {
        "root ::= ([^\"\\\\]{0,40} \"\\\"\")+",
        "root ::= (.{1,17} \"<\")+",
        "root ::= [^<]* \"<\" root?",
        "root ::= (.{3} [^7] .{13} [^é])+",
        "root ::= [^€]+",
        "root ::= [^\\U0010FFFF]+",
        "root ::= ([^x] | \"x\" [^y])+",
        "root ::= (.{5} | .{7})+ \"\\n\"",
        "root ::= ([\\x00-\\x7F]{2} .{9})+",
    };
    for (size_t i = 0; i < COUNT_OF(GRAMMARS); i++) {
        wyrm_error err;
        wyrm_grammar *grammar;
        ASSERT_OK(wyrm_grammar_new(vocab, GRAMMARS[i], NULL, 0, &grammar, &err));
        check_against_masking(grammar, 0);
        wyrm_grammar_free(grammar);
    }
}

TEST(generation_ends_only_where_the_grammar_does) {
    wyrm_error err;
    char *gbnf;
    wyrm_grammar *grammar;
    ASSERT_OK(wyrm_schema_to_gbnf("{\"const\": true}", NULL, &gbnf, &err));
    ASSERT_OK(wyrm_grammar_new(vocab, gbnf, NULL, 0, &grammar, &err));
    wyrm_sampler *sampler = new_sampler(PLAIN);
    ASSERT_OK(wyrm_sampler_set_grammar(sampler, grammar, &err));
    fill(0);
    logits[END_TURN] = 100;
    for (const char *letter = "true"; *letter; letter++) {
        assert_false(wyrm_sampler_satisfied(sampler));
        assert_int_equal(*wyrm_token_text(vocab, wyrm_sample(sampler, ALL), NULL), *letter);
    }
    assert_int_equal(wyrm_sample(sampler, ALL), END_TURN);
    assert_true(wyrm_sampler_satisfied(sampler));
    wyrm_sampler_free(sampler);
    wyrm_grammar_free(grammar);
    free(gbnf);
}

TEST(logprobs_are_normalised_and_ordered) {
    fill(1000);
    logits[77] = 1000 + logf(5000);
    logits[3000] = 1000 + logf(2001);
    wyrm_logprob best[3];
    float chosen;
    assert_int_equal(wyrm_scores_logprobs(ALL, 9, &chosen, best, 3), 3);
    const wyrm_logprob expected[] = {{77, logf(0.5f)}, {3000, logf(0.2001f)}, {0, logf(1e-4f)}};
    for (int i = 0; i < 3; i++) {
        assert_int_equal(best[i].token, expected[i].token);
        assert_true(fabsf(best[i].logprob - expected[i].logprob) < 1e-4f);
    }
    assert_true(chosen == best[2].logprob);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_setting_gives_its_distribution),
        cmocka_unit_test(xtc_acts_with_its_probability),
        cmocka_unit_test(a_large_top_k_keeps_the_lowest_ids_of_a_tie),
        cmocka_unit_test(penalties_follow_their_formulas),
        cmocka_unit_test(biases_move_and_ban_tokens),
        cmocka_unit_test(a_shortlist_gives_the_same_tokens),
        cmocka_unit_test(a_grammar_acts_like_masking_first),
        cmocka_unit_test(plain_tokens_are_masked_as_each_would_be_judged),
        cmocka_unit_test(generation_ends_only_where_the_grammar_does),
        cmocka_unit_test(logprobs_are_normalised_and_ordered),
    };
    return cmocka_run_group_tests(tests, make_vocab, free_vocab);
}

/* Guessing, the learning of costs and the choice of lengths, with made-up texts and times. */
#include "unit.h"

#include "base/random.h"
#include "base/util.h"
#include "generate/draft/lengths.h"
#include "generate/draft/ngrams.h"

enum { MOST = WYRM_DRAFT_ROWS - 1, LENGTH = 2000 };

static void assert_guess(const char *prompt, const char *expected) {
    wyrm_token tokens[64];
    const int count = (int)strlen(prompt), wanted = (int)strlen(expected);
    for (int i = 0; i < count; i++)
        tokens[i] = (uint8_t)prompt[i];
    ngrams n;
    float chances[MOST];
    assert_true(ngrams_init(&n, 1024));
    ngrams_begin(&n, tokens, count);
    assert_int_equal(ngrams_guess(&n, MAX(wanted, 1), chances), wanted);
    for (int i = 0; i < wanted; i++)
        assert_int_equal(n.tokens[count + i], expected[i]);
    ngrams_free(&n);
}

TEST(the_longest_match_wins_and_then_the_latest) {
    assert_guess("wxab12 ab34 wxab", "12");
    assert_guess("1ab12 2ab34 3ab", "34");
    assert_guess("abcabcab", "cabcabcab");
    assert_guess("abcdefa", "");
    assert_guess("", "");
}

typedef float cost_curve(int rows);

static float steep(int rows) {
    return 0.4f + 0.6f * (float)rows;
}

static float shallow(int rows) {
    return 0.9f + 0.1f * (float)rows;
}

static float no_saving(int rows) {
    return rows == 1 ? 1 : 1.1f * (float)rows;
}

typedef struct outcome {
    double gain;
    int drafted;
} outcome;

static void observe(forecast *f, int depth, int rows, int outputs, double seconds) {
    static step_row list[512];
    for (int i = 0; i < rows; i++)
        list[i].position = depth + i;
    forecast_observe(f, &(step){.rows = list, .n_rows = rows, .n_outputs = outputs}, seconds, 0);
}

TEST(prefill_starts_from_stored_speeds_and_then_follows_its_long_steps) {
    forecast f = {.batch = 512};
    observe(&f, 0, 3, 1, 0.1);
    assert_true(forecast_prompt_rate(&f, 0) == 0);
    f.speed = (device_speed){.backend = &backend_ref, .prompt_token = 0.001, .prompt_depth = 1e-6};
    assert_float_equal(forecast_prompt_rate(&f, 984), 500, 0.01);
    observe(&f, 0, 400, 0, 2);
    observe(&f, 400, 20, 1, 0.2);
    observe(&f, 420, 1, 1, 0.5);
    assert_float_equal(forecast_prompt_rate(&f, 421), 200, 0.01);
    observe(&f, 421, 64, 0, 0.1);
    assert_float_equal(forecast_prompt_rate(&f, 485), 640, 0.01);
}

TEST(only_neighbouring_steps_that_generate_are_compared) {
    forecast f = {.assumed = {.row = 0.5f}};
    observe(&f, 0, 4, 1, 1);
    observe(&f, 4, 1, 1, 1);
    observe(&f, 900, 4, 4, 9);
    assert_float_equal(forecast_rows(&f, 4), 2.5, 0);
    observe(&f, 904, 1, 1, 6);
    assert_float_equal(forecast_rows(&f, 4), 2, 0);
}

/* Generates `text` from `start` on, with a machine that grows ever slower. */
static outcome replay(const wyrm_token *text, int start, forecast costs, cost_curve *curve) {
    ngrams n;
    assert_true(ngrams_init(&n, LENGTH));
    ngrams_begin(&n, text, start);
    double spent = 0;
    int drafted = 0;
    while (n.length < LENGTH) {
        draft_offer offer = {.unread = 1}, *offers = &offer;
        offer.most = ngrams_guess(&n, MIN(MOST, LENGTH - n.length - 1), offer.chances);
        lengths_choose(&costs, &offers, 1, MOST);
        observe(&costs, n.length, 1 + offer.chosen, 1 + offer.chosen,
                curve(1 + offer.chosen) * (1 + n.length / 500.0));
        spent += curve(1 + offer.chosen);
        drafted += offer.chosen;
        for (bool right = true; right && offer.chosen >= 0; offer.chosen--) {
            right = n.tokens[n.length] == text[n.length];
            ngrams_add(&n, text[n.length]);
        }
    }
    ngrams_free(&n);
    return (outcome){(LENGTH - start) / spent, drafted};
}

static void fill_randomly(wyrm_token *text, int count, int kinds) {
    uint64_t seed = 1;
    for (int i = 0; i < count; i++)
        text[i] = random_below(&seed, kinds);
}

/* The second half repeats the first, but for one token in 200. */
static const wyrm_token *edited_copy(void) {
    static wyrm_token text[LENGTH];
    fill_randomly(text, LENGTH, 1000);
    for (int i = LENGTH / 2; i < LENGTH; i++)
        if (i % 200)
            text[i] = text[i - LENGTH / 2];
    return text;
}

TEST(drafts_that_miss_stop_and_start_again_when_they_would_hit) {
    static wyrm_token text[LENGTH];
    fill_randomly(text, LENGTH, 3); /* matches of every short length, which foretell nothing */
    const outcome misled =
        replay(text, LENGTH / 2, (forecast){.assumed = {.row = 0.6f, .fixed = true}}, steep);
    assert_in_range(misled.drafted, 1, 30);
    assert_true(misled.gain > 0.99);

    memcpy(text + LENGTH - 500, text, 500 * sizeof *text);
    assert_true(replay(text, LENGTH / 2, (forecast){.assumed = {.row = 0.6f, .fixed = true}}, steep).gain >
                1.15);
}

TEST(the_clock_finds_cheap_rows_and_dear_ones) {
    const forecast timed = {.assumed = {.row = 0.6f}};
    assert_true(replay(edited_copy(), LENGTH / 2, timed, shallow).gain > 5);
    assert_true(replay(edited_copy(), LENGTH / 2, timed, no_saving).gain > 0.97);
    assert_true(
        replay(edited_copy(), LENGTH / 2, (forecast){.assumed = {.row = 0.6f, .fixed = true}}, no_saving)
            .gain < 0.91);
}

TEST(the_clock_is_ignored_where_it_could_change_the_text) {
    const forecast fixed = {.assumed = {.row = 0.3f, .fixed = true}};
    assert_int_equal(replay(edited_copy(), LENGTH / 2, fixed, shallow).drafted,
                     replay(edited_copy(), LENGTH / 2, fixed, no_saving).drafted);
}

static draft_offer offer_of(float chance) {
    draft_offer offer = {.unread = 1, .most = MOST, .chances = {chance}};
    for (int i = 1; i < MOST; i++)
        offer.chances[i] = offer.chances[i - 1] * chance;
    return offer;
}

static int choose(forecast costs, draft_offer offer, int other_clients, int room) {
    draft_offer other = {.unread = 1}, *offers[WYRM_DRAFT_ROWS] = {&offer};
    for (int i = 1; i <= other_clients; i++)
        offers[i] = &other;
    lengths_choose(&costs, offers, 1 + other_clients, room);
    return offer.chosen;
}

TEST(a_draft_must_pay_for_the_other_clients_and_for_its_guessing) {
    const forecast costs = {.assumed = {.row = 0.5f}};
    assert_int_equal(choose(costs, offer_of(0.7f), 0, MOST), 1);
    assert_int_equal(choose(costs, offer_of(0.7f), 2, MOST), 0);
    draft_offer unguessed = offer_of(0.7f);
    unguessed.guess = 0.2f;
    assert_int_equal(choose(costs, unguessed, 0, MOST), 0);
    unguessed.made = 1;
    assert_int_equal(choose(costs, unguessed, 0, MOST), 1);
    assert_int_equal(choose(costs, offer_of(1), 2, MOST), 0);
    assert_in_range(choose((forecast){.assumed = {.row = 0.05f}}, offer_of(1), 2, MOST), 9,
                    WYRM_DRAFT_ROWS - 3);
    assert_int_equal(choose(costs, offer_of(1), 0, 3), 3);
}

TEST(an_entry_cost_rules_out_doubtful_drafts_unless_it_is_paid_anyway) {
    const forecast gpu = {.assumed = {.row = 0.05f, .entry = 0.6f}};
    assert_int_equal(choose(gpu, offer_of(0.35f), 0, MOST), 0);
    assert_int_equal(choose(gpu, offer_of(0.35f), 1, MOST), 2);
    assert_int_equal(choose(gpu, offer_of(0.98f), 0, MOST), MOST);
}

TEST(stored_costs_replace_the_assumed_ones) {
    forecast gpu = {.speed.reply_rows = {1.5, 1.6, 2, 4}, .assumed = {.row = 0.9f, .fixed = true}};
    static const float expected[] = {1, 1.5f, 1.55f, 1.6f, 2, 2, 2, 2, 3, 3, 3, 3, 4};
    for (int i = 0; i < (int)COUNT_OF(expected); i++)
        assert_float_equal(forecast_rows(&gpu, i + 1), expected[i], 1e-6);
    assert_int_equal(choose(gpu, offer_of(0.9f), 0, MOST), 7);
}

TEST(a_draft_is_never_below_the_least) {
    draft_offer offer = offer_of(0.8f);
    assert_int_equal(choose((forecast){.assumed = {.row = 0.3f}}, offer, 0, MOST), 3);
    offer.least = 5;
    assert_int_equal(choose((forecast){.assumed = {.row = 0.3f}}, offer, 0, MOST), 7);
    assert_int_equal(choose((forecast){.assumed = {.row = 0.3f}}, offer, 0, 4), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_longest_match_wins_and_then_the_latest),
        cmocka_unit_test(drafts_that_miss_stop_and_start_again_when_they_would_hit),
        cmocka_unit_test(prefill_starts_from_stored_speeds_and_then_follows_its_long_steps),
        cmocka_unit_test(only_neighbouring_steps_that_generate_are_compared),
        cmocka_unit_test(the_clock_finds_cheap_rows_and_dear_ones),
        cmocka_unit_test(the_clock_is_ignored_where_it_could_change_the_text),
        cmocka_unit_test(a_draft_must_pay_for_the_other_clients_and_for_its_guessing),
        cmocka_unit_test(an_entry_cost_rules_out_doubtful_drafts_unless_it_is_paid_anyway),
        cmocka_unit_test(stored_costs_replace_the_assumed_ones),
        cmocka_unit_test(a_draft_is_never_below_the_least),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

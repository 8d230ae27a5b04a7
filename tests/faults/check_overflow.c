/* A restored state that overflows changes no logit: not of a neighbour in its step, nor after a draft that
 * saved it. Usage: check_overflow MODEL, which has recurrent layers. */
#include "unit/unit.h"

#include "base/hash.h"
#include "engine/engine.h"
#include "engine/portable.h"

#include <float.h>
#include <stdlib.h>

enum { PROMPT_TOKENS = 70, REPLY_TOKENS = 6 };

static wyrm_model *model;
static wyrm_error err;
static wyrm_token text[PROMPT_TOKENS + REPLY_TOKENS];

/* Both sequences have the prompt. The first's state is as a forged file would leave it, if that is wanted. */
static wyrm_engine *open_with_prompts(bool forged) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = "ref"; /* which drafts whatever the clock says */
    options.context = 128;
    options.sequences = 2;
    options.outputs = WYRM_DRAFT_ROWS;
    wyrm_engine *e;
    ASSERT_OK(wyrm_engine_open(model, &options, &e, &err));
    ASSERT_OK(
        wyrm_eval(e, (wyrm_input[]){{0, text, PROMPT_TOKENS, 0}, {1, text, PROMPT_TOKENS, 0}}, 2, 0, &err));
    if (!forged)
        return e;
    for (size_t i = 0; i < e->layout.state_floats; i++)
        e->portable_state[i] = FLT_MAX;
    ASSERT_OK(portable_import_state(e, 0, e->portable_state, &err));
    e->sequences[0].imported = PROMPT_TOKENS;
    return e;
}

static uint64_t add_scores(uint64_t hash, wyrm_scores scores) {
    return hash_bytes(hash, scores.logits, (size_t)scores.count * sizeof(float));
}

static uint64_t close_after(wyrm_engine *e, bool forged, uint64_t hash) {
    assert_int_equal(e->sequences[0].rejected, forged ? PROMPT_TOKENS : 0);
    assert_int_equal(e->sequences[1].rejected, 0);
    wyrm_engine_close(e);
    return hash;
}

static uint64_t reply_side_by_side(bool forged) {
    wyrm_engine *e = open_with_prompts(forged);
    e->sequences[1].imported = PROMPT_TOKENS;
    uint64_t hash = HASH_START;
    for (const wyrm_token *next = text + PROMPT_TOKENS; next < text + COUNT_OF(text); next++) {
        ASSERT_OK(wyrm_eval(e, (wyrm_input[]){{1, next, 1, 1}, {0, next, 1, 1}}, 2, 0, &err));
        hash = add_scores(add_scores(hash, wyrm_engine_scores(e, 0)), wyrm_engine_scores(e, 1));
    }
    return close_after(e, forged, hash);
}

static uint64_t reply_with_drafts(bool forged) {
    wyrm_engine *e = open_with_prompts(forged);
    wyrm_drafter *drafter;
    ASSERT_OK(wyrm_drafter_new(e, 0, NULL, &drafter, &err));
    uint64_t hash = HASH_START;
    for (size_t i = PROMPT_TOKENS; i < COUNT_OF(text); i++) {
        wyrm_scores scores;
        ASSERT_OK(wyrm_drafter_eval(drafter, text[i], 0, -1, &scores, &err));
        hash = add_scores(hash, scores);
        if (i == PROMPT_TOKENS)
            assert_true(sequence_length(&e->sequences[0]) > PROMPT_TOKENS + 1); /* there was a draft */
    }
    wyrm_drafter_free(drafter);
    return close_after(e, forged, hash);
}

TEST(a_neighbour_in_the_step_is_unharmed) {
    assert_int_equal(reply_side_by_side(true), reply_side_by_side(false));
}

TEST(a_rejected_draft_does_not_bring_the_state_back) {
    assert_int_equal(reply_with_drafts(true), reply_with_drafts(false));
}

int main(int argc, char **argv) {
    if (argc != 2 || wyrm_model_open(argv[1], &model, &err) != WYRM_OK)
        return 2;
    /* It repeats itself up to the reply's first token, and then leaves the draft. */
    for (int i = 0; i < (int)COUNT_OF(text); i++)
        text[i] = i <= PROMPT_TOKENS ? i % 9 : 100 + i;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_neighbour_in_the_step_is_unharmed),
        cmocka_unit_test(a_rejected_draft_does_not_bring_the_state_back),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    wyrm_model_close(model);
    return failures;
}

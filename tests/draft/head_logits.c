/* head_logits MODEL HEAD|- DEVICE HEAD_DEVICE VOCABULARY TEXT LENGTH...
 *
 * Writes the head's logits for three guesses after each length of the text, whose characters are tokens from
 * '!' on. Those that a shortlist leaves out are NaN. On the way the sequence reads wrong tokens and has them
 * taken back, and another sequence shares its steps. */
#include "engine/drafters.h"

#include "wyrm/draft.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { CONTEXT = 256, GUESSES = 3, WRONG = 2, OWN = 1, MOST_TOKENS = 512 };

static wyrm_token text[CONTEXT];

static void write_scores(wyrm_scores scores, int width) {
    float row[MOST_TOKENS];
    for (int i = 0; i < width; i++)
        row[i] = NAN;
    for (int i = 0; i < scores.count; i++)
        row[scores.ids ? scores.ids[i] : i] = scores.logits[i];
    fwrite(row, sizeof *row, (size_t)width, stdout);
}

static wyrm_status read_to(wyrm_engine *e, int length, wyrm_error *err) {
    const int at = engine_sequence(e, OWN)->length, last = MAX(at, length - 3);
    TRY(wyrm_eval(e, (wyrm_input[]){{0, text + 7, 9, 1}, {OWN, text + at, last - at, 0}}, 2, 0, err));
    wyrm_token drafted[3 + WRONG] = {0};
    const int count = length - last + WRONG;
    memcpy(drafted, text + last, (size_t)(length - last) * sizeof *text);
    TRY(wyrm_eval(e, (wyrm_input[]){{0, text, 1, 1}, {OWN, drafted, count, count}}, 2, 0, err));
    return sequence_take_back(e, OWN, length, err);
}

static wyrm_status guess(wyrm_engine *e, int length, wyrm_error *err) {
    TRY(read_to(e, length - 1, err));
    wyrm_scores scores;
    for (int i = 0; i < GUESSES; i++) {
        if (i ? !head_guess_next(e, OWN, text[length - 1 + i], &scores)
              : !head_can_guess(e, OWN, length) || !head_guess_first(e, OWN, text, length, &scores))
            return FAIL(err, WYRM_ERR_DEVICE, "no guess after %d tokens", length);
        write_scores(scores, wyrm_vocab_size(engine_model(e)->vocab));
    }
    return WYRM_OK;
}

static wyrm_status run(char **words, wyrm_model **model, wyrm_engine **e, wyrm_error *err) {
    TRY(wyrm_model_open(words[0], model, err));
    if (strcmp(words[1], "-") != 0)
        TRY(wyrm_model_add_drafter(*model, words[1], false, err));
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = words[2];
    options.draft.device = words[3];
    options.draft.vocabulary = atoi(words[4]);
    options.threads = 1;
    options.sequences = 2;
    options.context = CONTEXT;
    options.batch = 37;
    options.outputs = WYRM_DRAFT_ROWS;
    TRY(wyrm_engine_open(*model, &options, e, err));
    for (int i = 0; words[5][i]; i++)
        text[i] = words[5][i] - '!';
    for (char **length = words + 6; *length; length++) {
        if (atoi(*length) <= engine_sequence(*e, OWN)->length + 1)
            sequence_clear(*e, OWN);
        TRY(guess(*e, atoi(*length), err));
    }
    return WYRM_OK;
}

int main(int argc, char **argv) {
    wyrm_model *model = NULL;
    wyrm_engine *e = NULL;
    wyrm_error err = {.message = "too few arguments"};
    const bool failed = argc < 8 || run(argv + 1, &model, &e, &err) != WYRM_OK;
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    wyrm_engine_close(e);
    wyrm_model_close(model);
    return failed;
}

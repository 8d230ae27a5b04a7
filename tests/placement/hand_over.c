/* hand_over MODEL DEVICE PROMPT: two turns of a conversation, so that with A:B the state goes there, back and
 * there again. Writes the logits of each reply's tokens to standard output. */
#include "base/error.h"
#include "base/random.h"
#include "wyrm.h"

#include <stdio.h>
#include <stdlib.h>

enum { REPLY = 3, MAX_PROMPT = 256 };

static wyrm_status take_turn(wyrm_engine *engine, int prompt, uint64_t *seed, wyrm_error *err) {
    wyrm_token tokens[MAX_PROMPT + REPLY];
    for (int i = 0; i < prompt + REPLY; i++)
        tokens[i] = random_below(seed, 300);
    TRY(wyrm_sequence_place(engine, 0, prompt, REPLY, NULL, err));
    TRY(wyrm_eval(engine, &(wyrm_input){0, tokens, prompt, 0}, 1, 0, err));
    for (int i = 0; i < REPLY; i++) {
        TRY(wyrm_eval(engine, &(wyrm_input){0, tokens + prompt + i, 1, 1}, 1, 0, err));
        const wyrm_scores scores = wyrm_engine_scores(engine, 0);
        fwrite(scores.logits, sizeof(float), (size_t)scores.count, stdout);
    }
    return WYRM_OK;
}

int main(int argc, char **argv) {
    const int prompt = argc == 4 ? atoi(argv[3]) : 0;
    if (prompt < 1 || prompt > MAX_PROMPT)
        return 2;
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = argv[2];
    options.context = 2 * MAX_PROMPT;
    options.recovery = WYRM_OFF;
    wyrm_model *model = NULL;
    wyrm_engine *engine = NULL;
    wyrm_error err;
    uint64_t seed = 1;
    const bool ok = wyrm_model_open(argv[1], &model, &err) == WYRM_OK &&
                    wyrm_engine_open(model, &options, &engine, &err) == WYRM_OK &&
                    take_turn(engine, prompt, &seed, &err) == WYRM_OK &&
                    take_turn(engine, 5, &seed, &err) == WYRM_OK;
    if (ok)
        fprintf(stderr, "%llu bytes handed over\n",
                (unsigned long long)wyrm_engine_describe(engine).handed_bytes);
    else
        fprintf(stderr, "%s\n", err.message);
    wyrm_engine_close(engine);
    wyrm_model_close(model);
    return !ok;
}

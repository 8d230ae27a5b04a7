/* Continues a prompt:  cc generate.c $(pkg-config --cflags --libs wyrm) && ./a.out MODEL.gguf "Once upon" */
#include <wyrm.h>

#include <stdio.h>
#include <string.h>

enum { MAX_NEW_TOKENS = 32 };

static wyrm_status generate(const wyrm_model *model, wyrm_engine *engine, const char *text, wyrm_error *err) {
    const wyrm_vocab *vocab = wyrm_model_vocab(model);
    wyrm_sampling sampling = wyrm_model_sampling(model);
    sampling.temperature = 0;
    wyrm_sampler *sampler = NULL;
    wyrm_tokens prompt = {0};
    wyrm_status status = wyrm_sampler_new(vocab, &sampling, &sampler, err);
    if (status == WYRM_OK)
        status = wyrm_tokenize(vocab, text, strlen(text), WYRM_TOKENIZE_BOS, &prompt, err);

    wyrm_token next;
    wyrm_input input = {.tokens = prompt.ids, .count = (int)prompt.count, .outputs = 1};
    for (int i = 0; status == WYRM_OK && i < MAX_NEW_TOKENS; i++) {
        status = wyrm_eval(engine, &input, 1, wyrm_sampler_shortlist(sampler), err);
        if (status != WYRM_OK)
            break;
        next = wyrm_sample(sampler, wyrm_engine_scores(engine, 0));
        if (wyrm_token_ends_generation(vocab, next))
            break;
        size_t length;
        const char *piece = wyrm_token_text(vocab, next, &length);
        fwrite(piece, 1, length, stdout);
        input = (wyrm_input){.tokens = &next, .count = 1, .outputs = 1};
    }
    wyrm_tokens_free(&prompt);
    wyrm_sampler_free(sampler);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL.gguf PROMPT\n", argv[0]);
        return 2;
    }
    const wyrm_engine_options options = wyrm_engine_defaults();
    wyrm_model *model = NULL;
    wyrm_engine *engine = NULL;
    wyrm_error err;
    const bool ok = wyrm_model_open(argv[1], &model, &err) == WYRM_OK &&
                    wyrm_engine_open(model, &options, &engine, &err) == WYRM_OK &&
                    generate(model, engine, argv[2], &err) == WYRM_OK;
    if (ok)
        putchar('\n');
    else
        fprintf(stderr, "%s\n", err.message);
    wyrm_engine_close(engine);
    wyrm_model_close(model);
    return !ok;
}

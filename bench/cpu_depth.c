/* Times a prompt and generation deep in a context, as `wyrm bench -d` does, but without reading the context:
 * the cache repeats the keys and values of one page. cpu_compare.py runs it, and fills its peer's alike.
 *
 *     cpu_depth MODEL THREADS STEP PROMPT GENERATE DEPTH [TIER] */
#include "base/random.h"
#include "engine/portable.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct test {
    int prompt, generate, depth;
    wyrm_engine *engine;
    wyrm_sampler *greedy;
    wyrm_token *tokens;
} test;

/* Reads `total` tokens from `at`, `each` at a time, and chooses the next after each. */
static wyrm_status read_tokens(const test *t, int at, int total, int each, wyrm_error *err) {
    for (const int end = at + total; at < end; at += each) {
        TRY(wyrm_eval(t->engine, &(wyrm_input){.tokens = t->tokens + at, .count = each, .outputs = 1}, 1, 1,
                      err));
        wyrm_sample(t->greedy, wyrm_engine_scores(t->engine, 0));
    }
    return WYRM_OK;
}

static wyrm_status fill_cache(const test *t, wyrm_error *err) {
    wyrm_engine *e = t->engine;
    if (t->depth < PAGE_TOKENS || t->depth % PAGE_TOKENS || engine_uses_pool(e, POOL_WINDOW) ||
        engine_state_bytes(e))
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "give a multiple of %d as the depth, and a model of full attention", PAGE_TOKENS);
    TRY(read_tokens(t, 0, PAGE_TOKENS, PAGE_TOKENS, err));
    void *rows = malloc(portable_rows_bytes(e, POOL_FULL, PAGE_TOKENS));
    if (!rows)
        return FAIL_MEMORY(err);
    wyrm_status status = portable_export_rows(e, POOL_FULL, engine_sequence(e, 0)->pages[POOL_FULL][0],
                                              PAGE_TOKENS, rows, err);
    for (int page = 1; page < t->depth / PAGE_TOKENS && status == WYRM_OK; page++)
        status = portable_import_rows(e, 0, POOL_FULL, page, PAGE_TOKENS, rows, err);
    free(rows);
    if (status == WYRM_OK)
        portable_commit(e, 0, t->tokens, t->depth);
    return status;
}

static wyrm_status time_tests(const test *t, wyrm_error *err) {
    TRY(fill_cache(t, err));
    const double start = clock_seconds();
    TRY(read_tokens(t, t->depth, t->prompt, t->prompt, err));
    const double prompt_seconds = clock_seconds() - start;
    TRY(wyrm_sequence_rewind(t->engine, 0, t->depth, err));
    const double restart = clock_seconds();
    TRY(read_tokens(t, t->depth, t->generate, 1, err));
    printf("[{\"n_gen\": 0, \"avg_ts\": %g}, {\"n_gen\": %d, \"avg_ts\": %g}]\n", t->prompt / prompt_seconds,
           t->generate, t->generate / (clock_seconds() - restart));
    return WYRM_OK;
}

static wyrm_status run(const wyrm_model *model, const wyrm_engine_options *options, test *t,
                       wyrm_error *err) {
    const wyrm_vocab *vocab = wyrm_model_vocab(model);
    t->tokens = calloc((size_t)options->context, sizeof *t->tokens);
    if (!t->tokens)
        return FAIL_MEMORY(err);
    uint64_t seed = 1;
    for (int i = 0; i < options->context; i++)
        t->tokens[i] = random_below(&seed, wyrm_vocab_size(vocab));
    wyrm_sampling sampling = wyrm_sampling_defaults();
    sampling.temperature = 0;
    TRY(wyrm_sampler_new(vocab, &sampling, &t->greedy, err));
    TRY(wyrm_engine_open(model, options, &t->engine, err));
    return time_tests(t, err);
}

int main(int argc, char **argv) {
    if (argc != 7 && argc != 8) {
        fputs("usage: cpu_depth MODEL THREADS STEP PROMPT GENERATE DEPTH [TIER]\n", stderr);
        return 2;
    }
    test t = {.prompt = atoi(argv[4]), .generate = atoi(argv[5]), .depth = atoi(argv[6])};
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = "cpu";
    options.kernels = argv[7];
    options.threads = atoi(argv[2]);
    options.batch = atoi(argv[3]);
    options.fixed_batch = true;
    options.context = t.depth + MAX(t.prompt, t.generate);
    wyrm_error err;
    wyrm_model *model = NULL;
    const bool passed =
        wyrm_model_open(argv[1], &model, &err) == WYRM_OK && run(model, &options, &t, &err) == WYRM_OK;
    if (!passed)
        fprintf(stderr, "%s\n", err.message);
    wyrm_engine_close(t.engine);
    wyrm_sampler_free(t.greedy);
    wyrm_model_close(model);
    free(t.tokens);
    return !passed;
}

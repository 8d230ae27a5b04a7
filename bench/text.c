/* Times the tokenizer, the sampler and a grammar in CPU time: `bench_text VOCAB TEXT_FILE`. */
#include "base/file.h"
#include "base/random.h"
#include "base/util.h"
#include "wyrm.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MEGABYTE = 1000000, STEPS = 300 };

static const char SCHEMA[] =
    "{\"type\": \"array\", \"minItems\": 1000, \"items\": {\"properties\": {"
    "\"path\": {\"type\": \"string\"}, \"note\": {\"type\": \"string\", \"maxLength\": 80}, "
    "\"line\": {\"type\": \"integer\", \"minimum\": 0}, \"mode\": {\"enum\": [\"read\", \"write\"]}}, "
    "\"required\": [\"path\", \"note\", \"line\", \"mode\"]}}";

static wyrm_vocab *vocab;
static wyrm_error err;

static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static wyrm_status time_tokenizing(const char *label, str unit) {
    strbuf text = {0};
    while (text.len < MEGABYTE && unit.len && !text.failed)
        strbuf_append(&text, unit.ptr, MIN(unit.len, MEGABYTE - text.len));
    wyrm_tokens tokens = {0};
    const double start = cpu_ms();
    const wyrm_status status =
        wyrm_tokenize(vocab, text.data, text.len, WYRM_TOKENIZE_SPECIAL, &tokens, &err);
    printf("1 MB of %-24s %8.1f ms, %zu tokens\n", label, cpu_ms() - start, tokens.count);
    wyrm_tokens_free(&tokens);
    strbuf_free(&text);
    return status;
}

/* The logits are roughly normal and know nothing of the grammar, which is its worst case. A token that could
 * close a string is favoured now and then, so that the text moves on. */
static wyrm_status time_settings(const char *label, wyrm_sampling sampling, const wyrm_grammar *grammar,
                                 float *logits) {
    sampling.seed = 1;
    wyrm_sampler *sampler;
    TRY(wyrm_sampler_new(vocab, &sampling, &sampler, &err));
    const wyrm_status status = wyrm_sampler_set_grammar(sampler, grammar, &err);
    const int size = wyrm_vocab_size(vocab);
    const wyrm_token quote = MAX(wyrm_vocab_find(vocab, "\""), 0);
    uint64_t random = 1;
    double total = 0, worst = 0;
    for (int step = 0; step < STEPS && status == WYRM_OK; step++) {
        for (int i = 0; i < size; i++) {
            const uint64_t bits = random_next(&random);
            logits[i] =
                (float)((bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48)) /
                16384;
        }
        logits[quote] += step % 10 ? 0 : 30;
        const double start = cpu_ms();
        wyrm_sample(sampler, (wyrm_scores){logits, NULL, size});
        const double spent = cpu_ms() - start;
        total += spent;
        worst = fmax(worst, spent);
    }
    printf("%-32s %8.3f ms a token, %.2f at worst\n", label, total / STEPS, worst);
    wyrm_sampler_free(sampler);
    return status;
}

static wyrm_status time_sampling(const char *label, int top_k, const wyrm_grammar *grammar, float *logits) {
    wyrm_sampling sampling = wyrm_sampling_defaults();
    sampling.top_k = top_k;
    return time_settings(label, sampling, grammar, logits);
}

static wyrm_status time_other_samplers(float *logits) {
    static const char *const labels[] = {"DRY, typical and XTC", "top-n-sigma", "Mirostat 1", "Mirostat 2"};
    for (int i = 0; i < (int)COUNT_OF(labels); i++) {
        wyrm_sampling sampling = wyrm_sampling_defaults();
        if (i == 0)
            sampling.dry_multiplier = sampling.typical_p = sampling.xtc_probability = 0.8f;
        sampling.top_n_sigma = i == 1;
        sampling.mirostat = MAX(i - 1, 0);
        TRY(time_settings(labels[i], sampling, NULL, logits));
    }
    return WYRM_OK;
}

static wyrm_status time_grammar(float *logits) {
    wyrm_status status = WYRM_OK;
    for (int round = 0; round < 2 && status == WYRM_OK; round++) {
        char *gbnf;
        wyrm_grammar *grammar;
        const double start = cpu_ms();
        TRY(wyrm_schema_to_gbnf(SCHEMA, NULL, &gbnf, &err));
        status = wyrm_grammar_new(vocab, gbnf, NULL, 0, &grammar, &err);
        printf("%-32s %8.1f ms\n", round ? "compiling a schema again" : "compiling a schema",
               cpu_ms() - start);
        if (status == WYRM_OK)
            status = time_sampling(round ? "schema, top-k off" : "schema, default sampling", round ? 0 : 40,
                                   grammar, logits);
        wyrm_grammar_free(grammar);
        free(gbnf);
    }
    return status;
}

static wyrm_status time_all(str text, float *logits) {
    static const char *const RUNS[][2] = {
        {"letters", "the"}, {"spaces", " "}, {"digits", "0"}, {"newlines", "\n"}};
    TRY(time_tokenizing("the file", text));
    for (size_t i = 0; i < COUNT_OF(RUNS); i++)
        TRY(time_tokenizing(RUNS[i][0], str_of(RUNS[i][1])));
    TRY(time_tokenizing("special tokens", str_of(wyrm_token_text(vocab, wyrm_vocab_eos(vocab), NULL))));
    TRY(time_sampling("greedy", 1, NULL, logits));
    TRY(time_sampling("default sampling", 40, NULL, logits));
    TRY(time_sampling("top-k off", 0, NULL, logits));
    TRY(time_other_samplers(logits));
    return time_grammar(logits);
}

int main(int argc, char **argv) {
    const double start = cpu_ms();
    wyrm_status status = argc == 3 ? wyrm_vocab_open(argv[1], &vocab, &err)
                                   : FAIL(&err, WYRM_ERR_ARGUMENT, "usage: bench_text VOCAB TEXT_FILE");
    strbuf text = {0};
    if (status == WYRM_OK) {
        printf("loading %-24d %8.1f ms\n", wyrm_vocab_size(vocab), cpu_ms() - start);
        status = file_read(argv[2], SIZE_MAX / 2, &text, &err);
    }
    float *logits = status == WYRM_OK ? calloc((size_t)wyrm_vocab_size(vocab), sizeof *logits) : NULL;
    if (status == WYRM_OK)
        status = logits ? time_all(strbuf_view(&text), logits) : FAIL_MEMORY(&err);
    if (status != WYRM_OK)
        fprintf(stderr, "%s\n", err.message);
    free(logits);
    strbuf_free(&text);
    wyrm_vocab_close(vocab);
    return status != WYRM_OK;
}

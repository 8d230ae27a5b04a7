/* A byte that chooses how to read the next part (GBNF, or a schema with some options), that part, and then
 * triggers. A random model writes under the grammar, and what it finishes under a schema must be JSON. */
#include "fuzz/support.h"

enum { MAX_TRIGGERS = 4, TOKENS = 24 };
enum { IS_SCHEMA = 1, PYTHON = 2, QUOTED = 4, POINTER = 8 };

static wyrm_vocab *vocab;
static wyrm_sampler *sampler;
static float *noise; /* [2 * vocabulary]: each step's logits are a window on it */

void fuzz_prepare(void) {
    MUST(wyrm_vocab_open(fuzz_fixture("chat.gguf"), &vocab, &fuzz_error));
    wyrm_sampling sampling = wyrm_sampling_defaults();
    sampling.temperature = 0;
    MUST(wyrm_sampler_new(vocab, &sampling, &sampler, &fuzz_error));
    noise = calloc(2 * (size_t)wyrm_vocab_size(vocab), sizeof *noise);
    REQUIRE(noise);
    uint64_t random = 1;
    for (int i = 0; i < 2 * wyrm_vocab_size(vocab); i++)
        noise[i] = (float)random_unit(&random);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return fuzz_mutate_json(data, size, capacity, seed);
}

static void require_json(str text) {
    json_error_t why;
    json_t *value = json_loadb(text.ptr, text.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, &why);
    REQUIRE(value || json_error_code(&why) == json_error_numeric_overflow ||
            json_error_code(&why) == json_error_null_byte_in_key);
    json_decref(value);
}

static void generate(const wyrm_grammar *grammar, uint64_t random, bool is_json) {
    const int size = wyrm_vocab_size(vocab);
    strbuf text = {0};
    bool ended = false;
    MUST(wyrm_sampler_set_history(sampler, NULL, 0, &fuzz_error));
    MUST(wyrm_sampler_set_grammar(sampler, grammar, &fuzz_error));
    for (int i = 0; i < TOKENS && !ended; i++) {
        const wyrm_scores scores = {.logits = noise + random_below(&random, size), .count = size};
        const wyrm_token token = wyrm_sample(sampler, scores);
        REQUIRE(token >= 0 && token < size);
        size_t length;
        const char *piece = wyrm_token_text(vocab, token, &length);
        ended = wyrm_token_ends_generation(vocab, token);
        strbuf_append(&text, piece, ended ? 0 : length);
    }
    if (is_json && wyrm_sampler_satisfied(sampler))
        require_json(strbuf_view(&text));
    MUST(wyrm_sampler_set_grammar(sampler, NULL, &fuzz_error));
    strbuf_free(&text);
}

void fuzz_one(str input) {
    const uint64_t seed = input.len;
    str head = fuzz_take_part(&input);
    const unsigned how = fuzz_take_byte(&head);
    char *source = fuzz_copy(fuzz_take_part(&input), true), *gbnf = NULL, *triggers[MAX_TRIGGERS];
    size_t n_triggers = 0;
    while (input.len && n_triggers < MAX_TRIGGERS)
        triggers[n_triggers++] = fuzz_copy(fuzz_take_part(&input), true);

    const wyrm_schema_options options = {.python = how & PYTHON,
                                         .quote = how & QUOTED ? "<|\"|>" : NULL,
                                         .pointer = how & POINTER ? "#/properties/a" : NULL};
    wyrm_grammar *grammar = NULL;
    if ((!(how & IS_SCHEMA) || fuzz_ok(wyrm_schema_to_gbnf(source, &options, &gbnf, &fuzz_error))) &&
        fuzz_ok(wyrm_grammar_new(vocab, gbnf ? gbnf : source, (const char *const *)triggers, n_triggers,
                                 &grammar, &fuzz_error)))
        generate(grammar, seed, gbnf && !(how & (PYTHON | QUOTED)) && !n_triggers);
    /* What wyrm wrote itself is never malformed. */
    REQUIRE(grammar || !gbnf || n_triggers || !strstr(fuzz_error.message, "where it needs"));

    wyrm_grammar_free(grammar);
    while (n_triggers)
        free(triggers[--n_triggers]);
    free(gbnf);
    free(source);
}

/* The text API for tests in Python: `text_driver VOCAB` answers each JSON request on standard input with a
 * line of JSON. Texts travel as arrays of bytes. */
#include "base/error.h"
#include "base/random.h"
#include "base/str.h"
#include "text/sample/sampler.h"
#include "wyrm.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

static wyrm_vocab *vocab;
static wyrm_error err;

/* The linker sends the library's allocations through these. */
static size_t allocations;
#define COUNTED(name, parameters, arguments) \
    void *__real_##name parameters;          \
    void *__wrap_##name parameters;          \
    void *__wrap_##name parameters {         \
        allocations++;                       \
        return __real_##name arguments;      \
    }
COUNTED(malloc, (size_t size), (size))
COUNTED(calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, (void *old, size_t size), (old, size))

static const char *string_at(const json_t *request, const char *key) {
    return json_string_value(json_object_get(request, key));
}

static int int_at(const json_t *request, const char *key) {
    return (int)json_integer_value(json_object_get(request, key));
}

static void append_bytes(json_t *array, const char *bytes, size_t len) {
    for (size_t i = 0; i < len; i++)
        json_array_append_new(array, json_integer((uint8_t)bytes[i]));
}

static wyrm_status tokenize(const json_t *bytes, unsigned flags, wyrm_tokens *tokens) {
    strbuf text = {0};
    for (size_t i = 0; i < json_array_size(bytes); i++)
        strbuf_putc(&text, (char)json_integer_value(json_array_get(bytes, i)));
    const wyrm_status status = wyrm_tokenize(vocab, strbuf_view(&text).ptr, text.len, flags, tokens, &err);
    strbuf_free(&text);
    return status;
}

/* {"tokenize": bytes, "flags": n} -> {"ids", "decoded"} */
static wyrm_status round_trip(const json_t *request, json_t *reply) {
    wyrm_tokens tokens = {0};
    wyrm_decoder *decoder;
    TRY(tokenize(json_object_get(request, "tokenize"), (unsigned)int_at(request, "flags"), &tokens));
    TRY(wyrm_decoder_new(vocab, WYRM_DECODE_SPECIAL | WYRM_DECODE_START, &decoder, &err));
    json_t *ids = json_array(), *decoded = json_array();
    for (size_t i = 0, len; i <= tokens.count; i++) {
        const char *text = wyrm_decode(decoder, i < tokens.count ? tokens.ids[i] : WYRM_NO_TOKEN, &len);
        append_bytes(decoded, text, len);
        if (i < tokens.count)
            json_array_append_new(ids, json_integer(tokens.ids[i]));
    }
    json_object_set_new(reply, "ids", ids);
    json_object_set_new(reply, "decoded", decoded);
    wyrm_decoder_free(decoder);
    wyrm_tokens_free(&tokens);
    return WYRM_OK;
}

/* Random logits that lean, by a different amount in each run, towards closing things. Null if unfinished. */
static json_t *generate(wyrm_sampler *sampler, float *logits, uint64_t seed, size_t *allocated) {
    const int size = wyrm_vocab_size(vocab);
    const float eagerness = 4 * (float)random_unit(&seed);
    json_t *bytes = json_array();
    for (int step = 0; step < 400; step++) {
        for (int i = 0; i < size; i++) {
            const char first = wyrm_token_text(vocab, i, NULL)[0];
            logits[i] = 4 * (float)random_unit(&seed) + (strchr("\"]},\\", first) ? eagerness : 0);
        }
        const size_t before = allocations;
        const wyrm_token token = wyrm_sample(sampler, (wyrm_scores){logits, NULL, size});
        *allocated += allocations - before;
        if (wyrm_token_ends_generation(vocab, token))
            return bytes;
        size_t len;
        const char *text = wyrm_token_text(vocab, token, &len);
        append_bytes(bytes, text, len);
    }
    json_decref(bytes);
    return json_null();
}

static wyrm_status use_grammar(const json_t *request, const wyrm_grammar *grammar, wyrm_sampler *sampler,
                               json_t *reply) {
    json_t *matches = json_array(), *outputs = json_array();
    json_object_set_new(reply, "matches", matches);
    json_object_set_new(reply, "outputs", outputs);
    const json_t *texts = json_object_get(request, "texts");
    for (size_t i = 0; i < json_array_size(texts); i++) {
        wyrm_tokens tokens = {0};
        TRY(wyrm_sampler_set_grammar(sampler, grammar, &err));
        TRY(tokenize(json_array_get(texts, i), (unsigned)int_at(request, "flags"), &tokens));
        for (size_t t = 0; t < tokens.count; t++)
            wyrm_sampler_accept(sampler, tokens.ids[t]);
        json_array_append_new(matches, json_boolean(wyrm_sampler_satisfied(sampler)));
        wyrm_tokens_free(&tokens);
    }
    float *logits = calloc((size_t)wyrm_vocab_size(vocab), sizeof *logits);
    wyrm_status status = logits ? WYRM_OK : FAIL_MEMORY(&err);
    size_t while_sampling = 0;
    for (int run = 0; run < int_at(request, "runs") && status == WYRM_OK; run++)
        if ((status = wyrm_sampler_set_grammar(sampler, grammar, &err)) == WYRM_OK)
            json_array_append_new(outputs, generate(sampler, logits, (uint64_t)run, &while_sampling));
    json_object_set_new(reply, "allocations", json_integer((json_int_t)while_sampling));
    free(logits);
    return status;
}

/* {"gbnf", "triggers", "texts", "flags", "runs"} -> {"matches": for each text, "outputs": for each run,
 * "allocations"} */
static wyrm_status constrain(const json_t *request, json_t *reply) {
    const char *triggers[8];
    size_t n = 0;
    while (n < 8 &&
           (triggers[n] = json_string_value(json_array_get(json_object_get(request, "triggers"), n))))
        n++;
    wyrm_grammar *grammar;
    wyrm_sampler *sampler;
    wyrm_sampling sampling = wyrm_sampling_defaults();
    sampling.seed = 1;
    TRY(wyrm_grammar_new(vocab, string_at(request, "gbnf"), triggers, n, &grammar, &err));
    TRY(wyrm_sampler_new(vocab, &sampling, &sampler, &err));
    const wyrm_status status = use_grammar(request, grammar, sampler, reply);
    wyrm_sampler_free(sampler);
    wyrm_grammar_free(grammar);
    return status;
}

/* {"schema": text, "texts"} -> {"problems": for each text, why it breaks the schema or null} */
static wyrm_status check_texts(const json_t *request, json_t *reply) {
    wyrm_grammar *grammar;
    TRY(wyrm_grammar_from_schema(vocab, string_at(request, "schema"), &grammar, &err));
    const json_t *texts = json_object_get(request, "texts");
    json_t *problems = json_array();
    json_object_set_new(reply, "problems", problems);
    for (size_t i = 0; i < json_array_size(texts); i++) {
        wyrm_tokens tokens = {0};
        TRY(tokenize(json_array_get(texts, i), 0, &tokens));
        const bool holds = wyrm_grammar_check(grammar, tokens.ids, tokens.count, &err) == WYRM_OK;
        json_array_append_new(problems, holds ? json_null() : json_string(err.message));
        wyrm_tokens_free(&tokens);
    }
    wyrm_grammar_free(grammar);
    return WYRM_OK;
}

/* {"schema": text, "name", "pointer", "quote", "python"} -> {"gbnf"} */
static wyrm_status convert(const json_t *request, json_t *reply) {
    if (json_object_get(request, "texts"))
        return check_texts(request, reply);
    const wyrm_schema_options options = {string_at(request, "name"), string_at(request, "pointer"),
                                         string_at(request, "quote"),
                                         json_is_true(json_object_get(request, "python"))};
    char *gbnf;
    TRY(wyrm_schema_to_gbnf(string_at(request, "schema"), &options, &gbnf, &err));
    json_object_set_new(reply, "gbnf", json_string(gbnf));
    free(gbnf);
    return WYRM_OK;
}

static float float_at(const json_t *request, const char *key) {
    return (float)json_number_value(json_object_get(request, key));
}

static wyrm_status new_sampler(const json_t *s, wyrm_sampler **sampler) {
    const json_t *given = json_object_get(s, "dry_breakers");
    const char *breakers[8];
    for (size_t i = 0; i < 8; i++)
        breakers[i] = json_string_value(json_array_get(given, i));
#define REAL(name) .name = float_at(s, #name)
#define WHOLE(name) .name = int_at(s, #name)
    const wyrm_sampling sampling = {REAL(temperature),
                                    WHOLE(top_k),
                                    REAL(top_p),
                                    REAL(min_p),
                                    REAL(repeat_penalty),
                                    WHOLE(repeat_last_n),
                                    REAL(dry_multiplier),
                                    REAL(dry_base),
                                    WHOLE(dry_allowed_length),
                                    WHOLE(dry_last_n),
                                    .dry_breakers = breakers,
                                    .n_dry_breakers = json_array_size(given),
                                    REAL(top_n_sigma),
                                    REAL(typical_p),
                                    REAL(xtc_probability),
                                    REAL(xtc_threshold),
                                    REAL(dynatemp_range),
                                    REAL(dynatemp_exponent),
                                    WHOLE(mirostat),
                                    REAL(mirostat_tau),
                                    REAL(mirostat_eta)};
    return wyrm_sampler_new(vocab, &sampling, sampler, &err);
}

/* {"sampling", "history": ids, "steps": [{"logits", "token"}]} -> {"weights": for each step [[id, weight]]}
 */
static wyrm_status replay(const json_t *request, json_t *reply) {
    const json_t *history = json_object_get(request, "history"), *steps = json_object_get(request, "steps");
    static wyrm_token ids[4096];
    static float logits[4096];
    wyrm_sampler *sampler;
    TRY(new_sampler(json_object_get(request, "sampling"), &sampler));
    for (size_t i = 0; i < json_array_size(history); i++)
        ids[i] = (wyrm_token)json_integer_value(json_array_get(history, i));
    const wyrm_status status = wyrm_sampler_set_history(sampler, ids, json_array_size(history), &err);
    json_t *all = json_array();
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i), *given = json_object_get(step, "logits");
        for (size_t k = 0; k < json_array_size(given); k++)
            logits[k] = (float)json_number_value(json_array_get(given, k));
        const candidate *items;
        const int count =
            sampler_weigh(sampler, (wyrm_scores){logits, NULL, (int)json_array_size(given)}, &items);
        json_t *weights = json_array();
        for (int k = 0; k < count; k++)
            json_array_append_new(weights, json_pack("[i, f]", items[k].token, (double)items[k].weight));
        json_array_append_new(all, weights);
        wyrm_sampler_accept(sampler, int_at(step, "token"));
    }
    json_object_set_new(reply, "weights", all);
    wyrm_sampler_free(sampler);
    return status;
}

static void keep_warning(void *warnings, wyrm_log_level level, const char *line) {
    if (level == WYRM_LOG_WARNING)
        json_array_append_new(warnings, json_string(line));
}

int main(int argc, char **argv) {
    if (argc != 2 || wyrm_vocab_open(argv[1], &vocab, &err) != WYRM_OK) {
        fprintf(stderr, "usage: text_driver VOCAB. %s\n", err.message);
        return 1;
    }
    for (json_t *request; (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(request)) {
        json_t *reply = json_pack("{s:[]}", "warnings");
        wyrm_set_log(keep_warning, json_object_get(reply, "warnings"));
        const wyrm_status status = string_at(request, "schema")           ? convert(request, reply)
                                   : string_at(request, "gbnf")           ? constrain(request, reply)
                                   : json_object_get(request, "sampling") ? replay(request, reply)
                                                                          : round_trip(request, reply);
        if (status != WYRM_OK)
            json_object_set_new(reply, "error", json_string(err.message));
        json_dumpf(reply, stdout, JSON_COMPACT);
        json_decref(reply);
        putchar('\n');
        fflush(stdout);
    }
    wyrm_vocab_close(vocab);
    return 0;
}

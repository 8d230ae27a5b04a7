#include "server/settings.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/util.h"
#include "server/fields.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

/* llama-server's samplers in wyrm's order, with their letters. */
enum { PENALTIES, DRY, TOP_N_SIGMA, TOP_K, TYPICAL, TOP_P, MIN_P, XTC, TEMPERATURE, N_SAMPLERS };
static const char sampler_letters[] = "edskypmxt";
static const char *const sampler_names[] = {"penalties", "dry",   "top_n_sigma", "top_k",      "typ_p",
                                            "top_p",     "min_p", "xtc",         "temperature"};

static const struct sampling_number {
    const char *name, *other_name;
    size_t offset;
    bool whole;
    float min, max;
} sampling_numbers[] = {
#define REAL(field, ...) offsetof(wyrm_sampling, field), false, __VA_ARGS__
#define WHOLE(field, ...) offsetof(wyrm_sampling, field), true, __VA_ARGS__
    {"temperature", NULL, REAL(temperature, -1, 100)},
    {"top_k", NULL, WHOLE(top_k, -1, FLT_MAX)},
    {"top_p", NULL, REAL(top_p, 0, 1)},
    {"min_p", NULL, REAL(min_p, 0, 1)},
    {"repeat_penalty", "repetition_penalty", REAL(repeat_penalty, 0.01f, 100)},
    {"repeat_last_n", NULL, WHOLE(repeat_last_n, -1, FLT_MAX)},
    {"presence_penalty", NULL, REAL(presence_penalty, -100, 100)},
    {"frequency_penalty", NULL, REAL(frequency_penalty, -100, 100)},
    {"dry_multiplier", NULL, REAL(dry_multiplier, 0, 100)},
    {"dry_base", NULL, REAL(dry_base, 0, 100)},
    {"dry_allowed_length", NULL, WHOLE(dry_allowed_length, 0, FLT_MAX)},
    {"dry_penalty_last_n", NULL, WHOLE(dry_last_n, -1, FLT_MAX)},
    {"top_n_sigma", NULL, REAL(top_n_sigma, -100, 100)},
    {"typical_p", "typ_p", REAL(typical_p, 0, 100)},
    {"xtc_probability", NULL, REAL(xtc_probability, 0, 1)},
    {"xtc_threshold", NULL, REAL(xtc_threshold, 0, 1)},
    {"dynatemp_range", NULL, REAL(dynatemp_range, 0, 100)},
    {"dynatemp_exponent", NULL, REAL(dynatemp_exponent, 0, 100)},
    {"mirostat", "mirostat_mode", WHOLE(mirostat, 0, 2)},
    {"mirostat_tau", NULL, REAL(mirostat_tau, 0, 100)},
    {"mirostat_eta", NULL, REAL(mirostat_eta, 0, 100)},
};

static wyrm_status read_number(const json_t *body, const char *key, const struct sampling_number *number,
                               wyrm_sampling *s, wyrm_error *err) {
    void *field = (char *)s + number->offset;
    return number->whole ? field_int(body, key, (int)number->min, (int)fmin(number->max, INT_MAX), field, err)
                         : field_float(body, key, number->min, number->max, field, err);
}

static wyrm_status read_sampling(const json_t *body, wyrm_sampling *s, wyrm_error *err) {
    for (const struct sampling_number *n = sampling_numbers;
         n < sampling_numbers + COUNT_OF(sampling_numbers); n++) {
        if (n->other_name)
            TRY(read_number(body, n->other_name, n, s, err));
        TRY(read_number(body, n->name, n, s, err));
    }
    TRY(field_bool(body, "ignore_eos", &s->ignore_eos, err));
    const json_t *seed = json_member(body, "seed");
    if (seed && (!json_is_number(seed) || json_number_value(seed) != floor(json_number_value(seed))))
        return field_fail("seed", "a whole number", err);
    if (seed) /* -1 becomes WYRM_RANDOM_SEED */
        s->seed = (uint64_t)(json_is_integer(seed) ? json_integer_value(seed)
                                                   : (json_int_t)fmod(json_real_value(seed), 0x1p62));
    return WYRM_OK;
}

static wyrm_status read_samplers(const json_t *body, wyrm_sampling *s, wyrm_error *err) {
    const json_t *given = json_member(body, "samplers");
    if (!field_is_set(given))
        return WYRM_OK;
    const bool penalizes = s->repeat_penalty != 1 || s->presence_penalty != 0 || s->frequency_penalty != 0;
    const bool active[] = {
        penalizes,    s->dry_multiplier > 0,  s->top_n_sigma > 0,
        s->top_k > 0, s->typical_p < 1,       s->top_p < 1,
        s->min_p > 0, s->xtc_probability > 0, s->temperature != 1 || s->dynatemp_range > 0};
    bool listed[N_SAMPLERS] = {0}, valid = json_is_string(given) || json_is_array(given);
    for (size_t i = 0, last = 0; i < json_str(given).len + json_array_size(given); i++) {
        const json_t *name = json_array_get(given, i);
        valid &= !name || json_is_string(name);
        for (size_t k = 0; k < N_SAMPLERS; k++)
            if (active[k] && (name ? str_is(json_str(name), sampler_names[k])
                                   : json_str(given).ptr[i] == sampler_letters[k])) {
                valid &= k >= last;
                listed[last = k] = true;
            }
    }
    if (!valid)
        return field_fail(
            "samplers",
            "names in the order penalties, dry, top_n_sigma, top_k, typ_p, top_p, min_p, xtc, temperature",
            err);
    if (!listed[PENALTIES]) {
        s->repeat_penalty = 1;
        s->presence_penalty = s->frequency_penalty = 0;
    }
    s->dry_multiplier = listed[DRY] ? s->dry_multiplier : 0;
    s->top_n_sigma = listed[TOP_N_SIGMA] ? s->top_n_sigma : -1;
    s->typical_p = listed[TYPICAL] ? s->typical_p : 1;
    s->xtc_probability = listed[XTC] ? s->xtc_probability : 0;
    s->dynatemp_range = listed[TEMPERATURE] ? s->dynatemp_range : 0;
    s->top_k = listed[TOP_K] ? s->top_k : 0;
    s->top_p = listed[TOP_P] ? s->top_p : 1;
    s->min_p = listed[MIN_P] ? s->min_p : 0;
    s->temperature = listed[TEMPERATURE] || s->temperature <= 0 ? s->temperature : 1;
    return WYRM_OK;
}

/* One limit under several names. The least that is given obeys them all, and a negative one is no limit. */
static wyrm_status read_limit(const json_t *body, const char *const *keys, int *limit, wyrm_error *err) {
    for (bool first = true; *keys; keys++) {
        int value = INT_MIN;
        TRY(field_int(body, *keys, -2, INT_MAX, &value, err));
        if (value != INT_MIN && (first || *limit < 0 || (value >= 0 && value < *limit))) {
            *limit = value;
            first = false;
        }
    }
    *limit = MAX(*limit, -1);
    return WYRM_OK;
}

static wyrm_status read_limits(const json_t *body, wyrm_request *job, wyrm_error *err) {
    static const char *const reply[] = {"max_tokens",        "max_completion_tokens", "n_predict",
                                        "max_output_tokens", "max_new_tokens",        NULL};
    static const char *const reasoning[] = {"reasoning_budget", "reasoning_budget_tokens",
                                            "thinking_budget_tokens", NULL};
    TRY(read_limit(body, reply, &job->max_tokens, err));
    return read_limit(body, reasoning, &job->reasoning_budget, err);
}

static wyrm_status read_draft(const json_t *body, wyrm_draft_options *draft, wyrm_error *err) {
    const bool available = draft->most > 0;
    TRY(field_int(body, "speculative.n_max", 0, INT_MAX, &draft->most, err));
    TRY(field_text(body, "speculative.type", &(str){0}, err));
    if (!available || field_is(body, "speculative.type", "none"))
        draft->most = 0;
    return field_int(body, "speculative.n_min", 0, INT_MAX, &draft->least, err);
}

/* `logprobs` is a switch for chat and a count for completions; `n_probs` is llama-server's count. */
static wyrm_status read_logprobs(const json_t *body, int *count, wyrm_error *err) {
    const json_t *logprobs = json_member(body, "logprobs");
    int probs = 0, top = 0, counted = -1;
    TRY(field_int(body, "n_probs", 0, WYRM_MAX_LOGPROBS, &probs, err));
    TRY(field_int(body, "top_logprobs", 0, WYRM_MAX_LOGPROBS, &top, err));
    if (!json_is_boolean(logprobs))
        TRY(field_int(body, "logprobs", 0, WYRM_MAX_LOGPROBS, &counted, err));
    if (top && json_is_false(logprobs))
        return FAIL(err, WYRM_ERR_ARGUMENT, "'top_logprobs' needs 'logprobs' to be true");
    top = MAX(probs, top);
    *count = json_is_true(logprobs) || top ? MAX(top, counted) : counted;
    return WYRM_OK;
}

static bool is_c_string(const json_t *value) {
    return json_is_string(value) && strlen(json_str(value).ptr) == json_str(value).len;
}

/* Adds to the `*count` texts that there are, leaving out empty ones. */
static wyrm_status read_texts(const json_t *body, const char *key, size_t most, const char **texts,
                              size_t *count, wyrm_error *err) {
    const json_t *given = json_member(body, key);
    const size_t more = json_is_array(given) ? json_array_size(given) : given != NULL;
    const bool too_many = *count + more > most;
    for (size_t i = 0; i < more; i++) {
        const json_t *text = json_is_array(given) ? json_array_get(given, i) : given;
        if (!is_c_string(text) || too_many)
            return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' must be a string without NUL, or an array of up to %zu",
                        key, most);
        if (json_str(text).len)
            texts[(*count)++] = json_str(text).ptr;
    }
    return WYRM_OK;
}

static wyrm_status read_stops(const json_t *body, settings *s, wyrm_error *err) {
    s->job.stops = s->stops;
    TRY(read_texts(body, "stop", WYRM_MAX_STOPS, s->stops, &s->job.n_stops, err));
    return read_texts(body, "stop_sequences", WYRM_MAX_STOPS, s->stops, &s->job.n_stops, err);
}

static wyrm_status read_breakers(const json_t *body, settings *s, wyrm_error *err) {
    static const char key[] = "dry_sequence_breakers";
    wyrm_sampling *sampling = &s->job.sampling;
    if (sampling->dry_multiplier == 0 || !json_member(body, key))
        return WYRM_OK;
    if (!json_is_array(json_member(body, key))) /* some servers take an array that is spelled in a string */
        return field_fail(key, "an array of strings", err);
    sampling->dry_breakers = s->breakers;
    sampling->n_dry_breakers = 0;
    return read_texts(body, key, WYRM_MAX_DRY_BREAKERS, s->breakers, &sampling->n_dry_breakers, err);
}

/* `what` is a token id, or text whose tokens are all meant. */
static wyrm_status biased_tokens(const wyrm_vocab *vocab, const json_t *what, wyrm_tokens *tokens,
                                 wyrm_error *err) {
    enum { MOST_TEXT_BYTES = 65536 };
    const str text = json_str(what);
    if (text.len > MOST_TEXT_BYTES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "a text in 'logit_bias' is over %d bytes; name single words",
                    MOST_TEXT_BYTES);
    if (text.len)
        return wyrm_tokenize(vocab, text.ptr, text.len, WYRM_TOKENIZE_SPECIAL, tokens, err);
    const int64_t id = json_count(what);
    if (id < 0 || id >= wyrm_vocab_size(vocab))
        return FAIL(err, WYRM_ERR_ARGUMENT, "'logit_bias' needs token ids below %d", wyrm_vocab_size(vocab));
    return wyrm_tokens_append(tokens, &(wyrm_token){(wyrm_token)id}, 1, err);
}

static wyrm_status add_bias(const wyrm_vocab *vocab, const json_t *what, const json_t *amount, settings *s,
                            wyrm_error *err) {
    if (!json_is_false(amount) && !json_is_number(amount))
        return field_fail("logit_bias", "tokens, each with a number or false", err);
    const float bias =
        json_is_false(amount) ? -INFINITY : (float)fmax(fmin(json_number_value(amount), 1e6), -1e6);
    wyrm_tokens tokens = {0};
    wyrm_status status = biased_tokens(vocab, what, &tokens, err);
    if (status == WYRM_OK && s->job.n_biases + tokens.count > JSON_MOST_VALUES)
        status =
            FAIL(err, WYRM_ERR_ARGUMENT, "'logit_bias' names over %d tokens; name fewer", JSON_MOST_VALUES);
    if (status == WYRM_OK && !ARRAY_RESERVE(s->biases, s->biases_capacity, s->job.n_biases + tokens.count))
        status = FAIL_MEMORY(err);
    for (size_t i = 0; status == WYRM_OK && i < tokens.count; i++)
        s->biases[s->job.n_biases++] = (wyrm_bias){tokens.ids[i], bias};
    s->job.biases = s->biases;
    wyrm_tokens_free(&tokens);
    return status;
}

/* OpenAI's object, or llama-server's array of pairs. */
static wyrm_status read_biases(const request *r, settings *s, wyrm_error *err) {
    json_t *biases = json_member(r->json, "logit_bias"), *amount;
    if (biases && !json_is_array(biases) && !json_is_object(biases))
        return field_fail("logit_bias", "an object or an array of pairs", err);
    for (size_t i = 0; i < json_array_size(biases); i++) {
        const json_t *pair = json_array_get(biases, i);
        if (json_array_size(pair) != 2)
            return field_fail("logit_bias", "an object or an array of pairs", err);
        TRY(add_bias(r->model->vocab, json_array_get(pair, 0), json_array_get(pair, 1), s, err));
    }
    const char *key;
    json_object_foreach(biases, key, amount) {
        const char *digits = key + (*key == '-'); /* a key has no other way to be an id */
        const bool is_id = *digits && !digits[strspn(digits, "0123456789")];
        json_t *what = is_id ? json_integer(strtoll(key, NULL, 10)) : json_string(key);
        const wyrm_status status = what ? add_bias(r->model->vocab, what, amount, s, err) : FAIL_MEMORY(err);
        json_decref(what);
        TRY(status);
    }
    return WYRM_OK;
}

/* The schema of a `response_format`: NULL for plain text, and JSON's true for any object. */
static wyrm_status read_format(const json_t *body, const json_t **schema, wyrm_error *err) {
    enum { TEXT, ANY_OBJECT, SCHEMA };
    const json_t *format = json_member(body, "response_format");
    int type = format ? -1 : TEXT;
    if (field_choice(format, "type", "text|json_object|json_schema", &type, NULL) != WYRM_OK || type < 0)
        return field_fail("response_format", "an object whose type is text, json_object or json_schema", err);
    const json_t *given = json_member(json_member(format, "json_schema"), "schema");
    given = given ? given : json_member(format, "schema");
    if (given ? !json_is_object(given) : type == SCHEMA)
        return FAIL(err, WYRM_ERR_ARGUMENT, "'response_format' needs an object in json_schema.schema");
    *schema = type == TEXT ? NULL : given ? given : json_true();
    return WYRM_OK;
}

/* A chat prompt has the grammar of its `response_format` already. */
static wyrm_status read_grammar(const request *r, settings *s, wyrm_error *err) {
    const json_t *grammar = json_member(r->json, "grammar"), *schema = json_member(r->json, "json_schema"),
                 *format = NULL;
    if (grammar && !is_c_string(grammar))
        return field_fail("grammar", "a string without NUL", err);
    s->job.grammar = json_str(grammar).len ? json_str(grammar).ptr : NULL;
    TRY(read_format(r->json, &format, err));
    if (!!s->job.grammar + !!schema + !!format > 1)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "'grammar', 'json_schema' and 'response_format' exclude each other; send one");
    if (format && r->route->flags & (ROUTE_TEXT | ROUTE_INFILL))
        schema = format;
    if (!schema)
        return WYRM_OK;
    s->job.schema = s->schema_text =
        json_is_true(format) ? strdup("{\"type\": \"object\"}") : json_encode(schema, JSON_ENCODE_ANY);
    return s->schema_text ? WYRM_OK : FAIL_MEMORY(err);
}

wyrm_status settings_read(const request *r, settings *s, wyrm_error *err) {
    const model_settings *defaults = &r->model->settings;
    wyrm_request *job = &s->job;
    *job = wyrm_request_defaults();
    job->tenant = r->tenant->name;
    job->sampling = defaults->sampling;
    job->draft = defaults->draft;
    job->max_tokens = defaults->max_tokens;
    job->reasoning_budget = defaults->reasoning_budget;
    TRY(read_sampling(r->json, &job->sampling, err));
    TRY(read_samplers(r->json, &job->sampling, err));
    TRY(read_limits(r->json, job, err));
    TRY(read_draft(r->json, &job->draft, err));
    TRY(read_logprobs(r->json, &job->logprobs, err));
    TRY(read_stops(r->json, s, err));
    TRY(read_breakers(r->json, s, err));
    TRY(read_biases(r, s, err));
    TRY(read_grammar(r, s, err));
    TRY(field_int(r->json, "id_slot", -1, r->loaded->info.options.sequences - 1, &job->slot, err));
    return field_bool(r->json, "cache_prompt", &job->cache_prompt, err);
}

void settings_free(settings *s) {
    free(s->biases);
    free(s->schema_text);
}

/* 0.8f as 0.8, not 0.80000001. */
static double rounded(float value) {
    return round(value * 1e6) / 1e6;
}

json_t *settings_describe(const wyrm_sampling *s, int max_tokens) {
    json_t *breakers = json_array();
    for (size_t i = 0; i < s->n_dry_breakers; i++)
        json_push(&breakers, json_text(str_of(s->dry_breakers[i])));
    json_t *all = json_pack("{s:o, s:b, s:I, s:i}", "dry_sequence_breakers", breakers, "ignore_eos",
                            s->ignore_eos, "seed", (json_int_t)s->seed, "n_predict", max_tokens);
    for (const struct sampling_number *n = sampling_numbers;
         n < sampling_numbers + COUNT_OF(sampling_numbers); n++) {
        const void *field = (const char *)s + n->offset;
        json_put(&all, n->name,
                 n->whole ? json_integer(*(const int *)field) : json_real(rounded(*(const float *)field)));
    }
    return all;
}

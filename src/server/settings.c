#include "server/settings.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/util.h"
#include "server/fields.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

static wyrm_status read_sampling(const json_t *body, wyrm_sampling *s, wyrm_error *err) {
    TRY(field_float(body, "temperature", -1, 100, &s->temperature, err));
    TRY(field_int(body, "top_k", -1, INT_MAX, &s->top_k, err));
    TRY(field_float(body, "top_p", 0, 1, &s->top_p, err));
    TRY(field_float(body, "min_p", 0, 1, &s->min_p, err));
    TRY(field_float(body, "repetition_penalty", 0.01f, 100, &s->repeat_penalty, err));
    TRY(field_float(body, "repeat_penalty", 0.01f, 100, &s->repeat_penalty, err));
    TRY(field_int(body, "repeat_last_n", -1, INT_MAX, &s->repeat_last_n, err));
    TRY(field_float(body, "presence_penalty", -100, 100, &s->presence_penalty, err));
    TRY(field_float(body, "frequency_penalty", -100, 100, &s->frequency_penalty, err));
    TRY(field_bool(body, "ignore_eos", &s->ignore_eos, err));
    const json_t *seed = json_member(body, "seed");
    if (seed && (!json_is_number(seed) || json_number_value(seed) != floor(json_number_value(seed))))
        return field_fail("seed", "a whole number", err);
    if (seed) /* -1 becomes WYRM_RANDOM_SEED */
        s->seed = (uint64_t)(json_is_integer(seed) ? json_integer_value(seed)
                                                   : (json_int_t)fmod(json_real_value(seed), 0x1p62));
    return WYRM_OK;
}

/* llama-server's samplers in wyrm's order, by their letters and names. Its others are off, or refused. */
static wyrm_status read_samplers(const json_t *body, wyrm_sampling *s, wyrm_error *err) {
    enum { PENALTIES, TOP_K, TOP_P, MIN_P, TEMPERATURE, N_SAMPLERS };
    static const char letters[] = "ekpmt";
    static const char *const names[] = {"penalties", "top_k", "top_p", "min_p", "temperature"};
    const json_t *given = json_member(body, "samplers");
    if (!field_is_set(given))
        return WYRM_OK;
    const bool penalizes = s->repeat_penalty != 1 || s->presence_penalty != 0 || s->frequency_penalty != 0;
    const bool active[] = {penalizes, s->top_k > 0, s->top_p < 1, s->min_p > 0, s->temperature != 1};
    bool listed[N_SAMPLERS] = {0}, valid = json_is_string(given) || json_is_array(given);
    for (size_t i = 0, last = 0; i < json_str(given).len + json_array_size(given); i++) {
        const json_t *name = json_array_get(given, i);
        valid &= !name || json_is_string(name);
        for (size_t k = 0; k < N_SAMPLERS; k++)
            if (active[k] &&
                (name ? str_is(json_str(name), names[k]) : json_str(given).ptr[i] == letters[k])) {
                valid &= k >= last;
                listed[last = k] = true;
            }
    }
    if (!valid)
        return field_fail("samplers", "names in the order penalties, top_k, top_p, min_p, temperature", err);
    if (!listed[PENALTIES]) {
        s->repeat_penalty = 1;
        s->presence_penalty = s->frequency_penalty = 0;
    }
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

static wyrm_status read_stops(const json_t *body, const char *key, settings *s, wyrm_error *err) {
    const json_t *stop = json_member(body, key);
    const size_t count = json_is_array(stop) ? json_array_size(stop) : stop != NULL;
    const bool too_many = s->job.n_stops + count > WYRM_MAX_STOPS;
    for (size_t i = 0; i < count; i++) {
        const json_t *text = json_is_array(stop) ? json_array_get(stop, i) : stop;
        if (!is_c_string(text) || too_many)
            return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' must be a string without NUL, or an array of up to %d",
                        key, WYRM_MAX_STOPS);
        if (json_str(text).len)
            s->stops[s->job.n_stops++] = json_str(text).ptr;
    }
    s->job.stops = s->stops;
    return WYRM_OK;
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
    TRY(read_stops(r->json, "stop", s, err));
    TRY(read_stops(r->json, "stop_sequences", s, err));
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
    return json_pack("{s:f, s:i, s:f, s:f, s:f, s:i, s:f, s:f, s:b, s:I, s:i}", "temperature",
                     rounded(s->temperature), "top_k", s->top_k, "top_p", rounded(s->top_p), "min_p",
                     rounded(s->min_p), "repeat_penalty", rounded(s->repeat_penalty), "repeat_last_n",
                     s->repeat_last_n, "presence_penalty", rounded(s->presence_penalty), "frequency_penalty",
                     rounded(s->frequency_penalty), "ignore_eos", s->ignore_eos, "seed", (json_int_t)s->seed,
                     "n_predict", max_tokens);
}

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
    TRY(field_float(body, "repeat_penalty", 0.01f, 100, &s->repeat_penalty, err));
    TRY(field_int(body, "repeat_last_n", -1, INT_MAX, &s->repeat_last_n, err));
    TRY(field_float(body, "presence_penalty", -100, 100, &s->presence_penalty, err));
    TRY(field_float(body, "frequency_penalty", -100, 100, &s->frequency_penalty, err));
    TRY(field_bool(body, "ignore_eos", &s->ignore_eos, err));
    const json_t *seed = json_member(body, "seed");
    if (seed && !json_is_number(seed))
        return field_fail("seed", "a number", err);
    if (seed) /* -1 becomes WYRM_RANDOM_SEED */
        s->seed = (uint64_t)(json_is_integer(seed) ? json_integer_value(seed)
                                                   : (json_int_t)fmod(json_real_value(seed), 0x1p62));
    return WYRM_OK;
}

static wyrm_status read_limits(const json_t *body, wyrm_request *job, wyrm_error *err) {
    int choices = 1;
    if (field_int(body, "n", 1, 1, &choices, NULL) != WYRM_OK)
        return field_fail("n", "1; send several requests at once instead, and they will share the prompt",
                          err);
    TRY(field_int(body, "max_tokens", -2, INT_MAX, &job->max_tokens, err));
    TRY(field_int(body, "max_completion_tokens", -2, INT_MAX, &job->max_tokens, err));
    TRY(field_int(body, "n_predict", -2, INT_MAX, &job->max_tokens, err));
    job->max_tokens = MAX(job->max_tokens, -1);
    TRY(field_int(body, "thinking_budget_tokens", -1, INT_MAX, &job->reasoning_budget, err));
    return field_int(body, "reasoning_budget", -1, INT_MAX, &job->reasoning_budget, err);
}

static wyrm_status read_draft(const json_t *body, wyrm_draft_options *draft, wyrm_error *err) {
    const bool available = draft->most > 0;
    TRY(field_int(body, "speculative.n_max", 0, INT_MAX, &draft->most, err));
    if (!available || field_is(body, "speculative.type", "none"))
        draft->most = 0;
    return field_int(body, "speculative.n_min", 0, INT_MAX, &draft->least, err);
}

/* `logprobs` is a switch for chat and a count for completions; `n_probs` is llama-server's count. */
static wyrm_status read_logprobs(const json_t *body, int *count, wyrm_error *err) {
    const json_t *logprobs = json_member(body, "logprobs");
    int probs = 0;
    TRY(field_int(body, "n_probs", 0, WYRM_MAX_LOGPROBS, &probs, err));
    *count = json_is_true(logprobs) || probs ? probs : -1;
    if (json_is_false(logprobs))
        return WYRM_OK;
    return field_int(body, json_is_true(logprobs) ? "top_logprobs" : "logprobs", 0, WYRM_MAX_LOGPROBS, count,
                     err);
}

static wyrm_status read_stops(const json_t *body, settings *s, wyrm_error *err) {
    const json_t *stop = json_member(body, "stop");
    const size_t count = json_is_array(stop) ? json_array_size(stop) : stop != NULL;
    for (size_t i = 0; i < count; i++) {
        const char *text = json_string_value(json_is_array(stop) ? json_array_get(stop, i) : stop);
        if (!text || count > WYRM_MAX_STOPS)
            return FAIL(err, WYRM_ERR_ARGUMENT, "'stop' must be a string, or an array of up to %d",
                        WYRM_MAX_STOPS);
        if (*text)
            s->stops[s->job.n_stops++] = text;
    }
    s->job.stops = s->stops;
    return WYRM_OK;
}

/* `what` is a token id, a string of digits that spells one, or text whose tokens are all meant. */
static wyrm_status biased_tokens(const wyrm_vocab *vocab, const json_t *what, wyrm_tokens *tokens,
                                 wyrm_error *err) {
    enum { MOST_TEXT_BYTES = 65536 };
    const str text = json_str(what);
    if (text.len > MOST_TEXT_BYTES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "a text in 'logit_bias' is over %d bytes; name single words",
                    MOST_TEXT_BYTES);
    if (strspn(text.ptr, "0123456789") < text.len)
        return wyrm_tokenize(vocab, text.ptr, text.len, WYRM_TOKENIZE_SPECIAL, tokens, err);
    const int64_t id = text.len ? strtoll(text.ptr, NULL, 10) : json_count(what);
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
        TRY(add_bias(r->server->vocab, json_array_get(pair, 0), json_array_get(pair, 1), s, err));
    }
    const char *key;
    json_object_foreach(biases, key, amount) {
        json_t *what = json_string(key);
        const wyrm_status status = what ? add_bias(r->server->vocab, what, amount, s, err) : FAIL_MEMORY(err);
        json_decref(what);
        TRY(status);
    }
    return WYRM_OK;
}

static wyrm_status read_grammar(const json_t *body, settings *s, wyrm_error *err) {
    str grammar = str_of("");
    TRY(field_text(body, "grammar", &grammar, err));
    s->job.grammar = grammar.len ? grammar.ptr : NULL;
    const json_t *schema = json_member(body, "json_schema");
    if (!schema)
        return WYRM_OK;
    if (grammar.len)
        return FAIL(err, WYRM_ERR_ARGUMENT, "'grammar' and 'json_schema' exclude each other; send one");
    char *text = json_encode(schema, JSON_ENCODE_ANY);
    const wyrm_status status =
        text ? wyrm_schema_to_gbnf(text, NULL, &s->schema_grammar, err) : FAIL_MEMORY(err);
    free(text);
    s->job.grammar = s->schema_grammar;
    return status;
}

wyrm_status settings_read(const request *r, settings *s, wyrm_error *err) {
    const server_options *defaults = &r->server->options;
    wyrm_request *job = &s->job;
    *job = wyrm_request_defaults();
    job->tenant = r->tenant->name;
    job->sampling = defaults->sampling;
    job->draft = defaults->draft;
    job->max_tokens = defaults->max_tokens;
    job->reasoning_budget = defaults->reasoning_budget;
    TRY(read_sampling(r->json, &job->sampling, err));
    TRY(read_limits(r->json, job, err));
    TRY(read_draft(r->json, &job->draft, err));
    TRY(read_logprobs(r->json, &job->logprobs, err));
    TRY(read_stops(r->json, s, err));
    TRY(read_biases(r, s, err));
    TRY(read_grammar(r->json, s, err));
    TRY(field_int(r->json, "id_slot", -1, r->server->engine.options.sequences - 1, &job->slot, err));
    return field_bool(r->json, "cache_prompt", &job->cache_prompt, err);
}

void settings_free(settings *s) {
    free(s->biases);
    free(s->schema_grammar);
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

/* Lets the tests call the chat API. Usage: chat_driver VOCABULARY. Each line of input is a JSON job with a
 * "template", a "request", and perhaps "replies" to parse and a number of replies to "generate" at random
 * under the grammar. Each line of output is a job's result. */
#include "base/random.h"
#include "base/str.h"
#include "base/utf8.h"
#include "base/util.h"
#include "text/chat/reply.h"
#include "wyrm.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_GENERATED = 1500, MAX_SPLIT_BYTES = 1000, MAX_STOPS = 4 };

static wyrm_error err;
static wyrm_vocab *vocab;
static float *logits;
static str stops[MAX_STOPS]; /* of the request */
static size_t n_stops;
static reply_ending ending;

static void check(wyrm_status status) {
    if (status != WYRM_OK) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

/* Neighbours of one kind are joined, each run after a byte for its kind and one for its call. */
static void drain(wyrm_reply *reply, strbuf *runs, int *last_kind) {
    for (wyrm_delta delta; wyrm_reply_next(reply, &delta); *last_kind = (int)delta.kind) {
        if ((int)delta.kind != *last_kind)
            strbuf_printf(runs, "\x1e#%d%d", delta.kind, delta.kind >= WYRM_DELTA_CALL ? delta.call % 10 : 0);
        strbuf_append(runs, delta.text, delta.length);
    }
}

/* Feeds `first` bytes, then the rest in pieces of `size`. */
static strbuf parse(const wyrm_prompt *prompt, str text, size_t first, size_t size, json_t *result) {
    wyrm_reply *reply;
    strbuf runs = {0}, released = {0};
    stop_filter filter = {.stops = stops, .n_stops = n_stops};
    str piece;
    int kind = -1;
    check(wyrm_reply_new(prompt, &reply, &err));
    for (size_t at = 0, len = first; at < text.len; at += len, len = size) {
        check(reply_feed(reply, (str){text.ptr + at, MIN(len, text.len - at)}, REPLY_GOES_ON, &filter, &piece,
                         &err));
        strbuf_append(&released, piece.ptr, piece.len);
        drain(reply, &runs, &kind);
    }
    if (result) {
        json_object_set_new(result, "reasoning_end", json_pack("s?", wyrm_reply_reasoning_end(reply)));
        json_object_set_new(result, "streamed", json_stringn(strbuf_view(&runs).ptr, runs.len));
    }
    check(reply_feed(reply, str_of(""), ending, &filter, &piece, &err));
    strbuf_append(&released, piece.ptr, piece.len);
    drain(reply, &runs, &kind);
    if (result) {
        json_object_set_new(result, "released", json_stringn(released.data, released.len));
        if (wyrm_reply_check(reply, &err) != WYRM_OK)
            json_object_set_new(result, "problem", json_string(err.message));
        json_object_set_new(result, "in_call", json_boolean(wyrm_reply_in_call(reply)));
    }
    strbuf_printf(&runs, "\x1e#9%d%s", wyrm_reply_in_call(reply), released.data); /* to be compared too */
    wyrm_reply_free(reply);
    strbuf_free(&filter.pending);
    strbuf_free(&released);
    return runs;
}

static json_t *parse_every_way(const wyrm_prompt *prompt, str text, bool every_split) {
    json_t *result = json_object();
    strbuf whole = parse(prompt, text, text.len, 1, result);
    bool stable = true;
    for (size_t split = 0; split <= (every_split && text.len < MAX_SPLIT_BYTES ? text.len : 0); split++) {
        strbuf other = parse(prompt, text, split, split ? text.len : 1, NULL);
        stable &= str_equal(strbuf_view(&whole), strbuf_view(&other));
        strbuf_free(&other);
    }
    json_object_set_new(result, "text", json_stringn(text.ptr, text.len));
    json_object_set_new(result, "runs", json_stringn(strbuf_view(&whole).ptr, whole.len));
    json_object_set_new(result, "stable", json_boolean(stable));
    strbuf_free(&whole);
    return result;
}

static wyrm_token sample(wyrm_sampler *sampler) {
    return wyrm_sample(sampler, (wyrm_scores){.logits = logits, .count = wyrm_vocab_size(vocab)});
}

/* Whether a model that wants to write `text` and then stop is allowed to. */
static bool is_allowed(wyrm_sampler *sampler, str text) {
    wyrm_tokens tokens = {0};
    const wyrm_token end = wyrm_vocab_eos(vocab);
    check(wyrm_tokenize(vocab, text.ptr, text.len, WYRM_TOKENIZE_SPECIAL, &tokens, &err));
    check(wyrm_tokens_append(&tokens, &end, 1, &err));
    memset(logits, 0, (size_t)wyrm_vocab_size(vocab) * sizeof *logits);
    bool allowed = true;
    for (size_t i = 0; allowed && i < tokens.count; i++) {
        logits[tokens.ids[i]] = 1;
        allowed = sample(sampler) == tokens.ids[i];
        logits[tokens.ids[i]] = 0;
    }
    wyrm_tokens_free(&tokens);
    return allowed;
}

/* A model that writes noise, with a liking for the punctuation and markers that end things. */
static json_t *generate(const wyrm_prompt *prompt, wyrm_sampler *sampler, uint64_t seed) {
    strbuf text = {0};
    for (int i = 0; i < MAX_GENERATED; i++) {
        size_t len;
        for (wyrm_token t = 0; t < wyrm_vocab_size(vocab); t++) {
            const char *piece = wyrm_token_text(vocab, t, &len);
            const float liking = wyrm_token_ends_generation(vocab, t) ? 1.5F
                                 : strchr("\"'<]})\\\n", *piece)      ? 1.02F
                                                                      : 1;
            logits[t] = liking * (float)random_unit(&seed);
        }
        const wyrm_token token = sample(sampler);
        if (wyrm_token_ends_generation(vocab, token))
            break;
        const char *piece = wyrm_token_text(vocab, token, &len);
        strbuf_append(&text, piece, len);
    }
    strbuf_truncate(&text, text.len - utf8_unfinished_tail(text.data, text.len));
    json_t *result = parse_every_way(prompt, strbuf_view(&text), false);
    json_object_set_new(result, "allowed", json_boolean(wyrm_sampler_satisfied(sampler)));
    strbuf_free(&text);
    return result;
}

static json_t *run_replies(const wyrm_prompt *prompt, const json_t *job) {
    const json_t *given = json_object_get(job, "replies");
    const size_t n_given = json_array_size(given),
                 n_random = (size_t)json_integer_value(json_object_get(job, "generate"));
    const json_t *listed = json_object_get(json_object_get(job, "request"), "stop");
    for (n_stops = 0; n_stops < MIN(json_array_size(listed), MAX_STOPS); n_stops++)
        stops[n_stops] = str_of(json_string_value(json_array_get(listed, n_stops)));
    ending = json_is_true(json_object_get(job, "cut")) ? REPLY_CUT : REPLY_ENDED;
    wyrm_sampling sampling = wyrm_sampling_defaults();
    sampling.temperature = 0;
    wyrm_sampler *sampler;
    wyrm_grammar *grammar = NULL;
    check(wyrm_sampler_new(vocab, &sampling, &sampler, &err));
    if (prompt->grammar)
        check(wyrm_grammar_new(vocab, prompt->grammar, prompt->triggers, prompt->n_triggers, &grammar, &err));
    const bool every_split = json_is_true(json_object_get(job, "every_split"));
    json_t *results = json_array();
    for (size_t i = 0; i < n_given + n_random; i++) {
        const str text = {json_string_value(json_array_get(given, i)),
                          json_string_length(json_array_get(given, i))};
        check(wyrm_sampler_set_grammar(sampler, grammar, &err));
        json_t *result =
            i < n_given ? parse_every_way(prompt, text, every_split) : generate(prompt, sampler, i);
        if (i < n_given)
            json_object_set_new(result, "allowed", json_boolean(is_allowed(sampler, text)));
        json_array_append_new(results, result);
    }
    wyrm_sampler_free(sampler);
    wyrm_grammar_free(grammar);
    return results;
}

/* The prompt's control tokens, and its text up to each boundary and up to the generation prompt. */
static json_t *describe_tokens(const wyrm_prompt *prompt) {
    json_t *controls = json_array(), *turns = json_array();
    strbuf turn = {0}, opening = {0};
    for (size_t i = 0, boundary = 0, len; i < prompt->n_tokens; i++) {
        const char *piece = wyrm_token_text(vocab, prompt->tokens[i], &len);
        if (wyrm_token_is_control(vocab, prompt->tokens[i]))
            json_array_append_new(controls, json_stringn(piece, len));
        strbuf_append(i < prompt->generation ? &turn : &opening, piece, len);
        if (boundary < prompt->n_boundaries && prompt->boundaries[boundary] == i + 1) {
            json_array_append_new(turns, json_stringn(turn.data, turn.len));
            strbuf_truncate(&turn, 0);
            boundary++;
        }
    }
    json_t *result =
        json_pack("{so so ss}", "controls", controls, "turns", turns, "opening", strbuf_view(&opening).ptr);
    strbuf_free(&turn);
    strbuf_free(&opening);
    return result;
}

static json_t *run_job(const json_t *job) {
    wyrm_chat *chat;
    wyrm_prompt *prompt = NULL;
    char *request = json_dumps(json_object_get(job, "request"), JSON_ENCODE_ANY);
    json_t *result;
    if (wyrm_chat_new(vocab, json_string_value(json_object_get(job, "template")), &chat, &err) != WYRM_OK ||
        wyrm_chat_prompt(chat, request, strlen(request), &prompt, &err) != WYRM_OK) {
        result = json_pack("{ss sb}", "error", err.message, "bad_request", err.status == WYRM_ERR_ARGUMENT);
    } else {
        result = json_pack("{ss ss% ss? so}", "format", wyrm_chat_describe(chat)->call_format, "text",
                           prompt->text, prompt->length, "grammar", prompt->grammar, "replies",
                           run_replies(prompt, job));
        json_object_update_new(result, describe_tokens(prompt));
    }
    wyrm_prompt_free(prompt);
    wyrm_chat_free(chat);
    free(request);
    return result;
}

int main(int argc, char **argv) {
    check(wyrm_vocab_open(argc > 1 ? argv[1] : "", &vocab, &err));
    logits = calloc((size_t)wyrm_vocab_size(vocab), sizeof *logits);
    char *line = NULL;
    for (size_t capacity = 0; logits && getline(&line, &capacity, stdin) > 0;) {
        json_t *job = json_loads(line, JSON_ALLOW_NUL, NULL), *result = run_job(job);
        json_dumpf(result, stdout, 0);
        putchar('\n');
        fflush(stdout);
        json_decref(result);
        json_decref(job);
    }
    free(line);
    free(logits);
    wyrm_vocab_close(vocab);
    return 0;
}

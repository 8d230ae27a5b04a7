/* llama-server's own routes, /completion and /infill. */
#include "server/fields.h"
#include "server/generation.h"
#include "server/prompts.h"

static json_t *describe_ending(const generation *g) {
    const served_model *model = g->request->model;
    const wyrm_request *job = &g->answer->settings.job;
    const char *stop_type = g->cut ? "limit" : g->finish == WYRM_FINISH_STOP ? "word" : "eos";
    return json_pack("{s:o, s:o, s:s, s:o, s:b, s:i, s:o}", "model", json_text(str_of(model->name)), "prompt",
                     json_spelling(model->vocab, &g->prompt), "stop_type", stop_type, "stopping_word",
                     json_text(strbuf_view(&g->stop_word)), "truncated", g->finish == WYRM_FINISH_CONTEXT,
                     "tokens_cached", g->figures.cached, "generation_settings",
                     settings_describe(&job->sampling, job->max_tokens));
}

/* Each token is reported once: with the text that it completes, or at the end. */
json_t *native_describe(generation *g, str content, bool last) {
    const size_t n_tokens = g->stream || g->return_tokens ? g->tokens.count - g->reported : 0;
    json_t *result = json_pack(
        "{s:i, s:o, s:o, s:b, s:i, s:i, s:i}", "index", g->index, "content", json_text(content), "tokens",
        json_tokens(n_tokens ? g->tokens.ids + g->reported : NULL, n_tokens), "stop", last, "id_slot",
        g->figures.slot, "tokens_predicted", g->figures.generated, "tokens_evaluated", (int)g->prompt.count);
    if (generation_has_logprobs(g))
        json_put(&result, "completion_probabilities", generation_list(g, generation_write_logprob));
    if (last || g->timings_per_token)
        json_put(&result, "timings", generation_timings(g));
    return last ? json_merge(result, describe_ending(g)) : result;
}

/* By a path such as "timings/prompt_n". */
static json_t *find_field(json_t *object, const char *path) {
    const size_t len = strcspn(path, "/");
    json_t *value = json_object_getn(object, path, len);
    return value && path[len] ? find_field(value, path + len + 1) : value;
}

static json_t *describe_result(generation *g) {
    json_t *all = native_describe(g, g->stream ? str_of("") : strbuf_view(&g->content), true);
    const json_t *paths = json_member(g->request->json, "response_fields");
    if (!all || !json_array_size(paths))
        return all;
    json_t *chosen = json_object();
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = json_str(json_array_get(paths, i)).ptr;
        json_t *value = find_field(all, path);
        if (value)
            json_put(&chosen, path, json_incref(value));
    }
    json_decref(all);
    return chosen;
}

static json_t *whole(generation *first) {
    if (!first->next)
        return describe_result(first);
    json_t *results = json_array();
    for (generation *g = first; g; g = g->next)
        json_push(&results, describe_result(g));
    return results;
}

static json_t *empty_chunk(generation *g) {
    return native_describe(g, str_of(""), false);
}

static void stream_delta(generation *g, const wyrm_delta *delta) {
    generation_send(g, NULL, native_describe(g, (str){delta->text, delta->length}, false));
}

static void stream_end(generation *g) {
    generation_send(g, NULL, describe_result(g));
}

static const dialect native = {.empty_chunk = empty_chunk,
                               .delta = stream_delta,
                               .end = stream_end,
                               .whole = whole,
                               .has_choices = true};

static wyrm_status check_fields(const request *r, wyrm_error *err) {
    const json_t *paths = json_member(r->json, "response_fields");
    bool valid = !paths || json_is_array(paths);
    for (size_t i = 0; i < json_array_size(paths); i++)
        valid &= json_is_string(json_array_get(paths, i));
    if (!valid)
        return field_fail("response_fields", "an array of strings", err);
    if (field_is_set(json_member(r->json, "echo")))
        return FAIL(err, WYRM_ERR_ARGUMENT, "'echo' is not supported here; use /v1/completions");
    return WYRM_OK;
}

wyrm_status native_completion(request *r, wyrm_error *err) {
    TRY(check_fields(r, err));
    return answer_text(r, &native, err);
}

wyrm_status native_infill(request *r, wyrm_error *err) {
    generation *g;
    TRY(check_fields(r, err));
    TRY(generation_new(r, &native, &g, err));
    TRY(prompt_for_infill(r, "input_prefix", "prompt", "input_suffix", &g->prompt, err));
    return answer_send(r, err);
}

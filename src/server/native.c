/* llama-server's own routes, /completion and /infill. */
#include "server/fields.h"
#include "server/generation.h"
#include "server/prompts.h"
#include "server/routes.h"
#include "server/settings.h"

/* Each token is reported once: with the text that it completes, or at the end. */
static json_t *describe(generation *g, str content, bool last) {
    const bool with_tokens = g->stream || json_is_true(json_member(g->request->json, "return_tokens"));
    json_t *result = json_pack(
        "{s:i, s:o, s:o, s:b, s:i, s:i, s:i}", "index", 0, "content", json_text(content), "tokens",
        json_tokens(g->tokens.ids, with_tokens ? g->tokens.count : 0), "stop", last, "id_slot",
        g->figures.slot, "tokens_predicted", g->figures.generated, "tokens_evaluated", (int)g->prompt.count);
    g->tokens.count = 0;
    json_t *logprobs = generation_take_logprobs(g);
    if (!json_is_null(logprobs))
        json_put(&result, "completion_probabilities", logprobs);
    if (last || g->timings_per_token)
        json_put(&result, "timings", generation_timings(g));
    return result;
}

static json_t *whole(generation *g) {
    const server *srv = g->request->server;
    const char *stop_type = generation_was_cut(g) ? "limit" : g->finish == WYRM_FINISH_STOP ? "word" : "eos";
    return json_merge(describe(g, g->stream ? str_of("") : strbuf_view(&g->content), true),
                      json_pack("{s:o, s:o, s:s, s:o, s:b, s:i, s:o}", "model",
                                json_text(str_of(srv->model_name)), "prompt",
                                json_spelling(srv->vocab, &g->prompt), "stop_type", stop_type,
                                "stopping_word", json_text(strbuf_view(&g->stop_word)), "truncated",
                                g->finish == WYRM_FINISH_CONTEXT, "tokens_cached", g->figures.cached,
                                "generation_settings", settings_describe(&g->sampling, g->max_tokens)));
}

static void stream_progress(generation *g) {
    json_t *chunk = describe(g, str_of(""), false);
    json_put(&chunk, "prompt_progress", generation_progress(g));
    generation_send(g, NULL, chunk);
}

static void stream_delta(generation *g, const wyrm_delta *delta) {
    generation_send(g, NULL, describe(g, (str){delta->text, delta->length}, false));
}

static void stream_end(generation *g) {
    generation_send(g, NULL, whole(g));
}

static const dialect native = {
    .progress = stream_progress, .delta = stream_delta, .end = stream_end, .whole = whole};

wyrm_status native_completion(request *r, wyrm_error *err) {
    TRY(generation_new(r, &native, err));
    TRY(prompt_from_text(r, &r->generation->prompt, err));
    return generation_answer(r->generation, err);
}

wyrm_status native_infill(request *r, wyrm_error *err) {
    TRY(generation_new(r, &native, err));
    TRY(prompt_for_infill(r, "input_prefix", "prompt", "input_suffix", &r->generation->prompt, err));
    return generation_answer(r->generation, err);
}

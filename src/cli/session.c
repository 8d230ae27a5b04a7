#include "cli/session.h"

#include "base/file.h"
#include "base/util.h"
#include "cli/input.h"
#include "cli/logits.h"
#include "cli/profile.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "server/json.h"

#include <stdlib.h>

static wyrm_status compile_grammar(session *s, strbuf *file, char **rules, wyrm_error *err) {
    const session_args *args = s->args;
    if (!!args->grammar + !!args->grammar_file + !!args->schema > 1)
        return FAIL(err, WYRM_ERR_ARGUMENT, "give only one of --grammar, --grammar-file and --json-schema");
    if (args->grammar_file)
        TRY(input_read_text(args->grammar_file, file, err));
    if (args->schema)
        TRY(wyrm_schema_to_gbnf(args->schema, NULL, rules, err));
    const char *gbnf = args->grammar ? args->grammar : args->schema ? *rules : file->data;
    return gbnf ? wyrm_grammar_new(s->vocab, gbnf, NULL, 0, &s->grammar, err) : WYRM_OK;
}

wyrm_status session_open(session *s, const session_args *args, wyrm_error *err) {
    *s = (session){.args = args};
    char path[PATH_BYTES];
    if (args->logits_path)
        TRY(logits_check(args->logits_path, err));
    TRY(model_args_path(&args->model, path, err));
    TRY(wyrm_model_open(path, &s->model, err));
    s->vocab = wyrm_model_vocab(s->model);
    const int asked = args->engine.options.context;
    s->context = asked > 0 ? asked : wyrm_model_describe(s->model)->context;
    const wyrm_sampling sampling = sampling_args_resolve(&args->sampling, s->model);
    TRY(wyrm_sampler_new(s->vocab, &sampling, &s->sampler, err));
    strbuf file = {0};
    char *rules = NULL;
    const wyrm_status status = compile_grammar(s, &file, &rules, err);
    strbuf_free(&file);
    free(rules);
    return status;
}

static bool is_interrupted(void *user) {
    (void)user;
    return interrupt_pending();
}

/* Ctrl-C while the engine reads again after a fault ends the turn, as it does at any other time. */
static wyrm_status allow_interrupt(session *s, wyrm_status status) {
    if (status != WYRM_ERR_CANCELLED)
        return status;
    s->turn.end = END_INTERRUPT;
    return WYRM_OK;
}

wyrm_status session_start(session *s, size_t only_prompt, wyrm_error *err) {
    wyrm_engine_options options = engine_args_options(&s->args->engine);
    options.sequences = 1;
    options.expected_prompt = (int)only_prompt;
    options.expected_reply = s->args->max_tokens;
    if (s->args->logits_path) /* they are wanted from one device */
        options.recovery = WYRM_OFF;
    const wyrm_draft_options draft = draft_args_options(&s->args->draft);
    options.outputs = s->args->logits_path ? options.batch : 1 + MIN(draft.most, WYRM_DRAFT_ROWS - 1);
    TRY(engine_open_announced(s->model, &options, &s->engine, err));
    wyrm_engine_set_interrupt(s->engine, is_interrupted, NULL);
    TRY(wyrm_drafter_new(s->engine, 0, &draft, &s->drafter, err));
    const wyrm_engine_info info = wyrm_engine_describe(s->engine);
    if (*info.reason)
        terminal_note("%s", info.reason);
    options = info.options;
    s->context = options.context;
    s->batch = s->args->logits_path ? MIN(options.batch, options.outputs) : options.batch;
    if (s->args->logits_path || options.profile || options.kernels)
        return WYRM_OK;
    return wyrm_cache_open(s->engine, &s->args->cache, &s->cache, err);
}

void session_close(session *s) {
    wyrm_tokens_free(&s->generated);
    wyrm_sampler_free(s->sampler);
    wyrm_grammar_free(s->grammar);
    wyrm_chat_free(s->template);
    wyrm_drafter_free(s->drafter);
    wyrm_cache_close(s->cache);
    wyrm_engine_close(s->engine);
    wyrm_model_close(s->model);
}

wyrm_status session_check_length(const session *s, size_t n_tokens, wyrm_error *err) {
    if (n_tokens <= (size_t)s->context)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_CONTEXT, "the prompt has %zu tokens, but the context holds %d; shorten it%s",
                n_tokens, s->context,
                n_tokens < (size_t)wyrm_model_describe(s->model)->context ? " or raise -c" : "");
}

static wyrm_status write_logits(const session *s, int rows, const logits_file *file, wyrm_error *err) {
    for (int row = 0; row < rows; row++)
        TRY(logits_write(file, wyrm_engine_scores(s->engine, row), err));
    return WYRM_OK;
}

/* One step's worth at a time, so that progress shows and Ctrl-C is heard. */
static wyrm_status read_from(session *s, wyrm_input all, const size_t *marks, size_t n_marks,
                             const logits_file *logits, wyrm_error *err) {
    progress bar = {.label = "Reading", .started = clock_seconds()};
    const int shortlist = logits ? 0 : wyrm_sampler_shortlist(s->sampler);
    for (int at = s->turn.cached; at < all.count && !interrupt_pending();) {
        for (; n_marks && (int)*marks <= at; n_marks--)
            marks++;
        const int end = MIN(at + s->batch, n_marks ? (int)*marks : all.count);
        const wyrm_input part = {
            .tokens = all.tokens + at, .count = end - at, .outputs = logits ? end - at : end == all.count};
        const double started = clock_seconds();
        TRY(allow_interrupt(s, wyrm_eval(s->engine, &part, 1, shortlist, err)));
        if (s->turn.end == END_INTERRUPT)
            break;
        if (n_marks && end == (int)*marks)
            TRY(allow_interrupt(s, wyrm_sequence_checkpoint(s->engine, 0, err)));
        while (!interrupt_pending() && wyrm_engine_rest(s->engine))
            continue;
        s->turn.prompt_seconds += clock_seconds() - started;
        s->turn.computed += part.count;
        s->last_output = part.outputs - 1;
        if (logits)
            TRY(write_logits(s, part.count, logits, err));
        at = end;

        char rate[32];
        snprintf(rate, sizeof rate, "%.0f t/s", s->turn.computed / s->turn.prompt_seconds);
        if (at < all.count)
            progress_update(&bar, (uint64_t)s->turn.computed, (uint64_t)(all.count - s->turn.cached), rate);
    }
    progress_finish(&bar);
    return WYRM_OK;
}

wyrm_status session_read(session *s, const wyrm_token *tokens, size_t count, const size_t *marks,
                         size_t n_marks, wyrm_error *err) {
    TRY(session_check_length(s, count, err));
    s->turn = (turn_stats){0};
    s->generated.count = 0;
    TRY(wyrm_sampler_set_history(s->sampler, tokens, count, err));
    TRY(wyrm_sampler_set_grammar(s->sampler, s->grammar, err));
    const char *path = s->args->logits_path;
    if (s->cache)
        TRY(allow_interrupt(s, wyrm_cache_restore(s->cache, 0, tokens, (int)count, &s->turn.cached, err)));
    else
        TRY(wyrm_sequence_reuse(s->engine, 0, tokens, (int)count, &s->turn.cached, err));
    TRY(wyrm_sequence_place(s->engine, 0, (int)count - s->turn.cached, s->args->max_tokens,
                            &s->turn.placement, err));
    if (*s->turn.placement.reason)
        terminal_note("%s", s->turn.placement.reason);
    logits_file logits;
    if (path)
        TRY(logits_begin(&logits, path, err));
    if (wyrm_model_describe(s->model)->rewinds)
        n_marks = 0;
    const wyrm_input all = {.tokens = tokens, .count = (int)count};
    wyrm_status status = read_from(s, all, marks, n_marks, path ? &logits : NULL, err);
    if (s->turn.cached + s->turn.computed < all.count)
        s->turn.end = END_INTERRUPT;
    if (path) {
        const bool whole = status == WYRM_OK && s->turn.end != END_INTERRUPT;
        const wyrm_status kept = logits_end(&logits, whole, err);
        status = whole ? kept : status;
    }
    if (status == WYRM_OK)
        profile_print(s->engine, "prompt");
    return status;
}

static wyrm_status emit(wyrm_decoder *decoder, wyrm_token token, text_sink *sink, void *user,
                        wyrm_error *err) {
    str text;
    text.ptr = wyrm_decode(decoder, token, &text.len);
    return text.len ? sink(user, text, err) : WYRM_OK;
}

static bool turn_ends(session *s) {
    const int generated = (int)s->generated.count;
    if (generated == s->args->max_tokens)
        s->turn.end = END_LIMIT;
    else if (s->turn.cached + s->turn.computed + generated > s->context)
        s->turn.end = END_CONTEXT;
    else if (interrupt_pending())
        s->turn.end = END_INTERRUPT;
    return s->turn.end != END_MODEL;
}

static wyrm_status generate(session *s, wyrm_decoder *decoder, text_sink *sink, void *user, wyrm_error *err) {
    wyrm_scores scores = wyrm_engine_scores(s->engine, s->last_output);
    for (wyrm_token token; !turn_ends(s);) {
        const double started = clock_seconds();
        if (s->generated.count) {
            const int more = s->args->max_tokens < 0 ? -1 : s->args->max_tokens - (int)s->generated.count - 1;
            const int shortlist = wyrm_sampler_shortlist(s->sampler);
            TRY(allow_interrupt(s, wyrm_drafter_eval(s->drafter, token, shortlist, more, &scores, err)));
            if (s->turn.end == END_INTERRUPT)
                break;
            s->turn.evaluated++;
        }
        token = wyrm_sample(s->sampler, scores);
        s->turn.generate_seconds += clock_seconds() - started;
        if (wyrm_token_ends_generation(s->vocab, token))
            break;
        TRY(wyrm_tokens_append(&s->generated, &token, 1, err));
        TRY(emit(decoder, token, sink, user, err));
    }
    return emit(decoder, WYRM_NO_TOKEN, sink, user, err);
}

wyrm_status session_generate(session *s, unsigned decode_flags, text_sink *sink, void *user,
                             wyrm_error *err) {
    wyrm_decoder *decoder;
    TRY(wyrm_decoder_new(s->vocab, decode_flags, &decoder, err));
    const wyrm_status status = generate(s, decoder, sink, user, err);
    wyrm_decoder_free(decoder);
    const wyrm_status finished =
        wyrm_drafter_finish(s->drafter, &s->turn.draft, status == WYRM_OK ? err : NULL);
    TRY(status);
    TRY(allow_interrupt(s, finished));
    return s->cache ? wyrm_cache_store(s->cache, 0, err) : WYRM_OK;
}

void session_note_speed(const session *s) {
    const turn_stats *t = &s->turn;
    char cached[32] = "", speed[32] = "", drafts[80] = "";
    if (t->cached)
        snprintf(cached, sizeof cached, " + %d cached", t->cached);
    if (t->evaluated)
        snprintf(speed, sizeof speed, ", %.1f t/s", per_second(t->evaluated, t->generate_seconds));
    if (t->draft.tokens)
        snprintf(drafts, sizeof drafts, ", %d of %d drafted tokens accepted", (int)t->draft.accepted,
                 (int)t->draft.tokens);
    terminal_note("prompt: %d tokens%s, %.1f t/s", t->computed, cached,
                  per_second(t->computed, t->prompt_seconds));
    terminal_note("reply: %zu tokens%s on %s%s", s->generated.count, speed,
                  wyrm_engine_describe(s->engine).options.device, drafts);
}

wyrm_status session_print_json(const session *s, str text, str reasoning, wyrm_error *err) {
    static const char *const reasons[] = {"stop", "length", "length", "interrupted"};
    const turn_stats *t = &s->turn;
    json_t *result = json_pack(
        "{s:o, s:o, s:o, s:s, s:s, s:{s:i, s:i, s:f, s:f, s:i, s:f, s:f, s:i, s:i}}", "content",
        json_text(text), "reasoning_content", json_text(reasoning), "tokens",
        json_tokens(s->generated.ids, s->generated.count), "finish_reason", reasons[t->end], "device",
        wyrm_engine_describe(s->engine).options.device, "timings", "cache_n", t->cached, "prompt_n",
        t->computed, "prompt_ms", t->prompt_seconds * 1e3, "prompt_per_second",
        per_second(t->computed, t->prompt_seconds), "predicted_n", (int)s->generated.count, "predicted_ms",
        t->generate_seconds * 1e3, "predicted_per_second", per_second(t->evaluated, t->generate_seconds),
        "draft_n", (int)t->draft.tokens, "draft_n_accepted", (int)t->draft.accepted);
    return json_print(result, stdout, err);
}

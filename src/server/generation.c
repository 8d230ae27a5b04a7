#include "server/generation.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "server/fields.h"
#include "server/prompts.h"
#include "server/settings.h"

#include <math.h>
#include <microhttpd.h>
#include <stdlib.h>

/* How often a waiting request looks whether its client is still there. */
enum { WATCH_MS = 20 };
/* Up to here it is cheap to tell a client exactly how long its prompt is. */
enum { CHEAP_TEXT_BYTES = 1 << 20 };
/* Clients give up on a silent stream. */
static const double keep_alive_seconds = 2;

static void make_id(generation *g, char *id) {
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    for (int i = 0; i < ID_BYTES - 1; i++)
        id[i] = letters[random_below(&g->random, sizeof letters - 1)];
    id[ID_BYTES - 1] = '\0';
}

/* Clients look for these words, and then shorten the conversation. */
static wyrm_status refuse_overflow(request *r, const char *qualifier, size_t n_tokens, wyrm_error *err) {
    r->overflow_tokens = n_tokens;
    return FAIL(err, WYRM_ERR_CONTEXT,
                "%srequest (%s%zu tokens) exceeds the available context size (%d tokens); shorten it, or "
                "raise -c",
                r->route->flags & ROUTE_ANTHROPIC ? "prompt is too long: " : "", qualifier, n_tokens,
                r->server->engine.options.context);
}

static wyrm_status check_text_size(request *r, wyrm_error *err) {
    static const char *const keys[] = {"messages",     "prompt",       "suffix",
                                       "input_prefix", "input_suffix", "input_extra"};
    const size_t context = (size_t)r->server->engine.options.context;
    size_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        bytes += field_text_bytes(r->json, keys[i]);
    const size_t fewest = bytes > CHEAP_TEXT_BYTES ? fewest_tokens(r->server->vocab, bytes) : 0;
    return fewest > context ? refuse_overflow(r, "at least ", fewest, err) : WYRM_OK;
}

wyrm_status generation_new(request *r, const dialect *d, wyrm_error *err) {
    TRY(check_text_size(r, err));
    generation *g = r->generation = calloc(1, sizeof *g);
    if (!g)
        return FAIL_MEMORY(err);
    g->request = r;
    g->dialect = d;
    g->created = time(NULL);
    g->random =
        (uint64_t)(r->started * 1e9) ^ (uint64_t)g->created << 32 ^ (uintptr_t)g; /* unique, not secret */
    make_id(g, g->id);
    TRY(field_bool(r->json, "stream", &g->stream, err));
    TRY(field_bool(json_member(r->json, "stream_options"), "include_usage", &g->include_usage, err));
    TRY(field_bool(r->json, "return_progress", &g->return_progress, err));
    return field_bool(r->json, "timings_per_token", &g->timings_per_token, err);
}

/* The first token comes with the prompt, so it is not part of the speed of generation. */
static double generation_speed(const wyrm_usage *u) {
    return per_second(u->generated - 1, u->generate_seconds);
}

/* Counts a job against its tenant as it begins, and again once it has ended. */
static void tally(const generation *g, bool ended) {
    const wyrm_usage *u = &g->figures;
    wyrm_scheduler_info *sum = &g->request->tenant->tally;
    pthread_mutex_lock(&g->request->server->tally_lock);
    sum->jobs += !ended;
    sum->running += ended ? -1 : 1;
    sum->cached += (uint64_t)u->cached;
    sum->computed += (uint64_t)u->computed;
    sum->generated += (uint64_t)u->generated;
    sum->prompt_seconds += u->prompt_seconds;
    sum->generate_seconds += u->generate_seconds;
    sum->draft.drafts += u->draft.drafts;
    sum->draft.tokens += u->draft.tokens;
    sum->draft.accepted += u->draft.accepted;
    pthread_mutex_unlock(&g->request->server->tally_lock);
}

static void end_job(generation *g) {
    const wyrm_usage *u = &g->figures;
    tally(g, true);
    wyrm_job_free(g->job);
    g->job = NULL;
    snprintf(g->request->note, sizeof g->request->note,
             "prompt %zu (%d cached, %.1f t/s), reply %d (%.1f t/s)", g->prompt.count, u->cached,
             per_second(u->computed, u->prompt_seconds), u->generated, generation_speed(u));
}

void generation_free(generation *g) {
    if (!g)
        return;
    if (g->job)
        end_job(g);
    wyrm_prompt_free(g->chat);
    wyrm_tokens_free(&g->prompt);
    wyrm_tokens_free(&g->tokens);
    for (size_t i = 0; i < g->n_calls; i++) {
        strbuf_free(&g->calls[i].name);
        strbuf_free(&g->calls[i].arguments);
    }
    free(g->calls);
    json_decref(g->logprobs);
    strbuf_free(&g->content);
    strbuf_free(&g->reasoning);
    strbuf_free(&g->stop_word);
    strbuf_free(&g->out);
    free(g);
}

bool generation_was_cut(const generation *g) {
    return g->finish == WYRM_FINISH_LIMIT || g->finish == WYRM_FINISH_CONTEXT;
}

json_t *generation_timings(const generation *g) {
    const wyrm_usage *u = &g->figures;
    const double reading = per_second(u->computed, u->prompt_seconds), writing = generation_speed(u);
    return json_pack("{s:i, s:i, s:f, s:f, s:f, s:i, s:f, s:f, s:f, s:i, s:i}", "cache_n", u->cached,
                     "prompt_n", u->computed, "prompt_ms", u->prompt_seconds * 1e3, "prompt_per_token_ms",
                     per_second(1000, reading), "prompt_per_second", reading, "predicted_n", u->generated,
                     "predicted_ms", u->generate_seconds * 1e3, "predicted_per_token_ms",
                     per_second(1000, writing), "predicted_per_second", writing, "draft_n",
                     (int)u->draft.tokens, "draft_n_accepted", (int)u->draft.accepted);
}

json_t *generation_progress(const generation *g) {
    const wyrm_usage *u = &g->figures;
    return json_pack("{s:i, s:i, s:i, s:i}", "total", u->prompt, "cache", u->cached, "processed",
                     u->cached + u->computed, "time_ms", (int)(u->prompt_seconds * 1e3));
}

json_t *generation_take_logprobs(generation *g) {
    json_t *entries = g->logprobs ? g->logprobs : json_null();
    g->logprobs = NULL;
    return entries;
}

void generation_send(generation *g, const char *name, json_t *data) {
    if (name)
        strbuf_printf(&g->out, "event: %s\n", name);
    strbuf_puts(&g->out, "data: ");
    json_append(&g->out, data);
    strbuf_puts(&g->out, "\n\n");
}

/* JSON has no infinity; OpenAI writes -9999. */
static json_t *describe_logprob(const wyrm_vocab *vocab, wyrm_logprob choice) {
    const str piece = token_piece(vocab, choice.token);
    return json_pack("{s:i, s:o, s:o, s:f}", "id", choice.token, "token", json_text(piece), "bytes",
                     json_bytes(piece), "logprob", fmax(choice.logprob, -9999));
}

static wyrm_status add_token(generation *g, const wyrm_event *event, wyrm_error *err) {
    TRY(wyrm_tokens_append(&g->tokens, &event->token.token, 1, err));
    if (!g->wants_logprobs)
        return WYRM_OK;
    const wyrm_vocab *vocab = g->request->server->vocab;
    json_t *entry = describe_logprob(vocab, event->token), *best = json_array();
    for (int i = 0; i < event->n_best; i++)
        json_push(&best, describe_logprob(vocab, event->best[i]));
    json_put(&entry, "top_logprobs", best);
    if (!g->logprobs)
        g->logprobs = json_array();
    json_push(&g->logprobs, entry);
    return g->logprobs ? WYRM_OK : FAIL_MEMORY(err);
}

static wyrm_status add_delta(generation *g, const wyrm_delta *delta, wyrm_error *err) {
    strbuf *text = delta->kind == WYRM_DELTA_REASONING ? &g->reasoning : &g->content;
    if (delta->kind == WYRM_DELTA_CALL) {
        if (!ARRAY_RESERVE(g->calls, g->calls_capacity, g->n_calls + 1))
            return FAIL_MEMORY(err);
        tool_call *call = &g->calls[g->n_calls++];
        *call = (tool_call){0};
        make_id(g, call->id);
        text = &call->name;
    } else if (delta->kind == WYRM_DELTA_ARGUMENTS) {
        text = &g->calls[delta->call].arguments;
    }
    strbuf_append(text, delta->text, delta->length);
    if (g->stream && delta->length)
        g->dialect->delta(g, delta);
    return text->failed ? FAIL_MEMORY(err) : WYRM_OK;
}

static wyrm_status take_event(generation *g, const wyrm_event *event, wyrm_error *err) {
    g->figures = event->usage;
    if (event->kind == WYRM_EVENT_PROGRESS && g->stream && g->return_progress && g->dialect->progress)
        g->dialect->progress(g);
    if (event->kind == WYRM_EVENT_TOKEN)
        TRY(add_token(g, event, err));
    for (size_t i = 0; i < event->n_deltas; i++)
        TRY(add_delta(g, &event->deltas[i], err));
    if (event->kind != WYRM_EVENT_END)
        return WYRM_OK;
    if (event->finish == WYRM_FINISH_ERROR) {
        *err = *event->error;
        return err->status;
    }
    g->finish = event->finish;
    if (event->finish == WYRM_FINISH_STOP)
        strbuf_puts(&g->stop_word, event->stop);
    end_job(g);
    if (g->stream)
        g->dialect->end(g);
    return WYRM_OK;
}

/* Takes the next event, if one comes soon. A failure ends the job. */
static wyrm_status advance(generation *g, wyrm_error *err) {
    const wyrm_event *event = wyrm_job_next(g->job, WATCH_MS);
    wyrm_status status = event ? take_event(g, event, err) : WYRM_OK;
    if (status == WYRM_OK && g->job && request_abandoned(g->request))
        status = REFUSE(g->request, err, STATUS_CLIENT_LEFT, "the client left");
    if (status != WYRM_OK && g->job)
        end_job(g);
    return status;
}

/* In place of events that there was no memory for. */
static str last_words(const generation *g) {
    return str_of(g->dialect->error_event ? "event: error\ndata: " OUT_OF_MEMORY_JSON "\n\n"
                                          : "data: " OUT_OF_MEMORY_JSON "\n\n");
}

static ssize_t read_stream(void *user, uint64_t position, char *buffer, size_t size) {
    generation *g = user;
    if (!g->out.failed && g->sent == g->out.len) {
        strbuf_truncate(&g->out, g->sent = 0);
        /* The headers leave with the first bytes of the body, so those must not wait. */
        const double due = position ? clock_seconds() + keep_alive_seconds : 0;
        request_pause_timeout(g->request, true);
        for (wyrm_error err; g->job && !g->out.len && !g->out.failed;) {
            if (clock_seconds() >= due)
                strbuf_puts(&g->out, ":\n\n");
            else if (advance(g, &err) != WYRM_OK && g->request->status != STATUS_CLIENT_LEFT)
                generation_send(g, g->dialect->error_event, request_failure(g->request, &err));
        }
        request_pause_timeout(g->request, false);
    }
    if (g->request->status == STATUS_CLIENT_LEFT)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    const str out = g->out.failed ? last_words(g) : strbuf_view(&g->out);
    size = MIN(size, out.len - g->sent);
    memcpy(buffer, out.ptr + g->sent, size);
    g->sent += size;
    return size ? (ssize_t)size : MHD_CONTENT_READER_END_OF_STREAM;
}

static wyrm_status submit(generation *g, settings *s, wyrm_error *err) {
    TRY(settings_read(g->request, s, err));
    g->sampling = s->job.sampling;
    g->max_tokens = s->job.max_tokens;
    g->wants_logprobs = s->job.logprobs >= 0;
    s->job.prompt = g->chat;
    if (!g->chat) {
        s->job.tokens = g->prompt.ids;
        s->job.n_tokens = g->prompt.count;
    }
    const wyrm_status status = wyrm_scheduler_submit(g->request->server->scheduler, &s->job, &g->job, err);
    if (status == WYRM_OK)
        tally(g, false);
    return status == WYRM_ERR_CONTEXT ? refuse_overflow(g->request, "", g->prompt.count, err) : status;
}

wyrm_status generation_answer(generation *g, wyrm_error *err) {
    settings s = {0};
    const wyrm_status status = submit(g, &s, err);
    settings_free(&s);
    TRY(status);
    if (g->stream) {
        if (g->dialect->begin)
            g->dialect->begin(g);
        return respond_stream(g->request, read_stream, g, err);
    }
    while (g->job)
        TRY(advance(g, err));
    return respond_json(g->request, g->dialect->whole(g), err);
}

wyrm_status generation_answer_chat(generation *g, wyrm_error *err) {
    TRY(prompt_from_messages(g->request, g->request->json, &g->chat, err));
    TRY(wyrm_tokens_append(&g->prompt, g->chat->tokens, g->chat->n_tokens, err));
    return generation_answer(g, err);
}

#include "server/generation.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "server/fields.h"
#include "server/prompts.h"

#include <limits.h>
#include <math.h>
#include <microhttpd.h>
#include <stdlib.h>

/* How often a waiting request looks whether its client is still there. */
enum { WATCH_MS = 20 };
/* Clients give up on a silent stream. */
static const double keep_alive_seconds = 2;

static void make_id(generation *g, char *id) {
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    for (int i = 0; i < ID_BYTES - 1; i++)
        id[i] = letters[random_below(&g->random, sizeof letters - 1)];
    id[ID_BYTES - 1] = '\0';
}

wyrm_status generation_new(request *r, const dialect *d, wyrm_error *err) {
    TRY(prompt_check_fit(r, err));
    generation *g = r->generation = calloc(1, sizeof *g);
    if (!g)
        return FAIL_MEMORY(err);
    g->request = r;
    g->dialect = d;
    g->indent = -1;
    g->created = time(NULL);
    g->random =
        (uint64_t)(r->started * 1e9) ^ (uint64_t)g->created << 32 ^ (uintptr_t)g; /* unique, not secret */
    make_id(g, g->id);
    TRY(field_bool(r->json, "stream", &g->stream, err));
    json_t *options;
    TRY(field_object(r->json, "stream_options", &options, err));
    TRY(field_bool(options, "include_usage", &g->include_usage, err));
    TRY(field_text(r->json, "model", &(str){0}, err));
    TRY(field_int(r->json, "n_indent", 0, INT_MAX, &g->least_indent, err));
    TRY(field_int(r->json, "t_max_predict_ms", -1, INT_MAX, &g->most_ms, err));
    TRY(field_bool(r->json, "return_tokens", &g->return_tokens, err));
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
    settings_free(&g->settings);
    wyrm_prompt_free(g->chat);
    wyrm_tokens_free(&g->prompt);
    wyrm_tokens_free(&g->tokens);
    for (size_t i = 0; i < g->n_calls; i++) {
        strbuf_free(&g->calls[i].name);
        strbuf_free(&g->calls[i].arguments);
    }
    free(g->calls);
    free(g->logprobs);
    strbuf_free(&g->content);
    strbuf_free(&g->reasoning);
    strbuf_free(&g->stop_word);
    output_free(&g->out);
    free(g);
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

static void send_progress(generation *g) {
    const wyrm_usage *u = &g->figures;
    json_t *chunk = g->dialect->empty_chunk(g);
    json_put(&chunk, "prompt_progress",
             json_pack("{s:i, s:i, s:i, s:i}", "total", u->prompt, "cache", u->cached, "processed",
                       u->cached + u->computed, "time_ms", (int)(u->prompt_seconds * 1e3)));
    generation_send(g, NULL, chunk);
}

void generation_send(generation *g, const char *name, json_t *data) {
    strbuf *out = &g->out.text;
    if (name)
        strbuf_printf(out, "event: %s\n", name);
    strbuf_puts(out, "data: ");
    json_append(out, data);
    strbuf_puts(out, "\n\n");
    g->reported = g->tokens.count;
}

const wyrm_logprob *generation_scores(const generation *g, size_t index) {
    return g->logprobs + index * (size_t)(g->alternatives + 2);
}

bool generation_has_logprobs(const generation *g) {
    return g->alternatives >= 0 && g->reported < g->tokens.count;
}

json_t *generation_list(generation *g, item_writer *write) {
    return json_pack("[o]", output_gap(&g->out, write, g->reported, g->tokens.count));
}

static json_t *describe_logprob(const wyrm_vocab *vocab, wyrm_logprob choice) {
    const str piece = token_piece(vocab, choice.token);
    return json_pack("{s:i, s:o, s:o, s:f}", "id", choice.token, "token", json_text(piece), "bytes",
                     json_bytes(piece), "logprob", (double)choice.logprob);
}

void generation_write_logprob(generation *g, size_t index, strbuf *out) {
    const wyrm_vocab *vocab = g->request->model->vocab;
    const wyrm_logprob *scores = generation_scores(g, index);
    json_t *entry = describe_logprob(vocab, *scores), *best = json_array();
    while ((++scores)->token != WYRM_NO_TOKEN)
        json_push(&best, describe_logprob(vocab, *scores));
    json_put(&entry, "top_logprobs", best);
    json_append(out, entry);
}

/* JSON has no infinity; OpenAI writes -9999. */
static wyrm_logprob bounded(wyrm_logprob choice) {
    choice.logprob = fmaxf(choice.logprob, -9999);
    return choice;
}

static wyrm_status add_token(generation *g, const wyrm_event *event, wyrm_error *err) {
    if (g->alternatives >= 0) {
        const size_t stride = (size_t)g->alternatives + 2;
        if (!ARRAY_RESERVE(g->logprobs, g->logprobs_capacity, (g->tokens.count + 1) * stride))
            return FAIL_MEMORY(err);
        wyrm_logprob *scores = g->logprobs + g->tokens.count * stride;
        *scores++ = bounded(event->token);
        for (int i = 0; i < MIN(event->n_best, g->alternatives); i++)
            *scores++ = bounded(event->best[i]);
        scores->token = WYRM_NO_TOKEN;
    }
    return wyrm_tokens_append(&g->tokens, &event->token.token, 1, err);
}

/* llama-server's limits for editors. Returns whether the reply ends here: before a line that is indented too
 * little, or after a line once the time is up. */
static bool clip(generation *g, wyrm_delta *delta) {
    const bool late = g->most_ms > 0 && g->figures.generate_seconds * 1e3 > g->most_ms;
    for (size_t i = 0; delta->kind == WYRM_DELTA_CONTENT && i < delta->length; i++) {
        const char c = delta->text[i];
        const bool blank = c == ' ' || c == '\t',
                   shallow = !blank && g->indent >= 0 && g->indent < g->least_indent;
        if (shallow || (late && c == '\n')) {
            delta->length = i + !shallow;
            return true;
        }
        g->indent = c == '\n' ? 0 : blank && g->indent >= 0 ? g->indent + 1 : -1;
    }
    return false;
}

static wyrm_status add_delta(generation *g, const wyrm_delta *delta, wyrm_error *err) {
    if (delta->kind == WYRM_DELTA_REASONING && g->hides_reasoning)
        return WYRM_OK;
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

/* A stop string may end what a client's own grammar allows, but it leaves a schema's value unusable. */
static wyrm_status end_reply(generation *g, const wyrm_event *end, wyrm_error *err) {
    const bool stopped = end->finish == WYRM_FINISH_STOP,
               own_grammar = json_member_str(g->request->json, "grammar").len;
    g->finish = end->finish;
    g->cut = end->finish == WYRM_FINISH_LIMIT || end->finish == WYRM_FINISH_CONTEXT ||
             (end->cut_off && !(stopped && own_grammar));
    for (size_t i = 0; i < g->n_calls; i++) {
        json_t *arguments;
        TRY(json_decode(strbuf_view(&g->calls[i].arguments), JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL,
                        &arguments, NULL, err));
        g->calls[i].whole = json_is_object(arguments) && !(end->cut_call && i + 1 == g->n_calls);
        g->cut |= !g->calls[i].whole;
        json_decref(arguments);
    }
    if (stopped)
        strbuf_puts(&g->stop_word, end->stop);
    end_job(g);
    if (g->stream)
        g->dialect->end(g);
    return WYRM_OK;
}

static wyrm_status take_event(generation *g, const wyrm_event *event, wyrm_error *err) {
    g->figures = event->usage;
    if (event->kind == WYRM_EVENT_PROGRESS && g->stream && g->return_progress && g->dialect->empty_chunk)
        send_progress(g);
    if (event->kind == WYRM_EVENT_TOKEN)
        TRY(add_token(g, event, err));
    for (size_t i = 0; i < event->n_deltas; i++) {
        wyrm_delta delta = event->deltas[i];
        const bool ends = clip(g, &delta);
        TRY(add_delta(g, &delta, err));
        if (ends)
            return end_reply(g, &(wyrm_event){.finish = WYRM_FINISH_LIMIT}, err);
    }
    if (event->kind != WYRM_EVENT_END)
        return WYRM_OK;
    if (event->finish != WYRM_FINISH_ERROR)
        return end_reply(g, event, err);
    *err = *event->error;
    return err->status;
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

/* A comment has no blank line after it, which some clients would take for an event without data. */
static void keep_alive(generation *g) {
    if (g->dialect->keep_alive)
        g->dialect->keep_alive(g);
    else
        strbuf_puts(&g->out.text, ":\n");
}

static void await_events(generation *g, double due) {
    request_pause_timeout(g->request, true);
    for (wyrm_error err; g->job && !g->out.text.len && !g->out.text.failed;) {
        if (clock_seconds() >= due)
            keep_alive(g);
        else if (advance(g, &err) != WYRM_OK && g->request->status != STATUS_CLIENT_LEFT)
            generation_send(g, g->dialect->error_event, request_failure(g->request, &err));
    }
    request_pause_timeout(g->request, false);
}

static ssize_t read_output(void *user, uint64_t position, char *buffer, size_t size) {
    generation *g = user;
    size_t filled = output_read(&g->out, g, buffer, size);
    if (!filled) {
        /* The headers leave with the first bytes of the body, so those must not wait. */
        await_events(g, position ? clock_seconds() + keep_alive_seconds : 0);
        filled = output_read(&g->out, g, buffer, size);
    }
    if (g->request->status == STATUS_CLIENT_LEFT || g->out.item.failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (g->out.text.failed) {
        const str words = last_words(g);
        filled = MIN(size, words.len - g->last_words_sent);
        memcpy(buffer, words.ptr + g->last_words_sent, filled);
        g->last_words_sent += filled;
    }
    return filled ? (ssize_t)filled : MHD_CONTENT_READER_END_OF_STREAM;
}

/* Callers without a key leave a quarter of the queue to those who have one. */
static wyrm_status check_share(const request *r, wyrm_error *err) {
    server *srv = r->server;
    pthread_mutex_lock(&srv->tally_lock);
    const int waiting = r->tenant->tally.running - r->loaded->info.options.sequences;
    pthread_mutex_unlock(&srv->tally_lock);
    if (!r->keyless || waiting < srv->options.queue - srv->options.queue / 4)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_BUSY, "too many requests without a key are waiting; try again later");
}

static wyrm_status submit(generation *g, wyrm_error *err) {
    settings *s = &g->settings;
    TRY(check_share(g->request, err));
    TRY(settings_read(g->request, s, err));
    g->alternatives = s->job.logprobs;
    s->job.prompt = g->chat;
    if (!g->chat) {
        s->job.tokens = g->prompt.ids;
        s->job.n_tokens = g->prompt.count;
    }
    const wyrm_status status = wyrm_scheduler_submit(g->request->loaded->scheduler, &s->job, &g->job, err);
    if (status == WYRM_OK)
        tally(g, false);
    return status == WYRM_ERR_CONTEXT ? request_refuse_overflow(g->request, "", g->prompt.count, err)
                                      : status;
}

wyrm_status generation_answer(generation *g, wyrm_error *err) {
    TRY(submit(g, err));
    if (g->stream) {
        if (g->dialect->begin)
            g->dialect->begin(g);
        return respond_stream(g->request, EVENTS_TYPE, read_output, g, err);
    }
    while (g->job)
        TRY(advance(g, err));
    json_t *reply = g->dialect->whole(g);
    if (!g->out.n_gaps)
        return respond_json(g->request, reply, err);
    json_append(&g->out.text, reply);
    return g->out.text.failed ? FAIL_MEMORY(err) : respond_stream(g->request, JSON_TYPE, read_output, g, err);
}

wyrm_status generation_answer_chat(generation *g, wyrm_error *err) {
    TRY(prompt_from_messages(g->request, &g->chat, err));
    TRY(wyrm_tokens_append(&g->prompt, g->chat->tokens, g->chat->n_tokens, err));
    return generation_answer(g, err);
}

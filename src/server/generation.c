#include "server/generation.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/util.h"
#include "server/fields.h"
#include "server/prompts.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>

static void make_id(generation *g, char *id) {
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    for (int i = 0; i < ID_BYTES - 1; i++)
        id[i] = letters[random_below(&g->random, sizeof letters - 1)];
    id[ID_BYTES - 1] = '\0';
}

wyrm_status generation_new(request *r, const dialect *d, generation **result, wyrm_error *err) {
    TRY(prompt_check_fit(r, err));
    if (!r->answer && !(r->answer = calloc(1, sizeof *r->answer)))
        return FAIL_MEMORY(err);
    generation **last = &r->answer->choices;
    while (*last)
        last = &(*last)->next;
    generation *g = *result = *last = calloc(1, sizeof *g);
    if (!g)
        return FAIL_MEMORY(err);
    r->answer->unended++;
    g->request = r;
    g->answer = r->answer;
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

wyrm_status generation_repeat(generation *g, wyrm_error *err) {
    generation *copy = malloc(sizeof *copy);
    if (!copy)
        return FAIL_MEMORY(err);
    *copy = *g;
    g->next = copy;
    g->answer->unended++;
    copy->repeat++;
    copy->random = random_next(&g->random);
    copy->prompt = (wyrm_tokens){0};
    copy->content = (strbuf){0};
    if (g->content.len) /* an echo */
        strbuf_append(&copy->content, g->content.data, g->content.len);
    return copy->content.failed ? FAIL_MEMORY(err)
                                : wyrm_tokens_append(&copy->prompt, g->prompt.ids, g->prompt.count, err);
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

/* With a seed, each repeat of a prompt takes the next one. */
wyrm_status generation_start(generation *g, wyrm_error *err) {
    wyrm_request job = g->answer->settings.job;
    if (job.sampling.seed != WYRM_RANDOM_SEED)
        job.sampling.seed += (uint64_t)g->repeat;
    job.prompt = g->chat;
    if (!g->chat) {
        job.tokens = g->prompt.ids;
        job.n_tokens = g->prompt.count;
    }
    TRY(wyrm_scheduler_submit(g->request->loaded->scheduler, &job, &g->job, err));
    g->answer->running++;
    tally(g, false);
    return WYRM_OK;
}

wyrm_usage answer_usage(const answer *a) {
    wyrm_usage sum = {0};
    for (const generation *g = a->choices; g; g = g->next) {
        sum.prompt += g->repeat ? 0 : (int)g->prompt.count;
        sum.cached += g->repeat ? 0 : g->figures.cached;
        sum.generated += g->figures.generated;
    }
    return sum;
}

void generation_end(generation *g) {
    g->answer->unended -= !g->ended;
    g->ended = true;
    if (!g->job)
        return;
    tally(g, true);
    wyrm_job_free(g->job);
    g->job = NULL;
    g->answer->running--;
    const wyrm_usage sum = answer_usage(g->answer), *first = &g->answer->choices->figures;
    snprintf(g->request->note, sizeof g->request->note,
             "prompt %d (%d cached, %.1f t/s), reply %d (%.1f t/s)", sum.prompt, sum.cached,
             per_second(first->computed, first->prompt_seconds), sum.generated, generation_speed(first));
}

static void generation_free(generation *g) {
    if (!g->repeat)
        wyrm_prompt_free(g->chat);
    json_decref(g->memo);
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
    free(g);
}

void answer_free(answer *a) {
    if (!a)
        return;
    for (generation *g = a->choices; g; g = g->next)
        generation_end(g);
    for (generation *g = a->choices, *next; g; g = next) {
        next = g->next;
        generation_free(g);
    }
    settings_free(&a->settings);
    output_free(&a->out);
    free(a);
}

/* In JSON a line can end only between values. */
static void write_arguments(generation *g, size_t index, strbuf *out) {
    for (const char *c = g->calls[index].arguments.data; *c; c++)
        strbuf_putc(out, (char)(*c == '\n' || *c == '\r' ? ' ' : *c));
}

json_t *generation_arguments(generation *g, size_t call) {
    return output_gap(&g->answer->out, g, write_arguments, call, call + 1);
}

static int alternatives(const generation *g) {
    return g->answer->settings.job.logprobs;
}

json_t *generation_timings(const generation *g) {
    const wyrm_usage *u = &g->figures;
    const double reading = per_second(u->computed, u->prompt_seconds), writing = generation_speed(u);
    return json_pack("{s:i, s:i, s:f, s:f, s:f, s:i, s:f, s:f, s:f, s:i, s:i, s:i, s:f}", "cache_n",
                     u->cached, "prompt_n", u->computed, "prompt_ms", u->prompt_seconds * 1e3,
                     "prompt_per_token_ms", per_second(1000, reading), "prompt_per_second", reading,
                     "predicted_n", u->generated, "predicted_ms", u->generate_seconds * 1e3,
                     "predicted_per_token_ms", per_second(1000, writing), "predicted_per_second", writing,
                     "draft_n", (int)u->draft.tokens, "draft_n_accepted", (int)u->draft.accepted, "image_n",
                     u->encoded, "image_ms", u->encode_seconds * 1e3);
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
    strbuf *out = &g->answer->out.text;
    if (name)
        strbuf_printf(out, "event: %s\n", name);
    strbuf_puts(out, g->dialect->in_lines ? "" : "data: ");
    json_append(out, data);
    strbuf_puts(out, g->dialect->in_lines ? "\n" : "\n\n");
    g->answer->n_events++;
    g->reported = g->tokens.count;
}

const wyrm_logprob *generation_scores(const generation *g, size_t index) {
    return g->logprobs + index * (size_t)(alternatives(g) + 2);
}

bool generation_has_logprobs(const generation *g) {
    return alternatives(g) >= 0 && g->reported < g->tokens.count;
}

json_t *generation_list(generation *g, item_writer *write) {
    return json_pack("[o]", output_gap(&g->answer->out, g, write, g->reported, g->tokens.count));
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
    if (alternatives(g) >= 0) {
        const size_t stride = (size_t)alternatives(g) + 2;
        if (!ARRAY_RESERVE(g->logprobs, g->logprobs_capacity, (g->tokens.count + 1) * stride))
            return FAIL_MEMORY(err);
        wyrm_logprob *scores = g->logprobs + g->tokens.count * stride;
        *scores++ = bounded(event->token);
        for (int i = 0; i < MIN(event->n_best, alternatives(g)); i++)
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
    if (delta->kind == WYRM_DELTA_REASONING)
        g->reasoning_tokens = g->tokens.count;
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
    g->cut_off = end->cut_off;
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
    generation_end(g);
    if (g->stream)
        g->dialect->end(g);
    return WYRM_OK;
}

wyrm_status generation_take(generation *g, const wyrm_event *event, wyrm_error *err) {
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

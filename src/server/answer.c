/* Runs the jobs of a request's choices, and responds with what they make. */
#include "base/util.h"
#include "server/fields.h"
#include "server/generation.h"
#include "server/prompts.h"

#include <microhttpd.h>

/* How often a waiting request looks whether its client is still there. */
enum { WATCH_MS = 20 };
/* Clients give up on a silent stream. */
static const double keep_alive_seconds = 2;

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

/* The further choices of a prompt wait until its first has read it, and then copy that from its slot. A full
 * queue fails the request only if it has nothing left running. */
static wyrm_status start_jobs(answer *a, wyrm_error *err) {
    bool prompt_read = false;
    for (generation *g = a->choices; g && a->running < a->most_running; g = g->next) {
        if (g->repeat == 0)
            prompt_read = g->ended || g->tokens.count;
        if (g->job || g->ended || (g->repeat && !prompt_read))
            continue;
        wyrm_status status = check_share(g->request, err);
        if (status == WYRM_OK)
            status = generation_start(g, err);
        if (status == WYRM_ERR_BUSY && a->running)
            a->most_running = a->running;
        else
            TRY(status);
    }
    return WYRM_OK;
}

/* The jobs share their steps, so waiting for one is waiting for all. */
static wyrm_status take_events(answer *a, wyrm_error *err) {
    TRY(start_jobs(a, err));
    bool any = false;
    int left = a->running;
    for (generation *g = a->choices; g; g = g->next) {
        const wyrm_event *event = g->job ? wyrm_job_next(g->job, --left || any ? 0 : WATCH_MS) : NULL;
        any |= event != NULL;
        if (event)
            TRY(generation_take(g, event, err));
    }
    return WYRM_OK;
}

/* Takes the next events, if any come soon. A failure ends every job. */
static wyrm_status advance(request *r, wyrm_error *err) {
    wyrm_status status = take_events(r->answer, err);
    if (status == WYRM_OK && r->answer->unended && request_abandoned(r))
        status = REFUSE(r, err, STATUS_CLIENT_LEFT, "the client left");
    for (generation *g = r->answer->choices; g && status != WYRM_OK; g = g->next)
        generation_end(g);
    return status;
}

/* In place of events that there was no memory for. */
static str last_words(const dialect *d) {
    return str_of(d->in_lines      ? "{\"error\":\"" OUT_OF_MEMORY_MESSAGE "\"}\n"
                  : d->error_event ? "event: error\ndata: " OUT_OF_MEMORY_JSON "\n\n"
                                   : "data: " OUT_OF_MEMORY_JSON "\n\n");
}

/* A comment has no blank line after it, which some clients would take for an event without data. */
static void keep_alive(generation *g) {
    if (g->dialect->keep_alive)
        g->dialect->keep_alive(g);
    else
        strbuf_puts(&g->answer->out.text, ":\n");
}

static void send_failure(generation *g, const wyrm_error *failure) {
    json_t *body = request_failure(g->request, failure);
    if (g->dialect->fail)
        g->dialect->fail(g, body);
    else
        generation_send(g, g->dialect->error_event, body);
}

static void await_events(request *r, double due) {
    const answer *a = r->answer;
    request_pause_timeout(r, true);
    for (wyrm_error err; a->unended && !a->out.text.len && !a->out.text.failed;) {
        if (clock_seconds() >= due)
            keep_alive(a->choices);
        else if (advance(r, &err) != WYRM_OK && r->status != STATUS_CLIENT_LEFT)
            send_failure(a->choices, &err);
    }
    request_pause_timeout(r, false);
}

static ssize_t read_output(void *user, uint64_t position, char *buffer, size_t size) {
    request *r = user;
    answer *a = r->answer;
    size_t filled = output_read(&a->out, buffer, size);
    if (!filled) {
        /* The headers leave with the first bytes of the body, so those must not wait. */
        await_events(r, position ? clock_seconds() + keep_alive_seconds : 0);
        filled = output_read(&a->out, buffer, size);
    }
    if (r->status == STATUS_CLIENT_LEFT || a->out.item.failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (a->out.text.failed) {
        const str words = last_words(a->choices->dialect);
        filled = MIN(size, words.len - a->last_words_sent);
        memcpy(buffer, words.ptr + a->last_words_sent, filled);
        a->last_words_sent += filled;
    }
    return filled ? (ssize_t)filled : MHD_CONTENT_READER_END_OF_STREAM;
}

static wyrm_status add_repeats(request *r, wyrm_error *err) {
    answer *a = r->answer;
    int n = 1;
    TRY(field_int(r->json, "n_cmpl", 1, MOST_CHOICES, &n, err));
    TRY(field_int(r->json, "n", 1, MOST_CHOICES, &n, err));
    if (n > 1 && !a->choices->dialect->has_choices)
        return FAIL(err, WYRM_ERR_ARGUMENT, "this 'n' is not supported here; use /v1/chat/completions");
    if (n * a->unended > MOST_CHOICES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "'n' times the number of prompts is over %d; send fewer at once",
                    MOST_CHOICES);
    int index = 0;
    for (generation *g = a->choices; g; g = g->next) {
        if (g->prompt.count > (size_t)r->context)
            return request_refuse_overflow(r, "", g->prompt.count, err);
        g->index = index++;
        if (g->repeat + 1 < n)
            TRY(generation_repeat(g, err));
    }
    return WYRM_OK;
}

wyrm_status answer_send(request *r, wyrm_error *err) {
    answer *a = r->answer;
    generation *first = a->choices;
    TRY(settings_read(r, &a->settings, err));
    TRY(add_repeats(r, err));
    a->most_running = r->loaded->info.options.sequences;
    TRY(start_jobs(a, err));
    if (first->stream) {
        for (generation *g = first; g && g->dialect->begin; g = g->next)
            g->dialect->begin(g);
        return respond_stream(r, first->dialect->in_lines ? LINES_TYPE : EVENTS_TYPE, read_output, r, err);
    }
    while (a->unended)
        TRY(advance(r, err));
    json_t *reply = first->dialect->whole(first);
    if (!a->out.n_gaps)
        return respond_json(r, reply, err);
    json_append(&a->out.text, reply);
    return a->out.text.failed ? FAIL_MEMORY(err) : respond_stream(r, JSON_TYPE, read_output, r, err);
}

wyrm_status answer_chat(generation *g, wyrm_error *err) {
    TRY(prompt_from_messages(g->request, &g->chat, err));
    TRY(wyrm_tokens_append(&g->prompt, g->chat->tokens, g->chat->n_tokens, err));
    return answer_send(g->request, err);
}

/* One prompt may be an array too, of ids and strings; with no id in it, it is a list. */
static bool is_list(const json_t *prompt) {
    for (size_t i = 0; i < json_array_size(prompt); i++)
        if (json_is_number(json_array_get(prompt, i)))
            return false;
    return json_array_size(prompt) > 1;
}

static wyrm_status add_prompt(request *r, const dialect *d, wyrm_error *err) {
    generation *g;
    TRY(generation_new(r, d, &g, err));
    bool echo = false;
    TRY(field_bool(r->json, "echo", &echo, err));
    const json_t *prompt = json_member(r->json, "prompt");
    if (echo && (!json_is_string(prompt) || field_is_set(json_member(r->json, "logprobs"))))
        return FAIL(err, WYRM_ERR_ARGUMENT, "'echo' needs a string as the prompt, and no 'logprobs'");
    if (echo)
        strbuf_append(&g->content, json_str(prompt).ptr, json_str(prompt).len);
    return g->content.failed ? FAIL_MEMORY(err) : prompt_from_text(r, &g->prompt, err);
}

/* Each prompt of a list takes its place in turn. */
static wyrm_status add_listed(request *r, const dialect *d, const json_t *list, wyrm_error *err) {
    if (json_array_size(list) > MOST_CHOICES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "'prompt' lists over %d prompts; send fewer at once",
                    MOST_CHOICES);
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_object_set(r->json, "prompt", json_array_get(list, i)) != 0)
            return FAIL_MEMORY(err);
        TRY(add_prompt(r, d, err));
    }
    return WYRM_OK;
}

wyrm_status answer_text(request *r, const dialect *d, wyrm_error *err) {
    json_t *prompt = json_incref(json_member(r->json, "prompt"));
    const wyrm_status status = is_list(prompt) ? add_listed(r, d, prompt, err) : add_prompt(r, d, err);
    json_decref(prompt);
    return status == WYRM_OK ? answer_send(r, err) : status;
}

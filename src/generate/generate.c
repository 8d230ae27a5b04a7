/* From scores to a token, and from tokens to events. */
#include "generate/job.h"

#include "base/utf8.h"
#include "base/util.h"
#include "text/chat/reply.h"
#include "text/grammar/graph.h"

#include <stdlib.h>

static void *take_bytes(char **cursor, const void *bytes, size_t size) {
    char *copy = *cursor;
    if (size)
        memcpy(copy, bytes, size);
    *cursor += size;
    return copy;
}

static wyrm_status keep_event(wyrm_job *job, const wyrm_event *event, wyrm_error *err) {
    const size_t deltas_bytes = event->n_deltas * sizeof *event->deltas;
    const size_t best_bytes = (size_t)event->n_best * sizeof *event->best;
    size_t size = sizeof(event_node) + deltas_bytes + best_bytes + event->length + 1;
    for (size_t i = 0; i < event->n_deltas; i++)
        size += event->deltas[i].length;
    event_node *node = calloc(1, size);
    if (!node)
        return FAIL_MEMORY(err);
    char *cursor = (char *)(node + 1);
    wyrm_delta *deltas = take_bytes(&cursor, event->deltas, deltas_bytes);
    node->event = *event;
    node->event.deltas = deltas;
    node->event.best = take_bytes(&cursor, event->best, best_bytes);
    for (size_t i = 0; i < event->n_deltas; i++)
        deltas[i].text = take_bytes(&cursor, deltas[i].text, deltas[i].length);
    node->event.text = take_bytes(&cursor, event->text, event->length);
    event_list_join(&job->made, &(event_list){node, node});
    return WYRM_OK;
}

static wyrm_status add_delta(wyrm_job *job, wyrm_event *event, wyrm_delta delta, wyrm_error *err) {
    if (!ARRAY_RESERVE(job->deltas, job->deltas_capacity, event->n_deltas + 1))
        return FAIL_MEMORY(err);
    job->deltas[event->n_deltas++] = delta;
    event->deltas = job->deltas;
    return WYRM_OK;
}

static wyrm_status add_raw_text(wyrm_job *job, str text, bool last, wyrm_event *event, wyrm_error *err) {
    text = stop_filter_feed(&job->stops, text, last);
    if (job->stops.pending.failed)
        return FAIL_MEMORY(err);
    event->text = text.ptr;
    event->length = text.len;
    return text.len ? add_delta(job, event, (wyrm_delta){WYRM_DELTA_CONTENT, 0, text.ptr, text.len}, err)
                    : WYRM_OK;
}

/* Gives `event` the text that `token` releases, or with WYRM_NO_TOKEN all that is left. */
static wyrm_status add_text(wyrm_job *job, wyrm_token token, wyrm_event *event, wyrm_error *err) {
    const bool last = token == WYRM_NO_TOKEN;
    str text;
    text.ptr = wyrm_decode(job->decoder, token, &text.len);
    if (!job->reply)
        return add_raw_text(job, text, last, event, err);
    const reply_ending ending = !last                              ? REPLY_GOES_ON
                                : job->finish == WYRM_FINISH_MODEL ? REPLY_ENDED
                                                                   : REPLY_CUT;
    TRY(reply_feed(job->reply, text, ending, &job->stops, &text, err));
    event->text = text.ptr;
    event->length = text.len;
    for (wyrm_delta delta; wyrm_reply_next(job->reply, &delta);)
        TRY(add_delta(job, event, delta, err));
    return WYRM_OK;
}

/* The grammar has seen the stop string that the text leaves out. */
static bool is_cut_off(const wyrm_job *job) {
    return job->grammar && !job->grammar->triggers.len &&
           (job->finish == WYRM_FINISH_STOP || !wyrm_sampler_satisfied(job->sampler));
}

wyrm_event job_end_event(const wyrm_job *job) {
    return (wyrm_event){.kind = WYRM_EVENT_END,
                        .usage = job->usage,
                        .text = "",
                        .finish = job->finish,
                        .stop = job->finish == WYRM_FINISH_STOP ? job->stops.found->ptr : NULL,
                        .error = job->finish == WYRM_FINISH_ERROR ? &job->error : NULL,
                        .cut_call = job->reply && wyrm_reply_in_call(job->reply),
                        .cut_off = is_cut_off(job)};
}

/* For the keywords of a schema that its grammar cannot hold. */
static wyrm_status check_output(const wyrm_job *job, wyrm_error *err) {
    const size_t count = (size_t)job->usage.generated - (job->finish == WYRM_FINISH_MODEL);
    if (job->grammar)
        TRY(wyrm_grammar_check(job->grammar, job->tokens.ids + job->tokens.count - count, count, err));
    return job->reply ? wyrm_reply_check(job->reply, err) : WYRM_OK;
}

static wyrm_status keep_end_event(wyrm_job *job, wyrm_error *err) {
    wyrm_event rest = {0};
    TRY(add_text(job, WYRM_NO_TOKEN, &rest, err));
    if (job->stops.found) /* perhaps in what the reply held back until now */
        job->finish = WYRM_FINISH_STOP;
    wyrm_event event = job_end_event(job);
    if (!event.cut_off)
        TRY(check_output(job, err));
    event.text = rest.text;
    event.length = rest.length;
    event.deltas = rest.deltas;
    event.n_deltas = rest.n_deltas;
    return keep_event(job, &event, err);
}

void job_finish(wyrm_job *job, wyrm_finish finish) {
    if (job->finished)
        return;
    job->finished = true;
    job->finish = finish;
    if (finish != WYRM_FINISH_ERROR && keep_end_event(job, &job->error) != WYRM_OK)
        job->finish = WYRM_FINISH_ERROR;
}

static wyrm_status accept(wyrm_job *job, wyrm_event *event, wyrm_error *err) {
    const wyrm_token token = event->token.token;
    job->usage.generated++;
    if (wyrm_token_ends_generation(job->vocab, token)) {
        job_finish(job, WYRM_FINISH_MODEL);
        return WYRM_OK;
    }
    job->reasoned += job->reply && wyrm_reply_reasoning_end(job->reply);
    event->kind = WYRM_EVENT_TOKEN;
    event->usage = job->usage;
    TRY(wyrm_tokens_append(&job->tokens, &token, 1, err));
    TRY(add_text(job, token, event, err));
    TRY(keep_event(job, event, err));
    if (job->stops.found)
        job_finish(job, WYRM_FINISH_STOP);
    else if (job->usage.generated == job->request.max_tokens)
        job_finish(job, WYRM_FINISH_LIMIT);
    else if (job->tokens.count > (size_t)job->context)
        job_finish(job, WYRM_FINISH_CONTEXT);
    return WYRM_OK;
}

static bool ends_within_character(const wyrm_job *job) {
    char tail[UTF8_MAX_BYTES];
    size_t kept = 0;
    for (size_t i = job->tokens.count, len; i > 0 && kept < sizeof tail; i--) {
        const char *text = wyrm_token_text(job->vocab, job->tokens.ids[i - 1], &len);
        while (len && kept < sizeof tail)
            tail[sizeof tail - ++kept] = text[--len];
    }
    return utf8_unfinished_tail(tail + sizeof tail - kept, kept) > 0;
}

/* The closing tokens go through the model together, in the next step. */
static wyrm_status enforce_budget(wyrm_job *job, bool *imposed, wyrm_error *err) {
    const int budget = job->request.reasoning_budget;
    const char *closing = job->reply && budget >= 0 ? wyrm_reply_reasoning_end(job->reply) : NULL;
    *imposed = closing && job->reasoned >= budget && !ends_within_character(job);
    if (!*imposed)
        return WYRM_OK;
    wyrm_tokens tokens = {0};
    wyrm_status status =
        wyrm_tokenize(job->vocab, closing, strlen(closing), WYRM_TOKENIZE_SPECIAL, &tokens, err);
    for (size_t i = 0; status == WYRM_OK && i < tokens.count && !job->finished; i++) {
        wyrm_sampler_accept(job->sampler, tokens.ids[i]);
        status = accept(job, &(wyrm_event){.token = {tokens.ids[i], 0}}, err);
    }
    /* Once only, even if this vocabulary cannot spell the closing. */
    if (tokens.count == 0 || wyrm_reply_reasoning_end(job->reply))
        job->request.reasoning_budget = -1;
    *imposed = tokens.count > 0;
    wyrm_tokens_free(&tokens);
    return status;
}

int job_shortlist(const wyrm_job *job) {
    return job->request.logprobs >= 0 ? 0 : wyrm_sampler_shortlist(job->sampler);
}

static wyrm_status choose(wyrm_job *job, wyrm_scores scores, wyrm_error *err) {
    bool imposed;
    TRY(enforce_budget(job, &imposed, err));
    if (imposed)
        return WYRM_OK;
    wyrm_logprob best[WYRM_MAX_LOGPROBS];
    wyrm_event event = {.token.token = wyrm_sample(job->sampler, scores), .best = best};
    if (job->request.logprobs >= 0)
        event.n_best = wyrm_scores_logprobs(scores, event.token.token, &event.token.logprob, best,
                                            job->request.logprobs);
    return accept(job, &event, err);
}

void job_generate(wyrm_job *job, wyrm_scores scores) {
    if (choose(job, scores, &job->error) != WYRM_OK)
        job_finish(job, WYRM_FINISH_ERROR);
}

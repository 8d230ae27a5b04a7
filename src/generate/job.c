/* Turns a request into a job. */
#include "generate/job.h"

#include "base/thread.h"
#include "base/util.h"

#include <stdlib.h>

/* A long first message often ends in what changes: the date, the folder. */
enum { LONG_MESSAGE = 1024, CHANGING_TAIL = 512 };

wyrm_request wyrm_request_defaults(void) {
    return (wyrm_request){.sampling = wyrm_sampling_defaults(),
                          .max_tokens = -1,
                          .reasoning_budget = -1,
                          .logprobs = -1,
                          .slot = -1,
                          .cache_prompt = true,
                          .draft = wyrm_draft_defaults()};
}

static wyrm_status take_prompt(wyrm_job *job, const wyrm_request *r, wyrm_error *err) {
    const wyrm_prompt *prompt = r->prompt;
    const wyrm_token *tokens = prompt ? prompt->tokens : r->tokens;
    const size_t count = prompt ? prompt->n_tokens : r->n_tokens;
    if (count == 0)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the prompt is empty; give at least one token");
    if (count > (size_t)job->context)
        return FAIL(
            err, WYRM_ERR_CONTEXT,
            "the prompt of %zu tokens exceeds the available context size of %d; shorten it or raise -c",
            count, job->context);
    TRY(wyrm_sampler_new(job->vocab, &r->sampling, &job->sampler, err));
    TRY(wyrm_sampler_set_history(job->sampler, tokens, count, err));
    job->usage = job->progress = (wyrm_usage){.slot = -1, .prompt = (int)count};

    job->settled = (int)(prompt && prompt->generation ? MIN(prompt->generation, count - 1) : count - 1);
    int first = job->settled, last = job->settled;
    job->opening = job->settled;
    for (size_t i = 0; prompt && i < prompt->n_boundaries; i++) {
        const int at = (int)prompt->boundaries[i];
        if (at > 0 && at < job->settled) {
            if (at > first) /* the first message alone may be a system prompt that many share */
                job->opening = MIN(job->opening, at);
            first = MIN(first, at);
            last = at;
        }
    }
    const int marks[MAX_MARKS] = {first >= LONG_MESSAGE ? first - CHANGING_TAIL : 0, first, last,
                                  job->settled, job_images_end(&job->images)};
    memcpy(job->marks, marks, sizeof marks);
    return wyrm_tokens_append(&job->tokens, tokens, count, err);
}

static wyrm_status take_stops(wyrm_job *job, const wyrm_request *r, wyrm_error *err) {
    if (r->n_stops > WYRM_MAX_STOPS)
        return FAIL(err, WYRM_ERR_ARGUMENT, "there are %zu stop strings; give at most %d", r->n_stops,
                    WYRM_MAX_STOPS);
    str *stops = ARENA_NEW(&job->memory, str, r->n_stops);
    if (!stops)
        return FAIL_MEMORY(err);
    job->stops.stops = stops;
    for (size_t i = 0; i < r->n_stops; i++) {
        const size_t length = strlen(r->stops[i]);
        if (length > WYRM_MAX_STOP_BYTES)
            return FAIL(err, WYRM_ERR_ARGUMENT, "a stop string has %zu bytes; keep it to %d", length,
                        WYRM_MAX_STOP_BYTES);
        const char *copy = arena_string(&job->memory, r->stops[i], length);
        if (!copy)
            return FAIL_MEMORY(err);
        if (length)
            stops[job->stops.n_stops++] = (str){copy, length};
    }
    return WYRM_OK;
}

static wyrm_status take_grammar(wyrm_job *job, const wyrm_request *r, wyrm_error *err) {
    if (r->grammar)
        TRY(wyrm_grammar_new(job->vocab, r->grammar, NULL, 0, &job->grammar, err));
    else if (r->schema)
        TRY(wyrm_grammar_from_schema(job->vocab, r->schema, &job->grammar, err));
    else if (r->prompt && r->prompt->grammar)
        TRY(wyrm_grammar_new(job->vocab, r->prompt->grammar, r->prompt->triggers, r->prompt->n_triggers,
                             &job->grammar, err));
    return wyrm_sampler_set_grammar(job->sampler, job->grammar, err);
}

static wyrm_status take_request(wyrm_job *job, const wyrm_request *r, wyrm_error *err) {
    if (r->logprobs > WYRM_MAX_LOGPROBS)
        return FAIL(err, WYRM_ERR_ARGUMENT, "%d logprobs are too many; ask for at most %d", r->logprobs,
                    WYRM_MAX_LOGPROBS);
    TRY(take_prompt(job, r, err));
    TRY(wyrm_sampler_set_bias(job->sampler, r->biases, r->n_biases, err));
    TRY(take_stops(job, r, err));
    TRY(take_grammar(job, r, err));
    if (r->prompt)
        TRY(wyrm_reply_new(r->prompt, &job->reply, err));
    return wyrm_decoder_new(job->vocab, r->prompt || r->special ? WYRM_DECODE_SPECIAL : 0, &job->decoder,
                            err);
}

wyrm_status job_create(const wyrm_model *model, int context, const wyrm_request *request, wyrm_job **job,
                       wyrm_error *err) {
    if (!(*job = calloc(1, sizeof **job)))
        return FAIL_MEMORY(err);
    **job = (wyrm_job){.vocab = model->vocab,
                       .context = context,
                       .request = *request,
                       .tenant = tenant_digest(request->tenant)};
    condition_init(&(*job)->changed);
    wyrm_status status = job_images_open(&(*job)->images, model, request, &(*job)->memory, err);
    if (status == WYRM_OK)
        status = take_request(*job, request, err);
    if (status != WYRM_OK) {
        job_destroy(*job);
        *job = NULL;
    }
    return status;
}

void event_list_join(event_list *to, event_list *from) {
    if (!from->first)
        return;
    *(to->first ? &to->last->next : &to->first) = from->first;
    to->last = from->last;
    *from = (event_list){0};
}

void job_destroy(wyrm_job *job) {
    event_list_join(&job->events, &job->made);
    for (event_node *node = job->events.first, *next; node; node = next) {
        next = node->next;
        free(node);
    }
    free(job->shown);
    strbuf_free(&job->answer);
    free(job->deltas);
    strbuf_free(&job->stops.pending);
    wyrm_reply_free(job->reply);
    wyrm_decoder_free(job->decoder);
    wyrm_sampler_free(job->sampler);
    wyrm_grammar_free(job->grammar);
    wyrm_tokens_free(&job->tokens);
    job_images_close(&job->images);
    arena_free(&job->memory);
    pthread_cond_destroy(&job->changed);
    free(job);
}

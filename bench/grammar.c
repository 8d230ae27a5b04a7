/* What a grammar adds to a token's time on a real model: `bench_grammar MODEL [THREADS]`. Exits with 1 if
 * that reaches 10%.
 *
 * Two samplers choose from the same logits, one under the grammar and one free, and their CPU times are
 * compared. The model's steps are timed on the wall, by their median. The digest is of the tokens chosen. */
#include "base/error.h"
#include "base/median.h"
#include "base/util.h"
#include "wyrm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 200, LONGEST_REPLY = 100 };

#define QUESTION "\"messages\": [{\"role\": \"user\", \"content\": \"Write a long note on Oslo, in JSON.\"}]"
#define NOTE(limit)                                                                                      \
    "{\"type\": \"object\", \"required\": [\"title\", \"year\", \"text\"], \"properties\": {\"title\": " \
    "{\"type\": \"string\"" limit                                                                        \
    "}, \"year\": {\"type\": \"integer\"}, \"text\": {\"type\": \"string\"" limit "}}}"
#define BOUNDED ", \"minLength\": 60, \"maxLength\": 200"
#define SCHEMA(limit) \
    "\"response_format\": {\"type\": \"json_schema\", \"json_schema\": {\"schema\": " NOTE(limit) "}}"
#define TOOLS(limit)                                                                                 \
    "\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"save\", \"parameters\": " NOTE( \
        limit) "}}]"

static const struct {
    const char *name, *request;
} CASES[] = {
    {"JSON object", "{" QUESTION ", \"response_format\": {\"type\": \"json_object\"}}"},
    {"schema", "{" QUESTION ", " SCHEMA("") "}"},
    {"schema with lengths", "{" QUESTION ", " SCHEMA(BOUNDED) "}"},
    {"optional call", "{" QUESTION ", " TOOLS("") "}"},
    {"required call", "{" QUESTION ", " TOOLS("") ", \"tool_choice\": \"required\"}"},
    {"call with lengths", "{" QUESTION ", " TOOLS(BOUNDED) ", \"tool_choice\": \"required\"}"},
};

typedef struct tally {
    int tokens;
    double steps[TOKENS];
    double held, free; /* seconds in each sampler */
    uint32_t digest;
} tally;

static wyrm_model *model;
static wyrm_engine *engine;
static wyrm_error err;
static bool missed;

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)nanoseconds(now) * 1e-9;
}

static wyrm_token timed_sample(wyrm_sampler *sampler, double *seconds) {
    const double started = cpu_seconds();
    const wyrm_token token = wyrm_sample(sampler, wyrm_engine_scores(engine, 0));
    *seconds += cpu_seconds() - started;
    return token;
}

static wyrm_status generate(const wyrm_prompt *prompt, wyrm_sampler *held, wyrm_sampler *unheld, tally *t) {
    int kept;
    TRY(wyrm_sequence_reuse(engine, 0, prompt->tokens, (int)prompt->n_tokens, &kept, &err));
    TRY(wyrm_eval(engine, &(wyrm_input){0, prompt->tokens + kept, (int)prompt->n_tokens - kept, 1}, 1, 0,
                  &err));
    for (const int end = MIN(t->tokens + LONGEST_REPLY, TOKENS); t->tokens < end;) {
        const wyrm_token token = timed_sample(held, &t->held);
        timed_sample(unheld, &t->free);
        t->digest = t->digest * 31 + (uint32_t)token;
        const double started = clock_seconds();
        TRY(wyrm_eval(engine, &(wyrm_input){0, &token, 1, 1}, 1, 0, &err));
        t->steps[t->tokens++] = clock_seconds() - started;
        if (wyrm_token_ends_generation(wyrm_model_vocab(model), token))
            break;
    }
    return WYRM_OK;
}

/* Each reply compiles its grammar, as a server's does, and is charged for that. */
static wyrm_status reply(const wyrm_prompt *prompt, int top_k, tally *t) {
    const wyrm_vocab *vocab = wyrm_model_vocab(model);
    wyrm_sampling sampling = wyrm_sampling_defaults();
    sampling.top_k = top_k;
    sampling.seed = (uint32_t)t->tokens;
    wyrm_sampler *held = NULL, *unheld = NULL;
    wyrm_grammar *grammar = NULL;
    wyrm_status status = wyrm_sampler_new(vocab, &sampling, &held, &err);
    if (status == WYRM_OK)
        status = wyrm_sampler_new(vocab, &sampling, &unheld, &err);
    const double started = cpu_seconds();
    if (status == WYRM_OK)
        status =
            wyrm_grammar_new(vocab, prompt->grammar, prompt->triggers, prompt->n_triggers, &grammar, &err);
    if (status == WYRM_OK)
        status = wyrm_sampler_set_grammar(held, grammar, &err);
    t->held += cpu_seconds() - started;
    if (status == WYRM_OK)
        status = generate(prompt, held, unheld, t);
    wyrm_sampler_free(held);
    wyrm_sampler_free(unheld);
    wyrm_grammar_free(grammar);
    return status;
}

static wyrm_status measure(const char *name, const wyrm_prompt *prompt, int top_k) {
    tally t = {0};
    while (t.tokens < TOKENS)
        TRY(reply(prompt, top_k, &t));
    const double step = median(t.steps, TOKENS), unheld = t.free / TOKENS, added = (t.held - t.free) / TOKENS;
    printf("%-20s %5d %8.2f %8.3f %+8.3f %+7.1f%%  %08x\n", name, top_k, step * 1e3, unheld * 1e3,
           added * 1e3, 100 * added / (step + unheld), t.digest);
    missed |= added >= 0.1 * (step + unheld);
    return WYRM_OK;
}

static wyrm_status measure_all(const wyrm_chat *chat) {
    wyrm_grammar *first; /* which builds the vocabulary's index, once for the process */
    TRY(wyrm_grammar_new(wyrm_model_vocab(model), "root ::= .", NULL, 0, &first, &err));
    wyrm_grammar_free(first);
    printf("%-20s %5s %8s %8s %8s %8s  %s\n", "ms a token", "top-k", "step", "sampling", "grammar", "",
           "digest");
    wyrm_status status = WYRM_OK;
    for (size_t i = 0; i < COUNT_OF(CASES) && status == WYRM_OK; i++) {
        wyrm_prompt *prompt;
        TRY(wyrm_chat_prompt(chat, CASES[i].request, strlen(CASES[i].request), &prompt, &err));
        status = measure(CASES[i].name, prompt, wyrm_sampling_defaults().top_k);
        if (status == WYRM_OK)
            status = measure(CASES[i].name, prompt, 0);
        wyrm_prompt_free(prompt);
    }
    return status;
}

int main(int argc, char **argv) {
    wyrm_engine_options options = wyrm_engine_defaults();
    options.device = "cpu";
    options.context = 2048;
    options.threads = options.threads_batch = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
    wyrm_chat *chat = NULL;
    wyrm_status status = argc > 1 ? wyrm_model_open(argv[1], &model, &err)
                                  : FAIL(&err, WYRM_ERR_ARGUMENT, "usage: bench_grammar MODEL [THREADS]");
    if (status == WYRM_OK)
        status = wyrm_engine_open(model, &options, &engine, &err);
    if (status == WYRM_OK)
        status =
            wyrm_chat_new(wyrm_model_vocab(model), wyrm_model_describe(model)->chat_template, &chat, &err);
    if (status == WYRM_OK)
        status = measure_all(chat);
    if (status != WYRM_OK)
        fprintf(stderr, "%s\n", err.message);
    wyrm_chat_free(chat);
    wyrm_engine_close(engine);
    wyrm_model_close(model);
    return status != WYRM_OK || missed;
}

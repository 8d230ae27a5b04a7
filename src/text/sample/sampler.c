#include "wyrm/sampler.h"

#include "base/random.h"
#include "base/util.h"
#include "text/grammar/graph.h"
#include "text/grammar/matcher.h"
#include "text/sample/history.h"
#include "text/sample/select.h"
#include "text/tokenizer/vocab.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Up to this many candidates are kept in order, so the choice cannot depend on how the scores were listed. */
enum { MAX_ORDERED = 1024 };

struct wyrm_sampler {
    const wyrm_vocab *vocab;
    wyrm_sampling settings; /* top_k is 1 when greedy, and never 0 */
    uint8_t banned;         /* token flags */
    bool penalty_raises, bias_raises;
    float *biases; /* [vocabulary], or NULL */
    int n_biases;
    matcher *matcher; /* NULL without a grammar */
    uint64_t random;
    token_history history;
    candidate *candidates; /* [vocabulary] */
};

wyrm_sampling wyrm_sampling_defaults(void) {
    return (wyrm_sampling){.temperature = 0.8f,
                           .top_k = 40,
                           .top_p = 0.95f,
                           .min_p = 0.05f,
                           .repeat_penalty = 1,
                           .repeat_last_n = 64,
                           .seed = WYRM_RANDOM_SEED};
}

static wyrm_status check_settings(const wyrm_sampling *s, wyrm_error *err) {
    if (!isfinite(s->temperature) || !isfinite(s->top_p) || !isfinite(s->min_p) ||
        !isfinite(s->repeat_penalty) || !isfinite(s->presence_penalty) || !isfinite(s->frequency_penalty))
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "a sampling setting is infinite or not a number; give a finite one");
    if (s->repeat_penalty <= 0)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the repeat penalty must be above 0; use 1 for no penalty");
    return WYRM_OK;
}

wyrm_status wyrm_sampler_new(const wyrm_vocab *vocab, const wyrm_sampling *sampling, wyrm_sampler **sampler,
                             wyrm_error *err) {
    *sampler = NULL;
    TRY(check_settings(sampling, err));
    wyrm_sampler *s = calloc(1, sizeof *s);
    if (!s)
        return FAIL_MEMORY(err);
    s->vocab = vocab;
    s->settings = *sampling;
    if (sampling->temperature <= 0)
        s->settings.top_k = 1;
    else if (sampling->top_k <= 0 || sampling->top_k > vocab->size)
        s->settings.top_k = vocab->size;
    s->banned = TOKEN_SUPPRESSED | (sampling->ignore_eos ? TOKEN_ENDS : 0);
    s->random = sampling->seed != WYRM_RANDOM_SEED
                    ? sampling->seed
                    : (uint64_t)(clock_seconds() * 1e9) ^ (uint64_t)getpid() << 40 ^ (uintptr_t)s;
    const bool penalises =
        sampling->repeat_penalty != 1 || sampling->presence_penalty != 0 || sampling->frequency_penalty != 0;
    s->penalty_raises =
        sampling->repeat_penalty < 1 || sampling->presence_penalty < 0 || sampling->frequency_penalty < 0;
    s->candidates = malloc((size_t)vocab->size * sizeof *s->candidates);
    if (!s->candidates ||
        !token_history_init(&s->history, vocab->size, penalises ? sampling->repeat_last_n : 0)) {
        wyrm_sampler_free(s);
        return FAIL_MEMORY(err);
    }
    *sampler = s;
    return WYRM_OK;
}

void wyrm_sampler_free(wyrm_sampler *sampler) {
    if (!sampler)
        return;
    token_history_free(&sampler->history);
    matcher_free(sampler->matcher);
    free(sampler->biases);
    free(sampler->candidates);
    free(sampler);
}

static wyrm_status check_token(const wyrm_vocab *vocab, wyrm_token token, wyrm_error *err) {
    if (!vocab_has(vocab, token))
        return FAIL(err, WYRM_ERR_ARGUMENT, "there is no token %d; use ids from 0 to %d", token,
                    vocab->size - 1);
    return WYRM_OK;
}

wyrm_status wyrm_sampler_set_history(wyrm_sampler *sampler, const wyrm_token *tokens, size_t count,
                                     wyrm_error *err) {
    for (size_t i = 0; i < count; i++)
        TRY(check_token(sampler->vocab, tokens[i], err));
    token_history_clear(&sampler->history, sampler->vocab->size);
    for (size_t i = 0; i < count; i++)
        token_history_add(&sampler->history, tokens[i]);
    return WYRM_OK;
}

wyrm_status wyrm_sampler_set_bias(wyrm_sampler *sampler, const wyrm_bias *biases, size_t count,
                                  wyrm_error *err) {
    for (size_t i = 0; i < count; i++) {
        TRY(check_token(sampler->vocab, biases[i].token, err));
        if (!(biases[i].bias < INFINITY))
            return FAIL(err, WYRM_ERR_ARGUMENT, "the bias of token %d is not a finite number; try 100",
                        biases[i].token);
    }
    float *table = count ? calloc((size_t)sampler->vocab->size, sizeof *table) : NULL;
    if (count && !table)
        return FAIL_MEMORY(err);
    free(sampler->biases);
    sampler->biases = table;
    sampler->n_biases = (int)MIN(count, (size_t)sampler->vocab->size);
    sampler->bias_raises = false;
    for (size_t i = 0; i < count; i++) {
        table[biases[i].token] += biases[i].bias;
        sampler->bias_raises |= biases[i].bias > 0;
    }
    return WYRM_OK;
}

wyrm_status wyrm_sampler_set_grammar(wyrm_sampler *sampler, const wyrm_grammar *grammar, wyrm_error *err) {
    if (grammar && grammar->vocab != sampler->vocab)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the grammar is for another vocabulary; compile it for this one");
    matcher *fresh = NULL;
    if (grammar)
        TRY(matcher_new(grammar, &fresh, err));
    matcher_free(sampler->matcher);
    sampler->matcher = fresh;
    return WYRM_OK;
}

bool wyrm_sampler_satisfied(const wyrm_sampler *sampler) {
    return !sampler->matcher || matcher_satisfied(sampler->matcher);
}

static int count_adjusted(const wyrm_sampler *s) {
    return s->history.distinct + s->n_biases + s->vocab->n_suppressed +
           (s->settings.ignore_eos ? s->vocab->n_ending : 0);
}

static bool may_raise(const wyrm_sampler *s) {
    return s->penalty_raises || s->bias_raises;
}

/* Every banned or penalised token may be among the best and fall out, so each needs a spare. */
int wyrm_sampler_shortlist(const wyrm_sampler *sampler) {
    const int needed = sampler->settings.top_k + count_adjusted(sampler);
    const bool helps = needed <= MAX_ORDERED && needed < sampler->vocab->size;
    return helps && !sampler->matcher && !may_raise(sampler) ? needed : 0;
}

static float adjust_logit(const void *user, wyrm_token token, float logit) {
    const wyrm_sampler *s = user;
    if (s->vocab->flags[token] & s->banned)
        return -INFINITY;
    if (s->biases)
        logit += s->biases[token];
    const uint32_t count = s->history.counts ? s->history.counts[token] : 0;
    if (count == 0)
        return logit;
    logit = logit > 0 ? logit / s->settings.repeat_penalty : logit * s->settings.repeat_penalty;
    return logit - ((float)count * s->settings.frequency_penalty + s->settings.presence_penalty);
}

static int keep_top_k(wyrm_sampler *s, const select_source *source) {
    const int k = s->settings.top_k;
    if (k <= MAX_ORDERED)
        return select_best(source, k, s->candidates);
    const int count = select_all(source, s->candidates);
    return count > k ? select_by_weight(s->candidates, count, k) : count;
}

/* The top k of what the grammar allows. Within free text most of the best tokens are allowed, so a few checks
 * find them; elsewhere few tokens are, and masking is cheap because the trie is cut near its root. */
static int keep_top_k_allowed(wyrm_sampler *s, select_source source) {
    const int k = s->settings.top_k, tries = 4 * k + 32;
    if (k <= MAX_ORDERED) {
        const int count = select_best(&source, tries, s->candidates);
        int kept = 0;
        for (int i = 0; i < count && kept < k; i++)
            if (matcher_allows(s->matcher, s->candidates[i].token))
                s->candidates[kept++] = s->candidates[i];
        if (kept == k || count < tries)
            return kept;
    }
    source.mask = matcher_mask(s->matcher);
    return keep_top_k(s, &source);
}

/* Sets each weight in proportion to the candidate's probability, and returns their sum. */
static double weigh(candidate *items, int count, float highest, float temperature) {
    double total = 0;
    for (int i = 0; i < count; i++) {
        items[i].weight = expf((items[i].logit - highest) / temperature);
        total += items[i].weight;
    }
    return total;
}

/* Top-p and min-p each keep a run of the best, so the cheaper one may go first once the total is known. */
static wyrm_token draw(wyrm_sampler *s, int count) {
    const wyrm_sampling *settings = &s->settings;
    candidate *items = s->candidates;
    float highest = items[0].logit;
    for (int i = 1; i < count; i++)
        highest = MAX(highest, items[i].logit);
    const double total = settings->top_p < 1 ? weigh(items, count, highest, 1) : 0;
    if (settings->min_p > 0) {
        const float lowest = highest + logf(MIN(settings->min_p, 1));
        int kept = 0;
        for (int i = 0; i < count; i++)
            if (items[i].logit >= lowest)
                items[kept++] = items[i];
        count = kept;
    }
    if (settings->top_p < 1)
        count = select_by_weight(items, count, total * settings->top_p);
    double left = random_unit(&s->random) * weigh(items, count, highest, settings->temperature);
    int chosen = 0;
    for (int i = 0; i < count && left >= 0; i++) {
        if (items[i].weight > 0)
            chosen = i;
        left -= items[i].weight;
    }
    return items[chosen].token;
}

/* When nothing may be chosen, the only way out is to stop. */
static wyrm_token last_resort(const wyrm_vocab *vocab) {
    wyrm_token token = vocab->eos;
    for (wyrm_token i = 0; token == WYRM_NO_TOKEN && i < vocab->size; i++)
        if (vocab->flags[i] & TOKEN_ENDS)
            token = i;
    return MAX(token, 0);
}

void wyrm_sampler_accept(wyrm_sampler *sampler, wyrm_token token) {
    if (!vocab_has(sampler->vocab, token))
        return;
    token_history_add(&sampler->history, token);
    if (sampler->matcher)
        matcher_advance(sampler->matcher, token);
}

wyrm_token wyrm_sample(wyrm_sampler *sampler, wyrm_scores scores) {
    const wyrm_vocab *vocab = sampler->vocab;
    scores.count = MIN(scores.count, vocab->size);
    const select_source source = {scores, NULL, count_adjusted(sampler) ? adjust_logit : NULL, sampler,
                                  may_raise(sampler)};
    const int count = sampler->matcher ? keep_top_k_allowed(sampler, source) : keep_top_k(sampler, &source);
    const wyrm_token token = count == 0                     ? last_resort(vocab)
                             : sampler->settings.top_k == 1 ? sampler->candidates[0].token
                                                            : draw(sampler, count);
    wyrm_sampler_accept(sampler, token);
    return token;
}

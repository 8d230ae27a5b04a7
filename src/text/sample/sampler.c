#include "text/sample/sampler.h"

#include "base/random.h"
#include "base/util.h"
#include "text/grammar/graph.h"
#include "text/grammar/matcher.h"
#include "text/sample/dry.h"
#include "text/sample/truncate.h"
#include "text/tokenizer/vocab.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Up to this many candidates are kept in order, so the choice cannot depend on how the scores were listed. */
enum { MAX_ORDERED = 1024 };

struct wyrm_sampler {
    const wyrm_vocab *vocab;
    wyrm_sampling settings; /* as `simplified` leaves them */
    uint8_t banned;         /* token flags */
    bool penalty_raises, bias_raises;
    float *biases; /* [vocabulary], or NULL */
    int n_biases;
    matcher *matcher; /* NULL without a grammar */
    uint64_t random;
    token_history history;
    dry dry;
    float mu;                      /* Mirostat's */
    candidate *candidates, *spare; /* [vocabulary]; the second only for typical sampling */
    int n_weighed;                 /* from sampler_weigh until a token is accepted */
};

wyrm_sampling wyrm_sampling_defaults(void) {
    static const char *const breakers[] = {"\n", ":", "\"", "*"};
    return (wyrm_sampling){.temperature = 0.8f,
                           .top_k = 40,
                           .top_p = 0.95f,
                           .min_p = 0.05f,
                           .repeat_penalty = 1,
                           .repeat_last_n = 64,
                           .seed = WYRM_RANDOM_SEED,
                           .dry_base = 1.75f,
                           .dry_allowed_length = 2,
                           .dry_last_n = -1,
                           .dry_breakers = breakers,
                           .n_dry_breakers = COUNT_OF(breakers),
                           .top_n_sigma = -1,
                           .typical_p = 1,
                           .xtc_threshold = 0.1f,
                           .dynatemp_exponent = 1,
                           .mirostat_tau = 5,
                           .mirostat_eta = 0.1f};
}

static wyrm_status check_settings(const wyrm_sampling *s, wyrm_error *err) {
    const float numbers[] = {
        s->temperature,       s->top_p,          s->min_p,          s->repeat_penalty,    s->presence_penalty,
        s->frequency_penalty, s->dry_multiplier, s->dry_base,       s->top_n_sigma,       s->typical_p,
        s->xtc_probability,   s->xtc_threshold,  s->dynatemp_range, s->dynatemp_exponent, s->mirostat_tau,
        s->mirostat_eta};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (!isfinite(numbers[i]))
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "a sampling setting is infinite or not a number; give a finite one");
    if (s->mirostat < 0 || s->mirostat > 2)
        return FAIL(err, WYRM_ERR_ARGUMENT, "there is no Mirostat %d; use 1 or 2, or 0 for none",
                    s->mirostat);
    if (s->repeat_penalty <= 0)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the repeat penalty must be above 0; use 1 for no penalty");
    return WYRM_OK;
}

/* What has no effect is off. Top-k is never 0, and is 1 if the best token always wins. */
static wyrm_sampling simplified(wyrm_sampling s, int vocabulary) {
    if (s.mirostat)
        s = (wyrm_sampling){.temperature = s.temperature,
                            .top_p = 1,
                            .repeat_penalty = 1,
                            .ignore_eos = s.ignore_eos,
                            .mirostat = s.mirostat,
                            .mirostat_tau = s.mirostat_tau,
                            .mirostat_eta = s.mirostat_eta};
    if (s.repeat_penalty == 1 && s.presence_penalty == 0 && s.frequency_penalty == 0)
        s.repeat_last_n = 0;
    if (s.typical_p <= 0)
        s.typical_p = 1;
    if (s.xtc_threshold > 0.5f)
        s.xtc_probability = 0;
    if (s.temperature <= 0 && s.dynatemp_range <= 0 && s.typical_p >= 1 && s.xtc_probability <= 0) {
        s.top_k = 1;
        s.top_n_sigma = 0;
        s.mirostat = 0;
    }
    if (s.top_k <= 0 || s.top_k > vocabulary)
        s.top_k = vocabulary;
    return s;
}

static wyrm_status allocate(wyrm_sampler *s, wyrm_error *err) {
    const size_t size = (size_t)s->vocab->size;
    s->candidates = malloc((s->settings.typical_p < 1 ? 2 : 1) * size * sizeof *s->candidates);
    if (!s->candidates || !token_history_init(&s->history, s->vocab->size, s->settings.repeat_last_n))
        return FAIL_MEMORY(err);
    s->spare = s->candidates + size;
    return dry_init(&s->dry, s->vocab, &s->settings, err);
}

wyrm_status wyrm_sampler_new(const wyrm_vocab *vocab, const wyrm_sampling *sampling, wyrm_sampler **sampler,
                             wyrm_error *err) {
    *sampler = NULL;
    TRY(check_settings(sampling, err));
    wyrm_sampler *s = calloc(1, sizeof *s);
    if (!s)
        return FAIL_MEMORY(err);
    s->vocab = vocab;
    s->settings = simplified(*sampling, vocab->size);
    s->banned = TOKEN_SUPPRESSED | (sampling->ignore_eos ? TOKEN_ENDS : 0);
    s->random = sampling->seed != WYRM_RANDOM_SEED
                    ? sampling->seed
                    : (uint64_t)(clock_seconds() * 1e9) ^ (uint64_t)getpid() << 40 ^ (uintptr_t)s;
    s->penalty_raises =
        sampling->repeat_penalty < 1 || sampling->presence_penalty < 0 || sampling->frequency_penalty < 0;
    s->mu = 2 * sampling->mirostat_tau;
    const wyrm_status status = allocate(s, err);
    if (status == WYRM_OK)
        *sampler = s;
    else
        wyrm_sampler_free(s);
    return status;
}

void wyrm_sampler_free(wyrm_sampler *sampler) {
    if (!sampler)
        return;
    token_history_free(&sampler->history);
    dry_free(&sampler->dry);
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

static void remember(wyrm_sampler *s, wyrm_token token) {
    token_history_add(&s->history, token);
    dry_add(&s->dry, token);
}

wyrm_status wyrm_sampler_set_history(wyrm_sampler *sampler, const wyrm_token *tokens, size_t count,
                                     wyrm_error *err) {
    for (size_t i = 0; i < count; i++)
        if (tokens[i] >= WYRM_NO_TOKEN)
            TRY(check_token(sampler->vocab, tokens[i], err));
    token_history_clear(&sampler->history, sampler->vocab->size);
    dry_clear(&sampler->dry);
    for (size_t i = 0; i < count; i++)
        if (tokens[i] >= 0)
            remember(sampler, tokens[i]);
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

/* Of the two histories, the longer has every token of the other. */
static int count_adjusted(const wyrm_sampler *s) {
    return MAX(s->history.distinct, s->dry.history.distinct) + s->n_biases + s->vocab->n_suppressed +
           (s->settings.ignore_eos ? s->vocab->n_ending : 0);
}

static bool may_raise(const wyrm_sampler *s) {
    return s->penalty_raises || s->bias_raises;
}

/* Every banned or penalised token may be among the best and fall out, so each needs a spare. */
int wyrm_sampler_shortlist(const wyrm_sampler *sampler) {
    const int needed = sampler->settings.top_k + count_adjusted(sampler);
    const bool helps =
        needed <= MAX_ORDERED && needed < sampler->vocab->size && sampler->settings.top_n_sigma <= 0;
    return helps && !sampler->matcher && !may_raise(sampler) ? needed : 0;
}

static float adjust_logit(const void *user, wyrm_token token, float logit) {
    const wyrm_sampler *s = user;
    if (s->vocab->flags[token] & s->banned)
        return -INFINITY;
    if (s->biases)
        logit += s->biases[token];
    const uint32_t count = s->history.counts ? s->history.counts[token] : 0;
    if (count) {
        logit = logit > 0 ? logit / s->settings.repeat_penalty : logit * s->settings.repeat_penalty;
        logit -= (float)count * s->settings.frequency_penalty + s->settings.presence_penalty;
    }
    return s->dry.penalized ? logit - s->dry.penalties[token] : logit;
}

static int keep_top_k(wyrm_sampler *s, const select_source *source) {
    const int k = s->settings.top_k;
    if (k <= MAX_ORDERED)
        return select_best(source, k, s->candidates);
    return select_count(s->candidates, select_all(source, s->candidates), k);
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

/* The spread is that of every logit that may be chosen. */
static int keep_top_n_sigma(wyrm_sampler *s, select_source source) {
    source.mask = s->matcher ? matcher_mask(s->matcher) : NULL;
    int count = select_all(&source, s->candidates);
    if (count)
        count = keep_from(s->candidates, count, sigma_floor(s->candidates, count, s->settings.top_n_sigma));
    return select_count(s->candidates, count, s->settings.top_k);
}

/* What follows top-k. */
static int narrow(wyrm_sampler *s, int count) {
    const wyrm_sampling *settings = &s->settings;
    candidate *items = s->candidates;
    if (settings->mirostat == 1)
        return keep_mirostat_1(items, count, settings->temperature, s->mu, s->vocab->size);
    if (settings->mirostat == 2)
        return keep_mirostat_2(items, count, settings->temperature, s->mu);
    if (settings->typical_p < 1)
        count = keep_typical(items, count, settings->typical_p, s->spare);
    count = keep_top_p_and_min_p(items, count, settings->top_p, settings->min_p);
    if (settings->xtc_probability > 0 && random_unit(&s->random) < settings->xtc_probability)
        count = drop_top_choices(items, count, settings->xtc_threshold);
    return count;
}

static float temperature_for(const wyrm_sampling *settings, candidate *items, int count) {
    if (settings->dynatemp_range <= 0 || count < 2)
        return settings->temperature;
    const float low = MAX(settings->temperature - settings->dynatemp_range, 0),
                high = settings->temperature + settings->dynatemp_range;
    const double share = fmin(fmax(entropy_of(items, count) / log(count), 0), 1);
    return low + (high - low) * (float)pow(share, fmax(settings->dynatemp_exponent, 0));
}

int sampler_weigh(wyrm_sampler *sampler, wyrm_scores scores, const candidate **candidates) {
    wyrm_sampler *s = sampler;
    scores.count = MIN(scores.count, s->vocab->size);
    dry_penalize(&s->dry);
    const select_source source = {scores, NULL, count_adjusted(s) ? adjust_logit : NULL, s, may_raise(s)};
    int count = s->settings.top_n_sigma > 0 ? keep_top_n_sigma(s, source)
                : s->matcher                ? keep_top_k_allowed(s, source)
                                            : keep_top_k(s, &source);
    if (count) {
        count = narrow(s, count);
        weigh(s->candidates, count, temperature_for(&s->settings, s->candidates, count));
    }
    *candidates = s->candidates;
    return s->n_weighed = count;
}

static double total_weight(const candidate *items, int count) {
    double total = 0;
    for (int i = 0; i < count; i++)
        total += items[i].weight;
    return total;
}

static wyrm_token draw(const candidate *items, int count, uint64_t *random) {
    double left = random_unit(random) * total_weight(items, count);
    int chosen = 0;
    for (int i = 0; i < count && left >= 0; i++) {
        if (items[i].weight > 0)
            chosen = i;
        left -= items[i].weight;
    }
    return items[chosen].token;
}

/* A token that was imposed has no surprise to learn from. */
static void update_mirostat(wyrm_sampler *s, wyrm_token token) {
    for (const candidate *c = s->candidates; c < s->candidates + s->n_weighed; c++) {
        if (c->token != token)
            continue;
        const double surprise = log2(total_weight(s->candidates, s->n_weighed) / c->weight);
        s->mu -= s->settings.mirostat_eta * ((float)surprise - s->settings.mirostat_tau);
    }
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
    if (sampler->settings.mirostat)
        update_mirostat(sampler, token);
    sampler->n_weighed = 0;
    remember(sampler, token);
    if (sampler->matcher)
        matcher_advance(sampler->matcher, token);
}

wyrm_token wyrm_sample(wyrm_sampler *sampler, wyrm_scores scores) {
    const candidate *items;
    const int count = sampler_weigh(sampler, scores, &items);
    const wyrm_token token = count ? draw(items, count, &sampler->random) : last_resort(sampler->vocab);
    wyrm_sampler_accept(sampler, token);
    return token;
}

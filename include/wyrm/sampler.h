/* Choosing the next token. Include <wyrm.h>, not this file. */
#ifndef WYRM_SAMPLER_H
#define WYRM_SAMPLER_H

#include "vocab.h"

#define WYRM_RANDOM_SEED UINT64_MAX

enum { WYRM_MAX_DRY_BREAKERS = 256, WYRM_MAX_DRY_BREAKER_BYTES = 64 };

/* Applied in this order: penalties, DRY, top-n-sigma, top-k, typical, top-p, min-p, XTC, temperature. Start
 * from wyrm_sampling_defaults() or wyrm_model_sampling(), since later releases add fields. */
typedef struct wyrm_sampling {
    float temperature; /* 0 or less is greedy */
    int top_k;         /* 0 or less keeps all */
    float top_p;       /* 1 keeps all */
    float min_p;       /* 0 keeps all */
    float repeat_penalty, presence_penalty, frequency_penalty;
    int repeat_last_n; /* how many recent tokens the penalties see; -1 for all */
    bool ignore_eos;   /* never choose a token that ends generation */
    uint64_t seed;

    /* A token that would follow a repeat of n tokens loses multiplier * base^(n - allowed_length). */
    float dry_multiplier, dry_base; /* a multiplier of 0 is off */
    int dry_allowed_length;
    int dry_last_n;                  /* how many recent tokens it sees; -1 for all */
    const char *const *dry_breakers; /* texts that no repeat runs across; a sampler copies them */
    size_t n_dry_breakers;
    float
        top_n_sigma; /* keeps logits within this many standard deviations of the best; 0 or less keeps all */
    float typical_p; /* 0 and 1 keep all */
    /* With this probability, of the tokens whose own reaches the threshold, only the least likely stays. */
    float xtc_probability, xtc_threshold;
    float dynatemp_range, dynatemp_exponent; /* the temperature moves this far either way with the entropy */
    int mirostat;                            /* 1 or 2 replaces every setting but the temperature; 0 is off */
    float mirostat_tau, mirostat_eta;        /* the surprise to aim for, in bits, and the learning rate */
} wyrm_sampling;

WYRM_API wyrm_sampling wyrm_sampling_defaults(void);

typedef struct wyrm_sampler wyrm_sampler;

WYRM_API wyrm_status wyrm_sampler_new(const wyrm_vocab *vocab, const wyrm_sampling *sampling,
                                      wyrm_sampler **sampler, wyrm_error *err);
WYRM_API void wyrm_sampler_free(wyrm_sampler *sampler);

/* Replaces the tokens that the penalties and DRY see, typically by the prompt. The rows of images, whose ids
 * are below WYRM_NO_TOKEN, are passed over. */
WYRM_API wyrm_status wyrm_sampler_set_history(wyrm_sampler *sampler, const wyrm_token *tokens, size_t count,
                                              wyrm_error *err);

typedef struct wyrm_bias {
    wyrm_token token;
    float bias; /* -INFINITY bans the token */
} wyrm_bias;

/* Replaces the amounts added to some tokens' logits, before the penalties. */
WYRM_API wyrm_status wyrm_sampler_set_bias(wyrm_sampler *sampler, const wyrm_bias *biases, size_t count,
                                           wyrm_error *err);

/* How many of the best logits decide the next choice exactly, or 0 if it needs them all. Passing this to
 * wyrm_eval lets a GPU send back a few numbers instead of the whole vocabulary. */
WYRM_API int wyrm_sampler_shortlist(const wyrm_sampler *sampler);

/* Chooses a token and adds it to the history. Allocates nothing. */
WYRM_API wyrm_token wyrm_sample(wyrm_sampler *sampler, wyrm_scores scores);

/* Goes on as if wyrm_sample had chosen `token`, for a token that the caller imposes. */
WYRM_API void wyrm_sampler_accept(wyrm_sampler *sampler, wyrm_token token);

typedef struct wyrm_logprob {
    wyrm_token token;
    float logprob;
} wyrm_logprob;

enum { WYRM_MAX_LOGPROBS = 256 };

/* The model's own log-probabilities, before any sampling setting: that of `token` in `*logprob`, which may be
 * NULL, and up to `n` of the best in `best`, best first. Returns how many it wrote there. They are relative
 * to the scores given, so evaluate without a shortlist. */
WYRM_API int wyrm_scores_logprobs(wyrm_scores scores, wyrm_token token, float *logprob, wyrm_logprob *best,
                                  int n);

#endif

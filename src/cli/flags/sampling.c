#include "cli/flags/groups.h"

#include <limits.h>
#include <math.h>
#include <string.h>

static wyrm_status parse_seed(const char *text, void *field, wyrm_error *err) {
    int64_t seed;
    TRY(parse_integer(text, -1, INT64_MAX, &seed, err));
    *(uint64_t *)field = seed < 0 ? WYRM_RANDOM_SEED : (uint64_t)seed;
    return WYRM_OK;
}

static wyrm_status parse_breaker(const char *text, void *field, wyrm_error *err) {
    breaker_list *list = field;
    list->given = true;
    if (strcmp(text, "none") == 0) {
        list->count = 0;
        return WYRM_OK;
    }
    if (list->count == WYRM_MAX_DRY_BREAKERS || strlen(text) > WYRM_MAX_DRY_BREAKER_BYTES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects up to %d texts of up to %d bytes", WYRM_MAX_DRY_BREAKERS,
                    WYRM_MAX_DRY_BREAKER_BYTES);
    list->items[list->count++] = strcmp(text, "\\n") == 0 ? "\n" : text;
    return WYRM_OK;
}

#define SAMPLING(names, value, kind, field, ...) \
    OPTION(names, value, kind, sampling_args, given.field, __VA_ARGS__)

static const option sampling_options[] = {
    SAMPLING("--temp --temperature", "X", FLOAT, temperature, "temperature; 0 is greedy (0.8)", .min = -1,
             .max = 100),
    SAMPLING("--top-k", "N", INT, top_k, "keep the N likeliest tokens; 0 keeps all (40)", .min = -1,
             .max = INT_MAX),
    SAMPLING("--top-p", "X", FLOAT, top_p, "keep the likeliest tokens that sum to X (0.95)", .max = 1),
    SAMPLING("--min-p", "X", FLOAT, min_p, "drop tokens under X times the likeliest (0.05)", .max = 1),
    SAMPLING("--repeat-penalty", "X", FLOAT, repeat_penalty, "penalty for repeats; 1 is none (1)",
             .min = 0.01, .max = 100),
    SAMPLING("--repeat-last-n", "N", INT, repeat_last_n, "tokens that the penalties see; -1 for all (64)",
             .min = -1, .max = INT_MAX),
    SAMPLING("--presence-penalty", "X", FLOAT, presence_penalty, "penalty for a token seen at all (0)",
             .min = -100, .max = 100),
    SAMPLING("--frequency-penalty", "X", FLOAT, frequency_penalty, "penalty for each time it was seen (0)",
             .min = -100, .max = 100),
    SAMPLING("--dry-multiplier", "X", FLOAT, dry_multiplier, "DRY: penalty for going on with a repeat (0)",
             .max = 100),
    SAMPLING("--dry-base", "X", FLOAT, dry_base, "DRY: its growth with each further token (1.75)", .min = 1,
             .max = 100),
    SAMPLING("--dry-allowed-length", "N", INT, dry_allowed_length, "DRY: longest repeat that is free (2)",
             .max = INT_MAX),
    SAMPLING("--dry-penalty-last-n", "N", INT, dry_last_n, "DRY: tokens that it sees; -1 for all (-1)",
             .min = -1, .max = INT_MAX),
    OPTION("--dry-sequence-breaker", "TEXT", CUSTOM, sampling_args, breakers,
           "DRY: text that ends a repeat, or none; repeatable (\\n : \" *)", .parse = parse_breaker),
    SAMPLING("--top-nsigma --top-n-sigma", "X", FLOAT, top_n_sigma,
             "keep logits within X standard deviations of the best; -1 keeps all (-1)", .min = -1,
             .max = 100),
    SAMPLING("--typical --typical-p", "X", FLOAT, typical_p, "keep the most typical tokens that sum to X (1)",
             .max = 1),
    SAMPLING("--xtc-probability", "X", FLOAT, xtc_probability,
             "XTC: chance of dropping the likeliest tokens (0)", .max = 1),
    SAMPLING("--xtc-threshold", "X", FLOAT, xtc_threshold, "XTC: probability from which they may go (0.1)",
             .max = 1),
    SAMPLING("--dynatemp-range", "X", FLOAT, dynatemp_range,
             "move the temperature this far with the entropy (0)", .max = 100),
    SAMPLING("--dynatemp-exp", "X", FLOAT, dynatemp_exponent, "exponent of the entropy in that (1)",
             .max = 100),
    SAMPLING("--mirostat", "N", INT, mirostat, "Mirostat 1 or 2 in place of all but the temperature (0)",
             .max = 2),
    SAMPLING("--mirostat-ent", "X", FLOAT, mirostat_tau, "Mirostat: surprise to aim for, in bits (5)",
             .max = 100),
    SAMPLING("--mirostat-lr", "X", FLOAT, mirostat_eta, "Mirostat: learning rate (0.1)", .max = 100),
    SAMPLING("-s --seed", "N", CUSTOM, seed, "seed; -1 is random (-1)", .parse = parse_seed),
    SAMPLING("--ignore-eos", NULL, ON, ignore_eos, "never end the text early"),
    {0},
};

static void sampling_defaults(void *args) {
    for (const option *opt = sampling_options; opt->names; opt++) {
        void *field = (char *)args + opt->offset;
        if (opt->kind == OPTION_FLOAT)
            *(float *)field = NAN;
        else if (opt->kind == OPTION_INT)
            *(int *)field = INT_MIN;
    }
    ((sampling_args *)args)->given.seed = WYRM_RANDOM_SEED;
}

const option_group sampling_group = {"Sampling (the model may set other defaults)", sampling_options,
                                     sampling_defaults};

wyrm_sampling sampling_args_resolve(const sampling_args *args, const wyrm_model *model) {
    sampling_args resolved = {.given = wyrm_model_sampling(model)};
    for (const option *opt = sampling_options; opt->names; opt++) {
        const void *given = (const char *)args + opt->offset;
        void *field = (char *)&resolved + opt->offset;
        if (opt->kind == OPTION_FLOAT && !isnan(*(const float *)given))
            *(float *)field = *(const float *)given;
        else if (opt->kind == OPTION_INT && *(const int *)given != INT_MIN)
            *(int *)field = *(const int *)given;
    }
    wyrm_sampling *s = &resolved.given;
    s->ignore_eos = args->given.ignore_eos;
    s->seed = args->given.seed;
    if (args->breakers.given) {
        s->dry_breakers = args->breakers.items;
        s->n_dry_breakers = args->breakers.count;
    }
    return *s;
}

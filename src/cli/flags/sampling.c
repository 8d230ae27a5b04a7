#include "cli/flags/groups.h"

#include <limits.h>
#include <math.h>

static wyrm_status parse_seed(const char *text, void *field, wyrm_error *err) {
    int64_t seed;
    TRY(parse_integer(text, -1, INT64_MAX, &seed, err));
    *(uint64_t *)field = seed < 0 ? WYRM_RANDOM_SEED : (uint64_t)seed;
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
    SAMPLING("-s --seed", "N", CUSTOM, seed, "seed; -1 is random (-1)", .parse = parse_seed),
    SAMPLING("--ignore-eos", NULL, ON, ignore_eos, "never end the text early"),
    {0},
};

static void sampling_defaults(void *args) {
    wyrm_sampling *s = &((sampling_args *)args)->given;
    s->temperature = s->top_p = s->min_p = NAN;
    s->repeat_penalty = s->presence_penalty = s->frequency_penalty = NAN;
    s->top_k = s->repeat_last_n = INT_MIN;
    s->seed = WYRM_RANDOM_SEED;
}

const option_group sampling_group = {"Sampling (the model may set other defaults)", sampling_options,
                                     sampling_defaults};

static float float_or(float given, float otherwise) {
    return isnan(given) ? otherwise : given;
}

wyrm_sampling sampling_args_resolve(const sampling_args *args, const wyrm_model *model) {
    const wyrm_sampling *given = &args->given;
    wyrm_sampling s = wyrm_model_sampling(model);
    s.temperature = float_or(given->temperature, s.temperature);
    s.top_p = float_or(given->top_p, s.top_p);
    s.min_p = float_or(given->min_p, s.min_p);
    s.repeat_penalty = float_or(given->repeat_penalty, s.repeat_penalty);
    s.presence_penalty = float_or(given->presence_penalty, s.presence_penalty);
    s.frequency_penalty = float_or(given->frequency_penalty, s.frequency_penalty);
    s.top_k = given->top_k == INT_MIN ? s.top_k : given->top_k;
    s.repeat_last_n = given->repeat_last_n == INT_MIN ? s.repeat_last_n : given->repeat_last_n;
    s.ignore_eos = given->ignore_eos;
    s.seed = given->seed;
    return s;
}

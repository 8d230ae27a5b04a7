/* Every kind of RoPE scaling comes down to a table of frequencies and a magnitude. */
#include "model/transformer.h"

#include <math.h>

typedef struct scaling {
    double factor;        /* by which the context is stretched */
    double first, last;   /* YaRN: pairs before `first` are not stretched, those after `last` fully */
    const float *divisor; /* for each pair, or NULL */
} scaling;

static const double *frequencies(loader *l, int pairs, double base, scaling s) {
    double *frequency = loader_alloc(l, (size_t)pairs, sizeof *frequency);
    for (int i = 0; frequency && i < pairs; i++) {
        const double stretched = fmin(fmax((i - s.first) / fmax(0.001, s.last - s.first), 0), 1);
        frequency[i] = pow(base, -(double)i / pairs) * (1 - stretched + stretched / s.factor);
        if (s.divisor)
            frequency[i] /= s.divisor[i];
        expect(l, isfinite(frequency[i]), "its RoPE base or factors are zero");
    }
    return frequency;
}

static const scaling unscaled = {.factor = 1, .first = -2, .last = -1};

rope_table plain_rope(loader *l, int head_size, int dimensions, float base) {
    expect(l, dimensions % 2 == 0 && dimensions <= head_size, "its RoPE dimensions do not fit its heads");
    return (rope_table){
        .pairs = dimensions / 2, .frequency = frequencies(l, dimensions / 2, base, unscaled), .magnitude = 1};
}

/* The pair that makes `turns` turns over the original context. */
static double pair_with_turns(const rope_table *t, double base, double turns) {
    return t->pairs * log(t->original_context / (2 * M_PI * turns)) / log(base);
}

static double yarn_magnitude(double factor, double weight) {
    return factor > 1 ? 1 + 0.1 * weight * log(factor) : 1;
}

static scaling read_scaling(loader *l, rope_table *t, double base) {
    const str type = key_string(l, "rope.scaling.type", "linear");
    const float factor = key_float(l, "rope.scaling.factor", key_float(l, "rope.scale_linear", 0));
    scaling s = unscaled;
    if (factor > 0 && !str_is(type, "none"))
        s.factor = factor;
    if (str_is(type, "yarn")) {
        s.first = fmax(0, floor(pair_with_turns(t, base, key_float(l, "rope.scaling.yarn_beta_fast", 32))));
        s.last = fmin(2 * t->pairs - 1,
                      ceil(pair_with_turns(t, base, key_float(l, "rope.scaling.yarn_beta_slow", 1))));
        t->magnitude *= yarn_magnitude(s.factor, 1) /
                        yarn_magnitude(s.factor, key_float(l, "rope.scaling.yarn_log_multiplier", 0));
    } else {
        refuse_if(l, !str_is(type, "none") && !str_is(type, "linear") && !str_is(type, "longrope"),
                  "RoPE scaling other than linear, YaRN and LongRoPE");
    }
    return s;
}

rope_table read_rope(loader *l, int head_size) {
    const float base = key_float(l, "rope.freq_base", 10000);
    rope_table t = plain_rope(l, head_size, key_size(l, "rope.dimension_count", head_size), base);
    t.original_context = key_count(l, "rope.scaling.original_context_length", 0);
    if (t.original_context == 0)
        t.original_context = l->tower->context;
    t.magnitude = key_float(l, "rope.scaling.attn_factor", 1);

    scaling s = read_scaling(l, &t, base);
    if (has_tensor(l, "rope_factors_long.weight")) {
        s.divisor = read_vector(l, "rope_factors_long.weight", t.pairs);
        t.long_frequency = frequencies(l, t.pairs, base, s);
    }
    s.divisor = read_optional_vector(l, t.long_frequency ? "rope_factors_short.weight" : "rope_freqs.weight",
                                     t.pairs);
    t.frequency = frequencies(l, t.pairs, base, s);
    return t;
}

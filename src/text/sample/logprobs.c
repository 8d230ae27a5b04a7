/* The model's own probabilities, before any sampling setting. */
#include "base/util.h"
#include "text/sample/select.h"
#include "wyrm/sampler.h"

#include <math.h>

/* Below this, a whole vocabulary of terms adds less than a float can show. */
#define NEGLIGIBLE (-30.0f)

int wyrm_scores_logprobs(wyrm_scores scores, wyrm_token token, float *logprob, wyrm_logprob *best, int n) {
    candidate top[WYRM_MAX_LOGPROBS];
    const select_source source = {.scores = scores};
    const int found = select_best(&source, MAX(1, MIN(n, WYRM_MAX_LOGPROBS)), top);
    const float highest = found ? top[0].logit : 0;
    float chosen = -INFINITY;
    double total = 0;
    for (int i = 0; i < scores.count; i++) {
        const float below = MIN(0.0f, scores.logits[i] - highest);
        if (below > NEGLIGIBLE)
            total += expf(below);
        if ((scores.ids ? scores.ids[i] : i) == token)
            chosen = below;
    }
    const float log_total = found ? (float)log(total) : 0;
    if (logprob)
        *logprob = chosen - log_total;
    n = MAX(0, MIN(n, found));
    for (int i = 0; i < n; i++)
        best[i] = (wyrm_logprob){top[i].token, top[i].logit - highest - log_total};
    return n;
}

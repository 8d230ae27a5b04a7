#include "text/sample/truncate.h"

#include "base/util.h"

#include <math.h>

static float highest_logit(const candidate *items, int count) {
    float highest = items[0].logit;
    for (int i = 1; i < count; i++)
        highest = MAX(highest, items[i].logit);
    return highest;
}

double weigh(candidate *items, int count, float temperature) {
    const float highest = highest_logit(items, count);
    if (temperature <= 0) {
        int best = 0;
        for (int i = 0; i < count; i++) {
            items[i].weight = 0;
            if (items[i].logit == highest &&
                (items[best].logit < highest || items[i].token < items[best].token))
                best = i;
        }
        return items[best].weight = 1;
    }
    double total = 0;
    for (int i = 0; i < count; i++) {
        items[i].weight = expf((items[i].logit - highest) / temperature);
        total += items[i].weight;
    }
    return total;
}

double entropy_of(candidate *items, int count) {
    const double total = weigh(items, count, 1);
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum -= items[i].weight > 0 ? items[i].weight * logf(items[i].weight) : 0;
    return sum / total + log(total);
}

float sigma_floor(const candidate *items, int count, float n) {
    double mean = 0, variance = 0;
    for (int i = 0; i < count; i++)
        mean += items[i].logit;
    mean /= count;
    for (int i = 0; i < count; i++)
        variance += (items[i].logit - mean) * (items[i].logit - mean);
    return (float)(highest_logit(items, count) - n * sqrt(variance / count));
}

int keep_from(candidate *items, int count, float lowest_logit) {
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (items[i].logit >= lowest_logit)
            items[kept++] = items[i];
    return kept;
}

/* Each keeps a run of the best, so the cheaper one may go first once the total is known. */
int keep_top_p_and_min_p(candidate *items, int count, float top_p, float min_p) {
    const double total = top_p < 1 ? weigh(items, count, 1) : 0;
    if (min_p > 0)
        count = keep_from(items, count, highest_logit(items, count) + logf(MIN(min_p, 1)));
    return top_p < 1 ? select_by_weight(items, count, total * top_p) : count;
}

/* A token's surprise is as far from the entropy as its logit is from the expected logit. */
int keep_typical(candidate *items, int count, float p, candidate *spare) {
    const double total = weigh(items, count, 1);
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += (double)items[i].weight * items[i].logit;
    const float expected = (float)(sum / total);
    for (int i = 0; i < count; i++)
        spare[i] = (candidate){-fabsf(items[i].logit - expected), items[i].token, items[i].weight};
    float radius = 0;
    for (int i = select_by_weight(spare, count, total * p); i-- > 0;)
        radius = MAX(radius, -spare[i].logit);
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (fabsf(items[i].logit - expected) <= radius)
            items[kept++] = items[i];
    return kept;
}

int drop_top_choices(candidate *items, int count, float threshold) {
    const double bar = weigh(items, count, 1) * threshold;
    candidate least = {INFINITY, WYRM_NO_TOKEN, 0};
    for (int i = 0; i < count; i++)
        if (items[i].weight >= bar && candidate_is_better(least, items[i]))
            least = items[i];
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (items[i].weight < bar || items[i].token == least.token)
            items[kept++] = items[i];
    return kept;
}

/* Fits Zipf's law to the best few, and keeps as many as would then give a surprise of `mu`. */
int keep_mirostat_1(candidate *items, int count, float temperature, float mu, int vocabulary) {
    enum { FITTED = 100 };
    const int fitted = select_count(items, count, FITTED);
    select_sort(items, fitted);
    double products = 0, squares = 0;
    for (int i = 1; i < fitted; i++) {
        const double rank = log((i + 1.0) / i);
        products += rank * ((double)items[i - 1].logit - items[i].logit) / temperature;
        squares += rank * rank;
    }
    const double exponent = products / squares, excess = exponent - 1;
    const double k = pow(excess * exp2(mu) / (1 - pow(vocabulary, -excess)), 1 / exponent);
    return select_count(items, count, k >= 1 ? (int)MIN(k, count) : 1); /* NaN for a lone candidate */
}

int keep_mirostat_2(candidate *items, int count, float temperature, float mu) {
    const float highest = highest_logit(items, count);
    const double below = temperature * (log(weigh(items, count, temperature)) - mu * M_LN2);
    return keep_from(items, count, highest + (float)MIN(below, 0));
}

/* The rules that drop candidates by their probabilities. Each takes at least one, moves those that it keeps
 * to the front, and returns how many: at least one. All may change the weights. */
#ifndef TEXT_SAMPLE_TRUNCATE_H
#define TEXT_SAMPLE_TRUNCATE_H

#include "text/sample/select.h"

/* Sets each weight in proportion to the candidate's probability, and returns their sum. At a temperature of
 * 0 or less, the best has it all. */
double weigh(candidate *items, int count, float temperature);

/* In nats, at a temperature of 1. */
double entropy_of(candidate *items, int count);

/* The least logit within `n` standard deviations of the highest. */
float sigma_floor(const candidate *items, int count, float n);

int keep_from(candidate *items, int count, float lowest_logit);
int keep_top_p_and_min_p(candidate *items, int count, float top_p, float min_p);
/* `spare` has room for `count`. */
int keep_typical(candidate *items, int count, float p, candidate *spare);
/* XTC: of those whose probability reaches `threshold`, only the least likely stays. */
int drop_top_choices(candidate *items, int count, float threshold);
/* `mu` is the greatest surprise that is wanted, in bits. */
int keep_mirostat_1(candidate *items, int count, float temperature, float mu, int vocabulary);
int keep_mirostat_2(candidate *items, int count, float temperature, float mu);

#endif

#ifndef TEXT_SAMPLE_SAMPLER_H
#define TEXT_SAMPLE_SAMPLER_H

#include "text/sample/select.h"
#include "wyrm/sampler.h"

/* All of wyrm_sample but the draw: the candidates that are left, weighed in proportion to their chances, and
 * how many. wyrm_sampler_accept comes next. */
int sampler_weigh(wyrm_sampler *sampler, wyrm_scores scores, const candidate **candidates);

#endif

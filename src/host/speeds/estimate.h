/* The speed of a model that has not been timed, from those that have. */
#ifndef HOST_SPEEDS_ESTIMATE_H
#define HOST_SPEEDS_ESTIMATE_H

#include "wyrm/estimate.h"

/* Sets `generation` and `basis`, given `fit`, for a model whose token reads this many bytes of weights. */
void estimate_generation(wyrm_estimate *estimate, double token_bytes);

#endif

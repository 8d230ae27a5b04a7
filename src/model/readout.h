/* How the rows that an encoder of text gives for an input become one vector, or a score. This is the host's
 * work, since it is done once for an input and not for each token. */
#ifndef MODEL_READOUT_H
#define MODEL_READOUT_H

#include "model/tower.h"

/* Of the result; 1 for a score. */
int readout_width(const tower *t);

/* Floats that a vector may take on its way, and so the stride of those below. */
int readout_stride(const tower *t);

void readout_pool(wyrm_pooling pooling, const float *rows, int n_rows, int stride, int width, float *vector);

/* Turns `count` pooled vectors into results, in place. `scratch` has room for count + 1 vectors. */
void readout_finish(const tower *t, float *vectors, int count, float *scratch);

#endif

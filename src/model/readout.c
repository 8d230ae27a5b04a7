#include "model/readout.h"

#include "base/util.h"

#include <math.h>

int readout_width(const tower *t) {
    const readout *r = &t->readout;
    return r->score != SCORE_NONE ? 1 : r->n_dense ? r->dense[r->n_dense - 1].weight.rows : t->width;
}

int readout_stride(const tower *t) {
    int stride = t->width;
    for (int i = 0; i < t->readout.n_dense; i++)
        stride = MAX(stride, t->readout.dense[i].weight.rows);
    return stride;
}

void readout_pool(wyrm_pooling pooling, const float *rows, int n_rows, int stride, int width, float *vector) {
    const int first = pooling == WYRM_POOLING_LAST ? n_rows - 1 : 0;
    memcpy(vector, rows + (size_t)first * (size_t)stride, (size_t)width * sizeof *vector);
    if (pooling != WYRM_POOLING_MEAN)
        return;
    for (int r = 1; r < n_rows; r++)
        for (int i = 0; i < width; i++)
            vector[i] += rows[(size_t)r * (size_t)stride + (size_t)i];
    for (int i = 0; i < width; i++)
        vector[i] /= (float)n_rows;
}

/* With separate sums, which a compiler may keep in vector registers. */
static float dot(const float *a, const float *b, int count) {
    enum { SUMS = 8 };
    float sums[SUMS] = {0}, total = 0;
    int at = 0;
    for (; at + SUMS <= count; at += SUMS)
        for (int i = 0; i < SUMS; i++)
            sums[i] += a[at + i] * b[at + i];
    for (; at < count; at++)
        total += a[at] * b[at];
    for (int i = 0; i < SUMS; i++)
        total += sums[i];
    return total;
}

/* Each row of weights is decoded once for all the vectors. */
static void project(const projection *p, float *vectors, size_t count, size_t stride, float *scratch) {
    float *weights = scratch + count * stride;
    for (int row = 0; row < p->weight.rows; row++) {
        type_decode(p->weight.type, matrix_row(&p->weight, row), weights, (size_t)p->weight.cols);
        for (size_t v = 0; v < count; v++)
            scratch[v * stride + (size_t)row] =
                dot(weights, vectors + v * stride, p->weight.cols) + (p->bias ? p->bias[row] : 0);
    }
    memcpy(vectors, scratch, count * stride * sizeof *vectors);
}

void readout_finish(const tower *t, float *vectors, int count, float *scratch) {
    const readout *r = &t->readout;
    const size_t stride = (size_t)readout_stride(t), all = (size_t)count * stride;
    for (int i = 0; i < r->n_dense; i++) {
        for (size_t at = 0; i > 0 && r->score == SCORE_LOGIT && at < all; at++)
            vectors[at] = tanhf(vectors[at]);
        project(&r->dense[i], vectors, (size_t)count, stride, scratch);
    }
    for (size_t at = 0; r->score == SCORE_YES_OR_NO && at < all; at += stride)
        vectors[at] = 1 / (1 + expf(vectors[at + 1] - vectors[at]));
}

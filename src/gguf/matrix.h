/* A weight matrix as it lies in the file. */
#ifndef GGUF_MATRIX_H
#define GGUF_MATRIX_H

#include "base/file.h"
#include "gguf/types.h"

/* `rows` rows of `cols` weights, with no padding. It maps `cols` inputs to `rows` outputs. */
typedef struct matrix {
    const tensor_type *type;
    const uint8_t *data; /* NULL if the model has no such matrix */
    int cols, rows;
    bool mapped; /* `data` is part of a file mapping */
} matrix;

static inline size_t matrix_row_bytes(const matrix *m) {
    return type_bytes(m->type, (size_t)m->cols);
}

static inline size_t matrix_bytes(const matrix *m) {
    return m->data ? matrix_row_bytes(m) * (size_t)m->rows : 0;
}

static inline const uint8_t *matrix_row(const matrix *m, int row) {
    return m->data + matrix_row_bytes(m) * (size_t)row;
}

static inline matrix matrix_slice(const matrix *m, int first_row, int rows) {
    return (matrix){m->type, matrix_row(m, first_row), m->cols, rows, m->mapped};
}

/* For whoever has packed a copy, so that the model is not resident twice. The data stays readable. */
static inline void matrix_release(const matrix *m) {
    if (m->mapped)
        file_release_pages(m->data, matrix_bytes(m));
}

#endif

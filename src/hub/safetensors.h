/* The tensors of one or more safetensors files. Once a file is added, each of its tensors is known to lie
 * inside it. */
#ifndef HUB_SAFETENSORS_H
#define HUB_SAFETENSORS_H

#include "base/memory.h"
#include "base/str.h"
#include "gguf/types.h"

typedef struct safetensor {
    const char *name;
    const char *path;        /* of its file */
    const tensor_type *type; /* F32, F16 or BF16 */
    int64_t count, rows,
        width; /* of matrices; a vector is one of width 1, and a convolution has a row for each filter */
    int64_t offset;
    bool used; /* for the caller */
} safetensor;

/* Start from {0}. */
typedef struct safetensors {
    safetensor *tensors; /* sorted by name */
    size_t count, capacity;
    arena strings;
} safetensors;

wyrm_status safetensors_add(safetensors *set, const char *path, wyrm_error *err);
void safetensors_free(safetensors *set);

/* NULL if absent. */
safetensor *safetensors_find(const safetensors *set, const char *name);

/* Reads rows, counted through all the matrices, as they are stored in the file that is open as `fd`. */
wyrm_status safetensor_read(const safetensor *tensor, int fd, int64_t first_row, int64_t n_rows, void *bytes,
                            wyrm_error *err);

/* `return CHECKPOINT_DAMAGED(err, "tensor %s is missing", name)` adds the remedy. */
#define CHECKPOINT_DAMAGED(err, format, ...) \
    FAIL(err, WYRM_ERR_FORMAT, "the model is damaged: " format "; try another source for it", __VA_ARGS__)
#define CANNOT_CONVERT(err, format, ...)                                                                    \
    FAIL(err, WYRM_ERR_UNSUPPORTED, "wyrm cannot convert " format "; pull a GGUF repository of this model", \
         __VA_ARGS__)

#endif

/* A GGUF file or split set, mapped and checked. Once it is open, every length and offset in it is known to
 * lie inside the file. Everything returned lives until gguf_close. Tensors' data are in the mapping, and the
 * rest is in a copy, which stays as it was checked whatever happens to the file. */
#ifndef GGUF_READER_H
#define GGUF_READER_H

#include "base/file.h"
#include "gguf/types.h"

typedef enum gguf_kind {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_KIND_END,
} gguf_kind;

/* A scalar reads as an array of one. */
typedef struct gguf_value {
    str name;
    gguf_kind kind; /* of the elements: never GGUF_ARRAY */
    bool is_array;
    size_t count;
    const uint8_t *data; /* unaligned */
} gguf_value;

enum { GGUF_MAX_DIMS = 4 };

typedef struct gguf_tensor {
    str name;
    uint32_t type_id;
    const tensor_type *type;     /* may be NULL or unsupported: only tensors in use are refused for that */
    int64_t dims[GGUF_MAX_DIMS]; /* fastest first, padded with 1 */
    const uint8_t *data;
    size_t bytes; /* 0 if the type is unsupported */
} gguf_tensor;

typedef struct gguf_part {
    struct watch *watch;
    uint8_t *header;
} gguf_part;

typedef struct gguf {
    char *path;
    mapping *files;
    gguf_part *parts; /* one for each */
    size_t n_files;
    gguf_value *values; /* of the first file, sorted by name */
    size_t n_values;
    gguf_tensor *tensors; /* of all files, sorted by name */
    size_t n_tensors;
} gguf;

wyrm_status gguf_open(const char *path, gguf **file, wyrm_error *err);
void gguf_close(gguf *file);

/* Fails, now and from then on, if a file has been changed in place. Call it after reading tensors' data, and
 * before trusting what came of them. Any thread may. */
wyrm_status gguf_check_unchanged(const gguf *file, wyrm_error *err);

/* NULL if absent. */
const gguf_value *gguf_find(const gguf *file, const char *key);
const gguf_tensor *gguf_find_tensor(const gguf *file, const char *name);

/* Element `index` of any integer or bool kind, or of any numeric kind. False if it is not one. */
bool gguf_int_at(const gguf_value *value, size_t index, int64_t *result);
bool gguf_float_at(const gguf_value *value, size_t index, double *result);

/* Walks the strings of a GGUF_STRING value: start `*position` at its data, and call at most `count` times. */
str gguf_next_string(const uint8_t **position);

/* Scalars. An absent key leaves `*result` alone, as the default; one of the wrong kind is an error. */
wyrm_status gguf_get_int(const gguf *file, const char *key, int64_t *result, wyrm_error *err);
wyrm_status gguf_get_float(const gguf *file, const char *key, float *result, wyrm_error *err);
wyrm_status gguf_get_bool(const gguf *file, const char *key, bool *result, wyrm_error *err);
wyrm_status gguf_get_string(const gguf *file, const char *key, str *result, wyrm_error *err);

/* `return GGUF_DAMAGED(file, err, "key %s is missing", key)` names the file and the remedy. */
void gguf_set_damaged(const gguf *file, wyrm_error *err, const char *format, ...) PRINTF_LIKE(3);
#define GGUF_DAMAGED(file, err, ...) (gguf_set_damaged(file, err, __VA_ARGS__), WYRM_ERR_FORMAT)

#endif

/* Writes a GGUF file front to back: describe it in memory, write that header, then stream each tensor's data
 * in the order of declaration. A failed allocation is reported when the header is written. */
#ifndef GGUF_WRITER_H
#define GGUF_WRITER_H

#include "gguf/reader.h"

/* Start from {0}. */
typedef struct gguf_writer {
    strbuf values, tensors;
    uint64_t n_values, n_tensors;
    uint64_t data_declared, data_written;
    int fd;           /* borrowed, from gguf_write_header on */
    const char *path; /* likewise; for messages */
} gguf_writer;

void gguf_writer_free(gguf_writer *w);

void gguf_put_u32(gguf_writer *w, const char *key, uint32_t value);
void gguf_put_i32(gguf_writer *w, const char *key, int32_t value);
void gguf_put_f32(gguf_writer *w, const char *key, float value);
void gguf_put_bool(gguf_writer *w, const char *key, bool value);
void gguf_put_string(gguf_writer *w, const char *key, str value);

/* Follow with exactly `count` items. */
void gguf_begin_array(gguf_writer *w, const char *key, gguf_kind kind, size_t count);
void gguf_item_i32(gguf_writer *w, int32_t value);
void gguf_item_f32(gguf_writer *w, float value);
void gguf_item_string(gguf_writer *w, str value);

/* `dims` run fastest first. */
void gguf_declare_tensor(gguf_writer *w, const char *name, const tensor_type *type, int n_dims,
                         const int64_t *dims);

wyrm_status gguf_write_header(gguf_writer *w, int fd, const char *path, wyrm_error *err);
wyrm_status gguf_write_data(gguf_writer *w, const void *bytes, size_t size, wyrm_error *err);
wyrm_status gguf_end_tensor(gguf_writer *w, wyrm_error *err);

/* Checks that all of the declared data was written, and waits until it is on disk. */
wyrm_status gguf_write_finish(gguf_writer *w, wyrm_error *err);

#endif

#include "gguf/writer.h"

#include "base/util.h"

#include <unistd.h>

enum { VERSION = 3, ALIGNMENT = 32 };

static const uint8_t padding[ALIGNMENT];

static void append_u32(strbuf *buf, uint32_t value) {
    strbuf_append(buf, &value, sizeof value);
}

static void append_u64(strbuf *buf, uint64_t value) {
    strbuf_append(buf, &value, sizeof value);
}

static void append_string(strbuf *buf, str value) {
    append_u64(buf, value.len);
    strbuf_append(buf, value.ptr, value.len);
}

static void begin_value(gguf_writer *w, const char *key, gguf_kind kind) {
    append_string(&w->values, str_of(key));
    append_u32(&w->values, kind);
    w->n_values++;
}

void gguf_writer_free(gguf_writer *w) {
    strbuf_free(&w->values);
    strbuf_free(&w->tensors);
}

void gguf_put_u32(gguf_writer *w, const char *key, uint32_t value) {
    begin_value(w, key, GGUF_U32);
    append_u32(&w->values, value);
}

void gguf_put_i32(gguf_writer *w, const char *key, int32_t value) {
    begin_value(w, key, GGUF_I32);
    gguf_item_i32(w, value);
}

void gguf_put_f32(gguf_writer *w, const char *key, float value) {
    begin_value(w, key, GGUF_F32);
    gguf_item_f32(w, value);
}

void gguf_put_bool(gguf_writer *w, const char *key, bool value) {
    begin_value(w, key, GGUF_BOOL);
    strbuf_putc(&w->values, (char)value);
}

void gguf_put_string(gguf_writer *w, const char *key, str value) {
    begin_value(w, key, GGUF_STRING);
    gguf_item_string(w, value);
}

void gguf_begin_array(gguf_writer *w, const char *key, gguf_kind kind, size_t count) {
    begin_value(w, key, GGUF_ARRAY);
    append_u32(&w->values, kind);
    append_u64(&w->values, count);
}

void gguf_item_i32(gguf_writer *w, int32_t value) {
    append_u32(&w->values, (uint32_t)value);
}

void gguf_item_f32(gguf_writer *w, float value) {
    strbuf_append(&w->values, &value, sizeof value);
}

void gguf_item_string(gguf_writer *w, str value) {
    append_string(&w->values, value);
}

void gguf_declare_tensor(gguf_writer *w, const char *name, const tensor_type *type, int n_dims,
                         const int64_t *dims) {
    append_string(&w->tensors, str_of(name));
    append_u32(&w->tensors, (uint32_t)n_dims);
    size_t count = 1;
    for (int d = 0; d < n_dims; d++) {
        append_u64(&w->tensors, (uint64_t)dims[d]);
        count *= (size_t)dims[d];
    }
    append_u32(&w->tensors, type->id);
    append_u64(&w->tensors, w->data_declared);
    w->data_declared += ROUND_UP(type_bytes(type, count), ALIGNMENT);
    w->n_tensors++;
}

static wyrm_status write_bytes(const gguf_writer *w, const void *bytes, size_t size, wyrm_error *err) {
    return file_write_all(w->fd, bytes, size) ? WYRM_OK : file_fail(err, "write", w->path);
}

wyrm_status gguf_write_header(gguf_writer *w, int fd, const char *path, wyrm_error *err) {
    if (w->values.failed || w->tensors.failed)
        return FAIL_MEMORY(err);
    w->fd = fd;
    w->path = path;
    const struct {
        char magic[4];
        uint32_t version;
        uint64_t n_tensors, n_values;
    } start = {{'G', 'G', 'U', 'F'}, VERSION, w->n_tensors, w->n_values};
    TRY(write_bytes(w, &start, sizeof start, err));
    TRY(write_bytes(w, w->values.data, w->values.len, err));
    TRY(write_bytes(w, w->tensors.data, w->tensors.len, err));
    const size_t size = sizeof start + w->values.len + w->tensors.len;
    return write_bytes(w, padding, ROUND_UP(size, ALIGNMENT) - size, err);
}

wyrm_status gguf_write_data(gguf_writer *w, const void *bytes, size_t size, wyrm_error *err) {
    w->data_written += size;
    return write_bytes(w, bytes, size, err);
}

wyrm_status gguf_end_tensor(gguf_writer *w, wyrm_error *err) {
    return gguf_write_data(w, padding, ROUND_UP(w->data_written, ALIGNMENT) - w->data_written, err);
}

wyrm_status gguf_write_finish(gguf_writer *w, wyrm_error *err) {
    if (w->data_written != w->data_declared)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "the data of '%s' is not what its header declares; report this bug", w->path);
    return fsync(w->fd) == 0 ? WYRM_OK : file_fail(err, "write", w->path);
}

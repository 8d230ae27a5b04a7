#include "hub/safetensors.h"

#include "base/file.h"
#include "hub/json.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_HEADER_BYTES = 16 << 20 };

/* The data section of a file. */
typedef struct section {
    const char *path;
    int64_t start, size;
} section;

static wyrm_status read_at(int fd, const char *path, void *bytes, size_t size, int64_t offset,
                           wyrm_error *err) {
    for (size_t done = 0; done < size;) {
        const ssize_t got = pread(fd, (char *)bytes + done, size - done, offset + (int64_t)done);
        if (got == 0)
            return CHECKPOINT_DAMAGED(err, "%s", "a safetensors file ends early");
        if (got < 0 && errno != EINTR)
            return file_fail(err, "read", path);
        done += got > 0 ? (size_t)got : 0;
    }
    return WYRM_OK;
}

static const tensor_type *type_named(str dtype) {
    if (str_is(dtype, "BF16"))
        return type_by_id(TYPE_BF16);
    if (str_is(dtype, "F16"))
        return type_by_id(TYPE_F16);
    return str_is(dtype, "F32") ? type_by_id(TYPE_F32) : NULL;
}

static wyrm_status add_tensor(safetensors *set, const char *name, const json_t *entry, const section *data,
                              wyrm_error *err) {
    const json_t *shape = json_member(entry, "shape"), *offsets = json_member(entry, "data_offsets");
    const str dtype = json_member_str(entry, "dtype");
    safetensor t = {.path = data->path, .type = type_named(dtype)};
    const size_t n_dims = json_array_size(shape), is_stack = n_dims == 3;
    if (!t.type || n_dims < 1 || n_dims > 4)
        return CANNOT_CONVERT(err, "tensor %.200s, of type '%.*s' and %zu dimensions", name, STR_ARG(dtype),
                              n_dims);
    t.count = is_stack ? json_count(json_array_get(shape, 0)) : 1;
    t.rows = json_count(json_array_get(shape, is_stack));
    t.width = n_dims > 1 ? json_count(json_array_get(shape, n_dims - 1)) : 1;
    for (size_t i = 1; n_dims == 4 && i < 3; i++) {
        const int64_t side = json_count(json_array_get(shape, i));
        t.width = side > 0 && side <= UINT16_MAX && t.width <= INT32_MAX ? t.width * side : 0;
    }
    const int64_t begin = json_count(json_array_get(offsets, 0)),
                  end = json_count(json_array_get(offsets, 1));
    const int64_t row_bytes = t.width * t.type->block_bytes;
    if (t.count < 1 || t.rows < 1 || t.width < 1 || begin < 0 || end < begin || end > data->size ||
        (end - begin) % row_bytes != 0 || (end - begin) / row_bytes % t.rows != 0 ||
        (end - begin) / row_bytes / t.rows != t.count)
        return CHECKPOINT_DAMAGED(err, "tensor %.200s does not fit its place in the file", name);
    t.offset = data->start + begin;
    t.name = arena_string(&set->strings, name, strlen(name));
    if (!t.name || !ARRAY_RESERVE(set->tensors, set->capacity, set->count + 1))
        return FAIL_MEMORY(err);
    set->tensors[set->count++] = t;
    return WYRM_OK;
}

static wyrm_status read_header(int fd, section *data, json_t **header, wyrm_error *err) {
    uint64_t len;
    TRY(read_at(fd, data->path, &len, sizeof len, 0, err));
    if (len == 0 || len > MAX_HEADER_BYTES)
        return CHECKPOINT_DAMAGED(err, "%s", "its weights are not in the safetensors format");
    data->start = (int64_t)(sizeof len + len);
    data->size = lseek(fd, 0, SEEK_END) - data->start;
    char *text = malloc(len);
    wyrm_status status = text ? read_at(fd, data->path, text, len, sizeof len, err) : FAIL_MEMORY(err);
    if (status == WYRM_OK)
        status = json_parse((str){text, len}, "a safetensors header", header, err);
    free(text);
    return status;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const safetensor *)a)->name, ((const safetensor *)b)->name);
}

wyrm_status safetensors_add(safetensors *set, const char *path, wyrm_error *err) {
    section data = {.path = arena_string(&set->strings, path, strlen(path))};
    if (!data.path)
        return FAIL_MEMORY(err);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return file_fail(err, "open", path);
    json_t *header = NULL, *entry;
    wyrm_status status = read_header(fd, &data, &header, err);
    close(fd);
    const char *name;
    json_object_foreach(header, name, entry) {
        /* Older BERT checkpoints store the integers 0, 1, 2... as a tensor. */
        if (status == WYRM_OK && strcmp(name, "__metadata__") != 0 &&
            !strstr(name, "embeddings.position_ids"))
            status = add_tensor(set, name, entry, &data, err);
    }
    json_decref(header);
    TRY(status);
    if (set->count > 1)
        qsort(set->tensors, set->count, sizeof *set->tensors, by_name);
    for (size_t i = 1; i < set->count; i++)
        if (by_name(&set->tensors[i - 1], &set->tensors[i]) == 0)
            return CHECKPOINT_DAMAGED(err, "tensor %.200s is there twice", set->tensors[i].name);
    return WYRM_OK;
}

void safetensors_free(safetensors *set) {
    free(set->tensors);
    arena_free(&set->strings);
    *set = (safetensors){0};
}

safetensor *safetensors_find(const safetensors *set, const char *name) {
    const safetensor wanted = {.name = name};
    return set->count ? bsearch(&wanted, set->tensors, set->count, sizeof wanted, by_name) : NULL;
}

wyrm_status safetensor_read(const safetensor *tensor, int fd, int64_t first_row, int64_t n_rows, void *bytes,
                            wyrm_error *err) {
    const int64_t row_bytes = tensor->width * tensor->type->block_bytes;
    return read_at(fd, tensor->path, bytes, (size_t)(n_rows * row_bytes),
                   tensor->offset + first_row * row_bytes, err);
}

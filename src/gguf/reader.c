#include "gguf/reader.h"

#include "base/util.h"
#include "gguf/watch.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Real files have under a hundred keys and a few thousand tensors, in a header of up to 20 MB. */
enum { MAX_KEYS = 1 << 16, MAX_TENSORS = 1 << 18, MAX_SPLITS = 1024, MAX_HEADER_BYTES = 256 << 20 };

static const uint8_t kind_bytes[GGUF_KIND_END] = {
    [GGUF_U8] = 1,  [GGUF_I8] = 1,   [GGUF_U16] = 2, [GGUF_I16] = 2, [GGUF_U32] = 4, [GGUF_I32] = 4,
    [GGUF_F32] = 4, [GGUF_BOOL] = 1, [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8,
};

void gguf_set_damaged(const gguf *file, wyrm_error *err, const char *format, ...) {
    char cause[512];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    error_set(err, WYRM_ERR_FORMAT, "'%s' is damaged: %s; download or convert it again", file->path, cause);
}

/* Reading past the end yields zeros and sets `overrun`, so callers check once for each record. */
typedef struct cursor {
    const uint8_t *at, *end;
    bool overrun;
} cursor;

static const uint8_t *take(cursor *c, uint64_t count, size_t size) {
    c->overrun |= count > (size_t)(c->end - c->at) / size;
    if (c->overrun)
        return NULL;
    c->at += count * size;
    return c->at - count * size;
}

static uint64_t take_uint(cursor *c, size_t size) {
    uint64_t value = 0;
    const uint8_t *bytes = take(c, 1, size);
    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

static str take_string(cursor *c) {
    const uint64_t len = take_uint(c, 8);
    const uint8_t *bytes = take(c, len, 1);
    return bytes ? (str){(const char *)bytes, len} : str_of("");
}

static wyrm_status truncated(const gguf *file, wyrm_error *err) {
    return FAIL(err, WYRM_ERR_FORMAT, "'%s' is truncated: it ends inside its header; download it again",
                file->path);
}

static wyrm_status read_value(const gguf *file, cursor *c, gguf_value *value, wyrm_error *err) {
    value->name = take_string(c);
    uint64_t kind = take_uint(c, 4);
    value->is_array = kind == GGUF_ARRAY;
    if (value->is_array)
        kind = take_uint(c, 4);
    value->count = value->is_array ? take_uint(c, 8) : 1;
    if (kind >= GGUF_KIND_END || kind == GGUF_ARRAY)
        return GGUF_DAMAGED(file, err, "key '%.*s' has the invalid value type %" PRIu64, STR_ARG(value->name),
                            kind);
    value->kind = (gguf_kind)kind;
    value->data = c->at;
    if (kind == GGUF_STRING)
        for (size_t i = 0; i < value->count && !c->overrun; i++)
            take_string(c);
    else
        take(c, value->count, kind_bytes[kind]);
    return c->overrun ? truncated(file, err) : WYRM_OK;
}

static wyrm_status read_tensor(const gguf *file, cursor *c, gguf_tensor *tensor, bool long_blocks,
                               uint64_t *offset, wyrm_error *err) {
    tensor->name = take_string(c);
    const uint64_t n_dims = take_uint(c, 4);
    if (n_dims > GGUF_MAX_DIMS)
        return GGUF_DAMAGED(file, err, "tensor '%.*s' has %" PRIu64 " dimensions", STR_ARG(tensor->name),
                            n_dims);
    uint64_t count = 1;
    for (size_t i = 0; i < GGUF_MAX_DIMS; i++) {
        const uint64_t dim = i < n_dims ? take_uint(c, 8) : 1;
        if (dim > INT32_MAX || __builtin_mul_overflow(count, dim, &count) || count > INT64_MAX / 8)
            return GGUF_DAMAGED(file, err, "tensor '%.*s' is impossibly large", STR_ARG(tensor->name));
        tensor->dims[i] = (int64_t)dim;
    }
    tensor->type_id = (uint32_t)take_uint(c, 4);
    if (long_blocks && tensor->type_id == TYPE_Q2_0)
        tensor->type_id = TYPE_PQ2_0;
    tensor->type = type_by_id(tensor->type_id);
    *offset = take_uint(c, 8);
    if (c->overrun)
        return truncated(file, err);
    if (!type_is_supported(tensor->type))
        return WYRM_OK;
    if (tensor->dims[0] % tensor->type->block_len != 0)
        return GGUF_DAMAGED(file, err, "the rows of tensor '%.*s' are not whole %s blocks",
                            STR_ARG(tensor->name), tensor->type->name);
    tensor->bytes = type_bytes(tensor->type, count);
    return WYRM_OK;
}

/* Values and tensors both begin with their name. */
static int compare_names(const void *a, const void *b) {
    return str_compare(*(const str *)a, *(const str *)b);
}

static wyrm_status sort_by_name(const gguf *file, void *items, size_t count, size_t size, wyrm_error *err) {
    qsort(items, count, size, compare_names);
    for (size_t i = 1; i < count; i++) {
        const void *item = (const char *)items + i * size;
        if (compare_names((const char *)item - size, item) == 0)
            return GGUF_DAMAGED(file, err, "'%.*s' appears twice", STR_ARG(*(const str *)item));
    }
    return WYRM_OK;
}

static wyrm_status read_magic(const gguf *file, cursor *c, wyrm_error *err) {
    const uint8_t *magic = take(c, 4, 1);
    if (!magic || memcmp(magic, "GGUF", 4) != 0)
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' is not a GGUF file%s; download a model in GGUF format",
                    file->path, file->files[0].size ? "" : " (it is empty)");
    const uint64_t version = take_uint(c, 4);
    if (c->overrun)
        return truncated(file, err);
    if (version && (version & 0xFFFFFF) == 0)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "'%s' is big-endian; download the little-endian file",
                    file->path);
    if (version != 2 && version != 3)
        return FAIL(err, WYRM_ERR_UNSUPPORTED,
                    "'%s' is GGUF version %" PRIu64 ", and wyrm reads 2 and 3; download a current file",
                    file->path, version);
    return WYRM_OK;
}

/* Prism ML's first ternary files say Q2_0 for what is now PQ2_0. Only the room that a tensor has can tell. */
static bool has_long_blocks(const gguf_tensor *tensor, uint64_t room, size_t alignment) {
    if (tensor->type_id != TYPE_Q2_0 || room >= tensor->bytes)
        return false;
    const size_t count = tensor->bytes / (size_t)tensor->type->block_bytes * (size_t)tensor->type->block_len;
    return room == ROUND_UP(type_bytes(type_by_id(TYPE_PQ2_0), count), alignment);
}

/* The records are read twice, because their offsets count from where the last of them ends. */
static wyrm_status read_tensors(gguf *file, cursor records, wyrm_error *err) {
    int64_t alignment = 32;
    TRY(gguf_get_int(file, "general.alignment", &alignment, err));
    if (alignment <= 0 || alignment > 1 << 30 || (alignment & (alignment - 1)))
        return GGUF_DAMAGED(file, err, "its alignment of %" PRId64 " is not a power of two", alignment);

    const mapping *map = &file->files[0];
    cursor c = records;
    uint64_t offset = 0;
    bool long_blocks = false;
    for (size_t i = 0; i < file->n_tensors; i++) {
        const uint64_t before = offset;
        TRY(read_tensor(file, &c, &file->tensors[i], false, &offset, err));
        long_blocks |= i > 0 && has_long_blocks(&file->tensors[i - 1], offset - before, (size_t)alignment);
    }
    const size_t start = ROUND_UP((size_t)(c.at - file->parts[0].header), (size_t)alignment);
    const size_t room = map->size - MIN(start, map->size);

    uint64_t previous_end = 0;
    for (size_t i = 0; i < file->n_tensors; i++) {
        gguf_tensor *tensor = &file->tensors[i];
        TRY(read_tensor(file, &records, tensor, long_blocks, &offset, err));
        if (offset % (uint64_t)alignment != 0 || offset < previous_end)
            return GGUF_DAMAGED(file, err, "tensor '%.*s' is misplaced", STR_ARG(tensor->name));
        if (start > map->size || offset > room || tensor->bytes > room - offset)
            return FAIL(err, WYRM_ERR_FORMAT,
                        "'%s' is truncated: its %zu bytes end before tensor '%.*s' does; download it again",
                        file->path, map->size, STR_ARG(tensor->name));
        tensor->data = map->data + start + offset;
        previous_end = offset + tensor->bytes;
    }
    return WYRM_OK;
}

static wyrm_status read_counts(const gguf *file, cursor *c, uint64_t *n_tensors, uint64_t *n_values,
                               wyrm_error *err) {
    TRY(read_magic(file, c, err));
    *n_tensors = take_uint(c, 8);
    *n_values = take_uint(c, 8);
    if (c->overrun)
        return truncated(file, err);
    if (*n_tensors > MAX_TENSORS || *n_values > MAX_KEYS)
        return GGUF_DAMAGED(file, err, "it claims %" PRIu64 " tensors and %" PRIu64 " keys", *n_tensors,
                            *n_values);
    return WYRM_OK;
}

/* The tokenizer follows the lengths in the header without checking them again, so they must not change. */
static wyrm_status copy_header(gguf *file, cursor *copy, wyrm_error *err) {
    const mapping *map = &file->files[0];
    cursor c = {map->data, map->data ? map->data + map->size : NULL, false};
    uint64_t n_tensors, n_values;
    TRY(read_counts(file, &c, &n_tensors, &n_values, err));
    for (size_t i = 0; i < n_values; i++)
        TRY(read_value(file, &c, &(gguf_value){0}, err));
    for (size_t i = 0; i < n_tensors; i++)
        TRY(read_tensor(file, &c, &(gguf_tensor){0}, false, &(uint64_t){0}, err));
    const size_t size = (size_t)(c.at - map->data);
    if (size > MAX_HEADER_BYTES)
        return GGUF_DAMAGED(file, err, "its header claims %zu bytes", size);
    uint8_t *header = file->parts[0].header = malloc(size);
    if (!header)
        return FAIL_MEMORY(err);
    memcpy(header, map->data, size);
    file_release_pages(map->data, size);
    *copy = (cursor){header, header + size, false};
    return WYRM_OK;
}

static wyrm_status read_file(gguf *file, const char *path, wyrm_error *err) {
    file->path = strdup(path);
    file->files = calloc(1, sizeof *file->files);
    file->parts = calloc(1, sizeof *file->parts);
    if (!file->path || !file->files || !file->parts)
        return FAIL_MEMORY(err);
    file->n_files = 1;
    TRY(file_map(path, &file->files[0], err));
    TRY(watch_start(path, &file->files[0], &file->parts[0].watch, err));

    cursor c;
    uint64_t n_tensors, n_values;
    TRY(copy_header(file, &c, err));
    TRY(read_counts(file, &c, &n_tensors, &n_values, err));
    file->values = calloc(n_values + 1, sizeof *file->values);
    file->tensors = calloc(n_tensors + 1, sizeof *file->tensors);
    if (!file->values || !file->tensors)
        return FAIL_MEMORY(err);
    file->n_values = n_values;
    file->n_tensors = n_tensors;
    for (size_t i = 0; i < n_values; i++)
        TRY(read_value(file, &c, &file->values[i], err));
    TRY(sort_by_name(file, file->values, n_values, sizeof *file->values, err));
    return read_tensors(file, c, err);
}

/* Moves the mapping and tensors of `part`, which should be number `index` from 0, into `file`. */
static wyrm_status adopt_part(gguf *file, gguf *part, int64_t index, wyrm_error *err) {
    int64_t number = -1;
    TRY(gguf_get_int(part, "split.no", &number, err));
    if (number != index || file->n_tensors + part->n_tensors > MAX_TENSORS)
        return GGUF_DAMAGED(part, err, "it is not part %" PRId64 " of this model", index + 1);
    mapping *files = realloc(file->files, (file->n_files + 1) * sizeof *files);
    if (!files)
        return FAIL_MEMORY(err);
    file->files = files;
    gguf_part *parts = realloc(file->parts, (file->n_files + 1) * sizeof *parts);
    if (!parts)
        return FAIL_MEMORY(err);
    file->parts = parts;
    gguf_tensor *tensors = realloc(file->tensors, (file->n_tensors + part->n_tensors + 1) * sizeof *tensors);
    if (!tensors)
        return FAIL_MEMORY(err);
    file->tensors = tensors;
    memcpy(tensors + file->n_tensors, part->tensors, part->n_tensors * sizeof *tensors);
    file->n_tensors += part->n_tensors;
    parts[file->n_files] = part->parts[0];
    files[file->n_files++] = part->files[0];
    part->n_files = 0;
    return WYRM_OK;
}

static wyrm_status read_other_parts(gguf *file, wyrm_error *err) {
    int64_t count = 1;
    int64_t number = 0;
    TRY(gguf_get_int(file, "split.count", &count, err));
    TRY(gguf_get_int(file, "split.no", &number, err));
    if (count <= 1)
        return WYRM_OK;
    if (count > MAX_SPLITS || number < 0 || number >= count)
        return GGUF_DAMAGED(file, err, "it claims to be part %" PRId64 " (from 0) of %" PRId64, number,
                            count);
    char first[32];
    snprintf(first, sizeof first, "-00001-of-%05d", (int)count);
    const char *slash = strrchr(file->path, '/');
    const char *mark = strstr(slash ? slash : file->path, first);
    if (number != 0 || !mark)
        return FAIL(
            err, WYRM_ERR_FORMAT,
            "'%s' is part %d of a split model; keep the parts' names and open the one ending in %s.gguf",
            file->path, (int)number + 1, first);

    for (int index = 1; index < count; index++) {
        char path[PATH_BYTES];
        TRY(path_format(path, err, "%.*s-%05d%s", (int)(mark - file->path), file->path, index + 1,
                        mark + strlen("-00001")));
        gguf *part = calloc(1, sizeof *part);
        wyrm_status status = part ? read_file(part, path, err) : FAIL_MEMORY(err);
        if (status == WYRM_OK)
            status = adopt_part(file, part, index, err);
        gguf_close(part);
        if (status != WYRM_OK) {
            error_prefix(err, "part %d of %d", index + 1, (int)count);
            return status;
        }
    }
    int64_t total = (int64_t)file->n_tensors;
    TRY(gguf_get_int(file, "split.tensors.count", &total, err));
    if (total != (int64_t)file->n_tensors)
        return GGUF_DAMAGED(file, err, "its parts hold %zu tensors, not %" PRId64, file->n_tensors, total);
    return WYRM_OK;
}

wyrm_status gguf_open(const char *path, gguf **file, wyrm_error *err) {
    *file = NULL;
    gguf *opened = calloc(1, sizeof *opened);
    if (!opened)
        return FAIL_MEMORY(err);
    wyrm_status status = read_file(opened, path, err);
    if (status == WYRM_OK)
        status = read_other_parts(opened, err);
    if (status == WYRM_OK)
        status = sort_by_name(opened, opened->tensors, opened->n_tensors, sizeof *opened->tensors, err);
    if (gguf_check_unchanged(opened, err) != WYRM_OK) /* which would explain any damage too */
        status = WYRM_ERR_IO;
    if (status == WYRM_OK)
        *file = opened;
    else
        gguf_close(opened);
    return status;
}

void gguf_close(gguf *file) {
    if (!file)
        return;
    for (size_t i = 0; i < file->n_files; i++) {
        watch_stop(file->parts[i].watch);
        free(file->parts[i].header);
        file_unmap(&file->files[i]);
    }
    free(file->parts);
    free(file->files);
    free(file->values);
    free(file->tensors);
    free(file->path);
    free(file);
}

wyrm_status gguf_check_unchanged(const gguf *file, wyrm_error *err) {
    for (size_t i = 0; i < file->n_files; i++)
        if (watch_saw_change(file->parts[i].watch))
            return FAIL(err, WYRM_ERR_IO,
                        "%s'%s' was overwritten or became unreadable while it was in use; start again once "
                        "it is whole",
                        i ? "a later part of " : "", file->path);
    return WYRM_OK;
}

const gguf_value *gguf_find(const gguf *file, const char *key) {
    const str name = str_of(key);
    return bsearch(&name, file->values, file->n_values, sizeof *file->values, compare_names);
}

const gguf_tensor *gguf_find_tensor(const gguf *file, const char *name) {
    const str wanted = str_of(name);
    return bsearch(&wanted, file->tensors, file->n_tensors, sizeof *file->tensors, compare_names);
}

bool gguf_int_at(const gguf_value *value, size_t index, int64_t *result) {
    const gguf_kind kind = value->kind;
    if (index >= value->count || kind == GGUF_STRING || kind == GGUF_F32 || kind == GGUF_F64)
        return false;
    const size_t size = kind_bytes[kind];
    uint64_t bits = 0;
    memcpy(&bits, value->data + index * size, size);
    const bool is_signed = kind == GGUF_I8 || kind == GGUF_I16 || kind == GGUF_I32 || kind == GGUF_I64;
    const uint64_t sign = (uint64_t)is_signed << (8 * size - 1);
    if (!is_signed && bits > INT64_MAX)
        return false;
    *result = (int64_t)((bits ^ sign) - sign);
    return true;
}

bool gguf_float_at(const gguf_value *value, size_t index, double *result) {
    int64_t integer;
    if (gguf_int_at(value, index, &integer)) {
        *result = (double)integer;
    } else if (index < value->count && value->kind == GGUF_F32) {
        float single;
        memcpy(&single, value->data + index * sizeof single, sizeof single);
        *result = single;
    } else if (index < value->count && value->kind == GGUF_F64) {
        memcpy(result, value->data + index * sizeof *result, sizeof *result);
    } else {
        return false;
    }
    return true;
}

str gguf_next_string(const uint8_t **position) {
    uint64_t len;
    memcpy(&len, *position, sizeof len);
    const str text = {(const char *)*position + sizeof len, len};
    *position += sizeof len + len;
    return text;
}

wyrm_status gguf_get_int(const gguf *file, const char *key, int64_t *result, wyrm_error *err) {
    const gguf_value *value = gguf_find(file, key);
    if (value && (value->is_array || !gguf_int_at(value, 0, result)))
        return GGUF_DAMAGED(file, err, "key '%s' is not an integer", key);
    return WYRM_OK;
}

wyrm_status gguf_get_float(const gguf *file, const char *key, float *result, wyrm_error *err) {
    const gguf_value *value = gguf_find(file, key);
    double wide = *result;
    if (value && (value->is_array || !gguf_float_at(value, 0, &wide) || !(wide >= -3e38 && wide <= 3e38)))
        return GGUF_DAMAGED(file, err, "key '%s' is not a finite number", key);
    *result = (float)wide;
    return WYRM_OK;
}

wyrm_status gguf_get_bool(const gguf *file, const char *key, bool *result, wyrm_error *err) {
    int64_t integer = *result;
    TRY(gguf_get_int(file, key, &integer, err));
    *result = integer != 0;
    return WYRM_OK;
}

wyrm_status gguf_get_string(const gguf *file, const char *key, str *result, wyrm_error *err) {
    const gguf_value *value = gguf_find(file, key);
    if (!value)
        return WYRM_OK;
    if (value->is_array || value->kind != GGUF_STRING)
        return GGUF_DAMAGED(file, err, "key '%s' is not a string", key);
    const uint8_t *position = value->data;
    *result = gguf_next_string(&position);
    return WYRM_OK;
}

#include "host/speeds/records.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/util.h"
#include "platform/cores.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FORMAT = 1, MOST_FILE_BYTES = 1 << 20, MOST_BATCH = 8192, LOCK_SECONDS = 5, LOCK_PAUSE_NS = 10000000 };
#define MOST_SECONDS 1e6
#define MOST_ROWS_COST 1e3

typedef struct speed_field {
    const char *name;
    size_t offset;
    double least, most;
} speed_field;

#define FIELD(name, least, most) {#name, offsetof(device_speed, name), least, most}
static const speed_field times[] = {
    FIELD(reply_token, 1e-12, MOST_SECONDS),
    FIELD(reply_depth, 0, MOST_SECONDS),
    FIELD(prompt_step, 0, MOST_SECONDS),
    FIELD(prompt_token, 1e-15, MOST_SECONDS),
    FIELD(prompt_depth, 0, MOST_SECONDS),
    FIELD(read_byte, 0, 1),
    FIELD(write_byte, 0, 1),
    FIELD(load, 0, MOST_SECONDS),
};
static const speed_field counts[] = {FIELD(batch, 0, MOST_BATCH), FIELD(threads, 0, MAX_CORES),
                                     FIELD(threads_batch, 0, MAX_CORES)};

/* The kinds of failure that are told apart; any other is stored as the first. */
static const struct {
    const char *name;
    wyrm_status status;
} causes[] = {
    {"device", WYRM_ERR_DEVICE}, {"memory", WYRM_ERR_MEMORY}, {"unsupported", WYRM_ERR_UNSUPPORTED}};

static bool read_hex(const json_t *item, const char *name, uint64_t *value) {
    const char *text = json_member_str(item, name).ptr;
    *value = strtoull(text, NULL, 16);
    return *text && strlen(text) <= 16 && !text[strspn(text, "0123456789abcdef")];
}

static bool read_word(const json_t *item, const char *name, char *word, size_t size) {
    const char *text = json_member_str(item, name).ptr;
    snprintf(word, size, "%s", text);
    return strlen(text) < size && !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_")];
}

static bool is_within(const json_t *value, const speed_field *f) {
    return json_is_number(value) && json_number_value(value) >= f->least &&
           json_number_value(value) <= f->most;
}

/* Both or neither. */
static bool read_streaming(const json_t *item, streaming *s) {
    const json_t *prefetch = json_object_get(item, "prefetch_bytes"),
                 *streams = json_object_get(item, "streams");
    if (!prefetch && !streams)
        return true;
    *s = (streaming){(int)json_integer_value(prefetch), (int)json_integer_value(streams)};
    return is_within(prefetch, &(speed_field){.most = MOST_PREFETCH_BYTES}) && json_is_integer(streams) &&
           is_within(streams, &(speed_field){.least = 1, .most = MOST_STREAMS});
}

/* All or none. */
static bool read_reply_rows(const json_t *list, device_speed *speed) {
    for (int i = 0; list && i < TIMED_ROW_COUNTS; i++) {
        const json_t *value = json_array_get(list, (size_t)i);
        if (!is_within(value, &(speed_field){.least = 1, .most = MOST_ROWS_COST}))
            return false;
        speed->reply_rows[i] = json_number_value(value);
    }
    return true;
}

static bool read_speed(const json_t *item, device_speed *speed) {
    for (const speed_field *f = times; f < times + COUNT_OF(times); f++) {
        const json_t *value = json_object_get(item, f->name);
        if (!is_within(value, f))
            return false;
        *(double *)((char *)speed + f->offset) = json_number_value(value);
    }
    for (const speed_field *f = counts; f < counts + COUNT_OF(counts); f++) {
        const json_t *value = json_object_get(item, f->name);
        if (!json_is_integer(value) || !is_within(value, f))
            return false;
        *(int *)((char *)speed + f->offset) = (int)json_integer_value(value);
    }
    speed->token_bytes = (double)MAX(0, json_count(json_object_get(item, "token_bytes")));
    return read_hex(item, "cpu_mask", &speed->cpu_mask) &&
           (!json_object_get(item, "cpu_mask_batch") ||
            read_hex(item, "cpu_mask_batch", &speed->cpu_mask_batch)) &&
           read_streaming(item, &speed->streaming) &&
           read_reply_rows(json_object_get(item, "reply_rows"), speed) &&
           read_word(item, "variant", speed->variant, sizeof speed->variant);
}

static bool read_record(const json_t *item, speed_record *r) {
    *r = (speed_record){.time = json_integer_value(json_object_get(item, "time")),
                        .speed.mapped = json_is_true(json_object_get(item, "mapped")),
                        .speed.tuned = json_is_true(json_object_get(item, "tuned"))};
    snprintf(r->model, sizeof r->model, "%s", json_member_str(item, "model").ptr);
    mask_controls(r->model);
    if (!read_hex(item, "key", &r->key) || !read_hex(item, "machine", &r->machine) ||
        !read_word(item, "device", r->device, sizeof r->device) || r->time < 0)
        return false;
    if (!json_object_get(item, "error"))
        return read_speed(item, &r->speed);
    wyrm_status status = causes[0].status;
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        status = strcmp(json_member_str(item, "cause").ptr, causes[i].name) == 0 ? causes[i].status : status;
    error_set(&r->failure, status, "%s", json_member_str(item, "error").ptr);
    return true;
}

static wyrm_status read_records(const json_t *root, record_list *list, wyrm_error *err) {
    const json_int_t format = json_integer_value(json_object_get(root, "format"));
    const json_t *items = json_object_get(root, "speeds");
    if (format > FORMAT)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "it was written by a later wyrm; upgrade, or delete it");
    bool sound = format == FORMAT && json_is_array(items) && json_array_size(items) <= MAX_RECORDS;
    for (size_t i = 0, count = sound ? json_array_size(items) : 0; i < count; i++) {
        if (!ARRAY_RESERVE(list->records, list->capacity, list->count + 1))
            return FAIL_MEMORY(err);
        if (read_record(json_array_get(items, i), &list->records[list->count]))
            list->count++;
        else
            sound = false;
    }
    return sound ? WYRM_OK : FAIL(err, WYRM_ERR_FORMAT, "it is damaged; 'wyrm tune' replaces it");
}

wyrm_status records_parse(str bytes, record_list *list, wyrm_error *err) {
    json_t *root = NULL;
    TRY(json_decode(bytes, 0, &root, NULL, err));
    const wyrm_status status = read_records(root, list, err);
    json_decref(root);
    return status;
}

static wyrm_status find_file(char *folder, char *path, wyrm_error *err) {
    TRY(home_folder(HOME_STATE, "tuning", folder, err));
    return path_format(path, err, "%s/speeds.json", folder);
}

wyrm_status records_read(record_list *list, wyrm_error *err) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    struct stat info;
    if (find_file(folder, path, NULL) != WYRM_OK)
        return WYRM_OK;
    if (stat(path, &info) != 0)
        return errno == ENOENT || errno == ENOTDIR ? WYRM_OK : file_fail(err, "read", path);
    if (!S_ISREG(info.st_mode))
        return FAIL(err, WYRM_ERR_IO, "'%s' is not a file; remove it", path);
    strbuf bytes = {0};
    wyrm_status status = file_read(path, MOST_FILE_BYTES, &bytes, err);
    if (status == WYRM_OK && (status = records_parse(strbuf_view(&bytes), list, err)) != WYRM_OK)
        error_prefix(err, "'%s'", path);
    strbuf_free(&bytes);
    return status;
}

void records_free(record_list *list) {
    free(list->records);
    *list = (record_list){0};
}

const speed_record *records_find(const record_list *list, uint64_t key) {
    for (size_t i = list->count; i-- > 0;)
        if (list->records[i].key == key)
            return &list->records[i];
    return NULL;
}

static json_t *hex(uint64_t value) {
    return json_sprintf("%" PRIx64, value);
}

json_t *record_describe(const speed_record *record) {
    const device_speed *speed = &record->speed;
    json_t *item = json_pack("{s:o, s:b}", "device", json_masked(record->device), "mapped", speed->mapped);
    if (record->failure.status != WYRM_OK) {
        const char *cause = causes[0].name;
        for (size_t i = 0; i < COUNT_OF(causes); i++)
            cause = causes[i].status == record->failure.status ? causes[i].name : cause;
        return json_merge(
            item, json_pack("{s:s, s:o}", "cause", cause, "error", json_masked(record->failure.message)));
    }
    for (const speed_field *f = times; f < times + COUNT_OF(times); f++) {
        const double seconds = *(const double *)((const char *)speed + f->offset);
        json_put(&item, f->name, json_finite(MIN(f->most, MAX(2 * f->least, seconds))));
    }
    for (const speed_field *f = counts; f < counts + COUNT_OF(counts); f++)
        json_put(&item, f->name, json_integer(*(const int *)((const char *)speed + f->offset)));
    if (speed->reply_rows[0] > 0) {
        json_t *costs = json_array();
        for (int i = 0; i < TIMED_ROW_COUNTS; i++)
            json_push(&costs, json_finite(MIN(speed->reply_rows[i], MOST_ROWS_COST)));
        json_put(&item, "reply_rows", costs);
    }
    if (speed->token_bytes > 0)
        json_put(&item, "token_bytes", json_integer((json_int_t)speed->token_bytes));
    json_put(&item, "cpu_mask", hex(speed->cpu_mask));
    if (speed->cpu_mask_batch)
        json_put(&item, "cpu_mask_batch", hex(speed->cpu_mask_batch));
    if (speed->streaming.streams) {
        json_put(&item, "prefetch_bytes", json_integer(speed->streaming.prefetch_bytes));
        json_put(&item, "streams", json_integer(speed->streaming.streams));
    }
    json_put(&item, "variant", json_masked(speed->variant));
    return item;
}

static wyrm_status write_list(const record_list *list, const char *path, wyrm_error *err) {
    json_t *items = json_array();
    for (size_t i = 0; i < list->count; i++) {
        const speed_record *r = &list->records[i];
        json_t *item =
            json_pack("{s:o, s:o, s:o, s:I, s:b}", "key", hex(r->key), "machine", hex(r->machine), "model",
                      json_masked(r->model), "time", (json_int_t)r->time, "tuned", r->speed.tuned);
        json_push(&items, json_merge(item, record_describe(r)));
    }
    char *text;
    TRY(json_finish(json_pack("{s:i, s:o}", "format", FORMAT, "speeds", items), &text, err));
    const wyrm_status status = file_replace(path, text, strlen(text), err);
    free(text);
    return status;
}

static void remove_record(record_list *list, size_t index) {
    list->count--;
    memmove(list->records + index, list->records + index + 1, (list->count - index) * sizeof *list->records);
}

/* A full list loses its oldest probe, which takes the least time to make again. */
static bool add_record(record_list *list, const speed_record *record) {
    const speed_record *old = records_find(list, record->key);
    if (old && old->speed.tuned && old->failure.status == WYRM_OK && !record->speed.tuned)
        return true;
    if (old)
        remove_record(list, (size_t)(old - list->records));
    if (list->count == MAX_RECORDS) {
        size_t probe = 0;
        while (probe < list->count && list->records[probe].speed.tuned)
            probe++;
        remove_record(list, probe % MAX_RECORDS);
    }
    if (!ARRAY_RESERVE(list->records, list->capacity, list->count + 1))
        return false;
    list->records[list->count++] = *record;
    return true;
}

/* Without the lock, as when its holder is suspended, the worst case is that one of two updates is lost. */
static int lock_folder(const char *folder) {
    const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const int64_t deadline = wall_nanoseconds() + LOCK_SECONDS * SECOND_NS;
    while (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           wall_nanoseconds() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = LOCK_PAUSE_NS}, NULL);
    return fd;
}

static wyrm_status update(const speed_record *records, int count, bool keep_failures, wyrm_error *err) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    TRY(find_file(folder, path, err));
    TRY(folder_create(folder, err));
    const int lock = lock_folder(folder);
    record_list list = {0};
    wyrm_status status = records_read(&list, err);
    if (status == WYRM_ERR_FORMAT)
        status = WYRM_OK;
    for (size_t i = list.count; !keep_failures && i-- > 0;)
        if (list.records[i].failure.status != WYRM_OK)
            remove_record(&list, i);
    for (int i = 0; i < count && status == WYRM_OK; i++)
        status = add_record(&list, &records[i]) ? WYRM_OK : FAIL_MEMORY(err);
    if (status == WYRM_OK)
        status = write_list(&list, path, err);
    records_free(&list);
    if (lock >= 0)
        close(lock);
    return status;
}

wyrm_status records_store(const speed_record *records, int count, wyrm_error *err) {
    return update(records, count, true, err);
}

wyrm_status records_check_writable(wyrm_error *err) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    TRY(find_file(folder, path, err));
    TRY(folder_create(folder, err));
    if (access(folder, W_OK) != 0)
        return file_fail(err, "write", path);
    record_list list = {0};
    const wyrm_status status = records_read(&list, err);
    records_free(&list);
    return status == WYRM_ERR_FORMAT ? WYRM_OK : status;
}

void records_forget_failures(void) {
    record_list list = {0};
    bool any = false;
    records_read(&list, NULL);
    for (size_t i = 0; i < list.count; i++)
        any |= list.records[i].failure.status != WYRM_OK;
    records_free(&list);
    if (any)
        update(NULL, 0, false, NULL);
}

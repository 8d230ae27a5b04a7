#include "cli/logits.h"

#include "base/utf8.h"
#include "base/util.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file has no header, so its first numbers must tell: nearly all have the size of logits. Digits read as
 * floats have that size too. */
static bool holds_logits(str contents) {
    const size_t count = MIN(contents.len / sizeof(float), 1024);
    size_t likely = 0;
    for (size_t i = 0; i < count; i++) {
        float value;
        memcpy(&value, contents.ptr + i * sizeof value, sizeof value);
        likely += fabsf(value) > 1e-6F && fabsf(value) < 1e4F;
    }
    return contents.len % sizeof(float) == 0 && likely > count * 9 / 10 &&
           utf8_valid_prefix(contents.ptr, count * sizeof(float)) < count * sizeof(float);
}

static bool is_stream(const char *path) {
    struct stat info;
    return strcmp(path, "/dev/stdout") == 0 || strncmp(path, "/dev/fd/", strlen("/dev/fd/")) == 0 ||
           (stat(path, &info) == 0 && (S_ISFIFO(info.st_mode) || S_ISCHR(info.st_mode)));
}

wyrm_status logits_check(const char *path, wyrm_error *err) {
    static const file_kind logits = {.name = "a file of logits", .holds = holds_logits};
    return is_stream(path) ? WYRM_OK : file_check_output(path, &logits, false, err);
}

wyrm_status logits_begin(logits_file *file, const char *path, wyrm_error *err) {
    *file->temporary = '\0';
    if (is_stream(path) || !realpath(path, file->path))
        TRY(path_format(file->path, err, "%s", path));
    if (!is_stream(path))
        return file_begin(file->path, file->temporary, &file->fd, err);
    file->fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    return file->fd < 0 ? file_fail(err, "write", path) : WYRM_OK;
}

wyrm_status logits_write(const logits_file *file, wyrm_scores row, wyrm_error *err) {
    const bool written = file_write_all(file->fd, row.logits, (size_t)row.count * sizeof *row.logits);
    return written ? WYRM_OK : file_fail(err, "write", file->path);
}

wyrm_status logits_end(const logits_file *file, bool whole, wyrm_error *err) {
    if (*file->temporary)
        return file_commit(file->fd, file->temporary, file->path, whole ? WYRM_OK : WYRM_ERR_CANCELLED, err);
    close(file->fd);
    return WYRM_OK;
}

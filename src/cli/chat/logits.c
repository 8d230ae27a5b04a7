/* The file of --save-logits: rows of little-endian f32, and nothing else. */
#include "base/file.h"
#include "base/utf8.h"
#include "base/util.h"
#include "cli/chat/session.h"
#include "cli/signals.h"
#include "cli/terminal.h"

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

static wyrm_status write_rows(wyrm_engine *engine, const wyrm_token *tokens, int fd, const char *path,
                              wyrm_usage *usage, wyrm_error *err) {
    const wyrm_engine_options options = wyrm_engine_describe(engine).options;
    progress bar = {.label = "Reading", .started = clock_seconds()};
    while (usage->computed < usage->prompt) {
        const int count = MIN(MIN(options.batch, options.outputs), usage->prompt - usage->computed);
        const double started = clock_seconds();
        TRY(wyrm_eval(engine, &(wyrm_input){0, tokens + usage->computed, count, count}, 1, 0, err));
        while (!interrupt_pending() && wyrm_engine_rest(engine))
            continue;
        if (interrupt_pending())
            return FAIL(err, WYRM_ERR_CANCELLED, "interrupted");
        usage->prompt_seconds += clock_seconds() - started;
        usage->computed += count;
        for (int i = 0; i < count; i++) {
            const wyrm_scores row = wyrm_engine_scores(engine, i);
            if (!file_write_all(fd, row.logits, (size_t)row.count * sizeof *row.logits))
                return file_fail(err, "write", path);
        }
        progress_reading(&bar, usage);
    }
    progress_finish(&bar);
    return WYRM_OK;
}

wyrm_status logits_save(wyrm_engine *engine, const wyrm_token *tokens, int reply, const char *path,
                        wyrm_usage *usage, wyrm_error *err) {
    TRY(wyrm_sequence_place(engine, 0, usage->prompt, reply, NULL, err));
    int fd;
    if (is_stream(path)) {
        if ((fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC)) < 0)
            return file_fail(err, "write", path);
        const wyrm_status status = write_rows(engine, tokens, fd, path, usage, err);
        close(fd);
        return status;
    }
    char real[PATH_BYTES], temporary[PATH_BYTES];
    const char *target = realpath(path, real) ? real : path; /* a link stays one */
    TRY(file_begin(target, temporary, &fd, err));
    return file_commit(fd, temporary, target, write_rows(engine, tokens, fd, path, usage, err), err);
}

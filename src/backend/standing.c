/* Each record is a file of lines "wyrm VERSION SUBJECT". */
#include "backend/standing.h"

#include "backend/check/check.h"
#include "base/util.h"
#include "platform/android.h"
#include "platform/folders.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RECORD_LIMIT = 1 << 20 };

static const char *const pass_records[] = {[PASS_MATCHED] = "passed", [PASS_SURVIVED] = "survived"};
static bool verifying;

bool standing_record_path(char *path, const char *record, bool create) {
    return home_file(HOME_STATE, create, path, NULL, "devices/%s", record) == WYRM_OK;
}

/* Returns whether the line is there in the end. */
static bool look_up(const char *record, const char *subject, bool add) {
    char path[PATH_BYTES];
    strbuf line = {0}, lines = {0};
    strbuf_printf(&line, "wyrm %s %.*s\n", wyrm_version(), (int)strcspn(subject, "\n"), subject);
    const bool usable = *subject && !line.failed && standing_record_path(path, record, add);
    if (usable && file_read(path, RECORD_LIMIT, &lines, NULL) != WYRM_OK)
        strbuf_free(&lines);
    bool found = usable && strstr(strbuf_view(&lines).ptr, line.data);
    if (usable && add && !found) {
        strbuf_puts(&lines, line.data);
        found = !lines.failed && file_replace(path, lines.data, lines.len, NULL) == WYRM_OK;
    }
    strbuf_free(&line);
    strbuf_free(&lines);
    return found;
}

static void forget(const char *record) {
    char path[PATH_BYTES];
    if (standing_record_path(path, record, false))
        unlink(path);
}

bool standing_has_passed(pass_kind kind, const char *subject) {
    return look_up(pass_records[kind], subject, false);
}

void standing_note_pass(pass_kind kind, const char *subject) {
    look_up(pass_records[kind], subject, true);
}

void standing_forget_passes(void) {
    forget(pass_records[PASS_MATCHED]);
    forget(pass_records[PASS_SURVIVED]);
    forget(VARIANT_VERDICTS);
}

static wyrm_status prove(device *dev, const char *check, const char *subject, wyrm_error *err) {
    if (standing_has_passed(PASS_MATCHED, subject))
        return WYRM_OK;
    TRY(check_device(dev, &(check_options){.seed = 1, .filter = check}, err));
    standing_note_pass(PASS_MATCHED, subject);
    return WYRM_OK;
}

wyrm_status standing_prove(device *dev, wyrm_error *err) {
    return dev->proved ? WYRM_OK : prove(dev, "head capped", dev->identity, err);
}

wyrm_status standing_prove_encoding(device *dev, wyrm_error *err) {
    char subject[sizeof dev->identity + 16];
    snprintf(subject, sizeof subject, "encoding %s", dev->identity);
    return prove(dev, "encoder layers", subject, err);
}

void standing_describe_file(strbuf *print, const char *path) {
    struct stat info;
    if (stat(path, &info) == 0)
        strbuf_printf(print, " %s=%lld,%lld.%ld", path, (long long)info.st_size,
                      (long long)info.st_mtim.tv_sec, (long)info.st_mtim.tv_nsec);
}

static const char *const firmware_properties[] = {"ro.build.fingerprint", "ro.vendor.build.fingerprint"};

/* What a revocation is held against. */
static void describe_driver(const backend_driver *driver, strbuf *print) {
    for (size_t i = 0; i < COUNT_OF(firmware_properties); i++)
        strbuf_printf(print, "%s ", android_property(firmware_properties[i]).text);
    if (driver->describe_files)
        driver->describe_files(print);
}

/* Whether `word` of an earlier description is "PATH=SIZE,TIME" for a file that `now` describes otherwise. Any
 * package may rewrite the linker's cache, or add to a folder. */
static bool file_has_changed(str word, const char *now) {
    const char *equals = memrchr(word.ptr, '=', word.len);
    char path[PATH_BYTES], named[PATH_BYTES];
    struct stat info;
    if (!equals || *word.ptr != '/' ||
        path_format(path, NULL, "%.*s", (int)(equals - word.ptr), word.ptr) != WYRM_OK ||
        path_format(named, NULL, " %s=", path) != WYRM_OK || strstr(path, LINKER_CACHE) ||
        stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    const char *own = strstr(now, named);
    return own && !(strcspn(own + 1, " \n") == word.len && memcmp(own + 1, word.ptr, word.len) == 0);
}

/* wyrm's release, the environment, drivers that were added and other devices' drivers make no difference. */
static bool driver_has_changed(const char *line, const char *now) {
    for (size_t i = 0; i < COUNT_OF(firmware_properties); i++)
        if (!strstr(line, android_property(firmware_properties[i]).text))
            return true;
    for (const char *word = line; (word = strchr(word, ' '));) {
        word++;
        if (file_has_changed((str){word, strcspn(word, " ")}, now))
            return true;
    }
    return false;
}

void standing_revoke(const backend_driver *driver, const char *record, bool revoked) {
    if (!revoked) {
        forget(record);
        return;
    }
    char path[PATH_BYTES];
    strbuf print = {0};
    describe_driver(driver, &print);
    const bool written = !print.failed && look_up(record, print.data, true);
    strbuf_free(&print);
    /* A disk that is too full for the line can usually still hold an empty file. */
    const int fd = !written && standing_record_path(path, record, false)
                       ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)
                       : -1;
    if (fd >= 0)
        close(fd);
}

/* Unlike a pass, a revocation must hold when in doubt. */
bool standing_is_revoked(const backend_driver *driver, const char *record) {
    char path[PATH_BYTES];
    if (!standing_record_path(path, record, false) || access(path, F_OK) != 0)
        return false;
    strbuf lines = {0}, now = {0};
    describe_driver(driver, &now);
    bool revoked = now.failed || file_read(path, RECORD_LIMIT, &lines, NULL) != WYRM_OK || lines.len == 0;
    for (char *rest = lines.data, *line; !revoked && (line = strsep(&rest, "\n"));)
        revoked = *line && !driver_has_changed(line, now.data);
    strbuf_free(&now);
    strbuf_free(&lines);
    return revoked;
}

wyrm_status standing_check_revocation(const backend *b, wyrm_error *err) {
    if (verifying || !b->driver->revocations || !standing_is_revoked(b->driver, b->driver->revocations))
        return WYRM_OK;
    return FAIL(
        err, WYRM_ERR_DEVICE,
        "the %s gave wrong results in 'wyrm verify' with a model; run that again to give it another try",
        b->driver->title);
}

standing standing_of(const backend *b, wyrm_error *why) {
    const standing own = b->driver->look ? b->driver->look(why) : STANDING_GOOD;
    return own > STANDING_UNREACHABLE && standing_check_revocation(b, why) != WYRM_OK ? STANDING_REVOKED
                                                                                      : own;
}

void standing_begin_verifying(void) {
    verifying = true;
}

bool standing_is_verifying(void) {
    return verifying;
}

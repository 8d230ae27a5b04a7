#include "search/extract.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/util.h"

#include <fcntl.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

enum { HEAD_BYTES = 1024 };

/* Readers allow other bytes before the signature, but a text may mention it too. */
static bool is_pdf(const char *name, str bytes) {
    const char *signature = memmem(bytes.ptr, MIN(bytes.len, HEAD_BYTES), "%PDF-", 5);
    const char *suffix = strrchr(name, '.');
    return signature == bytes.ptr || (signature && suffix && strcasecmp(suffix, ".pdf") == 0);
}

static wyrm_status check_kind(const char *name, str head, uint64_t size, wyrm_error *err) {
    const bool pdf = is_pdf(name, head);
    if (!pdf && text_encoding_of(head) == TEXT_UTF8 && memchr(head.ptr, 0, MIN(head.len, HEAD_BYTES)))
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' is neither text nor PDF; save it as one of those", name);
    const int limit = pdf ? MAX_PDF_BYTES : MAX_TEXT_BYTES;
    if (size > (uint64_t)limit)
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' is over %d MiB; split it", name, limit >> 20);
    return WYRM_OK;
}

static wyrm_status check_file(int fd, const char *name, wyrm_error *err) {
    struct stat info;
    char head[HEAD_BYTES];
    if (fstat(fd, &info) != 0)
        return file_fail(err, "read", name);
    if (!S_ISREG(info.st_mode))
        return FAIL(err, WYRM_ERR_IO, "'%s' is %s", name,
                    S_ISDIR(info.st_mode) ? "a folder; name a file, or use --docs"
                                          : "a pipe or a device; name a file on disk");
    const ssize_t got = read(fd, head, sizeof head);
    return got < 0 ? file_fail(err, "read", name)
                   : check_kind(name, (str){head, (size_t)got}, (uint64_t)info.st_size, err);
}

wyrm_status document_read(const char *path, const char *name, strbuf *bytes, wyrm_error *err) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return file_fail(err, "open", name);
    const wyrm_status status = check_file(fd, name, err);
    close(fd);
    return status == WYRM_OK ? file_read(path, MAX_PDF_BYTES, bytes, err) : status;
}

static bool is_blank(const strbuf *text) {
    return strspn(strbuf_view(text).ptr, " \t\n\v\f") == text->len;
}

wyrm_status document_text(const char *name, str bytes, const watcher *watch, strbuf *text, wyrm_error *err) {
    TRY(check_kind(name, bytes, bytes.len, err));
    const bool pdf = is_pdf(name, bytes);
    TRY(pdf ? pdf_text(name, bytes, watch, text, err)
            : text_decode(name, bytes, &(text_place){0}, text, err));
    if (text->len > MAX_TEXT_BYTES)
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' has over %d MiB of text; split it", name,
                    MAX_TEXT_BYTES >> 20);
    if (pdf && is_blank(text))
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' has no text, so it may be a scan; put it through OCR first",
                    name);
    return WYRM_OK;
}

wyrm_status attachment_text(const char *name, str bytes, const watcher *watch, strbuf *text,
                            wyrm_error *err) {
    TRY(document_text(name, bytes, watch, text, err));
    return is_blank(text) ? FAIL(err, WYRM_ERR_FORMAT, "'%s' is empty; attach another file", name) : WYRM_OK;
}

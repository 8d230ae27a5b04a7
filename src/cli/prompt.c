#include "cli/prompt.h"

#include "base/file.h"
#include "base/log.h"
#include "cli/input.h"
#include "cli/terminal.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 5 };

static wyrm_status add_part(prompt_parts *parts, prompt_part part, wyrm_error *err) {
    if (parts->count == MOST_PARTS)
        return FAIL(err, WYRM_ERR_ARGUMENT, "expects a prompt in at most %d parts", MOST_PARTS);
    parts->items[parts->count++] = part;
    return WYRM_OK;
}

wyrm_status prompt_add_text(const char *text, void *parts, wyrm_error *err) {
    return add_part(parts, (prompt_part){PART_TEXT, text}, err);
}

wyrm_status prompt_add_file(const char *text, void *parts, wyrm_error *err) {
    return add_part(parts, (prompt_part){PART_FILE, text}, err);
}

wyrm_status prompt_add_bytes(const char *text, void *parts, wyrm_error *err) {
    return add_part(parts, (prompt_part){PART_BYTES, text}, err);
}

wyrm_status prompt_join(strbuf *text, strbuf *part, wyrm_error *err) {
    strbuf_puts(text, text->len && part->len ? "\n\n" : "");
    strbuf_append(text, strbuf_view(part).ptr, part->len);
    const bool failed = text->failed || part->failed;
    strbuf_free(part);
    return failed ? FAIL_MEMORY(err) : WYRM_OK;
}

wyrm_status prompt_read(const prompt_parts *parts, bool escapes, strbuf *text, wyrm_error *err) {
    wyrm_status status = WYRM_OK;
    for (const prompt_part *p = parts->items; p < parts->items + parts->count && status == WYRM_OK; p++) {
        strbuf part = {0};
        if (p->kind == PART_FILE)
            status = input_read_prompt(p->value, &part, err);
        else if (p->kind == PART_BYTES)
            status = input_read_bytes(p->value, &part, err);
        else if (escapes)
            input_unescape(p->value, &part);
        else
            strbuf_puts(&part, p->value);
        if (status == WYRM_OK)
            status = prompt_join(text, &part, err);
        strbuf_free(&part);
    }
    return status;
}

/* The ends of a pipe that a process has open, as S_IRUSR and S_IWUSR. Both if it cannot be seen. */
static mode_t ends_held(long pid, const struct stat *pipe) {
    char path[PATH_BYTES];
    DIR *open_files = path_format(path, NULL, "/proc/%ld/fd", pid) == WYRM_OK ? opendir(path) : NULL;
    if (!open_files)
        return S_IRUSR | S_IWUSR;
    mode_t ends = 0;
    struct stat file;
    for (const struct dirent *entry; (entry = readdir(open_files));)
        if (fstatat(dirfd(open_files), entry->d_name, &file, 0) == 0 && file.st_ino == pipe->st_ino &&
            file.st_dev == pipe->st_dev &&
            fstatat(dirfd(open_files), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) == 0)
            ends |= file.st_mode & (S_IRUSR | S_IWUSR);
    closedir(open_files);
    return ends;
}

static long parent_of(long pid) {
    char path[PATH_BYTES];
    strbuf status = {0};
    if (path_format(path, NULL, "/proc/%ld/status", pid) == WYRM_OK)
        file_read(path, 1 << 16, &status, NULL);
    const char *line = strstr(strbuf_view(&status).ptr, "\nPPid:");
    const long parent = line ? strtol(line + strlen("\nPPid:"), NULL, 10) : 0;
    strbuf_free(&status);
    return parent;
}

/* `slow | wyrm run` must wait however long it takes, but a service, a test runner or ssh may hand every
 * program a pipe that it never writes to or closes. Those hold its other end, while a shell keeps neither end
 * of a pipeline. Scripts and wrappers in between have only the one for reading. */
static bool is_pipeline(const struct stat *input) {
    long pid = getppid();
    while (ends_held(pid, input) == S_IRUSR)
        pid = parent_of(pid);
    return S_ISFIFO(input->st_mode) && ends_held(pid, input) == 0;
}

static bool has_input(void) {
    int bytes;
    return ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes > 0;
}

bool prompt_takes_stdin(bool *gave_up) {
    struct stat input;
    /* nohup leaves a device that cannot be read. */
    if (fstat(STDIN_FILENO, &input) != 0 || S_ISCHR(input.st_mode))
        return false;
    if (S_ISREG(input.st_mode) && lseek(STDIN_FILENO, 0, SEEK_CUR) > 0) {
        if (has_input())
            LOG_WARNING(
                "the rest of standard input is left to the script that began to read it; -f - takes it");
        return false;
    }
    struct pollfd wait = {.fd = STDIN_FILENO, .events = POLLIN};
    *gave_up = poll(&wait, 1, PATIENCE_SECONDS * 1000) == 0 && !is_pipeline(&input);
    if (*gave_up)
        LOG_WARNING(
            "nothing came on standard input in %d seconds; -f - waits for it, and </dev/null does not",
            PATIENCE_SECONDS);
    else if (!wait.revents)
        terminal_note("Waiting for standard input.");
    else if (S_ISFIFO(input.st_mode) && has_input() && ends_held(getppid(), &input) == S_IRUSR)
        terminal_note("Standard input joins the prompt. In a loop that reads it too, add </dev/null.");
    return !*gave_up;
}

wyrm_status prompt_check_stdin_silent(wyrm_error *err) {
    if (has_input())
        return FAIL(err, WYRM_ERR_IO, "standard input came too late for the reply; add -f - to wait for it");
    return WYRM_OK;
}

#include "cli/terminal.h"

#include "base/file.h"
#include "base/json.h"
#include "base/utf8.h"
#include "base/util.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define QUIET_SECONDS 0.2

static _Atomic wyrm_log_level shown_level = WYRM_LOG_WARNING;
static bool level_chosen, silent;
static atomic_bool bar_visible, timed;
static _Thread_local bool untimed;

bool is_terminal(FILE *stream) {
    return isatty(fileno(stream));
}

int terminal_columns(FILE *stream) {
    struct winsize size;
    if (ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
        return size.ws_col;
    const char *columns = getenv("COLUMNS");
    const long count = columns ? strtol(columns, NULL, 10) : 0;
    return count >= 20 && count <= 1000 ? (int)count : 80;
}

bool terminal_is_narrower(FILE *stream, int columns) {
    return is_terminal(stream) && terminal_columns(stream) < columns;
}

bool terminal_takes_escapes(FILE *stream) {
    const char *term = getenv("TERM");
    return is_terminal(stream) && !(term && strcmp(term, "dumb") == 0);
}

bool terminal_has_colour(FILE *stream) {
    const char *refusal = getenv("NO_COLOR");
    return terminal_takes_escapes(stream) && !(refusal && *refusal);
}

static void write_masked(FILE *stream, str text) {
    for (size_t at = 0, size; at < text.len; at += size) {
        const char c = text.ptr[at];
        bool is_control;
        size = utf8_next_control(text.ptr + at, text.len - at, &is_control);
        if (!is_control || c == '\n' || c == '\t')
            fwrite(text.ptr + at, 1, size, stream);
        else if (c != '\r')
            fputc('?', stream);
    }
}

void terminal_write(FILE *stream, str text) {
    if (is_terminal(stream))
        write_masked(stream, text);
    else
        fwrite(text.ptr, 1, text.len, stream);
}

void print_masked(const char *format, ...) {
    char text[2 * PATH_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    write_masked(stdout, str_of(text));
}

/* In one write, since standard error has no buffer and other threads log to it. */
static void write_wrapped(FILE *stream, unsigned style, int indent, const char *text) {
    strbuf shown = {0};
    wrap w = {.text = &shown, .width = terminal_columns(stream), .colour = terminal_has_colour(stream)};
    for (const char *lines = text; *lines;) {
        const str line = {lines, strcspn(lines, "\n")};
        wrap_indent(&w, indent);
        wrap_write(&w, style, line);
        wrap_end_line(&w);
        lines += line.len + (lines[line.len] == '\n');
    }
    if (shown.failed)
        write_masked(stream, str_of(text));
    else
        fputs(strbuf_view(&shown).ptr, stream);
    strbuf_free(&shown);
}

void print_wrapped(int indent, const char *format, ...) {
    char text[2 * PATH_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (is_terminal(stdout))
        write_wrapped(stdout, 0, indent, text);
    else
        write_masked(stdout, str_of(text));
}

/* Jansson escapes C0 but not DEL or C1, which can only stand inside strings. */
void json_print_text(const char *json) {
    const str text = str_of(json);
    for (size_t at = 0, size; at < text.len; at += size) {
        bool is_control;
        size = utf8_next_control(text.ptr + at, text.len - at, &is_control);
        if (is_control && text.ptr[at] != '\n')
            printf("\\u%04X", (uint8_t)text.ptr[at + size - 1]);
        else
            fwrite(text.ptr + at, 1, size, stdout);
    }
    putchar('\n');
}

wyrm_status json_print(json_t *value, wyrm_error *err) {
    char *text = json_encode(value, JSON_INDENT(2));
    json_decref(value);
    if (!text)
        return FAIL_MEMORY(err);
    json_print_text(text);
    free(text);
    return WYRM_OK;
}

static bool reader_has_left(void) {
    struct pollfd output = {.fd = STDOUT_FILENO};
    return poll(&output, 1, 0) > 0 && output.revents & (POLLERR | POLLHUP);
}

bool output_was_closed(const wyrm_error *err) {
    return strstr(err->message, strerror(EPIPE)) && reader_has_left();
}

wyrm_status output_flush(wyrm_error *err) {
    const bool flushed = fflush(stdout) == 0;
    int cause = flushed ? 0 : errno;
    /* Ctrl-C breaks off a write to a terminal that has fallen behind, which would have dropped that text
     * anyway. */
    if ((flushed ? ferror(stdout) : cause == EINTR) && is_terminal(stdout)) {
        clearerr(stdout);
        return WYRM_OK;
    }
    if (flushed && !ferror(stdout))
        return WYRM_OK;
    if (!cause && reader_has_left()) /* stdio does not keep the cause of an earlier failure */
        cause = EPIPE;
    return FAIL(err, WYRM_ERR_IO, "cannot write to standard output%s%s; check where it leads",
                cause ? ": " : "", cause ? strerror(cause) : "");
}

static void erase_bar(void) {
    if (atomic_exchange(&bar_visible, false))
        fputs("\r\033[K", stderr);
}

static void print_log(void *user, wyrm_log_level level, const char *line) {
    (void)user;
    if (level > shown_level || silent)
        return;
    erase_bar();
    char date[32] = "";
    struct tm now;
    if (timed && !untimed && localtime_r(&(time_t){time(NULL)}, &now))
        strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S ", &now);
    fprintf(stderr, "%s%s%s\n", date, level == WYRM_LOG_WARNING ? "wyrm: warning: " : "", line);
}

void terminal_time_log(bool of_this_thread) {
    if (!timed)
        tzset();
    untimed = !of_this_thread;
    timed = true;
}

void terminal_start_log(void) {
    wyrm_set_log(print_log, NULL);
}

void terminal_show_log(wyrm_log_level level, bool quiet) {
    shown_level = level;
    level_chosen = true;
    silent = quiet;
}

void terminal_prefer_log(wyrm_log_level level) {
    if (!level_chosen)
        shown_level = level;
}

void terminal_note(const char *format, ...) {
    if (silent)
        return;
    char line[2048];
    va_list args;
    va_start(args, format);
    format_line(line, sizeof line - 1, format, args);
    va_end(args);
    erase_bar();
    memcpy(line + strlen(line), "\n", 2);
    if (is_terminal(stderr))
        write_wrapped(stderr, STYLE_DIM, 0, line);
    else
        fputs(line, stderr);
}

void progress_update(progress *bar, uint64_t done, uint64_t total, const char *detail) {
    const double now = clock_seconds();
    if (bar->started == 0)
        bar->started = now;
    if ((!bar->at_once && now < bar->started + QUIET_SECONDS) || now - bar->drawn < 0.1 || silent ||
        !terminal_takes_escapes(stderr))
        return;
    bar->drawn = now;

    char tail[80] = "", line[256];
    const double share = total ? (double)MIN(done, total) / (double)total : 0;
    const int percent_len = total ? snprintf(tail, sizeof tail, " %3d%%", (int)(share * 100)) : 0;
    if (detail)
        snprintf(tail + percent_len, sizeof tail - (size_t)percent_len, " %s", detail);
    /* The last column stays empty, since writing there wraps the line. */
    const int width = MIN(terminal_columns(stderr) - 1, 100);
    const size_t label_room = (size_t)MAX(width - (int)strlen(tail), 0);
    const int label_len = (int)utf8_valid_prefix(bar->label, strnlen(bar->label, label_room));
    const int cells = MIN(width - label_len - (int)strlen(tail) - 3, 30);
    int len = snprintf(line, sizeof line, "%.*s", label_len, bar->label);
    if (total && cells >= 5) {
        const int filled = (int)(share * cells);
        len += snprintf(line + len, sizeof line - (size_t)len, " [%.*s%*s]", filled,
                        "==============================", cells - filled, "");
    }
    snprintf(line + len, sizeof line - (size_t)len, "%s", tail);
    mask_controls(line);
    const size_t shown = utf8_valid_prefix(line, strnlen(line, (size_t)width));
    fprintf(stderr, "\r%.*s\033[K", (int)shown, line);
    bar_visible = true;
}

void progress_reading(progress *bar, const wyrm_usage *usage) {
    const int unread = usage->prompt - usage->cached;
    const int done = MAX(usage->computed, usage->encoded); /* encoding is most of an image's time */
    if (done == 0 || done >= unread)
        return;
    char rate[32];
    snprintf(rate, sizeof rate, "%.0f t/s", per_second(done, usage->prompt_seconds));
    progress_update(bar, (uint64_t)done, (uint64_t)unread, rate);
}

void progress_finish(progress *bar) {
    erase_bar();
    bar->started = bar->drawn = 0;
}

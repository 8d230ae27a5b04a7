/* What is kept of a benchmark, so that someone else can judge and repeat it. */
#include "base/file.h"
#include "base/json.h"
#include "base/json_values.h"
#include "base/log.h"
#include "cli/bench/bench.h"
#include "cli/logs.h"
#include "cli/terminal.h"

#include <stdlib.h>
#include <strings.h>
#include <time.h>

enum { RAW_FORMAT = 1, COMMAND_LIMIT = 1 << 22 };

static void append_word(strbuf *line, const char *word) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_";
    const bool quoted = !*word || word[strspn(word, plain)];
    strbuf_puts(line, quoted ? " '" : " ");
    for (; *word; word++)
        if (*word == '\'')
            strbuf_puts(line, "'\\''");
        else
            strbuf_putc(line, *word);
    strbuf_puts(line, quoted ? "'" : "");
}

/* As a shell would take it. Before "bench" come the program and, in some Termux builds, the linker. */
static json_t *describe_command(void) {
    strbuf words = {0}, line = {0};
    if (file_read("/proc/self/cmdline", COMMAND_LIMIT, &words, NULL) != WYRM_OK)
        strbuf_free(&words);
    for (size_t at = 0; at < words.len; at += strlen(words.data + at) + 1)
        if (line.len > 0)
            append_word(&line, words.data + at);
        else if (at > 0 && strcmp(words.data + at, "bench") == 0)
            strbuf_puts(&line, "wyrm bench");
    json_t *command = line.failed ? NULL : json_text(strbuf_view(&line));
    strbuf_free(&words);
    strbuf_free(&line);
    return command;
}

wyrm_status bench_raw_begin(json_t **raw, wyrm_error *err) {
    char *text, when[32];
    json_t *machine;
    TRY(wyrm_machine(&text, err));
    const wyrm_status status = json_decode(str_of(text), 0, &machine, NULL, err);
    free(text);
    TRY(status);
    strftime(when, sizeof when, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    *raw = json_pack("{s:i, s:s, s:s, s:o, s:o, s:[]}", "format", RAW_FORMAT, "version", wyrm_version(),
                     "date", when, "command", describe_command(), "machine", machine, "checks");
    return *raw ? WYRM_OK : FAIL_MEMORY(err);
}

static bool is_page(str contents) {
    const str title_end = str_of(" - wyrm bench</title>");
    return memmem(contents.ptr, contents.len, title_end.ptr, title_end.len) != NULL;
}

wyrm_status bench_check_page_path(const char *path, wyrm_error *err) {
    const char *extension = strrchr(path, '.');
    if (!extension || (strcasecmp(extension, ".html") != 0 && strcasecmp(extension, ".htm") != 0))
        return FAIL(err, WYRM_ERR_ARGUMENT, "--report expects a name that ends in .html, not '%.200s'", path);
    static const file_kind page = {"a page of 'wyrm bench'", "<!doctype html>", is_page};
    return file_check_output(path, &page, false, err);
}

static wyrm_status keep_json(const char *json, wyrm_error *err) {
    char stem[PATH_BYTES], path[PATH_BYTES];
    TRY(logs_stem("bench", stem, err));
    TRY(path_format(path, err, "%s.json", stem));
    TRY(file_replace(path, json, strlen(json), err));
    terminal_note("raw results: %s", path);
    return WYRM_OK;
}

static wyrm_status write_page(const json_t *raw, const bench_report *report, const char *json,
                              const char *path, wyrm_error *err) {
    strbuf page = {0};
    bench_page(report, raw, json, &page);
    const wyrm_status status = page.failed ? FAIL_MEMORY(err) : file_replace(path, page.data, page.len, err);
    strbuf_free(&page);
    if (status == WYRM_OK)
        terminal_note("report: %s", path);
    return status;
}

wyrm_status bench_raw_finish(json_t *raw, const bench_report *report, const char *page_path,
                             wyrm_error *err) {
    char *json = json_object_set(raw, "rows", report->rows) == 0
                     ? json_encode(raw, JSON_INDENT(1) | JSON_REAL_PRECISION(9))
                     : NULL;
    if (!json)
        return FAIL_MEMORY(err);
    wyrm_error why;
    fflush(stdout);
    if (keep_json(json, &why) != WYRM_OK)
        LOG_WARNING("the raw results were not kept: %s", why.message);
    const wyrm_status status = page_path ? write_page(raw, report, json, page_path, err) : WYRM_OK;
    free(json);
    return status;
}

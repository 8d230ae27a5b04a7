/* Standard output and standard error: checked writes, safe text, colour, diagnostics and progress. */
#ifndef CLI_TERMINAL_H
#define CLI_TERMINAL_H

#include "cli/wrap.h"
#include "wyrm.h"

#include <jansson.h>
#include <stdio.h>

bool is_terminal(FILE *stream);

/* The terminal's width, else $COLUMNS, else 80. */
int terminal_columns(FILE *stream);

/* Whether it is a terminal with fewer columns than these. A pipe or a file is never narrow. */
bool terminal_is_narrower(FILE *stream, int columns);

/* True on a terminal, unless $TERM is "dumb". */
bool terminal_takes_escapes(FILE *stream);
/* The same, unless $NO_COLOR is set. */
bool terminal_has_colour(FILE *stream);

/* Writes text that a model or a stranger's file chose. A terminal gets no control character except
 * newline and tab; a file or pipe gets every byte. */
void terminal_write(FILE *stream, str text);

/* As printf, for reports that quote files, drivers or models. Masks as for a terminal wherever it goes, since
 * reports are often piped on to one. */
void print_masked(const char *format, ...) PRINTF_LIKE(1);

/* The same for whole lines, which a terminal gets broken between words, and going on at `indent`. */
void print_wrapped(int indent, const char *format, ...) PRINTF_LIKE(2);

/* These print JSON and a newline, with every control character escaped. The first takes ownership of `value`,
 * which is NULL if building it ran out of memory. */
wyrm_status json_print(json_t *value, wyrm_error *err);
void json_print_text(const char *json);

/* Flushes standard output, and fails if any write to it has failed. */
wyrm_status output_flush(wyrm_error *err);

/* Whether the failure is only that the reader of standard output has left, as `head` does. */
bool output_was_closed(const wyrm_error *err);

/* Sends log lines up to `level` to standard error, or none if `quiet`. At first only warnings are shown. */
void terminal_show_log(wyrm_log_level level, bool quiet);
/* Raises the level to `level`, unless a flag has chosen it. */
void terminal_prefer_log(wyrm_log_level level);
/* From now on, other threads' lines in the log begin with the local time, and this one's if asked. */
void terminal_time_log(bool of_this_thread);
void terminal_start_log(void);

/* A line for the user on standard error, such as a closing summary, unless --quiet was given. */
void terminal_note(const char *format, ...) PRINTF_LIKE(1);

/* One line on standard error, drawn only on a terminal and only once the work has taken a moment. Start
 * from {.label = "..."}. A log line may come at any time. */
typedef struct progress {
    const char *label;
    bool at_once;          /* for work that cannot report as it goes */
    double started, drawn; /* seconds */
} progress;

/* `total` is 0 if unknown. `detail`, such as "12 MB/s", may be NULL. */
void progress_update(progress *bar, uint64_t done, uint64_t total, const char *detail);
/* The same for a prompt, with its speed. */
void progress_reading(progress *bar, const wyrm_usage *usage);
/* Erases the line. */
void progress_finish(progress *bar);

#endif

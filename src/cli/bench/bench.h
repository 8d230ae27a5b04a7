/* The parts of `wyrm bench`. They share rows: JSON objects with llama-bench's fields, and ours. */
#ifndef CLI_BENCH_BENCH_H
#define CLI_BENCH_BENCH_H

#include "base/str.h"
#include "wyrm.h"

#include <jansson.h>

typedef struct bench_test {
    int prompt, generate, depth; /* tokens */
} bench_test;

/* What was measured of one test. */
typedef struct bench_result {
    bench_test test;
    double *seconds; /* malloc'ed: for each sample, the time of the whole test at its speed */
    size_t n_samples, capacity;
    json_t *timeline; /* of a sustained run: a point for each sample */
} bench_result;

/* timing.c */
typedef struct bench_rig {
    wyrm_engine *engine;
    wyrm_sampler *greedy;
    wyrm_token *tokens; /* random: text that repeats would flatter a mixture of experts */
    bool warm_up;
} bench_rig;

wyrm_status bench_repeat(const bench_rig *rig, bench_result *result, int repetitions, wyrm_error *err);
/* Runs the tests in turn, without a break. Ctrl-C ends it early, which is no failure. */
wyrm_status bench_sustain(const bench_rig *rig, bench_result *results, int count, double seconds,
                          wyrm_error *err);

/* checks.c. Each check is {model, device, name, found, ok, error}. This verifies a device or both of
 * A:B, or for NULL all that there are, in child processes: call it before opening any. */
wyrm_status bench_check_devices(const char *model, const char *device, int gpu_layers, json_t *checks,
                                wyrm_error *err);
/* The check that rules out a device or a half of A:B, or NULL. */
const json_t *bench_failed_check(const json_t *checks, const char *model, const char *device);
bool bench_was_checked(const json_t *checks, const char *model, const char *device);
/* Fails if a device that was found has failed. */
wyrm_status bench_judge_checks(const json_t *checks, wyrm_error *err);
/* Notes a device that passed its check and then could not be timed. */
wyrm_status bench_note_failure(json_t *checks, const char *model, const char *device, const char *error,
                               wyrm_error *err);

/* report.c */
typedef enum bench_format { BENCH_MARKDOWN, BENCH_JSON, BENCH_JSONL, BENCH_CSV } bench_format;

typedef struct bench_report {
    bench_format format;
    bool compare, detailed;  /* the second for --sustained and --report too */
    const char *columns[16]; /* fields that tell rows apart, beyond the device and the test; ends with NULL */
    json_t *rows;
} bench_report;

/* The figures that a detailed row is set against; 0 where one is unknown. */
typedef struct bench_scale {
    const json_t *cpu_row;      /* with the same settings */
    bool is_cpu;                /* the row is then set against itself */
    double bandwidth;           /* bytes a second */
    bool bandwidth_is_borrowed; /* from the CPU, by a device that shares its memory */
} bench_scale;

/* Except in JSON, prints the row at once. */
wyrm_status bench_report_add(bench_report *report, const wyrm_engine *engine, const bench_result *result,
                             bench_scale scale, wyrm_error *err);
/* Prints what is left. */
wyrm_status bench_report_finish(const bench_report *report, wyrm_error *err);

/* rows.c */
enum { BENCH_TEXT_BYTES = 320 };

/* These fill a buffer of BENCH_TEXT_BYTES, and return it. */
const char *bench_test_name(bench_test test, char *text); /* "tg128 @ d4096" */
const char *bench_row_label(const bench_report *report, const json_t *row,
                            char *text);                    /* "gpu, type_k q8_0" */
const char *bench_row_notes(const json_t *row, char *text); /* "+12.5% vs CPU, 61% of 48.0 GB/s" */
/* A field's value as text, which may be in the buffer. */
const char *bench_cell(const json_t *value, char *text);

bench_test bench_row_test(const json_t *row);
/* NaN if the field is absent or null. */
double bench_number(const json_t *object, const char *field);
/* The rows that have the same test as row `first`, as a new array; NULL if an earlier row has that test. */
json_t *bench_same_test(const json_t *rows, size_t first);

/* The temperatures in a timeline's points, the most telling first; ends with {0}. */
extern const struct bench_sensor {
    const char *field, *name;
} bench_sensors[];

/* bars.c: the rows as bars, or their timelines, on standard output. */
void bench_print_bars(const bench_report *report);

/* raw.c: the raw results begin with the command and the machine, as a new object. Call it before opening a
 * device. */
wyrm_status bench_raw_begin(json_t **raw, wyrm_error *err);
/* Fails if a page could plainly not be written there. */
wyrm_status bench_check_page_path(const char *path, wyrm_error *err);
/* Keeps them with their rows among the logs, and writes the page if there is a `page_path`. */
wyrm_status bench_raw_finish(json_t *raw, const bench_report *report, const char *page_path, wyrm_error *err);

/* page.c. `json` is the text of `raw`. */
void bench_page(const bench_report *report, const json_t *raw, const char *json, strbuf *page);

/* Any text that did not come from this program's own source goes through here. */
void page_text(strbuf *page, const char *text);

/* plots.c: each appends <figure> elements. */
void plot_bars(strbuf *page, const bench_report *report, const json_t *group);
void plot_speeds(strbuf *page, const bench_report *report, const json_t *group);
/* Nothing if no sensor could be read. */
void plot_heat(strbuf *page, const bench_report *report, const json_t *group);

#endif

/* One row of `wyrm bench`, and the formats in which rows are printed. */
#ifndef CLI_BENCH_H
#define CLI_BENCH_H

#include "wyrm.h"

#include <jansson.h>

typedef struct bench_test {
    int prompt, generate, depth; /* tokens */
} bench_test;

typedef enum bench_format { BENCH_MARKDOWN, BENCH_JSON, BENCH_JSONL, BENCH_CSV } bench_format;

/* Start from {.format = ...}. */
typedef struct bench_report {
    bench_format format;
    const char *columns[16]; /* fields that Markdown shows beyond the usual ones; ends with NULL */
    json_t *rows;
} bench_report;

/* Except in JSON, prints the row at once. */
wyrm_status bench_report_add(bench_report *report, const wyrm_engine *engine, bench_test test,
                             const double *seconds, int n_samples, wyrm_error *err);

/* Prints what is left, and frees the report. */
wyrm_status bench_report_finish(bench_report *report, wyrm_error *err);

/* "pp512", "tg128 @ d4096" */
void bench_test_name(bench_test test, char *name, size_t size);

#endif

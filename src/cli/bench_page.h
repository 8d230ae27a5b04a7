/* What the report's text and its plots share. */
#ifndef CLI_BENCH_PAGE_H
#define CLI_BENCH_PAGE_H

#include "cli/bench.h"

/* Any text that did not come from this program's own source goes through here. */
void page_text(strbuf *page, const char *text);

/* bench_plots.c: each appends <figure> elements. */
void plot_bars(strbuf *page, const bench_report *report, const json_t *group);
void plot_speeds(strbuf *page, const bench_report *report, const json_t *group);
/* Nothing if no sensor could be read. */
void plot_heat(strbuf *page, const bench_report *report, const json_t *group);

#endif

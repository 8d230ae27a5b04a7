/* The page of `wyrm bench --report`: one file, with no script and nothing to fetch. */
#include "cli/bench/bench.h"

#include "base/json_values.h"
#include "base/util.h"
#include "hub/store.h"

#include <math.h>

extern const unsigned char bench_page_css[];

void page_text(strbuf *page, const char *text) {
    for (; *text; text++)
        if (*text == '&' || *text == '<' || *text == '>')
            strbuf_puts(page, *text == '&' ? "&amp;" : *text == '<' ? "&lt;" : "&gt;");
        else
            strbuf_putc(page, (unsigned char)*text < ' ' && *text != '\n' ? '?' : *text);
}

/* `before` and `after` are markup, and are left out with a field that is empty. */
static void put_field(strbuf *page, const char *before, const json_t *object, const char *field,
                      const char *after) {
    const str text = json_member_str(object, field);
    if (text.len == 0)
        return;
    strbuf_puts(page, before);
    page_text(page, text.ptr);
    strbuf_puts(page, after);
}

/* Whether an earlier row has the same value in this field. */
static bool repeats(const json_t *rows, size_t index, const char *field) {
    for (size_t i = 0; i < index; i++)
        if (json_equal(json_object_get(json_array_get(rows, i), field),
                       json_object_get(json_array_get(rows, index), field)))
            return true;
    return false;
}

static void put_models(strbuf *page, const json_t *rows) {
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (!repeats(rows, i, "model_filename")) {
            const char *path = json_member_str(json_array_get(rows, i), "model_filename").ptr;
            strbuf_puts(page, i > 0 ? ", " : "");
            page_text(page, store_name_of(path).text);
        }
    strbuf_puts(page, json_array_size(rows) ? "" : "No results");
}

static void put_head(strbuf *page, const json_t *raw, const json_t *rows) {
    strbuf_puts(page, "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
                      "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
                      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src "
                      "'unsafe-inline'\">\n<title>");
    put_models(page, rows);
    strbuf_printf(page, " - wyrm bench</title>\n<style>\n%s</style>\n<h1>", (const char *)bench_page_css);
    put_models(page, rows);
    put_field(page, "</h1>\n<p class=faint>wyrm ", raw, "version", "");
    put_field(page, " on ", json_object_get(json_object_get(raw, "machine"), "system"), "model", "");
    put_field(page, ", ", raw, "date", "</p>\n");
    size_t i;
    json_t *check;
    json_array_foreach(json_object_get(raw, "checks"), i, check) {
        if (json_is_true(json_object_get(check, "ok")) || json_is_false(json_object_get(check, "found")))
            continue;
        put_field(page, "<p class=bad>", check, "device", " failed: ");
        put_field(page, "", check, "error", "");
        strbuf_puts(page, "</p>\n");
    }
}

typedef void plotter(strbuf *page, const bench_report *report, const json_t *group);

static void plot_each_test(strbuf *page, const bench_report *report, plotter *plot) {
    for (size_t i = 0; i < json_array_size(report->rows); i++) {
        json_t *group = bench_same_test(report->rows, i);
        if (group)
            plot(page, report, group);
        json_decref(group);
    }
}

/* Tests at one depth share a run, so the one with the most points stands for its heat. */
static void plot_each_run(strbuf *page, const bench_report *report) {
    const json_t *rows = report->rows;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (repeats(rows, i, "n_depth"))
            continue;
        const int depth = bench_row_test(json_array_get(rows, i)).depth;
        json_t *best = NULL;
        size_t most = 0;
        for (size_t j = i; j < json_array_size(rows); j++) {
            const json_t *row = json_array_get(rows, j);
            const size_t points = json_array_size(json_object_get(row, "timeline"));
            json_t *group =
                points > most && bench_row_test(row).depth == depth ? bench_same_test(rows, j) : NULL;
            if (group) {
                json_decref(best);
                best = group;
                most = points;
            }
        }
        strbuf_printf(page, depth ? "<h2>Heat at depth %d</h2>\n" : "<h2>Heat</h2>\n", depth);
        strbuf_puts(page, "<div class=plots>\n");
        const size_t before = page->len;
        plot_heat(page, report, best);
        strbuf_puts(page, page->len == before ? "<p>No sensor could be read.</p></div>\n" : "</div>\n");
        json_decref(best);
    }
}

static void put_figure(strbuf *page, double value, bool is_signed, const char *unit) {
    if (isnan(value))
        strbuf_puts(page, "<td>");
    else
        strbuf_printf(page, is_signed ? "<td>%+.1f%s" : "<td>%.1f%s", value, unit);
}

static void put_table(strbuf *page, const bench_report *report) {
    strbuf_printf(page,
                  "<h2>Figures</h2>\n<div class=wide><table>\n<tr><th>Device<th>Test<th>t/s<th>Deviation%s"
                  "<th>Of bandwidth<th>Bandwidth<th>Threads<th>Batch<th>Layers offloaded<th>Cache<th>Power\n",
                  report->compare ? "<th>Against CPU" : "");
    size_t i;
    json_t *row;
    json_array_foreach(report->rows, i, row) {
        char text[BENCH_TEXT_BYTES];
        strbuf_puts(page, "<tr><td>");
        page_text(page, bench_row_label(report, row, text));
        strbuf_printf(page, "<td>%s<td>%.2f<td>%.2f", bench_test_name(bench_row_test(row), text),
                      bench_number(row, "avg_ts"), bench_number(row, "stddev_ts"));
        if (report->compare)
            put_figure(page, bench_number(row, "vs_cpu_percent"), true, "%");
        put_figure(page, bench_number(row, "bandwidth_percent"), false, "%");
        put_figure(page, bench_number(row, "bandwidth") * 1e-9, false, " GB/s");
        strbuf_printf(page, "<td>%.0f<td>%.0f<td>%.0f", bench_number(row, "n_threads"),
                      bench_number(row, "n_ubatch"), bench_number(row, "n_gpu_layers"));
        put_field(page, "<td>", row, "type_k", ", ");
        put_field(page, "", row, "type_v", "");
        put_field(page, "<td>", row, "power", "\n");
    }
    strbuf_puts(page,
                "</table></div>\n<p class=faint>pp reads a prompt, tg generates, and d is the tokens already "
                "in the context. The share of bandwidth is the weights and cache read for each generated "
                "token, against the read speed measured in the same run.</p>\n");
}

static void put_machine(strbuf *page, const json_t *raw, const json_t *rows) {
    const json_t *machine = json_object_get(raw, "machine"), *system = json_object_get(machine, "system");
    strbuf_puts(page, "<h2>Machine</h2>\n<dl>");
    put_field(page, "<dt>Maker<dd>", system, "maker", "\n");
    put_field(page, "<dt>Model<dd>", system, "model", "\n");
    put_field(page, "<dt>Chip<dd>", system, "soc", "\n");
    put_field(page, "<dt>System<dd>", system, "os", "");
    put_field(page, " ", system, "android", "");
    put_field(page, ", kernel ", system, "kernel", "");
    put_field(page, ", ", system, "architecture", "\n");
    strbuf_printf(page, "<dt>Cores<dd>%zu\n<dt>Memory<dd>%.1f GiB\n",
                  json_array_size(json_object_get(json_object_get(machine, "cpu"), "cores")),
                  bench_number(json_object_get(machine, "memory"), "total_bytes") / (1024 * MIB));
    size_t i;
    json_t *item;
    json_array_foreach(rows, i, item) {
        if (repeats(rows, i, "devices"))
            continue;
        put_field(page, "<dt>", item, "devices", "<dd>");
        put_field(page, "", item, "device_name", "\n");
    }
    json_array_foreach(json_object_get(raw, "checks"), i, item) {
        if (json_is_true(json_object_get(item, "found")))
            continue;
        put_field(page, "<dt>", item, "device", "<dd class=faint>");
        put_field(page, "not used: ", item, "error", "\n");
    }
    strbuf_puts(page, "</dl>\n");
}

void bench_page(const bench_report *report, const json_t *raw, const char *json, strbuf *page) {
    put_head(page, raw, report->rows);
    strbuf_puts(page, "<h2>Speed</h2>\n<div class=plots>\n");
    plot_each_test(page, report, plot_bars);
    strbuf_puts(page, "</div>\n");
    if (json_object_get(json_array_get(report->rows, 0), "timeline")) {
        strbuf_puts(page, "<h2>Speed over time</h2>\n<div class=plots>\n");
        plot_each_test(page, report, plot_speeds);
        strbuf_puts(page, "</div>\n");
        plot_each_run(page, report);
    }
    put_table(page, report);
    put_machine(page, raw, report->rows);
    put_field(page, "<h2>Command</h2>\n<pre>", raw, "command", "</pre>\n");
    strbuf_puts(page, "<details><summary>Raw JSON</summary><pre id=raw>");
    page_text(page, json);
    strbuf_puts(page, "</pre></details>\n</html>\n");
}

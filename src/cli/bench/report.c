/* Rows carry llama-bench's field names, so that scripts written for it can read them. */
#include "base/json.h"
#include "base/json_values.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "cli/terminal.h"

#include <math.h>
#include <stdlib.h>

typedef struct spread {
    double mean, squares;
    int count;
} spread;

static void spread_add(spread *s, double value) {
    const double before = value - s->mean;
    s->mean += before / ++s->count;
    s->squares += before * (value - s->mean);
}

static double deviation(spread s) {
    return s.count > 1 ? sqrt(s.squares / (s.count - 1)) : 0;
}

static json_t *describe_setting(const wyrm_engine *engine) {
    static const char *const kv_types[] = {"f16", "q8_0", "q4_0"};
    const wyrm_engine_info e = wyrm_engine_describe(engine);
    const wyrm_model_info *m = wyrm_model_describe(e.model);
    const double millions = (double)m->parameters * 1e-6;
    char type[128], mask[32];
    snprintf(type, sizeof type, millions < 1000 ? "%s %.0fM %s" : "%s %.1fB %s", m->architecture,
             millions < 1000 ? millions : millions / 1000, m->quantization);
    snprintf(mask, sizeof mask, "0x%llx", (unsigned long long)e.options.cpu_mask);
    return json_pack(
        "{s:s, s:o, s:s, s:I, s:I, s:s, s:o, s:i, s:i, s:i, s:i, s:s, s:b, s:i, s:s, s:s, s:b, s:i}",
        "build_commit", wyrm_version(), "model_filename", json_text(str_of(m->path)), "model_type", type,
        "model_size", (json_int_t)m->bytes, "model_n_params", (json_int_t)m->parameters, "devices",
        e.options.device, "device_name", json_text(str_of(e.device_name)), "n_gpu_layers", e.offloaded_layers,
        "n_batch", e.options.batch, "n_ubatch", e.options.batch, "n_threads", e.options.threads, "cpu_mask",
        mask, "cpu_strict", e.options.cpu_strict, "poll", e.options.poll, "type_k",
        kv_types[e.options.key_type], "type_v", kv_types[e.options.value_type], "flash_attn",
        e.options.flash_attention != WYRM_OFF, "n_threads_batch", e.options.threads_batch);
}

static json_t *describe_result(const bench_result *result) {
    const bench_test test = result->test;
    const double *seconds = result->seconds;
    json_t *samples_ns = json_array(), *samples_ts = json_array();
    spread ns = {0}, ts = {0};
    for (size_t i = 0; i < result->n_samples; i++) {
        const double speed = (test.prompt + test.generate) / seconds[i];
        spread_add(&ns, seconds[i] * 1e9);
        spread_add(&ts, speed);
        json_push(&samples_ns, json_integer((json_int_t)(seconds[i] * 1e9)));
        json_push(&samples_ts, json_real(speed));
    }
    char when[32];
    struct tm parts;
    strftime(when, sizeof when, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    return json_pack("{s:i, s:i, s:i, s:s, s:I, s:I, s:f, s:f, s:o, s:o}", "n_prompt", test.prompt, "n_gen",
                     test.generate, "n_depth", test.depth, "test_time", when, "avg_ns", (json_int_t)ns.mean,
                     "stddev_ns", (json_int_t)deviation(ns), "avg_ts", ts.mean, "stddev_ts", deviation(ts),
                     "samples_ns", samples_ns, "samples_ts", samples_ts);
}

static void print_csv(json_t *row, bool header) {
    const char *key, *separator = "";
    json_t *value;
    json_object_foreach(row, key, value) {
        if (json_is_array(value))
            continue;
        char number[BENCH_TEXT_BYTES];
        printf("%s%s", separator, header ? key : "\"");
        for (const char *c = bench_cell(value, number); !header && *c;) {
            const size_t plain = strcspn(c, "\"");
            terminal_write(stdout, (str){c, plain});
            fputs(c[plain] ? "\"\"" : "", stdout);
            c += plain + (c[plain] != '\0');
        }
        fputs(header ? "" : "\"", stdout);
        separator = ",";
    }
    putchar('\n');
}

enum { NARROW_TABLE_COLUMNS = 44 };

typedef enum line_kind { LINE_HEADER, LINE_RULE, LINE_VALUES } line_kind;

/* A negative width aligns left. */
static void print_cell(line_kind line, int width, const char *header, const char *value) {
    if (line == LINE_RULE)
        printf("| %.*s%c ", MAX(width, -width) - 1, "------------------------------", width < 0 ? '-' : ':');
    else /* the sign is two bytes in one column */
        printf("| %*s ", width + (line == LINE_VALUES && strstr(value, "±")), line ? value : header);
}

static void print_percentage(line_kind line, const char *header, double value, bool is_signed) {
    char text[BENCH_TEXT_BYTES] = "";
    if (!isnan(value))
        snprintf(text, sizeof text, is_signed ? "%+.1f%%" : "%.1f%%", value);
    print_cell(line, 9, header, text);
}

/* Whether the settings that tell rows apart are too wide to be columns. */
static bool settings_stand_apart(const bench_report *report) {
    int columns = NARROW_TABLE_COLUMNS;
    for (const char *const *name = report->columns; *name; name++)
        columns += (int)strlen(*name) + 3;
    return *report->columns && terminal_is_narrower(stdout, columns);
}

/* A line above the first row that has them. */
static void print_settings(const bench_report *report, const json_t *row) {
    const json_t *above = json_array_get(report->rows, json_array_size(report->rows) - 2);
    char text[BENCH_TEXT_BYTES];
    strbuf line = {0};
    bool changed = false;
    for (const char *const *name = report->columns; *name; name++) {
        strbuf_printf(&line, "%s%s=%s", line.len ? " " : "", *name,
                      bench_cell(json_object_get(row, *name), text));
        changed |= !json_equal(json_object_get(row, *name), json_object_get(above, *name));
    }
    if (changed)
        print_wrapped(0, "%s\n", strbuf_view(&line).ptr);
    strbuf_free(&line);
}

/* On a phone's screen, only the columns that tell rows apart; the bars have the percentages. */
static void print_markdown(const bench_report *report, const json_t *row, line_kind line) {
    const bool wide = !terminal_is_narrower(stdout, report->compare ? 124 : 100);
    const bool apart = !wide && settings_stand_apart(report);
    char text[BENCH_TEXT_BYTES];
    if (apart && line == LINE_VALUES)
        print_settings(report, row);
    if (wide) {
        print_cell(line, -22, "model", json_string_value(json_object_get(row, "model_type")));
        snprintf(text, sizeof text, "%.1f MiB", json_number_value(json_object_get(row, "model_size")) / MIB);
        print_cell(line, 11, "size", text);
        print_cell(line, 7, "threads", bench_cell(json_object_get(row, "n_threads"), text));
    }
    print_cell(line, -6, "device", json_string_value(json_object_get(row, "devices")));
    for (const char *const *name = report->columns; *name && !apart; name++)
        if (!wide || (strcmp(*name, "n_threads") != 0 && strcmp(*name, "model_type") != 0))
            print_cell(line, (int)strlen(*name), *name, bench_cell(json_object_get(row, *name), text));
    print_cell(line, wide ? 15 : 13, "test", bench_test_name(bench_row_test(row), text));
    snprintf(text, sizeof text, wide ? "%.2f ± %.2f" : "%.1f ± %.1f",
             json_real_value(json_object_get(row, "avg_ts")),
             json_real_value(json_object_get(row, "stddev_ts")));
    print_cell(line, wide ? 19 : 15, "t/s", text);
    if (wide && report->compare) {
        print_percentage(line, "vs CPU", bench_number(row, "vs_cpu_percent"), true);
        print_percentage(line, "bandwidth", bench_number(row, "bandwidth_percent"), false);
    }
    puts("|");
}

static json_t *known(double value) {
    return isfinite(value) && value != 0 ? json_real(value) : json_null();
}

/* Only plain generation is bound by memory, so only it has a share of the bandwidth. */
static json_t *describe_details(const bench_report *report, const wyrm_engine *engine,
                                const bench_result *result, const json_t *row, bench_scale scale) {
    const bench_test test = result->test;
    const double speed = bench_number(row, "avg_ts"),
                 cpu_speed = bench_number(scale.is_cpu ? row : scale.cpu_row, "avg_ts");
    const uint64_t bytes = test.prompt ? 0 : wyrm_engine_token_bytes(engine, test.depth + test.generate / 2);
    json_t *details = json_pack("{s:o, s:o, s:b, s:o}", "bytes_per_token",
                                bytes ? json_integer((json_int_t)bytes) : json_null(), "bandwidth",
                                known(scale.bandwidth), "bandwidth_is_cpus", scale.bandwidth_is_borrowed,
                                "bandwidth_percent", known(100 * (double)bytes * speed / scale.bandwidth));
    if (report->compare)
        json_put(&details, "vs_cpu_percent", json_finite(100 * (speed / cpu_speed - 1)));
    if (result->timeline)
        json_put(&details, "timeline", json_incref(result->timeline));
    return details;
}

wyrm_status bench_report_add(bench_report *report, const wyrm_engine *engine, const bench_result *result,
                             bench_scale scale, wyrm_error *err) {
    const bool first = json_array_size(report->rows) == 0;
    const bool sustained = wyrm_engine_describe(engine).options.power == WYRM_POWER_SUSTAINED;
    json_t *row = json_merge(describe_setting(engine), describe_result(result));
    json_put(&row, "power", json_string(sustained ? "sustained" : "max"));
    if (report->detailed)
        row = json_merge(row, describe_details(report, engine, result, row, scale));
    if (json_array_append_new(report->rows, row) != 0)
        return FAIL_MEMORY(err);
    if (report->format == BENCH_MARKDOWN) {
        for (line_kind line = first ? LINE_HEADER : LINE_VALUES; line <= LINE_VALUES; line++)
            print_markdown(report, row, line);
    } else if (report->format == BENCH_CSV) {
        if (first)
            print_csv(row, true);
        print_csv(row, false);
    } else if (report->format == BENCH_JSONL) {
        char *line = json_encode(row, JSON_COMPACT | JSON_REAL_PRECISION(9));
        if (!line)
            return FAIL_MEMORY(err);
        json_print_text(line);
        free(line);
    }
    return output_flush(err);
}

wyrm_status bench_report_finish(const bench_report *report, wyrm_error *err) {
    if (report->format == BENCH_MARKDOWN)
        bench_print_bars(report);
    return report->format == BENCH_JSON ? json_print(json_incref(report->rows), err) : WYRM_OK;
}

/* Reads rows back, for the tables, the bars and the page alike. */
#include "base/json_values.h"
#include "base/util.h"
#include "cli/bench/bench.h"

#include <math.h>

const struct bench_sensor bench_sensors[] = {{"battery_celsius", "Battery temperature"},
                                             {"cpu_celsius", "CPU temperature"},
                                             {"gpu_celsius", "GPU temperature"},
                                             {"npu_celsius", "NPU temperature"},
                                             {0}};

double bench_number(const json_t *object, const char *field) {
    const json_t *value = json_object_get(object, field);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *bench_cell(const json_t *value, char *text) {
    if (json_is_string(value) || json_is_null(value))
        return json_str(value).ptr;
    if (json_is_real(value))
        snprintf(text, BENCH_TEXT_BYTES, "%f", json_real_value(value));
    else
        snprintf(text, BENCH_TEXT_BYTES, "%lld",
                 json_is_true(value) ? 1 : (long long)json_integer_value(value));
    return text;
}

bench_test bench_row_test(const json_t *row) {
    return (bench_test){(int)json_integer_value(json_object_get(row, "n_prompt")),
                        (int)json_integer_value(json_object_get(row, "n_gen")),
                        (int)json_integer_value(json_object_get(row, "n_depth"))};
}

/* Where a buffer of BENCH_TEXT_BYTES goes on, as the first two arguments of snprintf. */
#define END_OF(text) (text) + strlen(text), BENCH_TEXT_BYTES - strlen(text)

const char *bench_test_name(bench_test test, char *text) {
    text[0] = '\0';
    if (test.prompt)
        snprintf(END_OF(text), "pp%d%s", test.prompt, test.generate ? "+" : "");
    if (test.generate)
        snprintf(END_OF(text), "tg%d", test.generate);
    if (test.depth)
        snprintf(END_OF(text), " @ d%d", test.depth);
    return text;
}

const char *bench_row_label(const bench_report *report, const json_t *row, char *text) {
    char cell[BENCH_TEXT_BYTES];
    snprintf(text, BENCH_TEXT_BYTES, "%s", json_member_str(row, "devices").ptr);
    for (const char *const *field = report->columns; *field; field++) {
        const bool speaks_for_itself = strcmp(*field, "model_type") == 0;
        snprintf(END_OF(text), ", %s%s%.128s", speaks_for_itself ? "" : *field, speaks_for_itself ? "" : " ",
                 bench_cell(json_object_get(row, *field), cell));
    }
    return text;
}

const char *bench_row_notes(const json_t *row, char *text) {
    const double gain = bench_number(row, "vs_cpu_percent"), share = bench_number(row, "bandwidth_percent");
    text[0] = '\0';
    if (!isnan(gain) && gain != 0)
        snprintf(END_OF(text), "%+.1f%% vs CPU", gain);
    if (!isnan(share))
        snprintf(END_OF(text), "%s%.0f%% of %s%.1f GB/s", *text ? ", " : "", share,
                 json_is_true(json_object_get(row, "bandwidth_is_cpus")) ? "the CPU's " : "",
                 bench_number(row, "bandwidth") * 1e-9);
    return text;
}

json_t *bench_same_test(const json_t *rows, size_t first) {
    const bench_test test = bench_row_test(json_array_get(rows, first));
    json_t *group = json_array();
    for (size_t i = 0; group && i < json_array_size(rows); i++) {
        const bench_test other = bench_row_test(json_array_get(rows, i));
        if (other.prompt == test.prompt && other.generate == test.generate && other.depth == test.depth &&
            (i < first || json_array_append(group, json_array_get(rows, i)) != 0)) {
            json_decref(group);
            group = NULL;
        }
    }
    return group;
}

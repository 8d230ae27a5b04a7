/* Draws speeds as bars of text, for a screen of any width from a phone's up. */
#include "base/util.h"
#include "cli/bench/bench.h"
#include "cli/terminal.h"

#include <math.h>

enum { WIDEST_BAR = 40, NARROWEST_BAR = 6, TIMELINE_LINES = 12, FIGURE_COLUMNS = 9 };

/* `share` of `cells`, to an eighth of a cell. */
static void print_bar(double share, int cells) {
    static const char *const ends[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
    const int eighths = (int)fmax(round(share * cells * 8), 1);
    const bool colour = terminal_has_colour(stdout);
    fputs(colour ? "\033[36m" : "", stdout);
    for (int i = 0; i < eighths / 8; i++)
        fputs("█", stdout);
    printf("%s%s%*s", ends[eighths % 8], colour ? "\033[0m" : "", cells - DIV_UP(eighths, 8), "");
}

static int bar_cells(int other_columns) {
    return MAX(NARROWEST_BAR, MIN(WIDEST_BAR, terminal_columns(stdout) - 1 - other_columns));
}

static double highest(const json_t *items, const char *field) {
    double most = 0;
    for (size_t i = 0; i < json_array_size(items); i++)
        most = fmax(most, bench_number(json_array_get(items, i), field));
    return most;
}

/* What does not fit beside the narrowest bar goes on a line of its own. */
static void print_group(const bench_report *report, const json_t *group) {
    char text[BENCH_TEXT_BYTES];
    size_t i;
    json_t *row;
    int label_width = 0, notes_width = 0;
    json_array_foreach(group, i, row) {
        label_width = MAX(label_width, (int)strlen(bench_row_label(report, row, text)));
        notes_width = MAX(notes_width, (int)strlen(bench_row_notes(row, text)));
    }
    const int columns = terminal_columns(stdout) - 1;
    const bool label_apart = label_width > columns / 3;
    const int indent = label_apart ? 2 : label_width + 1, used = indent + FIGURE_COLUMNS;
    const bool notes_apart = used + 2 + notes_width + 3 * NARROWEST_BAR > columns;
    const int cells = bar_cells(used + (notes_apart ? 0 : 2 + notes_width));
    printf("%s, tokens a second\n", bench_test_name(bench_row_test(json_array_get(group, 0)), text));
    json_array_foreach(group, i, row) {
        print_masked("%s", bench_row_label(report, row, text));
        printf("%s%*s", label_apart ? "\n" : "", label_apart ? indent : indent - (int)strlen(text), "");
        print_bar(bench_number(row, "avg_ts") / highest(group, "avg_ts"), cells);
        printf(" %*.1f", FIGURE_COLUMNS - 1, bench_number(row, "avg_ts"));
        if (*bench_row_notes(row, text))
            printf("%s%*s%s", notes_apart ? "\n" : "", notes_apart ? indent : 2, "", text);
        putchar('\n');
    }
}

static const struct bench_sensor *first_sensor(const json_t *point) {
    const struct bench_sensor *sensor = bench_sensors;
    while (sensor->field && isnan(bench_number(point, sensor->field)))
        sensor++;
    return sensor->field ? sensor : NULL;
}

/* Each line has the mean speed of its points, and the temperature at the last of them. */
static void print_timeline(const bench_report *report, const json_t *row) {
    const json_t *points = json_object_get(row, "timeline");
    const size_t count = json_array_size(points), lines = MIN(count, TIMELINE_LINES);
    const struct bench_sensor *sensor = first_sensor(json_array_get(points, 0));
    char text[BENCH_TEXT_BYTES];
    printf("%s on ", bench_test_name(bench_row_test(row), text));
    print_masked("%s", bench_row_label(report, row, text));
    printf(": t/s, %s\n", sensor ? sensor->name : "no readable sensor");
    const int cells = bar_cells(10 + FIGURE_COLUMNS + (sensor ? 8 : 0));
    for (size_t line = 0; line < lines; line++) {
        const size_t first = line * count / lines, end = (line + 1) * count / lines;
        double speed = 0;
        for (size_t i = first; i < end; i++)
            speed += bench_number(json_array_get(points, i), "ts") / (double)(end - first);
        const json_t *last = json_array_get(points, end - 1);
        printf("%7.1f s ", bench_number(last, "seconds"));
        print_bar(speed / highest(points, "ts"), cells);
        printf(" %*.1f", FIGURE_COLUMNS - 1, speed);
        if (sensor && !isnan(bench_number(last, sensor->field)))
            printf(" %5.1f C", bench_number(last, sensor->field));
        putchar('\n');
    }
}

void bench_print_bars(const bench_report *report) {
    const bool fenced = !is_terminal(stdout); /* so that the whole stays Markdown */
    const char *gap = fenced ? "\n```\n" : "\n";
    bool any = false;
    size_t i;
    json_t *row;
    json_array_foreach(report->rows, i, row) {
        if (json_object_get(row, "timeline")) {
            fputs(any ? "\n" : gap, stdout);
            print_timeline(report, row);
            any = true;
        }
    }
    for (i = 0; report->compare && i < json_array_size(report->rows); i++) {
        json_t *group = bench_same_test(report->rows, i);
        if (group) {
            fputs(any ? "\n" : gap, stdout);
            print_group(report, group);
            any = true;
        }
        json_decref(group);
    }
    if (any && fenced)
        puts("```");
}

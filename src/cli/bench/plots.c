/* Inline SVG. Places are percentages and only the curves are stretched, so text keeps its size at any width.
 */
#include "base/json_values.h"
#include "base/util.h"
#include "cli/bench/bench.h"

#include <math.h>

enum { COLOURS = 6, PLOT_HEIGHT = 170, CURVE_UNITS = 1000 };

static void begin_figure(strbuf *page, const char *title, const char *unit) {
    strbuf_printf(page, "<figure><figcaption>%s <small>%s</small></figcaption>\n", title, unit);
}

void plot_bars(strbuf *page, const bench_report *report, const json_t *group) {
    char text[BENCH_TEXT_BYTES];
    size_t i;
    json_t *row;
    double most = 0;
    json_array_foreach(group, i, row) most =
        fmax(most, bench_number(row, "avg_ts") + bench_number(row, "stddev_ts"));
    begin_figure(page, bench_test_name(bench_row_test(json_array_get(group, 0)), text), "tokens a second");
    json_array_foreach(group, i, row) {
        const double mean = bench_number(row, "avg_ts"), deviation = bench_number(row, "stddev_ts");
        strbuf_puts(page, "<div class=figures><span>");
        page_text(page, bench_row_label(report, row, text));
        strbuf_printf(page,
                      "</span><b>%.1f <small>± %.1f</small></b></div>\n"
                      "<svg width=\"100%%\" height=\"16\" class=\"c%d\" aria-hidden=\"true\">"
                      "<rect class=\"track\" width=\"100%%\" height=\"16\" rx=\"3\"/>"
                      "<rect class=\"bar\" width=\"%.2f%%\" height=\"16\" rx=\"3\"/>"
                      "<line class=\"spread\" x1=\"%.2f%%\" x2=\"%.2f%%\" y1=\"8\" y2=\"8\"/></svg>\n",
                      mean, deviation, (int)(i % COLOURS), 100 * mean / most,
                      100 * fmax(mean - deviation, 0) / most, 100 * (mean + deviation) / most);
        strbuf_printf(page, "<small>%s</small>\n", bench_row_notes(row, text));
    }
    strbuf_puts(page, "</figure>\n");
}

typedef struct axis {
    double low, high, step;
} axis;

/* Widens a range to round marks, about four of them. */
static axis round_axis(double low, double high) {
    const double rough = (high - low) / 4, decade = pow(10, floor(log10(rough))), digit = rough / decade;
    const double step = decade * (digit <= 1.2 ? 1 : digit <= 2.5 ? 2 : digit <= 6 ? 5 : 10);
    return (axis){floor(low / step) * step, ceil(high / step) * step, step};
}

static double share_of(axis a, double value) {
    return (value - a.low) / (a.high - a.low);
}

/* One field of the timelines, against time. */
typedef struct chart {
    const char *field, *title, *unit;
    bool from_zero;
    double least_span;
    double limit; /* marked by a line; 0 for none */
} chart;

/* False if no point has the field. */
static bool find_axes(const chart *c, const json_t *group, axis *time, axis *values) {
    double low = NAN, high = NAN, last = 0;
    size_t i, j;
    json_t *row, *point;
    json_array_foreach(group, i, row) json_array_foreach(json_object_get(row, "timeline"), j, point) {
        low = fmin(low, bench_number(point, c->field));
        high = fmax(high, bench_number(point, c->field));
        last = fmax(last, bench_number(point, "seconds"));
    }
    if (isnan(low))
        return false;
    low = c->from_zero ? 0 : low;
    *values = round_axis(low, fmax(fmax(high, c->limit), low + c->least_span));
    *time = round_axis(0, fmax(last, 0.1));
    time->high = fmax(last, 0.1);
    return true;
}

static void draw_axes(strbuf *page, axis time, axis values) {
    for (int i = 0; values.low + (i - 0.5) * values.step < values.high; i++) {
        const double value = values.low + i * values.step, y = PLOT_HEIGHT * (1 - share_of(values, value));
        strbuf_printf(page,
                      "<line class=\"grid\" x2=\"100%%\" y1=\"%.1f\" y2=\"%.1f\"/>"
                      "<text x=\"-6\" y=\"%.1f\" text-anchor=\"end\">%g</text>\n",
                      y, y, y + 4, value);
    }
    for (int i = 0; i * time.step <= time.high; i++)
        strbuf_printf(page, "<text x=\"%.2f%%\" y=\"%d\" text-anchor=\"middle\">%g s</text>\n",
                      100 * share_of(time, i * time.step), PLOT_HEIGHT + 18, i * time.step);
}

/* A missing reading breaks the curve. */
static void draw_curve(strbuf *page, const json_t *points, const char *field, size_t colour, axis time,
                       axis values) {
    strbuf_printf(page, "<path class=\"series c%d%s\" d=\"", (int)(colour % COLOURS),
                  json_array_size(points) == 1 ? " lone" : "");
    bool drawing = false;
    size_t i;
    json_t *point;
    json_array_foreach(points, i, point) {
        const double value = bench_number(point, field);
        if (!isnan(value))
            strbuf_printf(page, "%c%.1f %.1f%s", drawing ? 'L' : 'M',
                          CURVE_UNITS * share_of(time, bench_number(point, "seconds")),
                          CURVE_UNITS * (1 - share_of(values, value)), drawing ? "" : "h0");
        drawing = !isnan(value);
    }
    strbuf_puts(page, "\"/>\n");
}

static void plot_chart(strbuf *page, const bench_report *report, const json_t *group, const chart *c) {
    axis time, values;
    if (!find_axes(c, group, &time, &values))
        return;
    begin_figure(page, c->title, c->unit);
    strbuf_printf(
        page,
        "<div class=plot><svg width=\"100%%\" height=\"%d\" role=\"img\" aria-label=\"%s over time\">\n",
        PLOT_HEIGHT, c->title);
    draw_axes(page, time, values);
    const double limit_y = PLOT_HEIGHT * (1 - share_of(values, c->limit));
    if (c->limit > 0)
        strbuf_printf(page, "<line class=\"limit\" x2=\"100%%\" y1=\"%.1f\" y2=\"%.1f\"/>\n", limit_y,
                      limit_y);
    strbuf_printf(page, "<svg viewBox=\"0 0 %d %d\" preserveAspectRatio=\"none\">\n", CURVE_UNITS,
                  CURVE_UNITS);
    size_t i;
    json_t *row;
    json_array_foreach(group, i, row)
        draw_curve(page, json_object_get(row, "timeline"), c->field, i, time, values);
    strbuf_puts(page, "</svg></svg></div><div class=key>");
    json_array_foreach(group, i, row) {
        char label[BENCH_TEXT_BYTES];
        strbuf_printf(page, "<span class=c%d>● ", (int)(i % COLOURS));
        page_text(page, bench_row_label(report, row, label));
        strbuf_puts(page, "</span>");
    }
    strbuf_puts(page, "</div></figure>\n");
}

void plot_speeds(strbuf *page, const bench_report *report, const json_t *group) {
    char name[BENCH_TEXT_BYTES];
    bench_test_name(bench_row_test(json_array_get(group, 0)), name);
    plot_chart(page, report, group, &(chart){"ts", name, "tokens a second", true, 1e-3, 0});
}

void plot_heat(strbuf *page, const bench_report *report, const json_t *group) {
    plot_chart(page, report, group, &(chart){"headroom", "Thermal headroom", "severe at 1", false, 0.2, 1});
    plot_chart(page, report, group, &(chart){"thermal_status", "Thermal status", "severe at 3", true, 4, 3});
    for (const struct bench_sensor *sensor = bench_sensors; sensor->field; sensor++)
        plot_chart(page, report, group, &(chart){sensor->field, sensor->name, "°C", false, 4, 0});
    if (str_is(json_member_str(json_array_get(group, 0), "power"), "sustained"))
        plot_chart(page, report, group,
                   &(chart){"duty", "Duty", "share of the time spent working", true, 1, 0});
}

/* wyrm doctor: the library's report, as JSON or laid out for a phone's narrow screen. */
#include "base/json_values.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/doctor/report.h"
#include "cli/terminal.h"
#include "wyrm.h"

#include <stdlib.h>
#include <string.h>

typedef struct doctor_args {
    model_args model;
    const char *report;
    bool json;
} doctor_args;

static const char *text_of(const json_t *object, const char *key) {
    return json_member_str(object, key).ptr;
}

static double number_of(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static void print_row(const char *label, const char *text) {
    if (*text)
        print_wrapped(16, "  %-13s %s\n", label, text);
}

/* Prints a row for each field that is known and is no list. */
static void print_section(const char *title, json_t *section) {
    print_masked("%s\n", title);
    const char *key;
    json_t *value;
    bool any = false;
    json_object_foreach(section, key, value) {
        char label[32], number[32] = "";
        const char *unit = strrchr(key, '_');
        const double figure = json_number_value(value);
        if (unit && strcmp(unit, "_bytes") == 0)
            snprintf(number, sizeof number, figure < MIB ? "%.0f KiB" : "%.0f MiB",
                     figure / (figure < MIB ? 1024 : MIB));
        else if (unit && strcmp(unit, "_celsius") == 0)
            snprintf(number, sizeof number, "%.1f C", figure);
        snprintf(label, sizeof label, "%.*s", (int)(*number ? (size_t)(unit - key) : strlen(key)), key);
        for (char *gap = label; (gap = strchr(gap, '_'));)
            *gap = ' ';
        if (!*number)
            snprintf(number, sizeof number, "%g", figure);
        if (json_is_boolean(value))
            print_row(label, json_is_true(value) ? "yes" : "no");
        else
            print_row(label, json_is_number(value) ? number : text_of(section, key));
        any |= !json_is_null(value);
    }
    if (!any)
        print_masked("  nothing can be read here\n");
}

static bool cores_alike(const json_t *a, const json_t *b) {
    static const char *const keys[] = {"kind", "midr", "max_mhz", "cap_mhz", "allowed"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (!json_equal(json_object_get(a, keys[i]), json_object_get(b, keys[i])))
            return false;
    return true;
}

static void print_cpu(json_t *cpu) {
    print_section("CPU", cpu);
    size_t i;
    json_t *item;
    strbuf text = {0};
    json_array_foreach(json_object_get(cpu, "features"), i, item)
        strbuf_printf(&text, "%s%s", i ? " " : "", json_string_value(item));
    print_row("features", strbuf_view(&text).ptr);
    const json_t *cores = json_object_get(cpu, "cores");
    json_array_foreach(cores, i, item) {
        int count = 1;
        for (; cores_alike(item, json_array_get(cores, i + 1)); i++)
            count++;
        char label[32];
        snprintf(label, sizeof label, "%d %s", count, count == 1 ? "core" : "cores");
        strbuf_truncate(&text, 0);
        strbuf_puts(&text, text_of(item, "kind"));
        const double top = number_of(item, "max_mhz"), cap = number_of(item, "cap_mhz");
        if (top > 0)
            strbuf_printf(&text, ", %.0f MHz", top);
        if (cap > 0 && cap < top)
            strbuf_printf(&text, " held to %.0f", cap);
        strbuf_puts(&text, json_is_true(json_object_get(item, "allowed")) ? "" : ", not allowed now");
        print_row(label, strbuf_view(&text).ptr);
    }
    strbuf_free(&text);
}

static void print_drivers(const json_t *report) {
    size_t i;
    json_t *item, *opencl = json_object_get(report, "opencl");
    json_array_foreach(json_object_get(report, "vendor_files"), i, item) print_wrapped(
        4, "%s  %-13s %s\n", i ? "" : "Vendor files\n", text_of(item, "state"), text_of(item, "path"));
    print_masked("Routes to OpenCL\n");
    json_array_foreach(json_object_get(opencl, "routes"), i, item) print_wrapped(
        4, "  %s: %s\n", text_of(item, "name"), *text_of(item, "error") ? text_of(item, "error") : "works");
    print_section("OpenCL", opencl);
    json_t *npu = json_object_get(report, "npu");
    print_section("NPU", npu);
    json_array_foreach(json_object_get(npu, "self_test"), i, item)
        print_row(text_of(item, "name"), *text_of(item, "error") ? text_of(item, "error") : "passed");
}

static void print_tuning(const json_t *tuning) {
    size_t i;
    json_t *item;
    printf("Tuning\n");
    print_row("tuned", json_is_true(json_object_get(tuning, "tuned")) ? "yes" : "no; run 'wyrm tune MODEL'");
    json_array_foreach(json_object_get(tuning, "speeds"), i, item) {
        const char *state = json_is_true(json_object_get(item, "tuned")) ? "tuned" : "probed";
        if (!json_is_true(json_object_get(item, "mapped")))
            print_wrapped(4, "  %-6s %-6s %s\n", text_of(item, "device"),
                          json_object_get(item, "error") ? "failed" : state, text_of(item, "model"));
    }
}

static void print_report(const json_t *report) {
    print_masked("wyrm %s\n", text_of(report, "version"));
    print_section("System", json_object_get(report, "system"));
    print_cpu(json_object_get(report, "cpu"));
    print_section("Memory", json_object_get(report, "memory"));
    print_drivers(report);
    print_section("Heat", json_object_get(report, "heat"));
    print_tuning(json_object_get(report, "tuning"));
    size_t i;
    json_t *item;
    json_array_foreach(json_object_get(report, "findings"), i, item) print_wrapped(
        2, "\n%s: %s\n  %s\n", text_of(item, "level"), text_of(item, "problem"), text_of(item, "remedy"));
    if (json_is_true(json_object_get(json_object_get(report, "opencl"), "gpu")))
        print_wrapped(0, "\nA GPU was found. Run 'wyrm verify' to prove that it computes correctly.\n");
}

static wyrm_status doctor_run(void *user, operands rest, wyrm_error *err) {
    (void)rest;
    const doctor_args *args = user;
    if (args->report && args->json)
        return FAIL(err, WYRM_ERR_ARGUMENT, "a report holds the JSON already; leave out --json");
    if (args->report)
        return doctor_report(args->report, &args->model, err);
    if (args->model.name)
        return FAIL(err, WYRM_ERR_ARGUMENT, "a model is only for a report; add --report FILE.tar.gz");
    char *text;
    wyrm_status status = wyrm_doctor(&text, err);
    if (!text)
        return status;
    json_t *report;
    if (json_decode(str_of(text), 0, &report, NULL, NULL) != WYRM_OK)
        status = FAIL_MEMORY(err);
    else if (args->json)
        json_print_text(text);
    else
        print_report(report);
    json_decref(report);
    free(text);
    return status;
}

static const option doctor_options[] = {
    OPTION("--json", NULL, ON, doctor_args, json, "print JSON, with nothing personal in it"),
    OPTION("--report", "FILE.tar.gz", TEXT, doctor_args, report,
           "verify, time and tune every device, and pack the results for a bug report"),
    {0},
};
static const option_group doctor_group = {.title = "Output", .options = doctor_options};
static const group_use doctor_groups[] = {
    {&doctor_group, 0}, {&model_group, offsetof(doctor_args, model)}, {0}};

const command doctor_command = {
    .name = "doctor",
    .summary = "show what this machine has, what is missing and how to mend it",
    .description =
        "Reports the chip, cores, memory, vendor libraries, GPU, NPU and heat. Tries each route to the "
        "OpenCL driver afresh, and gives a remedy for each fault. Exits 0 if at least the CPU works.\n"
        "A report takes some minutes, carries on after any failure, and holds nothing personal. Without -m "
        "it "
        "measures the latest model in 'wyrm list'.",
    .groups = doctor_groups,
    .args_size = sizeof(doctor_args),
    .run = doctor_run,
};

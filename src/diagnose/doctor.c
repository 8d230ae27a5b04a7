/* The system, the CPU, memory and heat. Nothing here names the user, the host or a serial number. */
#include "diagnose/doctor.h"

#include "backend/backends.h"
#include "backend/check/check.h"
#include "base/util.h"
#include "host/devices.h"
#include "platform/android.h"
#include "platform/cores.h"
#include "platform/heat_watch.h"
#include "platform/system.h"
#include "wyrm/device.h"
#include "wyrm/system.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { REPORT_FORMAT = 1, ANDROID_12 = 31, ANDROID_14 = 34, LOW_MEMORY_MIB = 2048, HOT_BATTERY = 43 };

#define COOL_DOWN "Unplug the charger, take off the case and let it cool before you measure anything."

void doctor_find(examination *e, finding_level level, const char *remedy, const char *problem_format, ...) {
    char problem[2048];
    va_list args;
    va_start(args, problem_format);
    vsnprintf(problem, sizeof problem, problem_format, args);
    va_end(args);
    json_t *finding = report_add(&e->report, e->findings, NULL, json_object());
    report_text(&e->report, finding, "level", level == FINDING_FAULT ? "fault" : "advice");
    report_text(&e->report, finding, "problem", problem);
    report_text(&e->report, finding, "remedy", remedy);
}

static void advise_on_android(examination *e) {
    const long api = strtol(android_property("ro.build.version.sdk").text, NULL, 10);
    const property monitor =
        android_property("persist.sys.fflag.override.settings_enable_monitor_phantom_procs");
    if (api >= ANDROID_12 && strcmp(monitor.text, "false") != 0)
        doctor_find(
            e, FINDING_ADVICE,
            api >= ANDROID_14 ? "Turn on 'Disable child process restrictions' in Developer options."
                              : "From a computer, run: adb shell settings put global "
                                "settings_enable_monitor_phantom_procs false (Android 12L or later).",
            "Unless it has been turned off, the phantom process killer may end a long run with signal 9.");
    doctor_find(e, FINDING_ADVICE,
                "Run termux-wake-lock before a long job or a server, and termux-wake-unlock afterwards.",
                "Without a wake lock, Android suspends wyrm when the screen goes off.");
}

static void examine_system(examination *e) {
    static const char *const properties[][2] = {
        {"maker", "ro.product.manufacturer"},  {"model", "ro.product.model"},
        {"soc_maker", "ro.soc.manufacturer"},  {"soc", "ro.soc.model"},
        {"board", "ro.board.platform"},        {"android", "ro.build.version.release"},
        {"api_level", "ro.build.version.sdk"}, {"firmware", "ro.build.fingerprint"},
    };
    report *r = &e->report;
    json_t *section = report_add(r, r->root, "system", json_object());
    struct utsname kernel = {0};
    uname(&kernel);
    kernel.release[strspn(kernel.release, "0123456789.")] = '\0'; /* the rest may name whoever built it */
    report_text(r, section, "os", android_present() ? "Android" : kernel.sysname);
    report_text(r, section, "kernel", kernel.release);
    report_text(r, section, "architecture", kernel.machine);
    report_int(r, section, "page_bytes", sysconf(_SC_PAGESIZE));
    for (size_t i = 0; i < COUNT_OF(properties); i++)
        report_text(r, section, properties[i][0], android_property(properties[i][1]).text);
    const char *termux = getenv("TERMUX_VERSION");
    report_text(r, section, "termux", termux ? termux : "");

    char folder[PATH_BYTES];
    wyrm_error err;
    if (home_folder(HOME_STATE, "drivers", folder, &err) != WYRM_OK ||
        folder_create(folder, &err) != WYRM_OK ||
        (access(folder, W_OK) != 0 && file_fail(&err, "write", folder) != WYRM_OK))
        doctor_find(e, FINDING_FAULT, "Point WYRM_HOME at a folder that you can write to.",
                    "Checks cannot be remembered, so every start repeats them: %s.", err.message);
}

static void list_cores(examination *e, json_t *section) {
    report *r = &e->report;
    core_layout chip;
    cores_read(&chip);
    const uint64_t allowed = cores_allowed();
    json_t *list = report_add(r, section, "cores", json_array());
    int slowest_share = 100;
    for (int id = 0; id < MAX_CORES; id++) {
        if (!(chip.present >> id & 1))
            continue;
        const core *c = &chip.cores[id];
        int64_t cap_khz = 0;
        if (system_read_int(&cap_khz, "/sys/devices/system/cpu/cpu%d/cpufreq/scaling_max_freq", id) &&
            c->max_khz)
            slowest_share = MIN(slowest_share, (int)(100 * cap_khz / c->max_khz));
        char midr[16];
        snprintf(midr, sizeof midr, "0x%08x", c->midr);
        json_t *item = report_add(r, list, NULL, json_object());
        report_int(r, item, "id", id);
        report_text(r, item, "kind", chip.efficiency >> id & 1 ? "efficiency" : "performance");
        report_text(r, item, "midr", c->midr ? midr : "");
        report_add(r, item, "max_mhz", c->max_khz ? json_integer(c->max_khz / 1000) : json_null());
        report_add(r, item, "cap_mhz", cap_khz ? json_integer(cap_khz / 1000) : json_null());
        report_add(r, item, "allowed", json_boolean(allowed >> id & 1));
    }
    report_int(r, section, "threads", cores_choose(&chip, allowed, 0, 0, false).threads);
    report_int(r, section, "threads_batch", cores_choose(&chip, allowed, 0, 0, true).threads);
    if (android_present() && (chip.present & ~allowed))
        doctor_find(e, FINDING_ADVICE,
                    "Keep Termux on the screen; a wake lock does not bring the cores back.",
                    "Android allows only %d of the %d cores at the moment.",
                    __builtin_popcountll(chip.present & allowed), __builtin_popcountll(chip.present));
    if (slowest_share < 75)
        doctor_find(e, FINDING_ADVICE, "Turn off power saving. " COOL_DOWN,
                    "A core is held to %d%% of its full clock.", slowest_share);
}

static void describe_cpu(examination *e, json_t *section) {
    json_t *features = report_add(&e->report, section, "features", json_array());
    for (unsigned feature = 1; feature; feature <<= 1)
        if (cpu_features() & feature)
            report_text(&e->report, features, NULL, cpu_feature_name(feature));
    list_cores(e, section);
}

static wyrm_status check_cpu(examination *e, wyrm_error *err) {
    const wyrm_engine_options options = wyrm_engine_defaults();
    const backend *b = backend_fallback();
    wyrm_device_info best;
    TRY(wyrm_device_probe(b->name, &best, err));
    device *dev;
    TRY(device_open(b, &options, &dev, err));
    if (strcmp(dev->name, best.name) != 0)
        doctor_find(e, FINDING_FAULT, "Run 'wyrm verify --device cpu', and " PLEASE_REPORT,
                    "The kernels for %s do not work here, so the slower ones for %s are used.", best.name,
                    dev->name);
    const wyrm_status status = check_device(dev, &(check_options){.filter = "layer"}, err);
    b->close(dev);
    return status;
}

static wyrm_status examine_cpu(examination *e, wyrm_error *err) {
    report *r = &e->report;
    json_t *section = report_add(r, r->root, "cpu", json_object());
    const wyrm_status status = check_cpu(e, err);
    report_add(r, section, "works", json_boolean(status == WYRM_OK));
    if (status != WYRM_OK)
        doctor_find(e, FINDING_FAULT,
                    "Rebuild with ./install.sh --clean-build; if it still fails, report it.",
                    "The CPU's kernels do not work: %s.", err->message);
    describe_cpu(e, section);
    return status;
}

static void examine_memory(examination *e) {
    report *r = &e->report;
    const system_memory memory = system_memory_now();
    json_t *section = report_add(r, r->root, "memory", json_object());
    report_int(r, section, "total_bytes", (int64_t)memory.total);
    report_int(r, section, "available_bytes", (int64_t)memory.available);
    if (memory.total && memory.available < LOW_MEMORY_MIB * MIB)
        doctor_find(e, FINDING_ADVICE, "Close other programs, or choose a smaller model or context.",
                    "Only %.0f MiB of memory is available.", memory.available / MIB);
}

/* A fork cannot load Android's libraries under a harmful library path, where the watch's helper can. */
static heat_status ask_android(void) {
    heat_status status = heat_ask_android();
    heat_watch *watch;
    if (status.level == HEAT_UNKNOWN && android_present() && heat_watch_open(&watch, NULL) == WYRM_OK) {
        status = heat_watch_read(watch).status;
        heat_watch_close(watch);
    }
    return status;
}

static void examine_heat(examination *e) {
    static const char *const parts[N_HEAT_PARTS] = {"battery_celsius", "cpu_celsius", "gpu_celsius",
                                                    "npu_celsius"};
    static const char *const levels[] = {"none",     "light",     "moderate", "severe",
                                         "critical", "emergency", "shutdown"};
    report *r = &e->report;
    json_t *section = report_add(r, r->root, "heat", json_object());
    const heat_status status = ask_android();
    const char *level = (size_t)status.level < COUNT_OF(levels) ? levels[status.level] : "";
    report_text(r, section, "throttling", level);
    report_real(r, section, "headroom", status.headroom);
    double celsius[N_HEAT_PARTS];
    heat_read_sensors(celsius);
    for (int part = 0; part < N_HEAT_PARTS; part++)
        report_real(r, section, parts[part], celsius[part]);
    if (*level && status.level >= HEAT_MODERATE)
        doctor_find(e, FINDING_ADVICE, COOL_DOWN, "The phone is hot: Android reports %s throttling.", level);
    else if (celsius[HEAT_BATTERY] > HOT_BATTERY)
        doctor_find(e, FINDING_ADVICE, COOL_DOWN, "The battery is hot, at %.0f C.", celsius[HEAT_BATTERY]);
}

wyrm_status wyrm_machine(char **json, wyrm_error *err) {
    examination e = {.report.root = json_object(), .findings = json_array()};
    examine_system(&e);
    describe_cpu(&e, report_add(&e.report, e.report.root, "cpu", json_object()));
    examine_memory(&e);
    examine_heat(&e);
    json_decref(e.findings);
    return report_finish(&e.report, json, err);
}

wyrm_status wyrm_doctor(char **json, wyrm_error *err) {
    examination e = {.report.root = json_object(), .findings = json_array()};
    report *r = &e.report;
    report_int(r, r->root, "format", REPORT_FORMAT);
    report_text(r, r->root, "version", wyrm_version());
    examine_system(&e);
    wyrm_error fault;
    const wyrm_status status = examine_cpu(&e, &fault);
    examine_memory(&e);
    doctor_examine_drivers(&e);
    examine_heat(&e);
    doctor_examine_tuning(&e);
    if (android_present())
        advise_on_android(&e);
    report_add(r, r->root, "findings", e.findings);
    report_add(r, r->root, "ok", json_boolean(status == WYRM_OK));
    TRY(report_finish(r, json, err));
    return status == WYRM_OK ? WYRM_OK : FAIL(err, status, "%s", fault.message);
}

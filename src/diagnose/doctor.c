/* Reports on the system, the CPU, memory, heat and stored speeds. Nothing here names the user, the host or a
 * serial number. */
#include "backend/backends.h"
#include "backend/check/check.h"
#include "backend/diagnosis.h"
#include "base/util.h"
#include "host/devices.h"
#include "host/speeds/records.h"
#include "platform/android.h"
#include "platform/cores.h"
#include "platform/heat_watch.h"
#include "platform/system.h"
#include "wyrm/device.h"
#include "wyrm/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { REPORT_FORMAT = 1, ANDROID_12 = 31, ANDROID_14 = 34, LOW_MEMORY_MIB = 2048, HOT_BATTERY = 43 };

#define COOL_DOWN "Unplug the charger, take off the case and let it cool before you measure anything."

static void advise_on_android(json_t **findings) {
    const long api = strtol(android_property("ro.build.version.sdk").text, NULL, 10);
    const property monitor =
        android_property("persist.sys.fflag.override.settings_enable_monitor_phantom_procs");
    if (api >= ANDROID_12 && strcmp(monitor.text, "false") != 0)
        add_finding(
            findings, FINDING_ADVICE,
            api >= ANDROID_14 ? "Turn on 'Disable child process restrictions' in Developer options."
                              : "From a computer, run: adb shell settings put global "
                                "settings_enable_monitor_phantom_procs false (Android 12L or later).",
            "Unless it has been turned off, the phantom process killer may end a long run with signal 9.");
    add_finding(findings, FINDING_ADVICE,
                "Run termux-wake-lock before a long job or a server, and termux-wake-unlock afterwards.",
                "Without a wake lock, Android suspends wyrm when the screen goes off.");
}

static json_t *describe_system(json_t **findings) {
    static const char *const properties[][2] = {
        {"maker", "ro.product.manufacturer"},  {"model", "ro.product.model"},
        {"soc_maker", "ro.soc.manufacturer"},  {"soc", "ro.soc.model"},
        {"board", "ro.board.platform"},        {"android", "ro.build.version.release"},
        {"api_level", "ro.build.version.sdk"}, {"firmware", "ro.build.fingerprint"},
    };
    struct utsname kernel = {0};
    uname(&kernel);
    kernel.release[strspn(kernel.release, "0123456789.")] = '\0'; /* the rest may name whoever built it */
    json_t *section =
        json_pack("{s:o, s:o, s:o, s:i}", "os", json_masked(android_present() ? "Android" : kernel.sysname),
                  "kernel", json_masked(kernel.release), "architecture", json_masked(kernel.machine),
                  "page_bytes", (int)sysconf(_SC_PAGESIZE));
    for (size_t i = 0; i < COUNT_OF(properties); i++)
        json_put(&section, properties[i][0], json_masked(android_property(properties[i][1]).text));
    json_put(&section, "termux", json_masked(getenv("TERMUX_VERSION")));

    char folder[PATH_BYTES];
    wyrm_error err;
    if (home_folder(HOME_STATE, "drivers", folder, &err) != WYRM_OK ||
        folder_create(folder, &err) != WYRM_OK ||
        (access(folder, W_OK) != 0 && file_fail(&err, "write", folder) != WYRM_OK))
        add_finding(findings, FINDING_FAULT, "Point WYRM_HOME at a folder that you can write to.",
                    "Checks cannot be remembered, so every start repeats them: %s.", err.message);
    return section;
}

static json_t *describe_cpu(json_t **findings) {
    json_t *features = json_array(), *cores = json_array();
    for (unsigned feature = 1; feature; feature <<= 1)
        if (cpu_features() & feature)
            json_push(&features, json_string(cpu_feature_name(feature)));
    core_layout chip;
    cores_read(&chip);
    const uint64_t allowed = cores_allowed();
    int slowest_share = 100;
    for (int id = 0; id < MAX_CORES; id++) {
        if (!(chip.present >> id & 1))
            continue;
        const core *c = &chip.cores[id];
        int64_t cap_khz = 0;
        if (system_read_int(&cap_khz, "/sys/devices/system/cpu/cpu%d/cpufreq/scaling_max_freq", id) &&
            c->max_khz)
            slowest_share = MIN(slowest_share, (int)(100 * cap_khz / c->max_khz));
        json_push(&cores, json_pack("{s:i, s:s, s:o, s:o, s:o, s:b}", "id", id, "kind",
                                    chip.efficiency >> id & 1 ? "efficiency" : "performance", "midr",
                                    c->midr ? json_sprintf("0x%08x", c->midr) : json_null(), "max_mhz",
                                    c->max_khz ? json_integer(c->max_khz / 1000) : json_null(), "cap_mhz",
                                    cap_khz ? json_integer(cap_khz / 1000) : json_null(), "allowed",
                                    (int)(allowed >> id & 1)));
    }
    if (android_present() && (chip.present & ~allowed))
        add_finding(findings, FINDING_ADVICE,
                    "Keep Termux on the screen; a wake lock does not bring the cores back.",
                    "Android allows only %d of the %d cores at the moment.",
                    __builtin_popcountll(chip.present & allowed), __builtin_popcountll(chip.present));
    if (slowest_share < 75)
        add_finding(findings, FINDING_ADVICE, "Turn off power saving. " COOL_DOWN,
                    "A core is held to %d%% of its full clock.", slowest_share);
    return json_pack("{s:o, s:o, s:i, s:i}", "features", features, "cores", cores, "threads",
                     cores_choose(&chip, allowed, 0, 0, false).threads, "threads_batch",
                     cores_choose(&chip, allowed, 0, 0, true).threads);
}

static wyrm_status check_cpu(json_t **findings, wyrm_error *err) {
    const wyrm_engine_options options = wyrm_engine_defaults();
    const backend *b = backend_fallback();
    wyrm_device_info best;
    TRY(wyrm_device_probe(b->name, &best, err));
    device *dev;
    TRY(device_open(b, &options, &dev, err));
    if (strcmp(dev->name, best.name) != 0)
        add_finding(findings, FINDING_FAULT, "Run 'wyrm verify --device cpu', and " PLEASE_REPORT,
                    "The kernels for %s do not work here, so the slower ones for %s are used.", best.name,
                    dev->name);
    const wyrm_status status = check_device(dev, &(check_options){.filter = "layer"}, err);
    b->close(dev);
    return status;
}

static json_t *describe_memory(json_t **findings) {
    const system_memory memory = system_memory_now();
    if (memory.total && memory.available < LOW_MEMORY_MIB * MIB)
        add_finding(findings, FINDING_ADVICE, "Close other programs, or choose a smaller model or context.",
                    "Only %.0f MiB of memory is available.", memory.available / MIB);
    return json_pack("{s:I, s:I}", "total_bytes", (json_int_t)memory.total, "available_bytes",
                     (json_int_t)memory.available);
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

static json_t *describe_heat(json_t **findings) {
    static const char *const parts[N_HEAT_PARTS] = {"battery_celsius", "cpu_celsius", "gpu_celsius",
                                                    "npu_celsius"};
    static const char *const levels[] = {"none",     "light",     "moderate", "severe",
                                         "critical", "emergency", "shutdown"};
    const heat_status status = ask_android();
    const char *level = (size_t)status.level < COUNT_OF(levels) ? levels[status.level] : "";
    json_t *section =
        json_pack("{s:o, s:o}", "throttling", json_masked(level), "headroom", json_finite(status.headroom));
    double celsius[N_HEAT_PARTS];
    heat_read_sensors(celsius);
    for (int part = 0; part < N_HEAT_PARTS; part++)
        json_put(&section, parts[part], json_finite(celsius[part]));
    if (*level && status.level >= HEAT_MODERATE)
        add_finding(findings, FINDING_ADVICE, COOL_DOWN, "The phone is hot: Android reports %s throttling.",
                    level);
    else if (celsius[HEAT_BATTERY] > HOT_BATTERY)
        add_finding(findings, FINDING_ADVICE, COOL_DOWN, "The battery is hot, at %.0f C.",
                    celsius[HEAT_BATTERY]);
    return section;
}

static json_t *describe_tuning(json_t **findings) {
    record_list list = {0};
    wyrm_error why;
    if (records_read(&list, &why) != WYRM_OK)
        add_finding(findings, FINDING_ADVICE, "Delete the file, and run 'wyrm tune'.",
                    "Stored speeds are ignored: %s.", why.message);
    const uint64_t machine = machine_key();
    json_t *speeds = json_array();
    bool tuned = false;
    for (size_t i = 0; i < list.count; i++) {
        const speed_record *r = &list.records[i];
        if (r->machine != machine)
            continue;
        tuned |= r->speed.tuned && r->failure.status == WYRM_OK;
        json_t *item = json_pack("{s:o, s:b}", "model", json_masked(r->model), "tuned", r->speed.tuned);
        json_push(&speeds, json_merge(item, record_describe(r)));
    }
    records_free(&list);
    return json_pack("{s:o, s:b}", "speeds", speeds, "tuned", tuned);
}

wyrm_status wyrm_machine(char **json, wyrm_error *err) {
    json_t *none = NULL; /* takes no findings */
    return json_finish(json_pack("{s:o, s:o, s:o, s:o}", "system", describe_system(&none), "cpu",
                                 describe_cpu(&none), "memory", describe_memory(&none), "heat",
                                 describe_heat(&none)),
                       json, err);
}

wyrm_status wyrm_doctor(char **json, wyrm_error *err) {
    json_t *findings = json_array();
    json_t *report = json_pack("{s:i, s:s, s:o}", "format", REPORT_FORMAT, "version", wyrm_version(),
                               "system", describe_system(&findings));
    wyrm_error fault;
    const wyrm_status status = check_cpu(&findings, &fault);
    if (status != WYRM_OK)
        add_finding(&findings, FINDING_FAULT,
                    "Rebuild with ./install.sh --clean-build; if it still fails, report it.",
                    "The CPU's kernels do not work: %s.", fault.message);
    json_put(&report, "cpu",
             json_merge(json_pack("{s:b}", "works", status == WYRM_OK), describe_cpu(&findings)));
    json_put(&report, "memory", describe_memory(&findings));
    report = json_merge(report, backends_diagnose(&findings));
    json_put(&report, "heat", describe_heat(&findings));
    json_put(&report, "tuning", describe_tuning(&findings));
    if (android_present())
        advise_on_android(&findings);
    json_put(&report, "findings", findings);
    json_put(&report, "ok", json_boolean(status == WYRM_OK));
    TRY(json_finish(report, json, err));
    return status == WYRM_OK ? WYRM_OK : FAIL(err, status, "%s", fault.message);
}

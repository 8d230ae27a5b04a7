#include "diagnose/doctor.h"

#include "backend/hexagon/host/npu.h"
#include "backend/standing.h"
#include "base/util.h"
#include "platform/marker.h"
#include "platform/opencl_search.h"
#include "platform/system.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

static void list_vendor_files(report *r) {
    static const char *const names[] = {"libOpenCL.so", "libOpenCL_adreno.so", "libCB.so", "libgsl.so",
                                        NPU_DRIVER};
    json_t *list = report_add(r, r->root, "vendor_files", json_array());
    for (size_t i = 0; android_present() && i < COUNT_OF(names); i++) {
        char path[PATH_BYTES];
        struct stat info;
        const bool present = system_path(path, VENDOR_FOLDER "/%s", names[i]) && stat(path, &info) == 0;
        const char *state = present ? "present" : errno == ENOENT ? "missing" : "hidden";
        json_t *item = report_add(r, list, NULL, json_object());
        report_add(r, item, "path", json_sprintf(VENDOR_FOLDER "/%s", names[i]));
        report_text(r, item, "state", state);
        report_add(r, item, "bytes", present ? json_integer(info.st_size) : json_null());
    }
}

static void explain_missing_gpu(examination *e, const opencl_search *search) {
    const route_probe *best = search->best;
    if (best->end != CHILD_FINISHED)
        doctor_find(
            e, FINDING_FAULT,
            "Restart the machine and update its driver or firmware; WYRM_DRIVER_TIMEOUT=60 gives a slow "
            "driver more seconds. If that does not help, " PLEASE_REPORT,
            "The GPU is not used: %s.", best->error);
    else if (!android_present())
        doctor_find(
            e, FINDING_ADVICE,
            "If this machine has a GPU, install an OpenCL loader (Debian: ocl-icd-libopencl1) and its "
            "driver (mesa-opencl-icd, intel-opencl-icd or nvidia-opencl-icd).",
            "No GPU was found: %s.", best->error);
    else if (!vendor_file_may_exist("libOpenCL.so"))
        doctor_find(e, FINDING_FAULT, "Only the phone's maker can add one. wyrm runs on the CPU.",
                    "This phone's firmware has no OpenCL driver.");
    else
        doctor_find(e, FINDING_FAULT,
                    "Run 'logcat -d | grep -iE \"adreno|vndksupport|libCB\"' for the driver's own words, "
                    "and " PLEASE_REPORT,
                    "No route reaches the OpenCL driver; the first one says: %s.", search->probes[0].error);
}

/* Older Adrenos give their model number only in the version: "OpenCL 3.0 Adreno(TM) 730". */
static void add_adreno_model(report *r, json_t *section, const route_probe *probe) {
    static const char brand[] = "Adreno(TM) ";
    const char *found = strstr(probe->version, brand);
    if (!found)
        found = strstr(probe->device, brand);
    report_text(r, section, "adreno", found ? found + strlen(brand) : "");
}

/* Returns the route to a GPU, or NULL. */
static const route *examine_opencl(examination *e) {
    report *r = &e->report;
    opencl_search search;
    opencl_search_now(&search);
    const route_probe *best = search.best;
    json_t *section = report_add(r, r->root, "opencl", json_object());
    report_add(r, section, "gpu", json_boolean(best->reach == REACH_GPU));
    report_text(r, section, "route", best->reach == REACH_NOTHING ? "" : best->route->name);
    report_text(r, section, "device", best->device);
    add_adreno_model(r, section, best);
    report_text(r, section, "version", best->version);
    report_text(r, section, "driver", best->driver);
    report_text(r, section, "platform", best->platform);
    json_t *list = report_add(r, section, "routes", json_array());
    for (const route_probe *probe = search.probes; probe < search.probes + search.count; probe++) {
        json_t *item = report_add(r, list, NULL, json_object());
        report_text(r, item, "name", probe->route->name);
        report_text(r, item, "error", probe->error);
    }
    if (best->reach != REACH_GPU)
        explain_missing_gpu(e, &search);
    return best->reach == REACH_GPU ? best->route : NULL;
}

static void add_npu_steps(examination *e, json_t *section, const npu_self_test *test) {
    json_t *list = report_add(&e->report, section, "self_test", json_array());
    bool told = false;
    for (const struct npu_step *s = test->steps; s < test->steps + test->n_steps; s++) {
        json_t *item = report_add(&e->report, list, NULL, json_object());
        report_text(&e->report, item, "name", s->name);
        report_text(&e->report, item, "error", s->error);
        if (*s->error && !told)
            doctor_find(e, test->opens ? FINDING_FAULT : FINDING_ADVICE,
                        "Not every chip and firmware allows it. 'wyrm verify --device npu' tries again; if "
                        "that does not help, " PLEASE_REPORT,
                        "The NPU failed its self-test at '%s': %s.", s->name, s->error);
        told |= *s->error;
    }
}

static bool may_be_snapdragon(void) {
#ifdef __aarch64__
    return true;
#else
    return android_present();
#endif
}

static void examine_npu(examination *e, const route *gpu_route) {
    report *r = &e->report;
    npu_self_test test;
    wyrm_error err = {0}, why;
    const bool works = npu_test(&test, &err) == WYRM_OK;
    const standing result = npu_current_standing(&why);
    json_t *section = report_add(r, r->root, "npu", json_object());
    report_add(r, section, "built", json_boolean(npu_is_built()));
    report_add(r, section, "library_loads", json_boolean(test.opens));
    report_text(r, section, "tier", works ? npu_best_tier(test.features) : "");
    report_add(r, section, "verified", json_boolean(result == STANDING_GOOD));
    report_text(r, section, "error", works ? "" : err.message);
    add_npu_steps(e, section, &test);
    if (!npu_is_built() && may_be_snapdragon())
        doctor_find(
            e, FINDING_ADVICE,
            "For a Snapdragon's NPU, install clang and lld 19 or later (Debian: clang-19 lld-19) and "
            "run './install.sh --rebuild'.",
            "This build has no NPU library: it was turned off, or no compiler had the Hexagon target.");
    if (works && result != STANDING_GOOD)
        doctor_find(e, result == STANDING_FAULTED ? FINDING_FAULT : FINDING_ADVICE,
                    "--device auto can take the NPU once it has passed 'wyrm verify --device npu'.",
                    "Not in use: %s.", why.message);
    if (gpu_route && gpu_route->path >= PATH_VENDOR)
        doctor_find(e, FINDING_ADVICE, "Nothing needs setting: wyrm restarts itself when it uses the GPU.",
                    "The GPU needs " VENDOR_FOLDER
                    " on the library path, so the NPU is unavailable beside it.");
}

static void note_disabled_step(void *user, const char *name) {
    doctor_find(user, FINDING_FAULT, "Run 'wyrm verify' to try it again; if it crashes, " PLEASE_REPORT,
                "wyrm hung or died twice in a row while %s, so it no longer tries.", name);
}

void doctor_examine_drivers(examination *e) {
    strbuf harmful = {0};
    if (android_present())
        library_path_folders(true, &harmful);
    if (harmful.len > 0)
        doctor_find(e, FINDING_ADVICE,
                    "wyrm gets round it by restarting itself. To spare it that, take LD_LIBRARY_PATH out of "
                    "your shell's start-up files.",
                    "LD_LIBRARY_PATH holds %s, which shadows libraries that drivers or wyrm need.",
                    harmful.data);
    strbuf_free(&harmful);
    list_vendor_files(&e->report);
    examine_npu(e, examine_opencl(e));
    wyrm_error why;
    for (const backend *const *b = (const backend *[]){&backend_gpu, &backend_npu, NULL}; *b; b++)
        if (standing_check_revocation(*b, &why) != WYRM_OK)
            doctor_find(e, FINDING_FAULT, "Update the driver or firmware if you can, and " PLEASE_REPORT,
                        "Not in use: %s.", why.message);
    markers_each_disabled(note_disabled_step, e);
}

#include "engine/doctor.h"

#include "base/util.h"
#include "engine/trust.h"
#include "platform/marker.h"
#include "platform/opencl_search.h"
#include "platform/system.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#define NPU_LIBRARY "libcdsprpc.so"
#define PLEASE_REPORT "please report it with the output of 'wyrm doctor --json'."

static void list_vendor_files(report *r) {
    static const char *const names[] = {"libOpenCL.so", "libOpenCL_adreno.so", "libCB.so", "libgsl.so",
                                        NPU_LIBRARY};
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

static void open_npu_in_child(void *user) {
    (void)user;
    void *library;
    wyrm_error err;
    if (vendor_library_open(WAY_SPHAL, NPU_LIBRARY, &library, &err) != WYRM_OK &&
        vendor_library_open(WAY_SUPPORT, NPU_LIBRARY, &library, NULL) != WYRM_OK)
        child_send("%s", err.message);
    else if (!dlsym(library, "remote_handle64_open"))
        child_send(NPU_LIBRARY " has no remote_handle64_open");
}

static void receive_npu_error(void *user, char *line, bool sent) {
    if (sent)
        error_set(user, WYRM_ERR_DEVICE, "%s", line);
}

static void examine_npu(examination *e, const route *gpu_route) {
    report *r = &e->report;
    wyrm_error err = {0};
    const child_job job = {open_npu_in_child, receive_npu_error, &err, child_driver_seconds()};
    if (!android_present() || !vendor_file_may_exist(NPU_LIBRARY))
        error_set(&err, WYRM_ERR_DEVICE, "this system has no " NPU_LIBRARY);
    else if (child_run(&job, &err) != CHILD_FINISHED)
        error_prefix(&err, NPU_LIBRARY);
    json_t *section = report_add(r, r->root, "npu", json_object());
    report_add(r, section, "library_loads", json_boolean(err.status == WYRM_OK));
    report_text(r, section, "error", err.message);
    if (gpu_route && gpu_route->path >= PATH_VENDOR)
        doctor_find(e, FINDING_ADVICE, "Nothing needs setting: wyrm restarts itself when it uses the GPU.",
                    "The GPU needs " VENDOR_FOLDER
                    " on the library path, so the NPU is unavailable beside it.");
}

static void note_disabled_step(void *user, const char *name) {
    doctor_find(user, FINDING_FAULT, "Run 'wyrm verify' to try it again; if it crashes, " PLEASE_REPORT,
                "wyrm died twice in a row while %s, so it no longer tries.", name);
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
    if (trust_gpu_revoked(&why))
        doctor_find(e, FINDING_FAULT, "Update the driver or firmware if you can, and " PLEASE_REPORT,
                    "Not in use: %s.", why.message);
    markers_each_disabled(note_disabled_step, e);
}

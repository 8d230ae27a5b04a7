#include "backend/diagnosis.h"

#include "backend/hexagon/host/npu.h"
#include "backend/opencl/routes.h"
#include "backend/standing.h"
#include "base/util.h"
#include "platform/marker.h"
#include "platform/system.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

void add_finding(json_t **findings, finding_level level, const char *remedy, const char *problem_format,
                 ...) {
    char problem[2048];
    va_list args;
    va_start(args, problem_format);
    vsnprintf(problem, sizeof problem, problem_format, args);
    va_end(args);
    json_push(findings, json_pack("{s:s, s:o, s:s}", "level", level == FINDING_FAULT ? "fault" : "advice",
                                  "problem", json_masked(problem), "remedy", remedy));
}

static json_t *list_vendor_files(void) {
    static const char *const names[] = {"libOpenCL.so", "libOpenCL_adreno.so", "libCB.so", "libgsl.so",
                                        NPU_DRIVER};
    json_t *list = json_array();
    for (size_t i = 0; android_present() && i < COUNT_OF(names); i++) {
        char path[PATH_BYTES];
        struct stat info;
        const bool present = system_path(path, VENDOR_FOLDER "/%s", names[i]) && stat(path, &info) == 0;
        const char *state = present ? "present" : errno == ENOENT ? "missing" : "hidden";
        json_push(&list, json_pack("{s:s+, s:s, s:o}", "path", VENDOR_FOLDER "/", names[i], "state", state,
                                   "bytes", present ? json_integer(info.st_size) : json_null()));
    }
    return list;
}

static void explain_missing_gpu(json_t **findings, const opencl_search *search) {
    const route_attempt *best = search->best;
    if (best->end != CHILD_FINISHED)
        add_finding(
            findings, FINDING_FAULT,
            "Restart the machine and update its driver or firmware; WYRM_DRIVER_TIMEOUT=60 gives a slow "
            "driver more seconds. If that does not help, " PLEASE_REPORT,
            "The GPU is not used: %s.", best->error);
    else if (!android_present())
        add_finding(
            findings, FINDING_ADVICE,
            "If this machine has a GPU, install an OpenCL loader (Debian: ocl-icd-libopencl1) and its "
            "driver (mesa-opencl-icd, intel-opencl-icd or nvidia-opencl-icd).",
            "No GPU was found: %s.", best->error);
    else if (!vendor_file_may_exist("libOpenCL.so"))
        add_finding(findings, FINDING_FAULT, "Only the phone's maker can add one. wyrm runs on the CPU.",
                    "This phone's firmware has no OpenCL driver.");
    else
        add_finding(findings, FINDING_FAULT,
                    "Run 'logcat -d | grep -iE \"adreno|vndksupport|libCB\"' for the driver's own words, "
                    "and " PLEASE_REPORT,
                    "No route reaches the OpenCL driver; the first one says: %s.", search->attempts[0].error);
}

/* Older Adrenos give their model number only in the version: "OpenCL 3.0 Adreno(TM) 730". */
static const char *adreno_model(const route_attempt *attempt) {
    static const char brand[] = "Adreno(TM) ";
    const char *found = strstr(attempt->version, brand);
    if (!found)
        found = strstr(attempt->device, brand);
    return found ? found + strlen(brand) : NULL;
}

static json_t *describe_opencl(json_t **findings, const opencl_search *search) {
    const route_attempt *best = search->best;
    if (best->reach != REACH_GPU)
        explain_missing_gpu(findings, search);
    json_t *routes = json_array();
    for (const route_attempt *p = search->attempts; p < search->attempts + search->count; p++)
        json_push(&routes, json_pack("{s:s, s:o}", "name", p->route->name, "error", json_masked(p->error)));
    return json_pack("{s:b, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "gpu", best->reach == REACH_GPU, "route",
                     json_masked(best->reach == REACH_NOTHING ? NULL : best->route->name), "device",
                     json_masked(best->device), "adreno", json_masked(adreno_model(best)), "version",
                     json_masked(best->version), "driver", json_masked(best->driver), "platform",
                     json_masked(best->platform), "routes", routes);
}

static json_t *list_npu_steps(json_t **findings, const npu_self_test *test) {
    json_t *list = json_array();
    bool told = false;
    for (const struct npu_step *s = test->steps; s < test->steps + test->n_steps; s++) {
        json_push(&list,
                  json_pack("{s:o, s:o}", "name", json_masked(s->name), "error", json_masked(s->error)));
        if (*s->error && !told)
            add_finding(findings, test->opens ? FINDING_FAULT : FINDING_ADVICE,
                        "Not every chip and firmware allows it. 'wyrm verify --device npu' tries again; if "
                        "that does not help, " PLEASE_REPORT,
                        "The NPU failed its self-test at '%s': %s.", s->name, s->error);
        told |= *s->error;
    }
    return list;
}

static bool may_be_snapdragon(void) {
#ifdef __aarch64__
    return true;
#else
    return android_present();
#endif
}

static json_t *describe_npu(json_t **findings) {
    npu_self_test test;
    wyrm_error err = {0}, why;
    const bool works = npu_test(&test, &err) == WYRM_OK;
    const standing result = npu_current_standing(&why);
    json_t *steps = list_npu_steps(findings, &test);
    if (!npu_is_built() && may_be_snapdragon())
        add_finding(
            findings, FINDING_ADVICE,
            "For a Snapdragon's NPU, install clang and lld 19 or later (Debian: clang-19 lld-19) and "
            "run './install.sh --rebuild'.",
            "This build has no NPU library: it was turned off, or no compiler had the Hexagon target.");
    if (works && result != STANDING_GOOD)
        add_finding(findings, result == STANDING_FAULTED ? FINDING_FAULT : FINDING_ADVICE,
                    "--device auto can take the NPU once it has passed 'wyrm verify --device npu'.",
                    "Not in use: %s.", why.message);
    return json_pack("{s:b, s:b, s:o, s:b, s:o, s:o}", "built", npu_is_built(), "library_loads", test.opens,
                     "tier", json_masked(works ? npu_best_tier(test.features) : NULL), "verified",
                     result == STANDING_GOOD, "error", json_masked(works ? NULL : err.message), "self_test",
                     steps);
}

static void note_disabled_step(void *user, const char *name) {
    add_finding(user, FINDING_FAULT, "Run 'wyrm verify' to try it again; if it crashes, " PLEASE_REPORT,
                "wyrm hung or died twice in a row while %s, so it no longer tries.", name);
}

json_t *backends_diagnose(json_t **findings) {
    strbuf harmful = {0};
    if (android_present())
        library_path_folders(true, &harmful);
    if (harmful.len > 0)
        add_finding(findings, FINDING_ADVICE,
                    "wyrm gets round it by restarting itself. To spare it that, take LD_LIBRARY_PATH out of "
                    "your shell's start-up files.",
                    "LD_LIBRARY_PATH holds %s, which shadows libraries that drivers or wyrm need.",
                    harmful.data);
    strbuf_free(&harmful);
    opencl_search search;
    opencl_search_now(&search, &(route_choice){0});
    json_t *sections = json_pack("{s:o, s:o}", "vendor_files", list_vendor_files(), "opencl",
                                 describe_opencl(findings, &search));
    json_put(&sections, "npu", describe_npu(findings));
    if (search.best->reach == REACH_GPU && search.best->route->path >= PATH_VENDOR)
        add_finding(
            findings, FINDING_ADVICE, "Nothing needs setting: wyrm restarts itself when it uses the GPU.",
            "The GPU needs " VENDOR_FOLDER " on the library path, so the NPU is unavailable beside it.");
    wyrm_error why;
    for (const backend *const *b = (const backend *[]){&backend_gpu, &backend_npu, NULL}; *b; b++)
        if (standing_check_revocation(*b, &why) != WYRM_OK)
            add_finding(findings, FINDING_FAULT,
                        "Update the driver or firmware if you can, and " PLEASE_REPORT, "Not in use: %s.",
                        why.message);
    markers_each_disabled(note_disabled_step, findings);
    return sections;
}

/* The record has one line each for: its format, the system's fingerprint, the time, the reach, whether that
 * is a fault, the route's name, and why there is no GPU. */
#include "backend/opencl/routes.h"

#include "backend/standing.h"
#include "base/log.h"
#include "base/util.h"
#include "platform/folders.h"
#include "platform/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define RECORD_FORMAT "wyrm opencl route 1"

enum {
    RECORD_LIMIT = 1 << 20,
    MAX_HANGS = 2,                  /* each costs the whole time limit, and by then the driver is to blame */
    FAILURE_SECONDS = 24 * 60 * 60, /* not every cure shows in the fingerprint */
};

static void describe_icd_folder(strbuf *print, const char *path) {
    char file[PATH_BYTES];
    standing_describe_file(print, path);
    DIR *folder = opendir(path);
    for (const char *name; (name = folder_next(folder));)
        if (path_format(file, NULL, "%s/%s", path, name) == WYRM_OK)
            standing_describe_file(print, file);
}

/* Everything cheap to look at that decides which driver loads and which devices it shows. */
static void describe_system(strbuf *print) {
    static const char *const files[] = {VENDOR_FOLDER "/libOpenCL.so", VENDOR_FOLDER "/libOpenCL_adreno.so",
                                        LINKER_CACHE};
    static const char *const nodes[] = {"/dev/dri/renderD128", "/dev/nvidiactl", "/dev/kfd", "/dev/dxg"};
    static const char *const variables[] = {
        "LD_LIBRARY_PATH",    "LD_PRELOAD",           "OCL_ICD_VENDORS",      "OCL_ICD_FILENAMES",
        "OPENCL_VENDOR_PATH", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "RUSTICL_ENABLE",
        "POCL_DEVICES",       "WYRM_DRIVER_TIMEOUT"};
    char path[PATH_BYTES];
    strbuf_printf(print, "%s %d %s %s", wyrm_version(), restart_allowed(),
                  android_property("ro.build.fingerprint").text,
                  android_property("ro.vendor.build.fingerprint").text);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (system_path(path, "%s", files[i]))
            standing_describe_file(print, path);
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        strbuf_printf(print, " %d", system_path(path, "%s", nodes[i]) && access(path, R_OK | W_OK) == 0);
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        strbuf_printf(print, " =%s", getenv(variables[i]) ? getenv(variables[i]) : "");
    const char *termux = getenv("PREFIX"), *chosen = getenv("OCL_ICD_VENDORS");
    if (system_path(path, "/etc/OpenCL/vendors"))
        describe_icd_folder(print, path);
    if (termux && path_format(path, NULL, "%s/etc/OpenCL/vendors", termux) == WYRM_OK)
        describe_icd_folder(print, path);
    if (chosen)
        describe_icd_folder(print, chosen);
}

void opencl_fingerprint(strbuf *print) {
    const size_t start = print->len;
    describe_system(print);
    if (!print->failed) {
        mask_controls(print->data + start);
        strbuf_truncate(print, start + strlen(print->data + start));
    }
    strbuf_putc(print, '\n');
}

static void begin_record(strbuf *record) {
    strbuf_puts(record, RECORD_FORMAT "\n");
    opencl_fingerprint(record);
}

static bool record_path(char *path, bool create) {
    return home_file(HOME_STATE, create, path, NULL, "drivers/opencl") == WYRM_OK;
}

static void explain(const route_attempt *best, wyrm_error *why) {
    if (best->reach == REACH_OTHER_DEVICE)
        error_set(why, WYRM_ERR_DEVICE, "%s; install a GPU's OpenCL driver if there is one", best->error);
    else if (best->end != CHILD_FINISHED)
        error_set(why, WYRM_ERR_DEVICE, "%s; run 'wyrm doctor' to try it again", best->error);
    else if (!android_present())
        error_set(why, WYRM_ERR_DEVICE, "no OpenCL driver (%s); install one if there is a GPU", best->error);
    else if (!vendor_file_may_exist("libOpenCL.so"))
        error_set(why, WYRM_ERR_DEVICE, "this phone's firmware has no OpenCL driver; see 'wyrm doctor'");
    else
        error_set(why, WYRM_ERR_DEVICE, "no route reaches the OpenCL driver (%s); see 'wyrm doctor'",
                  best->error);
}

static void choose(const route_attempt *best, route_choice *choice) {
    *choice = (route_choice){.route = best->route, .reach = best->reach};
    if (best->reach != REACH_GPU) {
        choice->faulty = android_present() || best->end != CHILD_FINISHED;
        explain(best, &choice->why);
    }
}

static void remember(const route_choice *choice) {
    char path[PATH_BYTES];
    strbuf record = {0};
    begin_record(&record);
    strbuf_printf(&record, "%lld\n%d\n%d\n%s\n%s\n", (long long)time(NULL), choice->reach, choice->faulty,
                  choice->route->name, choice->why.message);
    if (!record.failed && record_path(path, true))
        file_replace(path, record.data, record.len, NULL);
    strbuf_free(&record);
}

static bool parse_choice(char *text, route_choice *choice) {
    enum { TIME, REACH, FAULTY, NAME, WHY, N_LINES };
    const char *lines[N_LINES];
    for (int i = 0; i < N_LINES; i++) {
        lines[i] = strsep(&text, "\n");
        if (!text)
            return false;
    }
    const double age = difftime(time(NULL), (time_t)strtoll(lines[TIME], NULL, 10));
    const long reach = strtol(lines[REACH], NULL, 10);
    if (reach < REACH_NOTHING || reach > REACH_GPU)
        return false;
    *choice = (route_choice){route_named(lines[NAME]), (route_reach)reach, *lines[FAULTY] == '1', {0}};
    error_set(&choice->why, WYRM_ERR_DEVICE, "%s", lines[WHY]);
    return choice->route && (reach == REACH_GPU || (age >= 0 && age < FAILURE_SECONDS));
}

static bool recall(route_choice *choice) {
    char path[PATH_BYTES];
    strbuf expected = {0}, record = {0};
    begin_record(&expected);
    const bool known = !expected.failed && record_path(path, false) &&
                       file_read(path, RECORD_LIMIT, &record, NULL) == WYRM_OK &&
                       strncmp(record.data, expected.data, expected.len) == 0 &&
                       parse_choice(record.data + expected.len, choice);
    strbuf_free(&expected);
    strbuf_free(&record);
    return known;
}

/* A crash or a hang says more than the refusals that are usual on the way to the right route. */
static int weight_of(const route_attempt *attempt) {
    return 2 * (int)attempt->reach + (attempt->end != CHILD_FINISHED);
}

void opencl_search_now(opencl_search *search, route_choice *choice) {
    search->count = 0;
    search->best = search->attempts;
    int hangs = 0;
    bool complete = true;
    for (const route *r; hangs < MAX_HANGS && (r = route_at(search->count));) {
        route_attempt *attempt = &search->attempts[search->count++];
        route_try(r, attempt);
        LOG_DEBUG("OpenCL route %s: %s", r->name,
                  attempt->reach == REACH_GPU ? attempt->device : attempt->error);
        hangs += attempt->end == CHILD_HUNG;
        complete &= attempt->end != CHILD_NOT_STARTED;
        if (weight_of(attempt) > weight_of(search->best))
            search->best = attempt;
        if (attempt->reach == REACH_GPU)
            break;
    }
    choose(search->best, choice);
    if (complete)
        remember(choice);
}

void opencl_search_choose(route_choice *choice) {
    if (!recall(choice))
        opencl_search_now(&(opencl_search){0}, choice);
}

void opencl_search_forget(void) {
    char path[PATH_BYTES];
    if (record_path(path, false))
        unlink(path);
}

#include "backend/opencl/routes.h"

#include "base/util.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define ADRENO_DRIVER "libOpenCL_adreno.so"

/* The plain route is last on Android because what it finds there is seldom the phone's own driver. */
static const route routes[MAX_ROUTES] = {
    {"sphal-driver-first", WAY_SPHAL, ENTRY_DRIVER_FIRST, PATH_CLEAN}, /* reported on an Adreno 750 */
    {"sphal", WAY_SPHAL, ENTRY_LOADER, PATH_CLEAN},                    /* on a 730 and a 750 */
    {"vndk", WAY_VNDK, ENTRY_LOADER, PATH_CLEAN},                      /* on a 730 */
    {"vndksupport-driver-first", WAY_SUPPORT, ENTRY_DRIVER_FIRST, PATH_CLEAN},
    {"vndksupport", WAY_SUPPORT, ENTRY_LOADER, PATH_CLEAN},
    {"private-copy", WAY_COPY, ENTRY_LOADER, PATH_CLEAN}, /* on a 730 */
    {"sphal-icd", WAY_SPHAL, ENTRY_ICD, PATH_CLEAN},
    {"vendor-path-icd", WAY_PATH, ENTRY_ICD, PATH_VENDOR}, /* on an 830 */
    {"vendor-path", WAY_PATH, ENTRY_LOADER, PATH_VENDOR},  /* on a 730 */
    {"system-vendor-path", WAY_NAME, ENTRY_LOADER, PATH_SYSTEM_VENDOR},
    {"plain", WAY_NAME, ENTRY_LOADER, PATH_CLEAN},
};

const route *route_at(int index) {
    index += android_present() ? 0 : MAX_ROUTES - 1;
    return index < MAX_ROUTES ? &routes[index] : NULL;
}

const route *route_named(const char *name) {
    const route *r;
    for (int i = 0; (r = route_at(i)) && strcmp(r->name, name) != 0; i++) {
    }
    return r;
}

library_path route_path(const route *r) {
    if (r->path != PATH_CLEAN)
        return r->path;
    strbuf harmful = {0};
    if (android_present() && restart_allowed())
        library_path_folders(true, &harmful);
    const library_path path = harmful.len > 0 ? PATH_CLEAN : PATH_GIVEN;
    strbuf_free(&harmful);
    return path;
}

void *opencl_library_function(const opencl_library *library, const char *name, size_t slot) {
    if (!library->table)
        return dlsym(library->handle, name);
    if (slot == OPENCL_SLOT(clGetPlatformIDs))
        return library->icd_platforms;
    return slot < library->slots ? library->table[slot] : NULL;
}

#define FUNCTION(library, name) \
    ((__typeof__(name) *)opencl_library_function(library, #name, OPENCL_SLOT(name)))

static wyrm_status initialise_driver(vendor_way way, wyrm_error *err) {
    void *driver;
    TRY(vendor_library_open(way, ADRENO_DRIVER, &driver, err));
    int (*initialise)(void) = dlsym(driver, "InitOpenCLDriver");
    if (!initialise)
        return FAIL(err, WYRM_ERR_DEVICE, ADRENO_DRIVER " has no InitOpenCLDriver");
    const int code = initialise();
    return code == 0 ? WYRM_OK : FAIL(err, WYRM_ERR_DEVICE, "InitOpenCLDriver returned %d", code);
}

/* Does what an ICD loader would, so that none has to be installed: every object begins with the table. */
static wyrm_status open_icd(vendor_way way, opencl_library *library, wyrm_error *err) {
    TRY(vendor_library_open(way, ADRENO_DRIVER, &library->handle, err));
    void *(*extension)(const char *) = dlsym(library->handle, "clGetExtensionFunctionAddress");
    __typeof__(clGetPlatformIDs) *platforms = extension ? extension("clIcdGetPlatformIDsKHR") : NULL;
    if (!platforms && !(platforms = dlsym(library->handle, "clIcdGetPlatformIDsKHR")))
        return FAIL(err, WYRM_ERR_DEVICE, ADRENO_DRIVER " is not an ICD");
    cl_platform_id platform = NULL;
    cl_uint count = 0;
    const cl_int code = platforms(1, &platform, &count);
    if (code != CL_SUCCESS || !platform)
        return FAIL(err, WYRM_ERR_DEVICE, "clIcdGetPlatformIDsKHR found no platform (%d)", code);
    *library = (opencl_library){library->handle, platforms, *(void *const **)platform,
                                OPENCL_SLOT(clCreateCommandQueueWithProperties)};
    char version[256] = "";
    FUNCTION(library, clGetPlatformInfo)(platform, CL_PLATFORM_VERSION, sizeof version - 1, version, NULL);
    if (strcmp(version, "OpenCL 3") > 0)
        library->slots = OPENCL_SLOT(clSetContextDestructorCallback) + 1;
    else if (strcmp(version, "OpenCL 2") > 0)
        library->slots = OPENCL_SLOT(clCloneKernel);
    return WYRM_OK;
}

wyrm_status route_open(const route *r, opencl_library *library, wyrm_error *err) {
    *library = (opencl_library){0};
    if (r->entry == ENTRY_ICD)
        return open_icd(r->way, library, err);
    if (r->entry == ENTRY_DRIVER_FIRST)
        TRY(initialise_driver(r->way, err));
    return vendor_library_open(r->way, android_present() ? "libOpenCL.so" : "libOpenCL.so.1",
                               &library->handle, err);
}

wyrm_status opencl_find_device(const cl_icd_dispatch *cl, cl_platform_id *platform, cl_device_id *device,
                               route_reach *reach, wyrm_error *err) {
    if (!cl->clGetPlatformIDs || !cl->clGetDeviceIDs)
        return FAIL(err, WYRM_ERR_DEVICE, "the library has no OpenCL functions");
    cl_platform_id platforms[16];
    cl_uint count = 0;
    const cl_int code = cl->clGetPlatformIDs(COUNT_OF(platforms), platforms, &count);
    if (code != CL_SUCCESS || count == 0)
        return FAIL(err, WYRM_ERR_DEVICE, "clGetPlatformIDs found no driver behind the library (%d)", code);
    for (*reach = REACH_GPU; *reach != REACH_NOTHING; --*reach)
        for (cl_uint i = 0; i < MIN(count, COUNT_OF(platforms)); i++) {
            const cl_device_type type = *reach == REACH_GPU ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_ALL;
            *platform = platforms[i];
            if (cl->clGetDeviceIDs(*platform, type, 1, device, NULL) == CL_SUCCESS)
                return WYRM_OK;
        }
    return FAIL(err, WYRM_ERR_DEVICE, "the driver offers no device");
}

/* Answers in lines that each begin with a letter for receive_answer. */
static wyrm_status answer(const route *r, wyrm_error *err) {
    opencl_library library;
    cl_platform_id platform;
    cl_device_id device;
    route_reach reach;
    TRY(route_open(r, &library, err));
    const cl_icd_dispatch cl = {.clGetPlatformIDs = FUNCTION(&library, clGetPlatformIDs),
                                .clGetDeviceIDs = FUNCTION(&library, clGetDeviceIDs)};
    TRY(opencl_find_device(&cl, &platform, &device, &reach, err));
    if (reach == REACH_GPU) { /* some drivers first touch the hardware here */
        cl_int code;
        /* Elsewhere a refusal means that the GPU is busy, not that the route is wrong. */
        if (!FUNCTION(&library, clCreateContext)(NULL, 1, &device, NULL, NULL, &code) && android_present())
            return FAIL(err, WYRM_ERR_DEVICE, "clCreateContext returned %d", code);
    }
    char text[4][1024] = {""};
    const cl_device_info asked[] = {CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION};
    for (size_t i = 0; i < COUNT_OF(asked); i++)
        FUNCTION(&library, clGetDeviceInfo)(device, asked[i], sizeof text[i] - 1, text[i], NULL);
    FUNCTION(&library, clGetPlatformInfo)(platform, CL_PLATFORM_NAME, sizeof text[3] - 1, text[3], NULL);
    for (size_t i = 0; i < COUNT_OF(text); i++)
        child_send("%c%s", "nvdp"[i], text[i]);
    child_send("r%d", reach);
    return reach == REACH_GPU
               ? WYRM_OK
               : FAIL(err, WYRM_ERR_DEVICE, "the only OpenCL device, %s, is not a GPU", text[0]);
}

_Noreturn void route_answer(const char *name) {
    const route *r = route_named(name);
    wyrm_error err = {.message = "this build of wyrm has no such route"};
    if (!r || answer(r, &err) != WYRM_OK)
        child_send("e%s", err.message);
    child_finish();
}

static void attempt_in_child(void *user) {
    const route *r = ((route_attempt *)user)->route;
    if (route_path(r) == restart_current_path())
        route_answer(r->name);
    wyrm_error err;
    restart_with(route_path(r), r->name, &err);
    child_send("e%s", err.message);
}

static void receive_answer(void *user, char *line, bool sent) {
    route_attempt *attempt = user;
    const struct {
        char letter, *text;
        size_t size;
    } fields[] = {
        {'n', attempt->device, sizeof attempt->device}, {'v', attempt->version, sizeof attempt->version},
        {'d', attempt->driver, sizeof attempt->driver}, {'p', attempt->platform, sizeof attempt->platform},
        {'e', attempt->error, sizeof attempt->error},
    };
    mask_controls(line);
    for (size_t i = 0; sent && i < COUNT_OF(fields); i++)
        if (line[0] == fields[i].letter)
            snprintf(fields[i].text, fields[i].size, "%s", line + 1);
    if (sent && line[0] == 'r')
        attempt->reach = (route_reach)strtol(line + 1, NULL, 10);
}

void route_try(const route *r, route_attempt *attempt) {
    *attempt = (route_attempt){.route = r};
    const child_job job = {attempt_in_child, receive_answer, attempt, child_driver_seconds()};
    wyrm_error err;
    attempt->end = child_run(&job, &err);
    if (attempt->end == CHILD_FINISHED)
        return;
    attempt->reach = REACH_NOTHING;
    snprintf(attempt->error, sizeof attempt->error, "the OpenCL driver %.900s", err.message);
}

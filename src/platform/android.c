#include "platform/android.h"

#include "platform/folders.h"
#include "platform/system.h"

#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

enum { OPEN_FLAGS = RTLD_NOW | RTLD_LOCAL, USE_NAMESPACE = 0x200, COPY_LIMIT = 64 << 20 };

/* android_dlextinfo */
typedef struct dlext_info {
    uint64_t flags;
    void *reserved_addr;
    size_t reserved_size;
    int relro_fd, library_fd;
    int64_t library_fd_offset;
    void *library_namespace;
} dlext_info;

bool android_present(void) {
    return dlsym(RTLD_DEFAULT, "android_dlopen_ext") != NULL;
}

property android_property(const char *name) {
    int (*get)(const char *, char *) = dlsym(RTLD_DEFAULT, "__system_property_get");
    property value = {""};
    if (get)
        get(name, value.text);
    return value;
}

bool vendor_file_may_exist(const char *name) {
    char path[PATH_BYTES];
    return system_path(path, VENDOR_FOLDER "/%s", name) && (access(path, F_OK) == 0 || errno != ENOENT);
}

static wyrm_status opened(const void *handle, const char *name, wyrm_error *err) {
    if (handle)
        return WYRM_OK;
    const char *reason = dlerror();
    return reason ? FAIL(err, WYRM_ERR_DEVICE, "%s", reason)
                  : FAIL(err, WYRM_ERR_DEVICE, "%s did not load", name);
}

static wyrm_status open_plainly(const char *name, void **handle, wyrm_error *err) {
    *handle = dlopen(name, OPEN_FLAGS);
    return opened(*handle, name, err);
}

static void *linker_function(const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    void *libdl = function ? NULL : dlopen("libdl.so", OPEN_FLAGS);
    return libdl ? dlsym(libdl, name) : function;
}

static wyrm_status open_in_namespace(const char *space, const char *path, void **handle, wyrm_error *err) {
    void *(*open_ext)(const char *, int, const dlext_info *) = linker_function("android_dlopen_ext");
    void *(*get_namespace)(const char *) = linker_function("__loader_android_get_exported_namespace");
    if (!get_namespace) /* its name before Android 10 */
        get_namespace = linker_function("android_get_exported_namespace");
    if (!open_ext || !get_namespace)
        return FAIL(err, WYRM_ERR_DEVICE, "the linker does not offer its namespaces");
    const dlext_info info = {.flags = USE_NAMESPACE, .library_namespace = get_namespace(space)};
    if (!info.library_namespace)
        return FAIL(err, WYRM_ERR_DEVICE, "the linker exports no namespace named %s", space);
    *handle = open_ext(path, OPEN_FLAGS, &info);
    return opened(*handle, path, err);
}

static wyrm_status open_with_support(const char *path, void **handle, wyrm_error *err) {
    void *support;
    TRY(open_plainly("libvndksupport.so", &support, err));
    void *(*load)(const char *, int) = dlsym(support, "android_load_sphal_library");
    *handle = load ? load(path, OPEN_FLAGS) : NULL;
    return opened(*handle, path, err);
}

/* Compares every time, because a system update leaves the copy stale. */
static wyrm_status open_copy(const char *path, const char *name, void **handle, wyrm_error *err) {
    char copy[PATH_BYTES];
    TRY(home_file(HOME_CACHE, true, copy, err, "vendor/%s", name));
    strbuf original = {0};
    wyrm_status status = file_read(path, COPY_LIMIT, &original, err);
    if (status == WYRM_OK)
        status = file_refresh(copy, strbuf_view(&original), err);
    strbuf_free(&original);
    return status == WYRM_OK ? open_plainly(copy, handle, err) : status;
}

wyrm_status vendor_library_open(vendor_way way, const char *name, void **handle, wyrm_error *err) {
    char path[PATH_BYTES];
    if (!system_path(path, VENDOR_FOLDER "/%s", name))
        return FAIL(err, WYRM_ERR_ARGUMENT, "WYRM_SYSROOT is too long; use a shorter path");
    switch (way) {
    case WAY_SPHAL:
        return open_in_namespace("sphal", path, handle, err);
    case WAY_VNDK:
        return open_in_namespace("vndk", path, handle, err);
    case WAY_SUPPORT:
        return open_with_support(path, handle, err);
    case WAY_COPY:
        return open_copy(path, name, handle, err);
    case WAY_PATH:
        return open_plainly(path, handle, err);
    default:
        return open_plainly(name, handle, err);
    }
}

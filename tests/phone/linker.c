/* Preloaded, this gives a glibc process the entry points of Android's linker, its rule that apps may not open
 * vendor files, and its properties, for the tree in $WYRM_SYSROOT.
 *
 * Drivers and libandroid.so depend on libunwindstack.so, which cannot link against Termux's liblzma.so.
 *
 * Traits: no-sphal and no-vndk hide those namespaces. */
#include "sim.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>

bool sim_loader_is_open, sim_driver_is_initialised;

static char root[PATH_MAX / 2], library_path[4 * PATH_MAX];
static char refusal[2 * PATH_MAX];
static bool refused;

__attribute__((constructor)) static void start(void) {
    snprintf(root, sizeof root, "%s", getenv("WYRM_SYSROOT") ? getenv("WYRM_SYSROOT") : "");
    snprintf(library_path, sizeof library_path, "%s",
             getenv("LD_LIBRARY_PATH") ? getenv("LD_LIBRARY_PATH") : "");
    char event[sizeof library_path + 8];
    snprintf(event, sizeof event, "start %s", library_path);
    sim_journal(event);
}

static void *refuse(const char *name, const char *reason) {
    snprintf(refusal, sizeof refusal, "dlopen failed: library \"%s\" %s", name, reason);
    refused = true;
    return NULL;
}

char *dlerror(void) {
    char *message = refused ? refusal : NULL;
    refused = false;
    return message;
}

static void *open_file(const char *path, int flags) {
    void *(*real_open)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    char *(*real_error)(void) = dlsym(RTLD_NEXT, "dlerror");
    if (path && *path == '/' && access(path, F_OK) != 0)
        return refuse(path, "not found");
    if (path && (strstr(path, "/libOpenCL") || strstr(path, "libandroid.so")) &&
        sim_on_library_path("liblzma.so"))
        return refuse(path, "cannot locate symbol \"Xzs_Construct\" referenced by \"libunwindstack.so\"");
    void *handle = real_open(path, flags);
    refused = false;
    return handle ? handle : refuse(path, real_error());
}

static bool find_on_library_path(const char *name, char *path) {
    for (const char *folder = library_path; *folder; folder += *folder == ':') {
        const int len = (int)strcspn(folder, ":");
        snprintf(path, PATH_MAX, "%.*s/%s", len, folder, name);
        if (access(path, F_OK) == 0)
            return true;
        folder += len;
    }
    return false;
}

bool sim_on_library_path(const char *name) {
    char path[PATH_MAX];
    return find_on_library_path(name, path);
}

void *dlopen(const char *file, int mode) {
    char path[PATH_MAX];
    const int vendor_len = snprintf(path, sizeof path, "%s/vendor/lib64", root);
    if (file && strncmp(file, path, (size_t)vendor_len) == 0 && !sim_listed(library_path, ':', path))
        return refuse(file,
                      "needed or dlopened by \"wyrm\" is not accessible for the namespace \"(default)\"");
    /* Other names are PoCL's business, and the host's to find. */
    if (!file || !sim_listed("libOpenCL.so libvndksupport.so", ' ', file))
        return open_file(file, mode);
    if (!find_on_library_path(file, path))
        snprintf(path, sizeof path, "%s/system/lib64/%s", root, file);
    return access(path, F_OK) == 0 ? open_file(path, mode) : refuse(file, "not found");
}

void *sim_open_as_vendor(const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/vendor/lib64/%s", root, name);
    return open_file(*name == '/' ? name : path, flags);
}

void *__loader_android_get_exported_namespace(const char *name) {
    static char the_namespace;
    char trait[64];
    snprintf(trait, sizeof trait, "no-%s", name);
    return sim_listed("sphal vndk", ' ', name) && !sim_trait(trait) ? &the_namespace : NULL;
}

/* Reads android_dlextinfo by its published offsets, so as not to share a mistake with wyrm's copy. */
void *android_dlopen_ext(const char *name, int flags, const uint64_t *info) {
    if (!info || info[0] != 0x200)
        return dlopen(name, flags);
    if (!info[40 / sizeof *info])
        return refuse(name, "ANDROID_DLEXT_USE_NAMESPACE is set but extinfo->library_namespace is null");
    return sim_open_as_vendor(name, flags);
}

/* Like Android's, it allocates nothing. */
int __system_property_get(const char *name, char *value) {
    char text[4 * PATH_MAX];
    snprintf(text, sizeof text, "%s/system/build.prop", root);
    const int file = open(text, O_RDONLY | O_CLOEXEC);
    const ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    text[size > 0 ? size : 0] = *value = '\0';
    const size_t len = strlen(name);
    for (char *rest, *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (strncmp(line, name, len) == 0 && line[len] == '=')
            sscanf(line + len + 1, "%91[^\n]", value);
    return (int)strlen(value);
}

/* Preloaded, this is the one sign of Android that the server looks for. */
#include <stddef.h>

__attribute__((visibility("default"))) void *android_dlopen_ext(const char *name, int flags,
                                                                const void *info);

void *android_dlopen_ext(const char *name, int flags, const void *info) {
    (void)name, (void)flags, (void)info;
    return NULL;
}

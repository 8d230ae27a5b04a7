/* Android's properties and linker. Everything is looked up at run time, so one build serves every system. */
#ifndef PLATFORM_ANDROID_H
#define PLATFORM_ANDROID_H

#include "base/error.h"

#define VENDOR_FOLDER "/vendor/lib64"

/* Whether Android's linker loaded this process. A glibc system inside proot does not count. */
bool android_present(void);

typedef struct property {
    char text[92]; /* PROP_VALUE_MAX; empty if unset */
} property;

property android_property(const char *name);

/* An app may not open a file in the vendor folder. These are the ways round that. */
typedef enum vendor_way {
    WAY_SPHAL,   /* in the linker namespace that Android itself loads graphics drivers in */
    WAY_VNDK,    /* in another namespace that reaches the folder */
    WAY_SUPPORT, /* through libvndksupport.so, which needs no private name of the linker's */
    WAY_COPY,    /* from a copy in wyrm's cache */
    WAY_PATH,    /* directly, which works once the folder is on LD_LIBRARY_PATH */
    WAY_NAME,    /* by name alone, from wherever the linker looks */
} vendor_way;

/* Opens a library of the vendor folder, such as "libcdsprpc.so". The error is the linker's own. */
wyrm_status vendor_library_open(vendor_way way, const char *name, void **handle, wyrm_error *err);

/* False only if the file is known to be absent: SELinux may refuse to say. */
bool vendor_file_may_exist(const char *name);

#endif

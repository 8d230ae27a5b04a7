/* What the operating system says about this machine. Every source is optional: Android hides many. */
#ifndef PLATFORM_SYSTEM_H
#define PLATFORM_SYSTEM_H

#include "base/file.h"

/* Formats an absolute system path, such as /proc/meminfo, into a buffer of PATH_BYTES. $WYRM_SYSROOT goes
 * in front if it is set, so that a folder can stand for another machine's system tree. */
bool system_path(char *path, const char *format, ...) PRINTF_LIKE(2);

/* The number that a system file begins with. */
bool system_read_int(int64_t *value, const char *format, ...) PRINTF_LIKE(2);

/* In bytes, within the limit of the process's control group; 0 if unknown. */
typedef struct system_memory {
    uint64_t total, available;
} system_memory;

system_memory system_memory_now(void);

#endif

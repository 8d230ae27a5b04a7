/* The stand-in firmware: a static program for qemu-hexagon that loads the DSP library as a phone would, and
 * offers it QuRT's and HAP's functions over Linux's system calls. */
#ifndef TESTS_NPU_FIRMWARE_H
#define TESTS_NPU_FIRMWARE_H

#include "../bridge.h"

#include <stdbool.h>
#include <stddef.h>

enum { OPENAT = 56, READ = 63, WRITE = 64, EXIT = 93, EXIT_GROUP = 94, FUTEX = 98, CLOCK_GETTIME64 = 403 };
enum { GETTID = 178, MUNMAP = 215, CLONE = 220, MMAP = 222 };

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
    register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
    register long r4 __asm__("r4") = e, r5 __asm__("r5") = f, r6 __asm__("r6") = number;
    __asm__ volatile("trap0(#1)"
                     : "+r"(r0)
                     : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6)
                     : "memory");
    return r0;
}

#define SYSTEM(number, a, b, c) system_call(number, (long)(a), (long)(b), (long)(c), 0, 0, 0)

extern bridge *shared;

/* loader.c */
bool same_text(const char *a, const char *b);
bool has_trait(const char *prefix, const char *word);
void journal(const char *event);
/* `grain` is 0 for fresh memory, or else 1 more than where it begins in the bridge's file. */
void *map_memory(uint32_t size, uint32_t grain);

/* services.c */
void *find_service(const char *name);
void services_before_call(void);
void services_after_call(void);

#endif

/* The CPU's cores and instruction sets, and which cores to compute on. Masks have a bit for each core. */
#ifndef PLATFORM_CORES_H
#define PLATFORM_CORES_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_CORES = 64 };

typedef enum cpu_feature {
    CPU_AVX2 = 1 << 0, /* with FMA and F16C */
    CPU_NEON = 1 << 1,
    CPU_DOTPROD = 1 << 2, /* with fp16 */
    CPU_I8MM = 1 << 3,
    CPU_AVX512 = 1 << 4, /* F, BW, VL and VNNI */
} cpu_feature;

/* From CPUID or HWCAP, never from a chip's name. */
unsigned cpu_features(void);
/* Such as "avx2" or "i8mm"; NULL for anything but one feature. */
const char *cpu_feature_name(unsigned feature);

/* A figure is 0 where the system hides it. */
typedef struct core {
    int capacity; /* the scheduler's measure of speed, up to 1024 */
    int max_khz;
    uint32_t midr; /* Arm's identification register */
} core;

typedef struct core_layout {
    uint64_t present;
    uint64_t efficiency; /* never all of them */
    uint64_t siblings;   /* further hardware threads of a core with a lower number */
    core cores[MAX_CORES];
} core_layout;

/* If the system tree is unreadable, the allowed cores count as present and alike. */
void cores_read(core_layout *layout);

/* Where this thread may run now. Android changes it at any time. */
uint64_t cores_allowed(void);

typedef struct core_choice {
    uint64_t mask;
    int threads;
} core_choice;

/* Where to compute a prompt (`batch`) or to generate. `threads` and `mask` are the user's wishes, or 0. The
 * result has at least one thread, and no more than it has cores. */
core_choice cores_choose(const core_layout *layout, uint64_t allowed, uint64_t mask, int threads, bool batch);

#endif

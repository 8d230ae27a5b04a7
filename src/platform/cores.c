#include "platform/cores.h"

#include "base/util.h"
#include "platform/system.h"

#include <sched.h>
#include <stdlib.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#define CPU_FOLDER "/sys/devices/system/cpu"

/* Generation is bound by memory, which this many of a phone's cores already saturate. */
enum { UNEQUAL_CORES_GENERATING = 6 };

unsigned cpu_features(void) {
    unsigned features = 0;
#if defined(__x86_64__)
    unsigned eax, ebx, ecx, edx;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C)
        features = CPU_AVX2;
    if (features && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni"))
        features |= CPU_AVX512;
#elif defined(__aarch64__)
    enum { HAS_ASIMDHP = 1 << 10, HAS_ASIMDDP = 1 << 20, HAS2_I8MM = 1 << 13 };
    const unsigned long hwcap = getauxval(AT_HWCAP);
    features = CPU_NEON;
    if (hwcap & HAS_ASIMDHP && hwcap & HAS_ASIMDDP)
        features |= CPU_DOTPROD | (getauxval(AT_HWCAP2) & HAS2_I8MM ? CPU_I8MM : 0);
#endif
    return features;
}

const char *cpu_feature_name(unsigned feature) {
    static const char *const names[] = {"avx2", "neon", "dotprod", "i8mm", "avx512"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (feature == 1U << i)
            return names[i];
    return NULL;
}

uint64_t cores_allowed(void) {
    cpu_set_t set;
    uint64_t mask = 0;
    if (sched_getaffinity(0, sizeof set, &set) == 0)
        for (int i = 0; i < MAX_CORES; i++)
            mask |= (uint64_t)(CPU_ISSET(i, &set) != 0) << i;
    return mask;
}

/* From a list such as "0-3,6". */
static uint64_t read_present(void) {
    char path[PATH_BYTES];
    strbuf text = {0};
    uint64_t mask = 0;
    if (system_path(path, CPU_FOLDER "/present") && file_read(path, PATH_BYTES, &text, NULL) == WYRM_OK)
        for (char *at = text.data; *at >= '0' && *at <= '9'; at += *at == ',') {
            const long first = strtol(at, &at, 10);
            const long last = *at == '-' ? strtol(at + 1, &at, 10) : first;
            for (long i = first; i <= last && i < MAX_CORES; i++)
                mask |= 1ULL << i;
        }
    strbuf_free(&text);
    return mask;
}

static uint32_t read_midr(int index) {
    char path[PATH_BYTES];
    strbuf text = {0};
    uint32_t midr = 0;
    if (system_path(path, CPU_FOLDER "/cpu%d/regs/identification/midr_el1", index) &&
        file_read(path, PATH_BYTES, &text, NULL) == WYRM_OK)
        midr = (uint32_t)strtoull(text.data, NULL, 16);
    strbuf_free(&text);
    return midr;
}

static int read_figure(int index, const char *file, int otherwise) {
    int64_t value;
    const bool found = system_read_int(&value, CPU_FOLDER "/cpu%d/%s", index, file);
    return found && value >= 0 && value <= INT32_MAX ? (int)value : otherwise;
}

/* Cortex-A53, A35, A55, A510 and A520, and Qualcomm's "Silver" forms of them. */
static bool is_in_order(uint32_t midr) {
    static const uint32_t makers_and_parts[] = {0x41D03, 0x41D04, 0x41D05, 0x41D46,
                                                0x41D80, 0x51801, 0x51803, 0x51805};
    for (size_t i = 0; i < COUNT_OF(makers_and_parts); i++)
        if (makers_and_parts[i] == (midr >> 24 << 12 | (midr >> 4 & 0xFFF)))
            return true;
    return false;
}

/* Trusts the part number, then the capacity, then the clock. The slower cluster of an Oryon chip, which is
 * well worth using, runs at 79% or more of the faster one's clock. */
static uint64_t find_efficiency_cores(const core_layout *layout) {
    int top_capacity = 0, top_khz = 0, lowest_khz = INT32_MAX;
    for (const core *c = layout->cores; c < layout->cores + MAX_CORES; c++) {
        top_capacity = MAX(top_capacity, c->capacity);
        top_khz = MAX(top_khz, c->max_khz);
        if (c->max_khz)
            lowest_khz = MIN(lowest_khz, c->max_khz);
    }
    uint64_t mask = 0;
    for (int i = 0; i < MAX_CORES; i++) {
        const core *c = &layout->cores[i];
        const bool slow = c->midr       ? is_in_order(c->midr)
                          : c->capacity ? c->capacity < 0.5 * top_capacity
                                        : c->max_khz == lowest_khz && c->max_khz < 0.78 * top_khz;
        mask |= (uint64_t)slow << i;
    }
    return mask == layout->present ? 0 : mask;
}

void cores_read(core_layout *layout) {
    *layout = (core_layout){.present = read_present()};
    if (!layout->present)
        layout->present = cores_allowed();
    for (int i = 0; i < MAX_CORES; i++) {
        if (!(layout->present >> i & 1))
            continue;
        layout->cores[i] = (core){read_figure(i, "cpu_capacity", 0),
                                  read_figure(i, "cpufreq/cpuinfo_max_freq", 0), read_midr(i)};
        if (read_figure(i, "topology/thread_siblings_list", i) < i)
            layout->siblings |= 1ULL << i;
    }
    layout->efficiency = find_efficiency_cores(layout);
}

static int count_of(uint64_t mask) {
    return __builtin_popcountll(mask);
}

core_choice cores_choose(const core_layout *layout, uint64_t allowed, uint64_t mask, int threads,
                         bool batch) {
    if (!allowed) /* every core that we may use lies beyond the mask's reach */
        return (core_choice){0, MAX(threads, 1)};
    if (mask & allowed) {
        const int cores = count_of(mask & allowed);
        return (core_choice){mask & allowed, threads > 0 ? MIN(threads, cores) : cores};
    }
    uint64_t fast = allowed & ~layout->efficiency;
    if (!fast || threads > count_of(fast))
        fast = allowed;
    if (threads > 0)
        return (core_choice){fast, MIN(threads, count_of(fast))};

    threads = count_of(fast & ~layout->siblings ? fast & ~layout->siblings : fast);
    const core *first = &layout->cores[__builtin_ctzll(allowed)];
    const core *last = &layout->cores[MAX_CORES - 1 - __builtin_clzll(allowed)];
    const bool unequal =
        first->capacity != last->capacity || first->max_khz != last->max_khz || first->midr != last->midr;
    if (!batch && unequal && count_of(layout->present) <= 10)
        threads = MIN(threads, UNEQUAL_CORES_GENERATING);
    return (core_choice){fast, threads};
}

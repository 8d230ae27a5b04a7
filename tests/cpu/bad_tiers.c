/* Spoils a kernel, as silicon that differs from the emulator might. $BAD_TIERS is the start of some tiers'
 * names, and then "traps", "errs" or "errs-on-wide-rows". */
#include "backend/cpu/kernels.h"

#include <stdlib.h>
#include <string.h>

static void (*sound)(const uint8_t *panel, const product *p);
static const char *fault;

static void multiply_badly(const uint8_t *panel, const product *p) {
    if (strcmp(fault, "traps") == 0)
        __builtin_trap();
    sound(panel, p);
    if (strcmp(fault, "errs") == 0 || p->len > 1024)
        p->c[1] += 3;
}

static void spoil(cpu_kernels *k, const char *tier) {
    const char *wish = getenv("BAD_TIERS");
    if (!wish || strncmp(wish, tier, strcspn(wish, " ")) != 0)
        return;
    fault = strchr(wish, ' ') + 1;
    sound = k->types[TYPE_Q4_K].multiply;
    k->types[TYPE_Q4_K].multiply = multiply_badly;
}

#define WRAP(tier)                                                                               \
    void __real_kernels_fill_##tier(cpu_kernels *k), __wrap_kernels_fill_##tier(cpu_kernels *k); \
    void __wrap_kernels_fill_##tier(cpu_kernels *k) {                                            \
        __real_kernels_fill_##tier(k);                                                           \
        spoil(k, #tier);                                                                         \
    }
WRAP(portable)
WRAP(avx2)
WRAP(avx512)

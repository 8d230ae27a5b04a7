#include "backend/cpu/kernels.h"

#include "backend/backend.h"
#include "base/util.h"
#include "platform/cores.h"

#include <stdatomic.h>

static const struct tier {
    const char *name;
    unsigned features;
    void (*fill)(cpu_kernels *k);
} tiers[] = {
#if defined(__aarch64__)
    {"neon", CPU_NEON, kernels_fill_neon},
    {"dotprod", CPU_DOTPROD, kernels_fill_dotprod},
    {"i8mm", CPU_DOTPROD | CPU_I8MM, kernels_fill_i8mm},
#else
    {"portable", 0, kernels_fill_portable},
#endif
#if defined(__x86_64__)
    {"avx2", CPU_AVX2, kernels_fill_avx2},
    {"avx512", CPU_AVX2 | CPU_AVX512, kernels_fill_avx512},
#endif
};

static atomic_int n_usable = COUNT_OF(tiers);

const char *kernels_tier_name(int index) {
    return index < n_usable && !(tiers[index].features & ~cpu_features()) ? tiers[index].name : NULL;
}

void kernels_withdraw_tier(int index) {
    n_usable = index;
}

void kernels_choose(const char *wishes, cpu_kernels *k) {
    int fastest = 0, forced = -1;
    for (int i = 0; kernels_tier_name(i); i++) {
        const variant_wish wish = variant_wish_of(wishes, tiers[i].name);
        if (wish == VARIANT_FORCED)
            forced = i;
        if (wish != VARIANT_BANNED)
            fastest = i;
    }
    const int chosen = forced >= 0 ? forced : fastest;
    *k = (cpu_kernels){.name = tiers[chosen].name};
    for (int i = 0; i <= chosen; i++)
        tiers[i].fill(k);
}

#include "backend/backend.h"

variant_wish variant_wish_of(const char *kernels, const char *variant) {
    variant_wish wish = VARIANT_FREE;
    while (kernels && *kernels) {
        const bool banned = *kernels == '-';
        const str name = {kernels + banned, strcspn(kernels + banned, ",")};
        if (str_is(name, variant))
            wish = banned ? VARIANT_BANNED : VARIANT_FORCED;
        kernels = name.ptr + name.len + (name.ptr[name.len] == ',');
    }
    return wish;
}

#include "wyrm/core.h"

const char *wyrm_version(void) {
    return WYRM_VERSION;
}

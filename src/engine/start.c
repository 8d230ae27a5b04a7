/* What a program does before it opens a device. */
#include "engine/trust.h"
#include "platform/marker.h"
#include "platform/opencl_search.h"
#include "wyrm/system.h"

#include <string.h>

void wyrm_start(char **argv) {
    const char *errand = restart_allow(argv);
    if (errand)
        route_answer(errand);
}

void wyrm_prepare_device(const char *device_name) {
    if (!device_name || strcasestr(device_name, "auto") || strcasestr(device_name, "gpu") ||
        strcasestr(device_name, "opencl"))
        opencl_library_prepare();
}

void wyrm_forget_faults(void) {
    markers_clear();
    trust_forget_passes();
    if (restart_current_path() == PATH_GIVEN) /* otherwise the search has just been made */
        opencl_search_forget();
}

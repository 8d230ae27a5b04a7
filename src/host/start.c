/* What a program does before it opens a device. */
#include "backend/hexagon/host/npu.h"
#include "host/speeds/records.h"
#include "host/trust.h"
#include "platform/heat_watch.h"
#include "platform/marker.h"
#include "platform/opencl_search.h"
#include "wyrm/system.h"

#include <string.h>
#include <strings.h>

void wyrm_start(char **argv) {
    const char *errand = restart_allow(argv);
    if (errand && strcmp(errand, HEAT_ERRAND) == 0)
        heat_watch_serve();
    if (errand)
        route_answer(errand);
}

static bool will_use_npu(const char *device_name) {
    if (strcasecmp(device_name, "auto") == 0)
        return npu_current_standing(NULL) == NPU_VERIFIED;
    return (strcasestr(device_name, "npu") || strcasestr(device_name, "HTP0")) &&
           npu_present(NULL) == WYRM_OK;
}

/* If the restart fails, the driver may load all the same. */
static void leave_harmful_path(void) {
    strbuf harmful = {0};
    library_path_folders(true, &harmful);
    if (harmful.len > 0 && restart_allowed() && restart_current_path() == PATH_GIVEN)
        restart_with(PATH_CLEAN, NULL, NULL);
    strbuf_free(&harmful);
}

void wyrm_prepare_device(const char *device_name) {
    if (device_name && will_use_npu(device_name))
        leave_harmful_path();
    else if (!device_name || strcasestr(device_name, "auto") || strcasestr(device_name, "gpu") ||
             strcasestr(device_name, "opencl"))
        opencl_library_prepare();
}

bool wyrm_note_crash(void) {
    return marker_note_crash();
}

void wyrm_forget_faults(void) {
    markers_clear();
    trust_forget_passes();
    records_forget_failures();
    if (restart_current_path() == PATH_GIVEN) /* otherwise the search has just been made */
        opencl_search_forget();
}

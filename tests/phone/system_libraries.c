/* The few functions that wyrm looks up in libvndksupport.so, libandroid.so and libcdsprpc.so. One library
 * serves under all three names.
 *
 * Traits: hot reports severe throttling; heat-crashes and heat-hangs do so when asked for the status;
 * $SIM_HEAT is a status and a headroom to report. */
#include "sim.h"

void *android_load_sphal_library(const char *name, int flags) {
    return sim_open_as_vendor(name, flags);
}

void *AThermal_acquireManager(void) {
    static char manager;
    return &manager;
}

int AThermal_getCurrentThermalStatus(void *manager) {
    sim_journal("thermal");
    if (sim_trait("heat-crashes"))
        abort();
    while (sim_trait("heat-hangs"))
        pause();
    if (getenv("SIM_HEAT"))
        return atoi(getenv("SIM_HEAT"));
    return !manager ? -1 : sim_trait("hot") ? 3 : 0;
}

float AThermal_getThermalHeadroom(void *manager, int forecast_seconds) {
    (void)forecast_seconds;
    const char *given = getenv("SIM_HEAT") ? strchr(getenv("SIM_HEAT"), ' ') : NULL;
    return !manager ? -1 : given ? strtof(given, NULL) : sim_trait("hot") ? 1 : 0.5f;
}

/* There is no DSP behind this library. */
int remote_handle64_open(const char *uri, void *handle) {
    (void)uri;
    (void)handle;
    return -1;
}

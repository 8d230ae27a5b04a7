/* The few functions that wyrm looks up in libvndksupport.so, libandroid.so and libcdsprpc.so. One library
 * serves under all three names.
 *
 * Traits: hot reports severe throttling. */
#include "sim.h"

void *android_load_sphal_library(const char *name, int flags) {
    return sim_open_as_vendor(name, flags);
}

void *AThermal_acquireManager(void) {
    static char manager;
    return &manager;
}

int AThermal_getCurrentThermalStatus(void *manager) {
    return !manager ? -1 : sim_trait("hot") ? 3 : 0;
}

float AThermal_getThermalHeadroom(void *manager, int forecast_seconds) {
    (void)forecast_seconds;
    return AThermal_getCurrentThermalStatus(manager) == 3 ? 1 : 0.5f;
}

/* There is no DSP behind this library. */
int remote_handle64_open(const char *uri, void *handle) {
    (void)uri;
    (void)handle;
    return -1;
}

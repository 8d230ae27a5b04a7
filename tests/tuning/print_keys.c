/* Prints the key of the CPU's stored speed for each model, on a machine and a release that never change.
 *     print_keys MODEL... */
#include "backend/backends.h"
#include "host/speeds/records.h"
#include "platform/cores.h"

#include <inttypes.h>
#include <stdio.h>

const char *__wrap_wyrm_version(void);
unsigned __wrap_cpu_features(void);
void __wrap_cores_read(core_layout *chip);
uint64_t __wrap_cores_allowed(void);

const char *__wrap_wyrm_version(void) {
    return "0.1.0";
}

unsigned __wrap_cpu_features(void) {
    return 2;
}

void __wrap_cores_read(core_layout *chip) {
    *chip = (core_layout){.present = 3, .cores = {{.max_khz = 2000000}, {.max_khz = 3000000}}};
}

uint64_t __wrap_cores_allowed(void) {
    return 3;
}

int main(int argc, char **argv) {
    const wyrm_engine_options options = wyrm_engine_defaults();
    for (int i = 1; i < argc; i++) {
        wyrm_model *model;
        if (wyrm_model_open(argv[i], &model, NULL) != WYRM_OK)
            return 1;
        printf("%" PRIx64 "\n", record_begin(model, &options, &backend_cpu, false).key);
        wyrm_model_close(model);
    }
    return 0;
}

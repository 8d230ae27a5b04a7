#include "platform/heat.h"

#include "base/util.h"
#include "platform/android.h"
#include "platform/child.h"
#include "platform/folders.h"
#include "platform/system.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>

/* Idle sensors and trip points pose as readings, far outside this range of millidegrees. */
enum { COLDEST = -30000, HOTTEST = 130000 };

static heat_part part_of(const char *zone) {
    static const struct {
        const char *prefix;
        heat_part part;
    } types[] = {{"battery", HEAT_BATTERY},
                 {"cpu", HEAT_CPU},
                 {"x86_pkg_temp", HEAT_CPU},
                 {"gpu", HEAT_GPU},
                 {"nsp", HEAT_NPU}};
    char path[PATH_BYTES];
    strbuf type = {0};
    heat_part part = N_HEAT_PARTS;
    if (system_path(path, "/sys/class/thermal/%s/type", zone) && file_read(path, 256, &type, NULL) == WYRM_OK)
        for (size_t i = 0; i < COUNT_OF(types); i++)
            if (strncmp(type.data, types[i].prefix, strlen(types[i].prefix)) == 0)
                part = types[i].part;
    strbuf_free(&type);
    return part;
}

void heat_read_sensors(double celsius[N_HEAT_PARTS]) {
    for (int part = 0; part < N_HEAT_PARTS; part++)
        celsius[part] = NAN;
    char path[PATH_BYTES];
    DIR *zones = system_path(path, "/sys/class/thermal") ? opendir(path) : NULL;
    for (const char *zone; (zone = folder_next(zones));) {
        const heat_part part = part_of(zone);
        int64_t reading;
        if (part != N_HEAT_PARTS && system_read_int(&reading, "/sys/class/thermal/%s/temp", zone) &&
            reading > COLDEST && reading < HOTTEST)
            celsius[part] = fmax(celsius[part], (double)reading / 1000);
    }
}

bool heat_service_open(heat_service *service) {
    char path[PATH_BYTES]; /* in full, since Termux has a look-alike that lacks these functions */
    void *library = system_path(path, "/system/lib64/libandroid.so") ? dlopen(path, RTLD_NOW) : NULL;
    if (!library)
        return false;
    void *(*acquire)(void) = dlsym(library, "AThermal_acquireManager");
    service->level = dlsym(library, "AThermal_getCurrentThermalStatus");
    service->headroom = dlsym(library, "AThermal_getThermalHeadroom");
    service->manager = acquire && service->level ? acquire() : NULL;
    return service->manager != NULL;
}

int heat_service_level(const heat_service *service) {
    const int level = service->level(service->manager);
    return level >= HEAT_NONE && level <= HEAT_SHUTDOWN ? level : HEAT_UNKNOWN;
}

/* It rises by 1 in 30 degrees, so a phone would have shut down long before 2. */
double heat_service_headroom(const heat_service *service) {
    const double headroom = service->headroom ? service->headroom(service->manager, 0) : NAN;
    return headroom >= 0 && headroom < 2 ? headroom : NAN;
}

static void ask_in_child(void *user) {
    (void)user;
    heat_service service;
    if (heat_service_open(&service))
        child_send("%d %a", heat_service_level(&service), heat_service_headroom(&service));
}

static void receive_status(void *user, char *line, bool sent) {
    heat_status *status = user;
    if (!sent)
        return;
    status->level = (int)strtol(line, &line, 10);
    status->headroom = strtod(line, NULL);
}

heat_status heat_ask_android(void) {
    heat_status status = {HEAT_UNKNOWN, NAN};
    if (android_present())
        child_run(&(child_job){ask_in_child, receive_status, &status, child_driver_seconds()}, NULL);
    return status;
}

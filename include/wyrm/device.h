/* The devices that an engine can be opened on. Include <wyrm.h>, not this file. */
#ifndef WYRM_DEVICE_H
#define WYRM_DEVICE_H

#include "core.h"

/* What wyrm_engine_options.device can name besides "auto", for index 0, 1, ...; then NULL. */
WYRM_API const char *wyrm_device_id(int index);

typedef struct wyrm_device_info {
    char name[128];  /* the hardware's own */
    uint64_t memory; /* in bytes; 0 if only the host's memory limits it */
} wyrm_device_info;

/* Opens the device for a moment. If it cannot be used, the error says why. */
WYRM_API wyrm_status wyrm_device_probe(const char *id, wyrm_device_info *info, wyrm_error *err);

#endif

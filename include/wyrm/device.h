/* The devices that an engine can be opened on. Include <wyrm.h>, not this file. */
#ifndef WYRM_DEVICE_H
#define WYRM_DEVICE_H

#include "core.h"

/* What wyrm_engine_options.device can name besides "auto", for index 0, 1, ...; then NULL. */
WYRM_API const char *wyrm_device_id(int index);

/* The id, or "auto", that a name stands for, in any case and with llama.cpp's aliases; NULL if there is none.
 */
WYRM_API const char *wyrm_device_by_name(const char *name);

typedef struct wyrm_device_info {
    char name[128];  /* the hardware's own */
    uint64_t memory; /* in bytes; 0 if only the host's memory limits it */
} wyrm_device_info;

/* Opens the device for a moment. If it cannot be used, the error says why. */
WYRM_API wyrm_status wyrm_device_probe(const char *id, wyrm_device_info *info, wyrm_error *err);

#endif

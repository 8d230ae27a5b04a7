/* What a stored speed depends on: the machine, the driver, the model's shape and some of the user's options.
 */
#ifndef HOST_SPEEDS_KEY_H
#define HOST_SPEEDS_KEY_H

#include "host/speeds/records.h"

/* Of the CPU's cores and this release of wyrm. */
uint64_t machine_key(void);

/* A record with its key, names and time, and no result yet. It loads no driver. */
speed_record record_begin(const wyrm_model *model, const wyrm_engine_options *options, const backend *b,
                          bool mapped);

#endif

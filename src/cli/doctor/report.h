#ifndef CLI_DOCTOR_REPORT_H
#define CLI_DOCTOR_REPORT_H

#include "cli/flags/groups.h"

/* Checks and times every device, and packs the results into `path`. Without a model it takes the latest
 * installed one, if there is any. */
wyrm_status doctor_report(const char *path, const model_args *model, wyrm_error *err);

#endif

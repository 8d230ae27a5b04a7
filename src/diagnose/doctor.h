/* The parts of wyrm_doctor. Each adds its section to the report, and its findings to the list of them. */
#ifndef DIAGNOSE_DOCTOR_H
#define DIAGNOSE_DOCTOR_H

#include "base/report.h"

#define PLEASE_REPORT "please report it with the file from 'wyrm doctor --report FILE.tar.gz'."

typedef struct examination {
    report report;
    json_t *findings;
} examination;

typedef enum finding_level {
    FINDING_FAULT,  /* something does not work */
    FINDING_ADVICE, /* it works, but could be slowed or stopped */
} finding_level;

void doctor_find(examination *e, finding_level level, const char *remedy, const char *problem_format, ...)
    PRINTF_LIKE(4);

/* Vendor files, OpenCL and the NPU. */
void doctor_examine_drivers(examination *e);

/* tuning/summary.c: which models have stored speeds. */
void doctor_examine_tuning(examination *e);

#endif

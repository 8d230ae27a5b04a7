/* The back ends' part of wyrm_doctor. It needs Jansson, so it is built with the engine. */
#ifndef BACKEND_DIAGNOSIS_H
#define BACKEND_DIAGNOSIS_H

#include "base/json_values.h"

#define PLEASE_REPORT "please report it with the file from 'wyrm doctor --report FILE.tar.gz'."

typedef enum finding_level {
    FINDING_FAULT,  /* something does not work */
    FINDING_ADVICE, /* it works, but could be slowed or stopped */
} finding_level;

/* Appends to a JSON array, as json_push does. */
void add_finding(json_t **findings, finding_level level, const char *remedy, const char *problem_format, ...)
    PRINTF_LIKE(4);

/* An object with the report's sections on the vendor's files and on each driver. */
json_t *backends_diagnose(json_t **findings);

#endif

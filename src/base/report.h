/* Builds the JSON of doctor and verify. After an allocation fails, one check at the end is enough. */
#ifndef BASE_REPORT_H
#define BASE_REPORT_H

#include "base/error.h"

#include <jansson.h>

/* Start from {json_object()}. */
typedef struct report {
    json_t *root;
    bool failed;
} report;

/* Puts `value`, which it takes over, under `key`, or at the end of an array if `key` is NULL. Returns the
 * value, borrowed. */
json_t *report_add(report *r, json_t *parent, const char *key, json_t *value);

/* Empty text becomes null. The user's home folder becomes "~", since reports get published. */
void report_text(report *r, json_t *parent, const char *key, const char *text);

/* A NaN or an infinity becomes null. */
void report_real(report *r, json_t *parent, const char *key, double value);

void report_int(report *r, json_t *parent, const char *key, int64_t value);

/* Frees the report, leaving its text in `*json`. */
wyrm_status report_finish(report *r, char **json, wyrm_error *err);

#endif

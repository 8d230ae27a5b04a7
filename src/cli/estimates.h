/* An estimate of a model's memory and speed, as `list` and `show` print it. */
#ifndef CLI_ESTIMATES_H
#define CLI_ESTIMATES_H

#include "wyrm.h"

#include <jansson.h>

/* NULL if memory ran out. */
json_t *estimate_as_json(const wyrm_estimate *estimate);

typedef struct speed_text {
    char text[24];
} speed_text;

/* To two figures, since an estimate is good for no more. */
speed_text format_speed(double tokens_a_second);

#endif

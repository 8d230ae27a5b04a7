/* An estimate of a model's speed, as `list` and `show` print it. */
#ifndef CLI_ESTIMATES_H
#define CLI_ESTIMATES_H

typedef struct speed_text {
    char text[24];
} speed_text;

/* To two figures, since an estimate is good for no more. */
speed_text format_speed(double tokens_a_second);

#endif

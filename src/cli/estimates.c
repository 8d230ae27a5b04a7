#include "cli/estimates.h"

#include <math.h>
#include <stdio.h>

speed_text format_speed(double tokens_a_second) {
    const double unit = pow(10, floor(log10(tokens_a_second)) - 1);
    speed_text speed;
    snprintf(speed.text, sizeof speed.text, "%.*f", unit < 1, round(tokens_a_second / unit) * unit);
    return speed;
}

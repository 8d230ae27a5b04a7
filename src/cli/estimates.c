#include "cli/estimates.h"

#include "base/json_values.h"

#include <math.h>

json_t *estimate_as_json(const wyrm_estimate *e) {
    static const char *const fits[] = {
        [WYRM_FIT_PACKED] = "packed", [WYRM_FIT_MAPPED] = "mapped", [WYRM_FIT_TOO_LARGE] = "too_large"};
    const bool has_speed = e->generation > 0;
    return json_pack("{ss si sI sI sI so so}", "fit", fits[e->fit], "context", e->context, "weight_bytes",
                     (json_int_t)e->weight_bytes, "other_bytes", (json_int_t)e->other_bytes, "free_bytes",
                     (json_int_t)e->free_bytes, "generation",
                     has_speed ? json_real(e->generation) : json_null(), "basis",
                     has_speed ? json_text(str_of(e->basis)) : json_null());
}

speed_text format_speed(double tokens_a_second) {
    const double unit = pow(10, floor(log10(tokens_a_second)) - 1);
    speed_text speed;
    snprintf(speed.text, sizeof speed.text, "%.*f", unit < 1, round(tokens_a_second / unit) * unit);
    return speed;
}

#include "base/log.h"

#include "base/str.h"

static wyrm_log_fn *sink;
static void *sink_user;

void wyrm_set_log(wyrm_log_fn *fn, void *user) {
    sink = fn;
    sink_user = user;
}

void log_line(wyrm_log_level level, const char *format, ...) {
    if (!sink)
        return;
    char line[2048];
    va_list args;
    va_start(args, format);
    format_line(line, sizeof line, format, args);
    va_end(args);
    sink(sink_user, level, line);
}

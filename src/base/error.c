#include "base/error.h"

#include "base/str.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(wyrm_error *err, wyrm_status status, const char *format, ...) {
    if (!err)
        return;
    char message[sizeof err->message]; /* an argument may be err->message itself */
    va_list args;
    va_start(args, format);
    format_line(message, sizeof message, format, args);
    va_end(args);
    memcpy(err->message, message, strlen(message) + 1);
    err->status = status;
}

void error_prefix(wyrm_error *err, const char *format, ...) {
    if (!err)
        return;
    char prefix[sizeof err->message / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(prefix, sizeof prefix, format, args);
    va_end(args);
    error_set(err, err->status, "%s: %s", prefix, err->message);
}

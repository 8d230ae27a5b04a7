/* Diagnostics, one line at a time, for whoever called wyrm_set_log. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include "base/error.h"

void log_line(wyrm_log_level level, const char *format, ...) PRINTF_LIKE(2);

#define LOG_WARNING(...) log_line(WYRM_LOG_WARNING, __VA_ARGS__)
#define LOG_INFO(...) log_line(WYRM_LOG_INFO, __VA_ARGS__)
#define LOG_DEBUG(...) log_line(WYRM_LOG_DEBUG, __VA_ARGS__)

#endif

/* The folder where commands leave their logs and raw results. */
#ifndef CLI_LOGS_H
#define CLI_LOGS_H

#include "base/error.h"

/* Creates it, and names this run's files there, without an extension, in a buffer of PATH_BYTES. */
wyrm_status logs_stem(const char *command_name, char *stem, wyrm_error *err);

#endif

/* Proves that a device computes correctly. Include <wyrm.h>, not this file. */
#ifndef WYRM_VERIFY_H
#define WYRM_VERIFY_H

#include "core.h"

/* Receives a line for each check as it ends, and whatever a driver prints. */
typedef void wyrm_verify_fn(void *user, const char *line);

/* Checks the named device, or for "auto" or NULL each device that "auto" could choose: its kernels against
 * the reference or, given a model's path, its logits against the CPU's. The work is done in child processes,
 * so call it before opening an engine. `on_line` may be NULL.
 *
 * Succeeds only if every check passes. `*json` is the report that docs/phone.md describes, for the caller to
 * free(), or NULL if the checks could not begin. */
WYRM_API wyrm_status wyrm_verify(const char *device_name, const char *model, wyrm_verify_fn *on_line,
                                 void *user, char **json, wyrm_error *err);

#endif

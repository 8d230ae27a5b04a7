/* What wyrm_verify runs in a child process for each device. The child sends each result as it gets it, so a
 * crash loses none. */
#ifndef DIAGNOSE_VERIFY_H
#define DIAGNOSE_VERIFY_H

#include "backend/backend.h"
#include "base/json_values.h"
#include "wyrm/model.h"

/* The first character of a line from the child. */
#define VERIFY_FIELDS "f"  /* a JSON object, whose fields join the device's report */
#define VERIFY_CHECK "c"   /* a JSON object for its list of checks */
#define VERIFY_NOTE "n"    /* text for the log */
#define VERIFY_WARNING "w" /* text for the user */

/* Sends an object as one such line, and frees it. */
wyrm_status verify_send(const char *kind, json_t *value, wyrm_error *err);

/* Lets `auto` use a device that must be verified first. Unless it has been, a child process takes the
 * self-test again and compares it with the CPU on `model`, and the result is recorded. Call it before this
 * process opens the device. WYRM_ERR_UNSUPPORTED means that there is none, or that it declines the model. */
wyrm_status verify_admit(const backend *b, const wyrm_model *model, wyrm_error *err);

/* `gpu_layers` is as in wyrm_verify_options. */
wyrm_status verify_model(const backend *tested, const wyrm_model *model, int gpu_layers, wyrm_error *err);

#endif

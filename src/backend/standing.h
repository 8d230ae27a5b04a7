/* Whether a device may be used, and the records in the state folder "devices" that say so. If a record cannot
 * be written, checks only run again. */
#ifndef BACKEND_STANDING_H
#define BACKEND_STANDING_H

#include "backend/backend.h"

/* Into a buffer of PATH_BYTES. With `create`, the folder is made. */
bool standing_record_path(char *path, const char *record, bool create);

/* Loads no driver. Short of STANDING_GOOD, `why` says why "auto" passes the device over. */
standing standing_of(const backend *b, wyrm_error *why);

/* Passes hold for one release. `subject` is what passed, on one line. */
typedef enum pass_kind { PASS_MATCHED, PASS_SURVIVED } pass_kind;
bool standing_has_passed(pass_kind kind, const char *subject);
void standing_note_pass(pass_kind kind, const char *subject);
void standing_forget_passes(void);

/* A driver can report success and compute nothing, so an open device runs one small case, unless one with its
 * identity has passed it. */
wyrm_status standing_prove(device *dev, wyrm_error *err);
/* Likewise for the ops that only encoders use. */
wyrm_status standing_prove_encoding(device *dev, wyrm_error *err);

/* What has given wrong results in `wyrm verify` is revoked, in every release, until it passes or the firmware
 * or its own driver changes. `record` names the file. */
void standing_revoke(const backend_driver *driver, const char *record, bool revoked);
bool standing_is_revoked(const backend_driver *driver, const char *record);
/* For a driver's `describe_files`: appends a space and a word that changes with the file, if that exists. */
void standing_describe_file(strbuf *print, const char *path);
#define LINKER_CACHE "/etc/ld.so.cache"
/* Fails, with the reason, if the back end's device is revoked and this process is not verifying it. */
wyrm_status standing_check_revocation(const backend *b, wyrm_error *err);

/* For the process that `wyrm verify` starts: it may use a revoked device, and doing without a feature is a
 * failure there. */
void standing_begin_verifying(void);
bool standing_is_verifying(void);

#endif

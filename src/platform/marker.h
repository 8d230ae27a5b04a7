/* Crash markers. A driver that crashes returns no status, so a risky step leaves a note on disk while it
 * runs. Only a step that has never succeeded is covered, since Android kills healthy processes too. */
#ifndef PLATFORM_MARKER_H
#define PLATFORM_MARKER_H

#include "base/error.h"

typedef struct marker {
    int fd; /* -1 if the step is not covered */
} marker;

/* Call before `step`, such as "building the kernel matvec_q4", on the device with this identity. Fails, with
 * WYRM_ERR_DEVICE, only if the step has ended its process twice in a row: skip it then. A step that another
 * process is trying, or whose marker cannot be written, runs uncovered. */
wyrm_status marker_begin(marker *m, const char *identity, const char *step, wyrm_error *err);

/* The process survived the step. If the step also `succeeded`, it is never covered again. */
void marker_end(marker *m, bool succeeded);

/* A driver may also crash long after its first success. That, unlike a kill, raises a signal that can be
 * caught, so nothing is written unless it happens. Fails, with WYRM_ERR_DEVICE, if `step` has crashed twice
 * in a row. marker_end, with `succeeded` false, ends the watch and the row; marker_abandon only the watch. */
wyrm_status marker_watch(marker *m, const char *identity, const char *step, wyrm_error *err);
void marker_abandon(marker *m);
/* A crash now would be this step's; NULL for nobody's. */
void marker_suspect(const marker *m);
/* For a signal handler. Counts a crash against the suspect, and returns whether there is one. */
bool marker_note_crash(void);

/* Calls `visit` with the name of each step that is disabled. */
void markers_each_disabled(void (*visit)(void *user, const char *step), void *user);

/* Forgets every success and failure. */
void markers_clear(void);

#endif

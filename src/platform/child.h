/* Runs risky work in a child process, where a driver that crashes or hangs can do no harm. */
#ifndef PLATFORM_CHILD_H
#define PLATFORM_CHILD_H

#include "base/error.h"

#include <sys/types.h>

typedef struct child_job {
    void (*work)(void *user); /* runs in a fork of this process, which has no standard input */
    /* Runs here for each line: one from child_send if `sent`, else something that the child printed. */
    void (*receive)(void *user, char *line, bool sent);
    void *user;
    double seconds; /* the longest wait for a sent line, or for the end */
} child_job;

typedef enum child_end { CHILD_FINISHED, CHILD_NOT_STARTED, CHILD_DIED, CHILD_HUNG } child_end;

/* Unless the child finished, `err` holds what it did instead, such as "crashed (Segmentation fault)". */
child_end child_run(const child_job *job, wyrm_error *err);

/* Runs `work` in a child that logs nothing. If the child finishes, `outcome` is what `work` gave: WYRM_OK,
 * WYRM_ERR_MEMORY, or WYRM_ERR_DEVICE for any other failure. Otherwise it is as child_run leaves it. */
child_end child_try(wyrm_status (*work)(const void *user, wyrm_error *err), const void *user, double seconds,
                    wyrm_error *outcome);

/* Kills a child that has not ended, and returns its wait status. */
int child_reap(pid_t pid);

/* For the child. Line ends in the text become spaces. */
void child_send(const char *format, ...) PRINTF_LIKE(1);

/* For a program that the child has executed, in place of returning from `work`. */
_Noreturn void child_finish(void);

/* Seconds that a driver gets for a first contact: $WYRM_DRIVER_TIMEOUT, or 15. */
double child_driver_seconds(void);

#endif

/* No signal that can be caught ends wyrm: it exits with a status and says why. */
#ifndef CLI_SIGNALS_H
#define CLI_SIGNALS_H

#include <stdbool.h>

/* Makes failed writes return errors, and SIGINT, SIGTERM and SIGHUP exit with status 1. */
void signals_start(void);

/* From now on the first of those three only interrupts system calls and is noted, so that the command can
 * finish cleanly. A second, before interrupt_clear, still exits. */
void interrupt_defer(void);
/* The signal that was noted, or 0. */
int interrupt_pending(void);
void interrupt_clear(void);

#endif

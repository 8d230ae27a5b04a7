/* What is remembered of the NPU. A record holds only for the firmware and the build that wrote it.
 * Nothing here allocates, so that a shortage of memory can cost neither a verification nor a fault's record.
 */
#ifndef BACKEND_HEXAGON_RECORD_H
#define BACKEND_HEXAGON_RECORD_H

#include <stdbool.h>

#define RECORD_SELF_TEST "npu-self-test"

enum { IDENTITY_BYTES = 400, RECORD_BYTES = 4096 };

void npu_identity(char identity[IDENTITY_BYTES]);

/* Leaves `text` empty if there is none. */
void npu_record_read(const char *name, char text[RECORD_BYTES]);
/* NULL removes it. If it cannot be written, checks only run again. */
void npu_record_write(const char *name, const char *text);

/* Withdraws the verification, if there is one. */
void npu_record_fault(const char *cause);

#endif

/* What is remembered of the NPU. A record holds only for the firmware and the build that wrote it. */
#ifndef BACKEND_HEXAGON_RECORD_H
#define BACKEND_HEXAGON_RECORD_H

#include "base/str.h"

#define RECORD_SELF_TEST "npu-self-test"

enum { IDENTITY_BYTES = 400 };

void npu_identity(char identity[IDENTITY_BYTES]);

/* False if there is none. The caller frees `text` either way. */
bool npu_record_read(const char *name, strbuf *text);
/* NULL removes it. If it cannot be written, checks only run again. */
void npu_record_write(const char *name, const char *text);

/* Withdraws the verification, if there is one. */
void npu_record_fault(const char *cause);

#endif

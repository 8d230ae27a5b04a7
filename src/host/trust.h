/* A driver can report success and compute nothing, so it runs one small case before it is given a model. */
#ifndef HOST_TRUST_H
#define HOST_TRUST_H

#include "backend/backend.h"

/* Runs the case, unless a device with this identity has passed it before. */
wyrm_status trust_device(device *dev, wyrm_error *err);

/* Call before opening the GPU. On a driver that is new, it has a child process do trust_device first, so that
 * a crash or a hang is only an error. */
wyrm_status trust_gpu(const backend *gpu, const wyrm_engine_options *options, wyrm_error *err);

/* Once a GPU or NPU has run a model wrongly it is revoked, under any name and in any release, until it runs
 * one correctly or its driver changes. Only a process that has begun a retrial may use it meanwhile. */
void trust_judge(const backend *b, bool correct);
void trust_begin_retrial(void);
bool trust_revoked(const backend *b, wyrm_error *why);
/* Fails if this process may not use the device for that reason. */
wyrm_status trust_standing(const backend *b, wyrm_error *err);

void trust_forget_passes(void);

#endif

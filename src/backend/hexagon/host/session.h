/* The process's one FastRPC session with the DSP library, and the memory that the two share. */
#ifndef BACKEND_HEXAGON_SESSION_H
#define BACKEND_HEXAGON_SESSION_H

#include "backend/hexagon/protocol.h"
#include "base/error.h"

/* Opens are counted. The architecture is 0x75 for v75. */
wyrm_status npu_session_open(uint32_t *architecture, wyrm_error *err);
void npu_session_close(void);

/* Fills in the request's architecture and window. The DSP counts as hung once `heartbeat`, which may be NULL,
 * has stood still for the time limit. After a hang or a reset every call fails. */
wyrm_status npu_session_call(int method, dsp_request request, const volatile uint32_t *heartbeat,
                             dsp_reply *reply, wyrm_error *err);

/* Fails with the reply's reason and its code. */
wyrm_status reply_fail(const dsp_reply *reply, wyrm_error *why);

/* The most bytes that are mapped at once. */
uint32_t npu_session_window(void);

enum { MAX_BUFFER_BYTES = 1 << 30 };

typedef struct shared_buffer {
    uint8_t *data; /* NULL if there is none */
    dsp_buffer dsp;
} shared_buffer;

/* Zeroed. */
wyrm_status shared_alloc(size_t bytes, shared_buffer *buffer, wyrm_error *err);
void shared_free(shared_buffer *buffer);

#endif

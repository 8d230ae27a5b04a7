/* The NPU's self-test, standing and records. Nothing here loads its driver into this process. */
#ifndef BACKEND_HEXAGON_NPU_H
#define BACKEND_HEXAGON_NPU_H

#include "backend/driver.h"

#define NPU_DRIVER "libcdsprpc.so"

bool npu_is_built(void);

/* Fails, saying why, unless this build has the DSP library and this process may reach the driver. */
wyrm_status npu_present(wyrm_error *why);

enum { NPU_STEPS = 10 };

typedef struct npu_self_test {
    uint32_t features; /* those that passed */
    bool opens;        /* the DSP library was loaded */
    int n_steps;       /* those that were reached */
    struct npu_step {
        const char *name;
        char error[400]; /* empty if it passed */
    } steps[NPU_STEPS];
} npu_self_test;

/* Runs the steps in child processes, unless their result on this firmware is remembered. It fails if not even
 * the integer tier works, and fills in `test` either way. */
wyrm_status npu_test(npu_self_test *test, wyrm_error *err);
/* Forgets that result, and with it any verification. */
void npu_forget(void);

/* "hmx", "qfloat" or "integer". */
const char *npu_best_tier(uint32_t features);

/* Absent, unverified, faulted or good. Short of that, `why` says why "auto" passes it over. */
standing npu_current_standing(wyrm_error *why);
void npu_judge(bool verified);

/* What an open device's `identity` would be: it changes with the firmware, the build and the tier. */
void npu_device_identity(const npu_self_test *test, char *identity, size_t size);

/* A record holds only for the firmware and the build that wrote it. None of these allocates, so that a
 * shortage of memory can cost neither a verification nor a fault's record. */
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

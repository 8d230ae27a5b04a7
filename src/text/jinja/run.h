/* One run of the parser or the interpreter, with its limits. A run owns everything that it allocates, so a
 * failure anywhere can jump straight back to jinja_run without a leak. */
#ifndef JINJA_RUN_H
#define JINJA_RUN_H

#include "base/memory.h"
#include "base/str.h"

#include <setjmp.h>

enum {
    JINJA_MAX_STEPS = 250 * 1000 * 1000, /* Gemma 4's template is quadratic in the messages */
    JINJA_LEAST_STEPS = 25 * 1000 * 1000,
    JINJA_STEPS_PER_INPUT_BYTE = 100,
    JINJA_BYTES_PER_STEP = 8,
    JINJA_MAX_DEPTH = 600, /* a level takes under 1 KiB of stack */
    JINJA_MAX_MEMORY = 256 << 20,
    JINJA_MAX_TEXT = 32 << 20,
};

/* Start from {0}; free `memory` when the results are no longer needed. */
typedef struct jinja {
    arena memory;
    size_t bytes;
    uint64_t steps,
        most_steps;  /* the second grows with the input, so that a runaway on a small one ends soon */
    bool past_limit; /* the run has failed for its steps, memory or text */
    struct {
        const uint8_t *bytes;
        size_t count;
    } ones; /* the marks that all wholly marked strings share */
    int depth;
    int line; /* of the template, for messages; 0 outside it */
    struct {
        const struct jtext *text;
        size_t count, index, offset;
    } cursor; /* the character last looked up, so that walking a string by index takes linear time */
    struct json_t *parsed; /* being imported; released if the run fails */
    wyrm_status status;
    wyrm_error *err;
    jmp_buf escape;
} jinja;

/* Every function that takes a `jinja` must be called from within `body`. */
wyrm_status jinja_run(jinja *j, void (*body)(jinja *j, void *user), void *user, wyrm_error *err);

_Noreturn void jinja_stop(jinja *j, wyrm_status status, const char *format, ...) PRINTF_LIKE(3);
#define JINJA_FAIL(j, ...) jinja_stop(j, WYRM_ERR_FORMAT, __VA_ARGS__)
#define JINJA_FAIL_AT_LIMIT(j, ...) ((j)->past_limit = true, JINJA_FAIL(j, __VA_ARGS__))

/* Fails unless so much more memory is within the limit. */
void jinja_need(jinja *j, size_t count, size_t size);

/* Zeroed, and never NULL. */
void *jinja_alloc(jinja *j, size_t count, size_t size);
#define JINJA_NEW(j, type) ((type *)jinja_alloc(j, 1, sizeof(type)))

void jinja_spend(jinja *j, uint64_t steps);

static inline void jinja_spend_bytes(jinja *j, size_t bytes) {
    jinja_spend(j, 1 + bytes / JINJA_BYTES_PER_STEP);
}

/* Every recursion goes between these two. */
void jinja_enter(jinja *j);

static inline void jinja_leave(jinja *j) {
    j->depth--;
}

#endif

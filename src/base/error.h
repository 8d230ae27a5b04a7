/* Errors travel up as a status, with their message in the caller's wyrm_error. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include "wyrm/core.h"

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Control characters become '?', so text quoted from a file can neither break the line nor drive a
 * terminal. `err` may be NULL. */
void error_set(wyrm_error *err, wyrm_status status, const char *format, ...) PRINTF_LIKE(3);

/* Puts "context: " in front of the message already there. */
void error_prefix(wyrm_error *err, const char *format, ...) PRINTF_LIKE(2);

/* `return FAIL(err, WYRM_ERR_IO, "...")`. A macro, so that compilers see that the result is not WYRM_OK. */
#define FAIL(err, status, ...) (error_set(err, status, __VA_ARGS__), (wyrm_status)(status))
#define FAIL_MEMORY(err) \
    FAIL(err, WYRM_ERR_MEMORY, "out of memory; close other programs, or use a smaller model or context")

#define TRY(call)                               \
    do {                                        \
        const wyrm_status try_status_ = (call); \
        if (try_status_ != WYRM_OK)             \
            return try_status_;                 \
    } while (0)

#endif

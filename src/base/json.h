/* Reading, writing and copying JSON. Use these and not Jansson's own functions, which pass over some failed
 * allocations and then drop text, overrun a buffer or abort. */
#ifndef BASE_JSON_H
#define BASE_JSON_H

#include "base/str.h"

#include <jansson.h>

/* Makes json_decode safe when memory runs out. It replaces Jansson's allocator for the whole process, so it
 * is for a program's main to call, and never for the library. */
void json_trap_failures(void);

/* Fails only for want of memory. Text that is not JSON gives a NULL `*value`, and `*problem`, which may be
 * NULL, says why. */
wyrm_status json_decode(str text, size_t flags, json_t **value, json_error_t *problem, wyrm_error *err);

/* A quick bound on the values in some text, each of which takes about JSON_VALUE_BYTES once it is decoded. */
size_t json_most_values(str text);
enum { JSON_VALUE_BYTES = 128 };

/* A `value` that is NULL, as after a failed allocation, fails `out`. */
void json_encode_to(strbuf *out, const json_t *value, size_t flags);

/* The same, for the caller to free(); or NULL. */
char *json_encode(const json_t *value, size_t flags);

/* A shallow copy of an object with all of its members, or NULL. */
json_t *json_clone(const json_t *object);

#endif

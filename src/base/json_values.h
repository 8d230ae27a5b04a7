/* Looking into Jansson's values, and building them.
 *
 * Every getter accepts NULL. To a builder, NULL stands for an allocation that failed: like json_pack's "o",
 * it takes over its arguments and passes a NULL on, so one check at the end is enough. */
#ifndef BASE_JSON_VALUES_H
#define BASE_JSON_VALUES_H

#include "base/json.h"

/* Empty unless the value is a string. Always terminated. */
str json_str(const json_t *value);
str json_member_str(const json_t *object, const char *key);

/* NULL if the member is absent or null. */
json_t *json_member(const json_t *object, const char *key);

/* A whole number from 0 to 2^53, or else -1. */
int64_t json_count(const json_t *value);

/* A path need not be UTF-8, as JSON must; if it is not, its bytes beyond ASCII become '?'. */
json_t *json_of_path(const char *path);

/* A string from any bytes: those that are not UTF-8 become U+FFFD. */
json_t *json_text(str bytes);

/* For reports, which get published: the user's home folder becomes "~". Empty text and NULL become null. */
json_t *json_masked(const char *text);

/* A NaN or an infinity becomes null. */
json_t *json_finite(double value);

/* On failure these free the container and leave NULL in its place. */
void json_push(json_t **array, json_t *item);
void json_put(json_t **object, const char *key, json_t *value);

/* `object` with the fields of `more` added. */
json_t *json_merge(json_t *object, json_t *more);

/* Appends `value` compactly, and frees it. */
void json_append(strbuf *out, json_t *value);

/* Frees `value`, and leaves its indented text in `*text` for the caller to free(). */
wyrm_status json_finish(json_t *value, char **text, wyrm_error *err);

#endif

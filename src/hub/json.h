/* Reading other people's JSON, and keeping small records of our own. Every getter accepts NULL. */
#ifndef HUB_JSON_H
#define HUB_JSON_H

#include "base/str.h"

#include <jansson.h>

/* All numbers become reals: tokenizer files hold integers beyond 64 bits. `what` names the text. */
wyrm_status json_parse(str text, const char *what, json_t **value, wyrm_error *err);

/* Empty unless the value is a string. Always terminated. */
str json_str(const json_t *value);
str json_member_str(const json_t *object, const char *key);

/* NULL if the member is absent or null. */
json_t *json_member(const json_t *object, const char *key);

/* A whole number from 0 to 2^53, or else -1. */
int64_t json_count(const json_t *value);

/* A path need not be UTF-8, as JSON must; if it is not, its bytes beyond ASCII become '?'. */
json_t *json_of_path(const char *path);

/* NULL if the file is absent, damaged or of another format: records can always be done without. */
json_t *record_read(const char *path);

/* Takes ownership of `record`, an object or NULL, and adds the format version to it. */
wyrm_status record_write(const char *path, json_t *record, wyrm_error *err);

#endif

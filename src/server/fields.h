/* Checked reading of a request's fields. One that is absent or null leaves `*value` alone. */
#ifndef SERVER_FIELDS_H
#define SERVER_FIELDS_H

#include "server/tokens.h"

bool field_is(const json_t *object, const char *key, const char *text);
/* False for NULL, null, false, and an empty string, array or object. */
bool field_is_set(const json_t *value);

wyrm_status field_bool(const json_t *object, const char *key, bool *value, wyrm_error *err);
wyrm_status field_int(const json_t *object, const char *key, int min, int max, int *value, wyrm_error *err);
wyrm_status field_float(const json_t *object, const char *key, float min, float max, float *value,
                        wyrm_error *err);
wyrm_status field_text(const json_t *object, const char *key, str *value, wyrm_error *err);
/* `choices` reads "a|b|c". */
wyrm_status field_choice(const json_t *object, const char *key, const char *choices, int *index,
                         wyrm_error *err);
/* This one gives NULL for a field that is absent. */
wyrm_status field_object(const json_t *object, const char *key, json_t **value, wyrm_error *err);

/* Calls `visit` with each string of prompt text in a field: strings, and the content and calls of messages.
 */
typedef void text_visitor(str text, void *user);
void field_visit_text(const json_t *object, const char *key, text_visitor *visit, void *user);
size_t field_text_bytes(const json_t *object, const char *key);

/* Fails with "'key' must be <what>". */
wyrm_status field_fail(const char *key, const char *what, wyrm_error *err);

/* Appends the tokens of a string, or of an array of strings and token ids. BOS goes only before a string
 * that comes first. */
wyrm_status field_tokens(const json_t *object, const char *key, const wyrm_vocab *vocab, unsigned flags,
                         wyrm_tokens *tokens, wyrm_error *err);

#endif

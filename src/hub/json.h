/* Reading other people's JSON, and keeping sidecars: small files of our own about a model or a download. */
#ifndef HUB_JSON_H
#define HUB_JSON_H

#include "base/json_values.h"

/* All numbers become reals: tokenizer files hold integers beyond 64 bits. `what` names the text. */
wyrm_status json_parse(str text, const char *what, json_t **value, wyrm_error *err);

/* From a `chat_template` of Hugging Face's, which is one template or a list of named ones. Empty if absent.
 */
str template_named(const json_t *templates, const char *name);

/* NULL if the file is absent, damaged or of another format: sidecars can always be done without. */
json_t *sidecar_read(const char *path);

/* Takes ownership of `sidecar`, an object or NULL, and adds the format version to it. */
wyrm_status sidecar_write(const char *path, json_t *sidecar, wyrm_error *err);

#endif

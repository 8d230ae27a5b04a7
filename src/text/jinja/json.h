/* JSON as a template's values. */
#ifndef JINJA_JSON_H
#define JINJA_JSON_H

#include "text/jinja/value.h"

#include <jansson.h>

/* Reads an object, failing with `status` and a message about `what`. */
wyrm_status jjson_parse_object(str text, const char *what, wyrm_status status, json_t **object,
                               wyrm_error *err);

/* Borrows the strings, so `json` must outlive the run. Every string and key is marked if `marked` is set.
 * NULL gives undefined. */
jvalue jjson_import(jinja *j, const json_t *json, bool marked);

/* The value that `text` spells, its strings marked; undefined if it is not JSON. */
jvalue jjson_read(jinja *j, str text);

#endif

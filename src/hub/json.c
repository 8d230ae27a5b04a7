#include "hub/json.h"

#include "base/file.h"

#include <stdlib.h>

enum { SIDECAR_FORMAT = 1, SIDECAR_LIMIT = 1 << 20 };

enum { MAX_VALUES = 4 * 1000 * 1000 }; /* the largest tokenizers have two million */

wyrm_status json_parse(str text, const char *what, json_t **value, wyrm_error *err) {
    *value = NULL;
    if (json_most_values(text) > MAX_VALUES)
        return FAIL(err, WYRM_ERR_FORMAT, "%s has over %d values; try another source for this model", what,
                    MAX_VALUES);
    json_error_t fault;
    TRY(json_decode(text, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, value, &fault, err));
    if (*value)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_FORMAT, "%s is not valid JSON (line %d: %s); try another source for this model",
                what, fault.line, fault.text);
}

str template_named(const json_t *templates, const char *name) {
    for (size_t i = 0; i < json_array_size(templates); i++)
        if (str_is(json_member_str(json_array_get(templates, i), "name"), name))
            return json_member_str(json_array_get(templates, i), "template");
    return strcmp(name, "default") == 0 ? json_str(templates) : str_of("");
}

json_t *sidecar_read(const char *path) {
    strbuf text = {0};
    json_t *sidecar = NULL;
    if (file_read(path, SIDECAR_LIMIT, &text, NULL) == WYRM_OK)
        json_decode(strbuf_view(&text), 0, &sidecar, NULL, NULL);
    strbuf_free(&text);
    if (json_count(json_object_get(sidecar, "format")) == SIDECAR_FORMAT)
        return sidecar;
    json_decref(sidecar);
    return NULL;
}

wyrm_status sidecar_write(const char *path, json_t *sidecar, wyrm_error *err) {
    json_put(&sidecar, "format", json_integer(SIDECAR_FORMAT));
    char *text = json_encode(sidecar, JSON_INDENT(2));
    json_decref(sidecar);
    const wyrm_status status = text ? file_replace(path, text, strlen(text), err) : FAIL_MEMORY(err);
    free(text);
    return status;
}

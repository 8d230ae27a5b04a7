#include "hub/json.h"

#include "base/file.h"

#include <stdlib.h>

enum { RECORD_FORMAT = 1, RECORD_LIMIT = 1 << 20 };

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

json_t *record_read(const char *path) {
    strbuf text = {0};
    json_t *record = NULL;
    if (file_read(path, RECORD_LIMIT, &text, NULL) == WYRM_OK)
        json_decode(strbuf_view(&text), 0, &record, NULL, NULL);
    strbuf_free(&text);
    if (json_count(json_object_get(record, "format")) == RECORD_FORMAT)
        return record;
    json_decref(record);
    return NULL;
}

wyrm_status record_write(const char *path, json_t *record, wyrm_error *err) {
    json_put(&record, "format", json_integer(RECORD_FORMAT));
    char *text = json_encode(record, JSON_INDENT(2));
    json_decref(record);
    const wyrm_status status = text ? file_replace(path, text, strlen(text), err) : FAIL_MEMORY(err);
    free(text);
    return status;
}

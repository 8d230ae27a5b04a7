#include "base/report.h"

#include "base/json.h"
#include "base/str.h"
#include "base/utf8.h"

#include <math.h>
#include <stdlib.h>

json_t *report_add(report *r, json_t *parent, const char *key, json_t *value) {
    const bool added =
        (key ? json_object_set_new(parent, key, value) : json_array_append_new(parent, value)) == 0;
    r->failed |= !added;
    return added ? value : NULL;
}

void report_text(report *r, json_t *parent, const char *key, const char *text) {
    const char *home = getenv("HOME");
    const size_t home_len = home && home[0] && home[1] ? strlen(home) : 0;
    strbuf clean = {0};
    for (const char *end = text + strlen(text); text < end;) {
        uint32_t code = '~';
        char bytes[UTF8_MAX_BYTES];
        if (home_len > 0 && strncmp(text, home, home_len) == 0)
            text += home_len;
        else
            text += utf8_next(text, (size_t)(end - text), &code);
        strbuf_append(&clean, bytes, utf8_encode(code, bytes));
    }
    r->failed |= clean.failed;
    report_add(r, parent, key, clean.len > 0 ? json_stringn(clean.data, clean.len) : json_null());
    strbuf_free(&clean);
}

void report_real(report *r, json_t *parent, const char *key, double value) {
    report_add(r, parent, key, isfinite(value) ? json_real(value) : json_null());
}

void report_int(report *r, json_t *parent, const char *key, int64_t value) {
    report_add(r, parent, key, json_integer(value));
}

wyrm_status report_finish(report *r, char **json, wyrm_error *err) {
    *json = r->failed ? NULL : json_encode(r->root, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    json_decref(r->root);
    return *json ? WYRM_OK : FAIL_MEMORY(err);
}

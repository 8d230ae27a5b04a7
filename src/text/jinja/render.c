/* wyrm_template_render. */
#include "text/jinja/interpreter.h"
#include "text/jinja/json.h"
#include "wyrm/chat.h"

#include <stdlib.h>

typedef struct rendering {
    str source;
    json_t *variables;
    const jtext *output;
} rendering;

static void render(jinja *j, void *user) {
    rendering *r = user;
    const jnode *body = jinja_parse(j, r->source);
    r->output = jinja_render(j, body, jjson_import(j, r->variables, false));
}

wyrm_status wyrm_template_render(const char *source, size_t source_length, const char *variables,
                                 size_t variables_length, char **text, size_t *length, wyrm_error *err) {
    rendering r = {.source = {source, source_length}};
    *text = NULL;
    *length = 0;
    TRY(jjson_parse_object((str){variables, variables_length}, "the context", WYRM_ERR_FORMAT, &r.variables,
                           err));
    jinja j = {0};
    wyrm_status status = jinja_run(&j, render, &r, err);
    if (status == WYRM_OK) {
        *text = calloc(r.output->len + 1, 1);
        if (*text)
            memcpy(*text, r.output->ptr, *length = r.output->len);
        else
            status = FAIL_MEMORY(err);
    }
    arena_free(&j.memory);
    json_decref(r.variables);
    return status;
}

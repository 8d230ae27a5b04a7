#include "base/json_values.h"
#include "cli/flags/groups.h"
#include "cli/input.h"

static wyrm_status parse_variables(const char *text, void *field, wyrm_error *err) {
    json_t *variables;
    TRY(json_decode(str_of(text), 0, &variables, NULL, err));
    const bool valid = json_is_object(variables);
    json_decref(variables);
    *(const char **)field = text;
    return valid ? WYRM_OK : FAIL(err, WYRM_ERR_ARGUMENT, "expects a JSON object");
}

static const option template_options[] = {
    OPTION("--chat-template-file", "FILE", FILE, template_args, file, "a Jinja template to use instead"),
    OPTION("--chat-template-kwargs", "JSON", CUSTOM, template_args, variables, "variables for the template",
           .parse = parse_variables),
    OPTION("-rea --reasoning", "on|off|auto", CUSTOM, template_args, reasoning,
           "whether a model that can reason does so (default: as its template has it)",
           .parse = parse_switch),
    IGNORED_OPTION("--jinja", NULL, "templates are always Jinja"),
    {0},
};
const option_group template_group = {.title = "Chat template", .options = template_options};

wyrm_status template_args_open(const template_args *args, const wyrm_model *model, wyrm_chat **chat,
                               wyrm_error *err) {
    strbuf source = {0};
    wyrm_status status = args->file ? input_read_template(args->file, &source, err) : WYRM_OK;
    const bool is_read = args->file && status == WYRM_OK;
    if (status == WYRM_OK)
        status = wyrm_chat_for_model(model, args->file ? source.data : NULL, chat, err);
    if (status != WYRM_OK && status != WYRM_ERR_MEMORY && is_read)
        error_prefix(err, "%s", args->file);
    strbuf_free(&source);
    return status;
}

json_t *template_args_variables(const template_args *args) {
    json_t *variables;
    json_decode(str_of(args->variables ? args->variables : "{}"), 0, &variables, NULL, NULL);
    if (args->reasoning != WYRM_AUTO)
        json_put(&variables, "enable_thinking", json_boolean(args->reasoning == WYRM_ON));
    return variables;
}

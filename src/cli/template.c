/* wyrm template: renders a chat template with the variables in a JSON file. */
#include "cli/command.h"
#include "cli/input.h"
#include "cli/terminal.h"
#include "wyrm.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct template_args {
    const char *template_path, *context_path;
} template_args;

static const option template_options[] = {
    OPTION("--chat-template-file", "FILE", FILE, template_args, template_path, "the Jinja template"),
    OPTION("--context", "FILE", FILE, template_args, context_path,
           "a JSON object that holds the template's variables; - reads standard input"),
    {0},
};
static const option_group template_group = {.title = "Input", .options = template_options};
static const group_use template_groups[] = {{&template_group, 0}, {0}};

static wyrm_status print_rendering(const template_args *args, strbuf *source, strbuf *context,
                                   wyrm_error *err) {
    TRY(input_read_template(args->template_path, source, err));
    TRY(input_read_text(args->context_path, context, err));
    char *text;
    size_t length;
    TRY(wyrm_template_render(strbuf_view(source).ptr, source->len, strbuf_view(context).ptr, context->len,
                             &text, &length, err));
    terminal_write(stdout, (str){text, length});
    free(text);
    return WYRM_OK;
}

static wyrm_status template_run(void *parsed, operands rest, wyrm_error *err) {
    (void)rest;
    const template_args *args = parsed;
    if (!args->template_path || !args->context_path)
        return FAIL(err, WYRM_ERR_ARGUMENT, "name two files: --chat-template-file FILE --context FILE.json");
    strbuf source = {0}, context = {0};
    const wyrm_status status = print_rendering(args, &source, &context, err);
    strbuf_free(&source);
    strbuf_free(&context);
    return status;
}

const command template_command = {
    .name = "template",
    .summary = "render a chat template",
    .usage = "--chat-template-file FILE --context FILE.json",
    .description =
        "Prints the rendering byte for byte, with Hugging Face's settings for Jinja. Turns are not "
        "merged, and nothing is added.",
    .groups = template_groups,
    .args_size = sizeof(template_args),
    .run = template_run,
};

/* --help, wrapped to the terminal, which on a phone is about 45 columns wide. */
#include "base/util.h"
#include "cli/command.h"
#include "cli/terminal.h"

enum { HELP_COLUMN = 30, NARROW_INDENT = 6, WIDEST = 100 };

static int help_width(FILE *out) {
    return MIN(terminal_columns(out), WIDEST);
}

/* Continues a line that has reached `column`, and ends it. */
static void print_wrapped(FILE *out, str text, int column, int indent) {
    const int width = help_width(out);
    bool fresh = true;
    for (size_t at = 0; at < text.len;) {
        const int len = (int)MIN(strcspn(text.ptr + at, " "), text.len - at);
        if (!fresh && column + 1 + len > width) {
            fputc('\n', out);
            column = 0;
            fresh = true;
        }
        column += fprintf(out, "%*s%.*s", fresh ? MAX(indent - column, 0) : 1, "", len, text.ptr + at);
        fresh = false;
        at += (size_t)len + 1;
    }
    fputc('\n', out);
}

static void print_paragraphs(FILE *out, const char *text) {
    while (*text) {
        const str line = {text, strcspn(text, "\n")};
        if (*text == ' ')
            fprintf(out, "%.*s\n", (int)line.len, line.ptr);
        else
            print_wrapped(out, line, 0, 0);
        text += line.len + (text[line.len] == '\n');
    }
}

static void print_option(FILE *out, const option *opt) {
    strbuf names = {0};
    for (const char *c = opt->names; *c; c++) {
        if (*c == ' ')
            strbuf_putc(&names, ',');
        strbuf_putc(&names, *c);
    }
    if (opt->value)
        strbuf_printf(&names, opt->optional ? " [%s]" : " %s", opt->value);
    const int indent = help_width(out) >= 72 ? HELP_COLUMN : NARROW_INDENT;
    int column = 0;
    if ((int)names.len + 4 <= indent)
        column = fprintf(out, "  %s", strbuf_view(&names).ptr);
    else
        print_wrapped(out, strbuf_view(&names), 0, 2);
    strbuf_truncate(&names, 0);
    strbuf_printf(&names, "%s%s", opt->kind == OPTION_IGNORED ? "accepted and ignored: " : "", opt->help);
    print_wrapped(out, strbuf_view(&names), column, indent);
    strbuf_free(&names);
}

static void print_group(FILE *out, const option_group *group) {
    fprintf(out, "\n%s:\n", group->title);
    for (const option *opt = group->options; opt->names; opt++)
        print_option(out, opt);
}

void help_print_command(FILE *out, const command *cmd) {
    fprintf(out, "Usage: wyrm %s%s%s [FLAGS]\n\n", cmd->name, cmd->usage ? " " : "",
            cmd->usage ? cmd->usage : "");
    print_paragraphs(out, cmd->description ? cmd->description : cmd->summary);
    for (const group_use *use = cmd->groups; use && use->group; use++)
        print_group(out, use->group);
    print_group(out, &common_group);
}

void help_print_commands(FILE *out) {
    print_paragraphs(out, "Usage: wyrm COMMAND [FLAGS]\n\n"
                          "Runs GGUF language models on this machine's CPU, GPU and NPU.\n\nCommands:");
    for (const command *const *cmd = commands; *cmd; cmd++)
        print_wrapped(out, str_of((*cmd)->summary), fprintf(out, "  %s", (*cmd)->name), 14);
    print_paragraphs(
        out, "\nTo begin:\n"
             "  wyrm pull qwen2.5-coder-1.5b\n"
             "  wyrm chat qwen2.5-coder-1.5b\n\n"
             "'wyrm COMMAND --help' lists a command's flags, which are llama.cpp's where it has them.");
}

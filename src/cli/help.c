/* --help, wrapped to the terminal, which on a phone is about 45 columns wide. */
#include "base/util.h"
#include "cli/command.h"
#include "cli/terminal.h"

enum { HELP_COLUMN = 30, NARROW_INDENT = 6, WIDEST = 100 };

static int help_width(FILE *out) {
    return MIN(terminal_columns(out), WIDEST);
}

/* `term`, and `text` in a column at `indent`: beside the term if there is room, and else below it. */
static void print_entry(FILE *out, str term, str text, int indent) {
    wrap w = {.file = out, .width = help_width(out)};
    wrap_indent(&w, 2);
    wrap_write(&w, 0, str_of("  "));
    wrap_write(&w, 0, term);
    wrap_flush(&w);
    if ((int)term.len + 4 > indent)
        wrap_end_line(&w);
    wrap_indent(&w, indent - (int)strlen(w.margin));
    wrap_pad(&w, indent);
    wrap_write(&w, 0, text);
    wrap_end_line(&w);
}

static void print_paragraphs(FILE *out, const char *text) {
    while (*text) {
        const str line = {text, strcspn(text, "\n")};
        wrap w = {.file = out, .width = help_width(out)};
        (*text == ' ' ? wrap_verbatim : wrap_write)(&w, 0, line);
        wrap_end_line(&w);
        text += line.len + (text[line.len] == '\n');
    }
}

static void print_option(FILE *out, const option *opt) {
    strbuf names = {0}, help = {0};
    for (const char *c = opt->names; *c; c++) {
        if (*c == ' ')
            strbuf_putc(&names, ',');
        strbuf_putc(&names, *c);
    }
    if (opt->value)
        strbuf_printf(&names, opt->optional ? " [%s]" : " %s", opt->value);
    strbuf_printf(&help, "%s%s", opt->kind == OPTION_IGNORED ? "accepted and ignored: " : "", opt->help);
    print_entry(out, strbuf_view(&names), strbuf_view(&help),
                help_width(out) >= 72 ? HELP_COLUMN : NARROW_INDENT);
    strbuf_free(&help);
    strbuf_free(&names);
}

static void print_group(FILE *out, const option_group *group) {
    fprintf(out, "\n%s:\n", group->title);
    for (const option *opt = group->options; opt->names; opt++)
        print_option(out, opt);
}

void help_print_command(FILE *out, const command *cmd) {
    char usage[160];
    snprintf(usage, sizeof usage, "Usage: wyrm %s%s%s [FLAGS]\n\n", cmd->name, cmd->usage ? " " : "",
             cmd->usage ? cmd->usage : "");
    print_paragraphs(out, usage);
    print_paragraphs(out, cmd->description ? cmd->description : cmd->summary);
    for (const group_use *use = cmd->groups; use && use->group; use++)
        print_group(out, use->group);
    print_group(out, &common_group);
}

void help_print_commands(FILE *out) {
    print_paragraphs(out, "Usage: wyrm COMMAND [FLAGS]\n\n"
                          "Runs GGUF language models on this machine's CPU, GPU and NPU.\n\nCommands:");
    for (const command *const *cmd = commands; *cmd; cmd++)
        print_entry(out, str_of((*cmd)->name), str_of((*cmd)->summary), 14);
    print_paragraphs(
        out, "\nTo begin:\n"
             "  wyrm pull qwen2.5-coder-1.5b\n"
             "  wyrm chat qwen2.5-coder-1.5b\n\n"
             "'wyrm COMMAND --help' lists a command's flags, which are llama.cpp's where it has them.");
}

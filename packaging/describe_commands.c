/* Writes the manual page and the bash completion from the commands' tables, so that neither can drift. */
#include "cli/command.h"

#include <ctype.h>
#include <string.h>

/* A command's groups, then the common one, then NULL. */
static const option_group *group_at(const command *cmd, size_t index) {
    size_t count = 0;
    while (cmd->groups && cmd->groups[count].group)
        count++;
    return index < count ? cmd->groups[index].group : index == count ? &common_group : NULL;
}

static void put_replacing(FILE *out, const char *text, char from, const char *to) {
    for (const char *c = text; *c; c++) {
        if (*c == from)
            fputs(to, out);
        else
            fputc(*c, out);
    }
}

static void put_roff(FILE *out, const char *text, size_t len) {
    static const char special[] = "\\-'`~^\"";
    static const char *const spelled[] = {"\\e", "\\-", "\\(aq", "\\(ga", "\\(ti", "\\(ha", "\\(dq"};
    if (len && *text == '.')
        fputs("\\&", out);
    for (size_t i = 0; i < len; i++) {
        const char *found = strchr(special, text[i]);
        if (found)
            fputs(spelled[found - special], out);
        else
            fputc(text[i], out);
    }
}

static void put_roff_line(FILE *out, const char *text) {
    put_roff(out, text, strlen(text));
    fputc('\n', out);
}

static void put_paragraphs(FILE *out, const char *text) {
    for (const char *separator = ".PP\n"; *text;) {
        const size_t len = strcspn(text, "\n");
        if (len) {
            fputs(separator, out);
            put_roff(out, text, len);
            fputc('\n', out);
        }
        separator = len ? ".br\n" : ".PP\n";
        text += len + (text[len] == '\n');
    }
}

static void put_options(FILE *out, const option_group *group) {
    for (const option *opt = group->options; opt->names; opt++) {
        fputs(".TP\n", out);
        for (const char *name = opt->names; *name;) {
            const size_t len = strcspn(name, " ");
            fputs(name == opt->names ? "\\fB" : ", \\fB", out);
            put_roff(out, name, len);
            fputs("\\fR", out);
            name += len + (name[len] == ' ');
        }
        if (opt->value) {
            fputs(opt->optional ? " [\\fI" : " \\fI", out);
            put_roff(out, opt->value, strlen(opt->value));
            fputs(opt->optional ? "\\fR]" : "\\fR", out);
        }
        fputs(opt->kind == OPTION_IGNORED ? "\naccepted and ignored: " : "\n", out);
        put_roff_line(out, opt->help);
    }
}

/* A group that several commands share is spelled out once, under the first of them. */
static const command *first_user_of(const option_group *group) {
    const command *const *cmd = commands;
    for (; cmd[1]; cmd++)
        for (size_t i = 0; group_at(*cmd, i); i++)
            if (group_at(*cmd, i) == group)
                return *cmd;
    return *cmd;
}

static void put_command(FILE *out, const command *cmd) {
    fputs(".SH WYRM ", out);
    for (const char *c = cmd->name; *c; c++)
        fputc(toupper((unsigned char)*c), out);
    fprintf(out, "\n\\fBwyrm %s\\fR ", cmd->name);
    if (cmd->usage) {
        put_roff(out, cmd->usage, strlen(cmd->usage));
        fputc(' ', out);
    }
    fputs("[FLAGS]\n", out);
    put_paragraphs(out, cmd->description ? cmd->description : cmd->summary);
    const option_group *group;
    for (size_t i = 0; (group = group_at(cmd, i)) != &common_group; i++) {
        fputs(".SS ", out);
        put_roff_line(out, group->title);
        if (first_user_of(group) == cmd)
            put_options(out, group);
        else
            fprintf(out, "As for \\fBwyrm %s\\fR.\n", first_user_of(group)->name);
    }
}

static void write_manual(FILE *out) {
    /* No date, so that builds are reproducible. */
    fprintf(out, ".TH WYRM 1 \"\" \"wyrm %s\"\n", wyrm_version());
    fputs(".SH NAME\nwyrm \\- run GGUF language models on a phone's CPU, GPU and NPU, and on Linux\n"
          ".SH SYNOPSIS\n\\fBwyrm\\fR \\fICOMMAND\\fR [FLAGS]\n"
          ".SH DESCRIPTION\nwyrm chats, answers questions about photos and files, computes embeddings, and\n"
          "serves the APIs of OpenAI, Anthropic, Ollama and llama\\-server.\n"
          ".PP\nResults go to standard output; progress and diagnostics go to standard error.\n"
          "A later flag overrides an earlier one.\nThe commands are:\n",
          out);
    for (const command *const *cmd = commands; *cmd; cmd++) {
        fprintf(out, ".TP 10\n.B %s\n", (*cmd)->name);
        put_roff_line(out, (*cmd)->summary);
    }
    fputs(".SH FLAGS OF EVERY COMMAND\n", out);
    put_options(out, &common_group);
    for (const command *const *cmd = commands; *cmd; cmd++)
        put_command(out, *cmd);
    fputs(".SH ENVIRONMENT\n"
          ".TP\n.B WYRM_HOME\nthe folder for all of the files below, in place of the XDG folders\n"
          ".TP\n.B HF_ENDPOINT\nthe hub that models are pulled from\n"
          ".TP\n.B HF_TOKEN\nan access token, which is sent to that hub alone\n"
          ".TP\n.B LLAMA_API_KEY\nthe server's keys, of which the first is the owner's\n"
          ".SH FILES\n"
          ".TP\n.I \\(ti/.local/share/wyrm\nmodels and saved chats\n"
          ".TP\n.I \\(ti/.config/wyrm/server.ini\nthe server's settings\n"
          ".TP\n.I \\(ti/.cache/wyrm\nwhat can be made again: kernels, prompts and indexes\n"
          ".TP\n.I \\(ti/.local/state/wyrm\ndevice records, recent chats, the server's key, and logs\n"
          ".SH EXIT STATUS\n0 on success, 1 on failure, 2 on wrong usage.\n",
          out);
}

/* Sets the variables of the script below for a flag's value. */
static void put_value_completion(FILE *out, const option *opt) {
    if (opt->kind == OPTION_MODEL) {
        fputs("kind=model", out);
    } else if (opt->kind == OPTION_FOLDER) {
        fputs("kind=folder", out);
    } else if (opt->kind == OPTION_FILE || strcmp(opt->value, "FILE") == 0) {
        fputs("kind=file", out);
    } else {
        fputs("kind=words words='", out);
        put_replacing(out, strchr(opt->value, '|') ? opt->value : "", '|', " ");
        fputc('\'', out);
    }
}

static void put_command_completion(FILE *out, const command *cmd) {
    const option_group *group;
    fprintf(out, "    %s)\n        kind=%s flags='", cmd->name, cmd->model_first ? "model" : cmd->name);
    for (size_t i = 0; (group = group_at(cmd, i)); i++)
        for (const option *opt = group->options; opt->names; opt++)
            if (opt->kind != OPTION_IGNORED)
                fprintf(out, " %s", opt->names);
    fputs("'\n        case $previous in\n", out);
    for (size_t i = 0; (group = group_at(cmd, i)); i++)
        for (const option *opt = group->options; opt->names; opt++) {
            if (!opt->value)
                continue;
            fputs("        ", out);
            put_replacing(out, opt->names, ' ', "|");
            fputs(") ", out);
            put_value_completion(out, opt);
            fputs(" ;;\n", out);
        }
    fputs("        esac\n        ;;\n", out);
}

static void write_completion(FILE *out) {
    fputs("# Bash completion for wyrm, generated from its tables of commands and flags.\n"
          "_wyrm() {\n"
          "    local current=$2 previous=$3 kind=words words='' flags='--help --version' line\n"
          "    case ${COMP_WORDS[COMP_CWORD > 1]} in\n",
          out);
    for (const command *const *cmd = commands; *cmd; cmd++)
        put_command_completion(out, *cmd);
    fputs("    *) words='", out);
    for (const command *const *cmd = commands; *cmd; cmd++)
        fprintf(out, " %s", (*cmd)->name);
    /* Names from the disk never pass through compgen -W, which would expand them. */
    fputs("' ;;\n"
          "    esac\n"
          "    [[ $current == -* ]] && kind=words words=$flags\n"
          "    [[ $kind == model || $kind == file || $kind == folder ]] && compopt -o filenames 2>/dev/null\n"
          "    COMPREPLY=()\n"
          "    while IFS= read -r line; do\n"
          "        [[ $line == \"$current\"* ]] && COMPREPLY+=(\"$line\")\n"
          "    done < <(\n"
          "        case $kind in\n"
          "        words) compgen -W \"$words\" ;;\n"
          "        file) compgen -f -- \"$current\" ;;\n"
          "        folder) compgen -d -- \"$current\" ;;\n"
          "        pull) \"$1\" list --available | cut -d ' ' -f 1 ;;\n"
          "        model) compgen -o plusdirs -f -X '!*.gguf' -- \"$current\" ;&\n"
          "        rm) \"$1\" list | cut -d ' ' -f 1 ;;\n"
          "        esac 2>/dev/null\n"
          "    )\n"
          "    return 0\n"
          "}\n"
          "complete -F _wyrm wyrm\n",
          out);
}

static bool write_file(const char *path, void (*write_to)(FILE *out)) {
    FILE *out = fopen(path, "w");
    if (out)
        write_to(out);
    if (out && fclose(out) == 0)
        return true;
    perror(path);
    return false;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: describe_commands MANUAL COMPLETION\n", stderr);
        return 2;
    }
    return write_file(argv[1], write_manual) && write_file(argv[2], write_completion) ? 0 : 1;
}

/* The commands of the executable. Each is one file with one `command`, listed in cli.c. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "cli/options.h"

#include <stdio.h>

typedef struct given_flag {
    const option_group *group;
    const option *opt;
} given_flag;

/* The arguments that are not flags, and what else a command may want to know of its command line. */
typedef struct operands {
    const char **items;
    int count;
    given_flag *flags; /* those with a job that were given; not kept if this is NULL */
    int n_flags;
    int argc; /* all the words after the command, for one that must read them again */
    char **argv;
} operands;

typedef struct command {
    const char *name;
    const char *summary;     /* a few words, for the list of commands */
    const char *usage;       /* the operands: "MODEL [PROMPT]"; NULL if there are none */
    const char *description; /* paragraphs, wrapped when shown, except for lines that begin with a space */
    const group_use *groups; /* ends with {0}; of two flags with one name, the earlier wins */
    size_t args_size;
    bool model_first;               /* the first operand stands for -m, unless that came before it */
    int min_operands, max_operands; /* not counting such a model */

    /* On failure the message is printed as one line, unless it is empty, and the exit status is 2 for
     * WYRM_ERR_ARGUMENT and 1 for the rest. Standard output is flushed and checked afterwards. */
    wyrm_status (*run)(void *args, operands rest, wyrm_error *err);
} command;

extern const command *const commands[]; /* ends with NULL */

/* --help, --version and the logging flags, which every command takes without listing them. */
typedef struct common_args {
    bool help, version;
} common_args;
extern const option_group common_group;

void command_defaults(const command *cmd, void *args);

/* Changes `args` as the words say, and fills `rest`, whose arrays have room for `argc` items. Stops at
 * --help. */
wyrm_status command_parse(const command *cmd, int argc, char **argv, void *args, common_args *common,
                          operands *rest, wyrm_error *err);

/* Does to a group's struct what `flag value` on the command line would. */
wyrm_status group_set(const option_group *group, const char *flag, const char *value, void *args,
                      wyrm_error *err);

/* The same for a line of a settings file, whose `key` is a flag without its dashes. One that takes no value
 * takes true, false or NULL here. Also gives the flag's group. */
wyrm_status command_set(const command *cmd, const char *key, const char *value, void *args,
                        const option_group **group, wyrm_error *err);

void help_print_commands(FILE *out);
void help_print_command(FILE *out, const command *cmd);

/* Returns the exit status. */
int cli_main(int argc, char **argv);

#endif

#include "cli/command.h"

/* In the order of `wyrm --help`. X(name) stands for `const command name_command`, from name.c. */
// clang-format off
#define EACH_COMMAND(X) \
    /* with a model */ \
    X(run) \
    X(chat) \
    X(serve) \
    X(key) \
    X(bench) \
    \
    /* models on disk */ \
    X(pull) \
    X(list) \
    X(show) \
    X(rm) \
    X(cache) \
    \
    /* text */ \
    X(tokenize) \
    X(template) \
    \
    /* this machine */ \
    X(doctor) \
    X(verify) \
    X(tune) \
    \
    /* the rest */
// clang-format on

#define DECLARE(name) extern const command name##_command;
#define ADDRESS(name) &name##_command,

EACH_COMMAND(DECLARE)

const command *const commands[] = {EACH_COMMAND(ADDRESS) NULL};

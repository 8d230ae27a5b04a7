/* Flags as tables, which drive parsing, --help, the manual page and completion alike. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "base/error.h"

typedef enum option_kind {
    OPTION_ON,    /* bool; takes no value */
    OPTION_OFF,   /* bool; takes no value */
    OPTION_INT,   /* int, from `min` to `max` */
    OPTION_FLOAT, /* float, from `min` to `max` */
    OPTION_TEXT,  /* const char *, like the next three, which differ only in how they are completed */
    OPTION_FILE,
    OPTION_FOLDER,
    OPTION_MODEL,
    OPTION_CHOICE,  /* int or enum: the value's place in `value`, which reads "a|b|c" */
    OPTION_CUSTOM,  /* whatever `parse` stores */
    OPTION_IGNORED, /* accepted for llama.cpp's sake; `help` says why it has no job */
} option_kind;

/* On failure the message says what was expected; the parser adds the flag's name. */
typedef wyrm_status option_parser(const char *text, void *field, wyrm_error *err);

typedef struct option {
    const char *names; /* separated by spaces: "-t --threads" */
    const char *value; /* what help calls the value: "N"; NULL if there is none */
    option_kind kind;
    size_t offset; /* of the field in the group's struct */
    const char *help;
    double min, max;
    option_parser *parse;
    const char *implied; /* what `parse` gets from a flag that takes no value */
    bool optional;       /* the value may be left out, and is then "on" */
} option;

/* A row: OPTION("-r --repetitions", "N", INT, bench_args, repetitions, "help", .min = 1, .max = 99).
 * An OPTION_CUSTOM that sets several fields names its struct's first. */
#define OPTION(flag_names, value_name, kind_name, type, field, ...) \
    {.names = (flag_names),                                         \
     .value = (value_name),                                         \
     .kind = OPTION_##kind_name,                                    \
     .offset = offsetof(type, field),                               \
     .help = __VA_ARGS__}
#define IGNORED_OPTION(flag_names, value_name, ...) \
    {.names = (flag_names), .value = (value_name), .kind = OPTION_IGNORED, .help = __VA_ARGS__}

typedef struct option_group {
    const char *title;
    const option *options;        /* ends with {0} */
    void (*defaults)(void *args); /* NULL if zeros will do */
} option_group;

/* A group, and where its struct lies within a command's. */
typedef struct group_use {
    const option_group *group;
    size_t offset;
} group_use;

/* Checks `text` and stores it in the group's struct. */
wyrm_status option_store(const option *opt, const char *text, void *args, wyrm_error *err);

/* For custom parsers. These refuse trailing text, and fail with "expects ...". */
wyrm_status parse_integer(const char *text, int64_t min, int64_t max, int64_t *value, wyrm_error *err);
wyrm_status parse_choice(const char *text, const char *choices, int *index, wyrm_error *err);
/* Stores a wyrm_switch, from on, off, auto, 1, 0, true or false. */
option_parser parse_switch;
/* For -dev: stores a const char *, with llama.cpp's names for devices translated. */
option_parser parse_device;

#endif

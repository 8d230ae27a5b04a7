/* From the command line to an exit status. */
#include "base/json.h"
#include "cli/command.h"
#include "cli/signals.h"
#include "cli/suggest.h"
#include "cli/terminal.h"
#include "wyrm.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

extern const command run_command, chat_command, serve_command, embed_command, key_command, connect_command,
    bench_command, pull_command, list_command, show_command, rm_command, cache_command, tokenize_command,
    template_command, doctor_command, verify_command, tune_command;

/* In the order of `wyrm --help`. */
const command *const commands[] = {
    &run_command,      &chat_command,     &serve_command,  &embed_command,  &key_command,  &connect_command,
    &bench_command,    &pull_command,     &list_command,   &show_command,   &rm_command,   &cache_command,
    &tokenize_command, &template_command, &doctor_command, &verify_command, &tune_command, NULL};

static wyrm_status parse_verbosity(const char *text, void *field, wyrm_error *err) {
    (void)field;
    int64_t level;
    TRY(parse_integer(text, 0, 999, &level, err));
    terminal_show_log(level >= 4 ? WYRM_LOG_DEBUG : level == 3 ? WYRM_LOG_INFO : WYRM_LOG_WARNING, level < 2);
    return WYRM_OK;
}

static const option common_options[] = {
    OPTION("-v --verbose", NULL, CUSTOM, common_args, help, "show every diagnostic", .parse = parse_verbosity,
           .implied = "4"),
    OPTION("-q --quiet --log-disable", NULL, CUSTOM, common_args, help, "show only results and errors",
           .parse = parse_verbosity, .implied = "1"),
    OPTION("-lv --log-verbosity --verbosity", "N", CUSTOM, common_args, help,
           "1 errors, 2 warnings, 3 information, 4 everything", .parse = parse_verbosity),
    OPTION("-h --help", NULL, ON, common_args, help, "show this help"),
    OPTION("--version", NULL, ON, common_args, version, "show the version"),
    {0},
};
const option_group common_group = {.title = "General", .options = common_options};

static wyrm_status find_command(const char *name, const command **found, wyrm_error *err) {
    suggestion s = {.typed = str_of(name)};
    for (const command *const *cmd = commands; *cmd; cmd++) {
        *found = *cmd;
        if (strcmp((*cmd)->name, name) == 0)
            return WYRM_OK;
        suggestion_offer(&s, str_of((*cmd)->name));
    }
    if (suggestion_is_likely(&s))
        return FAIL(err, WYRM_ERR_ARGUMENT, "unknown command '%.100s'; did you mean '%s'?", name, s.best.ptr);
    if (name[0] == '-' || strstr(name, ".gguf"))
        return FAIL(err, WYRM_ERR_ARGUMENT, "a command must come first, as in 'wyrm run %.100s'", name);
    return FAIL(err, WYRM_ERR_ARGUMENT, "unknown command '%.100s'; 'wyrm --help' lists them", name);
}

static void print_version(void) {
    printf("wyrm %s\n", wyrm_version());
}

static wyrm_status execute(const command *cmd, int argc, char **argv, wyrm_error *err) {
    void *args = malloc(cmd->args_size + 1);
    operands rest = {.items = (const char **)calloc((size_t)argc + 1, sizeof(char *)),
                     .flags = calloc((size_t)argc + 1, sizeof(given_flag))};
    common_args common = {0};
    if (args)
        command_defaults(cmd, args);
    wyrm_status status = args && rest.items && rest.flags
                             ? command_parse(cmd, argc, argv, args, &common, &rest, err)
                             : FAIL_MEMORY(err);
    if (common.help)
        help_print_command(stdout, cmd);
    else if (common.version)
        print_version();
    else if (status == WYRM_OK)
        status = cmd->run(args, rest, err);
    free(rest.flags);
    free((void *)rest.items);
    free(args);
    return status;
}

static wyrm_status dispatch(int argc, char **argv, wyrm_error *err) {
    const command *cmd;
    int index;
    if (argc < 2) {
        help_print_commands(stderr);
        return WYRM_ERR_ARGUMENT;
    }
    if (parse_choice(argv[1], "--version|version", &index, NULL) == WYRM_OK) {
        print_version();
    } else if (parse_choice(argv[1], "--help|-h|help", &index, NULL) != WYRM_OK) {
        TRY(find_command(argv[1], &cmd, err));
        return execute(cmd, argc - 2, argv + 2, err);
    } else if (argc > 2) {
        TRY(find_command(argv[2], &cmd, err));
        help_print_command(stdout, cmd);
    } else {
        help_print_commands(stdout);
    }
    return WYRM_OK;
}

/* If a standard descriptor is closed, the next file opened would take its place and receive our output. */
static void occupy_standard_descriptors(void) {
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY) < 0)
            return;
}

int cli_main(int argc, char **argv) {
    json_trap_failures();
    wyrm_start(argv);
    occupy_standard_descriptors();
    signals_start();
    terminal_start_log();
    wyrm_error err = {0};
    wyrm_status status = dispatch(argc, argv, &err);
    if (status == WYRM_OK)
        status = output_flush(&err);
    if (status == WYRM_OK)
        return 0;
    fflush(stdout);
    progress_finish(&(progress){0});
    if (err.message[0] && !output_was_closed(&err))
        fprintf(stderr, "wyrm: %s\n", err.message);
    return status == WYRM_ERR_ARGUMENT ? 2 : 1;
}

/* The server's settings, gathered from the environment, the settings file and the command line. */
#ifndef CLI_SERVE_SETTINGS_H
#define CLI_SERVE_SETTINGS_H

#include "base/file.h"
#include "cli/serve/flags.h"
#include "cli/serve/preset.h"

/* What applies to the model of one section of the settings file. */
typedef struct section_args {
    const char *name;
    serve_args args;
    struct section_args *next;
} section_args;

/* Start from {0}. */
typedef struct serve_settings {
    preset preset;
    char preset_path[PATH_BYTES];
    bool keeps_no_prompts; /* by a variable */
    serve_args args;       /* for the server, and for the models that have no section */
    section_args *sections;
} serve_settings;

/* A NULL `preset_file` means the usual one, if it exists. Free the settings even if this fails. */
wyrm_status serve_settings_read(serve_settings *s, const char *preset_file, operands words, wyrm_error *err);
void serve_settings_free(serve_settings *s);

/* Warns of each section that names no model. */
void serve_settings_check_sections(const serve_settings *s);

const serve_args *serve_settings_for(const serve_settings *s, const wyrm_model *model);

#endif

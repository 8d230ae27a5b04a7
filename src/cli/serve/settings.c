#include "cli/serve/settings.h"

#include "base/log.h"
#include "cli/input.h"
#include "hub/store.h"
#include "server/model_names.h"

#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

static bool means_off(const char *value) {
    int choice;
    return parse_choice(value, "0|false|off|disabled", &choice, NULL) == WYRM_OK;
}

/* A script written for llama-server may count on these to protect it. */
static wyrm_status read_variables(serve_settings *s, wyrm_error *err) {
    for (char **entry = environ; *entry; entry++) {
        const str name = {*entry, strcspn(*entry, "=")};
        const char *value = name.ptr + name.len + (name.ptr[name.len] == '=');
        if (strncmp(name.ptr, "LLAMA_ARG_", 10) != 0 || !*value || str_is(name, "LLAMA_ARG_API_KEY_FILE"))
            continue;
        if (strncmp(name.ptr, "LLAMA_ARG_SSL_", 14) == 0)
            return FAIL(err, WYRM_ERR_ARGUMENT,
                        "%.*s asks for TLS, which wyrm lacks; unset it, and put a proxy with TLS in front",
                        STR_ARG(name));
        if (str_is(name, "LLAMA_ARG_NO_CACHE_PROMPT") ||
            (str_is(name, "LLAMA_ARG_CACHE_PROMPT") && means_off(value)))
            s->keeps_no_prompts = true;
        else
            LOG_WARNING("wyrm does not read %.*s; give its flag instead", STR_ARG(name));
    }
    return WYRM_OK;
}

static wyrm_status read_preset(serve_settings *s, const char *given, wyrm_error *err) {
    if (given)
        TRY(path_format(s->preset_path, err, "%s", given));
    else if (home_folder(HOME_CONFIG, "server.ini", s->preset_path, NULL) != WYRM_OK ||
             lstat(s->preset_path, &(struct stat){0}) != 0)
        return WYRM_OK;
    strbuf text = {0};
    wyrm_status status = input_read_text(s->preset_path, &text, err);
    if (status == WYRM_OK &&
        (status = preset_parse(&s->preset, strbuf_view(&text), err)) == WYRM_ERR_ARGUMENT)
        error_prefix(err, "%s", s->preset_path);
    strbuf_free(&text);
    return status;
}

static wyrm_status apply_line(const preset_line *line, serve_args *args, wyrm_error *err) {
    const char *named = args->model.name;
    const option_group *group;
    TRY(command_set(&serve_command, line->key, line->value, args, &group, err));
    if (line->section && (serve_group_is_for_all(group) || args->model.name != named))
        return FAIL(err, WYRM_ERR_ARGUMENT, "%s is for the whole server; move it to the top", line->key);
    return WYRM_OK;
}

static wyrm_status apply_section(const serve_settings *s, const char *name, serve_args *args,
                                 wyrm_error *err) {
    for (size_t i = 0; i < s->preset.count; i++) {
        const preset_line *line = &s->preset.lines[i];
        const bool belongs =
            name && line->section ? strcasecmp(name, line->section) == 0 : name == line->section;
        if (belongs && apply_line(line, args, err) != WYRM_OK) {
            error_prefix(err, "%s: line %zu", s->preset_path, line->number);
            return err->status;
        }
    }
    return WYRM_OK;
}

/* The file's settings for all, then those of a section unless it is NULL, and then the command line. */
static wyrm_status gather_args(const serve_settings *s, const char *section, operands words, serve_args *args,
                               wyrm_error *err) {
    command_defaults(&serve_command, args);
    TRY(apply_section(s, NULL, args, err));
    if (section)
        TRY(apply_section(s, section, args, err));
    TRY(command_parse(&serve_command, words.argc, words.argv, args, &(common_args){0}, &(operands){0}, err));
    return s->keeps_no_prompts ? group_set(&cache_group, "--no-cache", NULL, &args->cache, err) : WYRM_OK;
}

static wyrm_status add_section(serve_settings *s, const char *name, operands words, wyrm_error *err) {
    for (const section_args *known = s->sections; known; known = known->next)
        if (strcasecmp(known->name, name) == 0)
            return WYRM_OK;
    section_args *added = ARENA_NEW(&s->preset.memory, section_args, 1);
    if (!added)
        return FAIL_MEMORY(err);
    *added = (section_args){.name = name, .next = s->sections};
    s->sections = added;
    return gather_args(s, name, words, &added->args, err);
}

wyrm_status serve_settings_read(serve_settings *s, const char *preset_file, operands words, wyrm_error *err) {
    TRY(read_variables(s, err));
    TRY(read_preset(s, preset_file, err));
    TRY(gather_args(s, NULL, words, &s->args, err));
    for (size_t i = 0; i < s->preset.count; i++)
        if (s->preset.lines[i].section)
            TRY(add_section(s, s->preset.lines[i].section, words, err));
    return WYRM_OK;
}

void serve_settings_free(serve_settings *s) {
    preset_free(&s->preset);
}

static wyrm_status find_section_file(const section_args *section, model_file *file, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(store_resolve(section->name, path, err));
    return model_file_at(path, "", file, err);
}

void serve_settings_check_sections(const serve_settings *s) {
    wyrm_error why;
    for (const section_args *section = s->sections; section; section = section->next)
        if (find_section_file(section, &(model_file){0}, &why) != WYRM_OK)
            LOG_WARNING("[%s] in %s is for no model yet: %s", section->name, s->preset_path, why.message);
}

/* The names are looked up each time, since a model may be pulled after the start. */
const serve_args *serve_settings_for(const serve_settings *s, const wyrm_model *model) {
    model_file own, other;
    for (const section_args *section = s->sections; section; section = section->next)
        if (find_section_file(section, &other, NULL) == WYRM_OK &&
            model_file_at(wyrm_model_describe(model)->path, "", &own, NULL) == WYRM_OK &&
            model_file_is(&own, &other))
            return &section->args;
    return &s->args;
}

#include "cli/serve/preset.h"

#include "base/util.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

/* A mark begins a comment at the start of a line or after a space, unless it is between double quotes. */
static str without_comment(str line) {
    bool quoted = false;
    for (size_t i = 0; i < line.len; i++) {
        const char c = line.ptr[i];
        if (!quoted && (c == '#' || c == ';') && (i == 0 || isspace((uint8_t)line.ptr[i - 1])))
            line.len = i;
        quoted ^= c == '"';
        i += quoted && c == '\\';
    }
    return str_trim(line);
}

/* As a shell would have it: without its quotes, or with the home folder for "~". */
static const char *copy_value(preset *p, str value) {
    const char *home = getenv("HOME");
    if (value.len >= 2 && (*value.ptr == '"' || *value.ptr == '\'') && value.ptr[value.len - 1] == *value.ptr)
        value = (str){value.ptr + 1, value.len - 2};
    if (!home || value.len < 2 || memcmp(value.ptr, "~/", 2) != 0)
        return arena_string(&p->memory, value.ptr, value.len);
    char *path = ARENA_NEW(&p->memory, char, strlen(home) + value.len);
    if (path)
        memcpy(stpcpy(path, home), value.ptr + 1, value.len - 1);
    return path;
}

static wyrm_status read_heading(preset *p, str line, const char **section, wyrm_error *err) {
    const str name = line.len > 2 && line.ptr[line.len - 1] == ']'
                         ? str_trim((str){line.ptr + 1, line.len - 2})
                         : str_of("");
    if (!name.len)
        return FAIL(err, WYRM_ERR_ARGUMENT, "a heading is [*], or a model's name between brackets");
    *section = NULL;
    return str_is(name, "*") || (*section = copy_value(p, name)) ? WYRM_OK : FAIL_MEMORY(err);
}

static wyrm_status read_setting(preset *p, str line, preset_line setting, wyrm_error *err) {
    const char *equals = memchr(line.ptr, '=', line.len), *end = line.ptr + line.len;
    const str key = str_trim((str){line.ptr, (size_t)((equals ? equals : end) - line.ptr)});
    setting.key = arena_string(&p->memory, key.ptr, key.len);
    if (equals)
        setting.value = copy_value(p, str_trim((str){equals + 1, (size_t)(end - equals - 1)}));
    if (!setting.key || (equals && !setting.value) || !ARRAY_RESERVE(p->lines, p->capacity, p->count + 1))
        return FAIL_MEMORY(err);
    bool is_word = key.len > 0;
    for (size_t i = 0; i < key.len; i++)
        is_word &= isalnum((uint8_t)key.ptr[i]) || key.ptr[i] == '-' || key.ptr[i] == '_';
    if (!is_word)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "a setting is a flag's name, '=' and its value, as in 'port = 8080'");
    setting.key += strspn(setting.key, "-");
    p->lines[p->count++] = setting;
    return WYRM_OK;
}

wyrm_status preset_parse(preset *p, str text, wyrm_error *err) {
    preset_line next = {0};
    for (const char *at = text.ptr, *last = at + text.len, *end; at < last; at = end + 1) {
        end = memchr(at, '\n', (size_t)(last - at));
        end = end ? end : last;
        const str line = without_comment((str){at, (size_t)(end - at)});
        next.number++;
        const wyrm_status status = !line.len          ? WYRM_OK
                                   : *line.ptr == '[' ? read_heading(p, line, &next.section, err)
                                                      : read_setting(p, line, next, err);
        if (status == WYRM_ERR_ARGUMENT)
            error_prefix(err, "line %zu", next.number);
        TRY(status);
    }
    return WYRM_OK;
}

void preset_free(preset *p) {
    free(p->lines);
    arena_free(&p->memory);
}

#include "platform/system.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { SYSTEM_FILE_LIMIT = 1 << 20 };

static bool format_system_path(char *path, const char *format, va_list args) {
    char absolute[PATH_BYTES];
    const char *root = getenv("WYRM_SYSROOT");
    return vsnprintf(absolute, sizeof absolute, format, args) < PATH_BYTES &&
           path_format(path, NULL, "%s%s", root ? root : "", absolute) == WYRM_OK;
}

bool system_path(char *path, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const bool fits = format_system_path(path, format, args);
    va_end(args);
    return fits;
}

bool system_read_int(int64_t *value, const char *format, ...) {
    char path[PATH_BYTES];
    va_list args;
    va_start(args, format);
    bool found = format_system_path(path, format, args);
    va_end(args);
    strbuf text = {0};
    found = found && file_read(path, SYSTEM_FILE_LIMIT, &text, NULL) == WYRM_OK;
    if (found) {
        char *end;
        const int64_t number = strtoll(text.data, &end, 10);
        found = end != text.data;
        if (found)
            *value = number;
    }
    strbuf_free(&text);
    return found;
}

static uint64_t meminfo_bytes(const char *meminfo, const char *label) {
    const char *line = strstr(meminfo, label);
    return line ? strtoull(line + strlen(label), NULL, 10) * 1024 : 0;
}

system_memory system_memory_now(void) {
    system_memory memory = {0};
    char path[PATH_BYTES];
    strbuf text = {0};
    if (system_path(path, "/proc/meminfo") && file_read(path, SYSTEM_FILE_LIMIT, &text, NULL) == WYRM_OK)
        memory =
            (system_memory){meminfo_bytes(text.data, "MemTotal:"), meminfo_bytes(text.data, "MemAvailable:")};
    strbuf_free(&text);
    return memory;
}

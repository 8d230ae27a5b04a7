#include "platform/system.h"

#include "base/util.h"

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

static bool read_text(strbuf *text, const char *folder, const char *name) {
    char path[PATH_BYTES];
    text->len = 0;
    return system_path(path, "%s/%s", folder, name) &&
           file_read(path, SYSTEM_FILE_LIMIT, text, NULL) == WYRM_OK;
}

static uint64_t number_after(const char *text, const char *label) {
    const char *line = strstr(text, label);
    return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

/* Where a version of control groups names this process's group, and keeps its limit and its anonymous bytes.
 */
typedef struct cgroup_files {
    const char *line, *root, *limit, *anonymous;
} cgroup_files;

/* A container or a service may be given less than the machine has, by its own group or by one above it. */
static void apply_limits(system_memory *memory, const char *groups, const cgroup_files *files) {
    char folder[PATH_BYTES];
    const char *own = strstr(groups, files->line);
    own = own ? own + strlen(files->line) : NULL;
    if (!own || path_format(folder, NULL, "%s/%.*s", files->root, (int)strcspn(own, "\n"), own) != WYRM_OK)
        return;
    strbuf stat = {0};
    for (char *end = folder + strlen(folder); end >= folder + strlen(files->root);
         end = strrchr(folder, '/')) {
        *end = '\0';
        int64_t limit;
        if (!system_read_int(&limit, "%s/%s", folder, files->limit))
            continue;
        const uint64_t used =
            read_text(&stat, folder, "memory.stat") ? number_after(stat.data, files->anonymous) : 0;
        memory->total = MIN(memory->total, (uint64_t)limit);
        memory->available = MIN(memory->available, (uint64_t)limit - MIN(used, (uint64_t)limit));
    }
    strbuf_free(&stat);
}

system_memory system_memory_now(void) {
    static const cgroup_files versions[] = {
        {":memory:/", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "},
        {"0::/", "/sys/fs/cgroup", "memory.max", "anon "},
    };
    system_memory memory = {0};
    strbuf text = {0};
    if (read_text(&text, "/proc", "meminfo"))
        memory = (system_memory){number_after(text.data, "MemTotal:") * 1024,
                                 number_after(text.data, "MemAvailable:") * 1024};
    if (read_text(&text, "/proc", "self/cgroup"))
        for (size_t i = 0; i < COUNT_OF(versions); i++)
            apply_limits(&memory, text.data, &versions[i]);
    strbuf_free(&text);
    return memory;
}

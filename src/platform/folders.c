#include "platform/folders.h"

#include <libgen.h>
#include <stdio.h>

wyrm_status home_file(home_kind kind, bool create, char *path, wyrm_error *err, const char *format, ...) {
    char name[PATH_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    TRY(home_folder(kind, name, path, err));
    return create ? folder_create(dirname(memcpy(name, path, strlen(path) + 1)), err) : WYRM_OK;
}

wyrm_status file_refresh(const char *path, str contents, wyrm_error *err) {
    strbuf old = {0};
    const bool current =
        file_read(path, contents.len, &old, NULL) == WYRM_OK && str_equal(strbuf_view(&old), contents);
    strbuf_free(&old);
    return current ? WYRM_OK : file_replace(path, contents.ptr, contents.len, err);
}

const char *folder_next(DIR *folder) {
    if (!folder)
        return NULL;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            return entry->d_name;
    closedir(folder);
    return NULL;
}

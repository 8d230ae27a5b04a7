#include "cache/clearings.h"

#include "cache/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static wyrm_status count_path(const uint64_t *outline, char *folder, char *path, wyrm_error *err) {
    TRY(records_folder(folder, err));
    return outline ? path_format(path, err, "%s/cleared-%016llx", folder, (unsigned long long)*outline)
                   : path_format(path, err, "%s/cleared", folder);
}

wyrm_status clearings_add(const uint64_t *outline, wyrm_error *err) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    TRY(count_path(outline, folder, path, err));
    TRY(folder_create(folder, err));
    const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    struct stat info;
    const bool done = fd >= 0 && fstat(fd, &info) == 0 && ftruncate(fd, info.st_size + 1) == 0;
    const wyrm_status status = done ? WYRM_OK : file_fail(err, "write", path);
    if (fd >= 0)
        close(fd);
    return status;
}

static bool add_count(const uint64_t *outline, int64_t *total) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    struct stat info;
    if (count_path(outline, folder, path, NULL) != WYRM_OK)
        return false;
    if (stat(path, &info) != 0)
        return errno == ENOENT;
    *total += info.st_size;
    return true;
}

int64_t clearings_count(uint64_t outline, int64_t unknown) {
    int64_t total = 0;
    return add_count(NULL, &total) && add_count(&outline, &total) ? total : unknown;
}

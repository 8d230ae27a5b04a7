#include "engine/cache/survey.h"

#include "base/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The number of files is limited too, since a listing of them precedes a first token. */
enum { MAX_FILES = 16384, SPARE_FILES = 256 };
#define ABANDONED_NS (60 * SECOND_NS)
#define MOST_RESERVE (INT64_C(1) << 30)

/* Never through a link, so that nothing outside the cache can be removed. */
static DIR *open_folder(DIR *root, const char *name) {
    if (name[0] == '.')
        return NULL;
    const int fd = openat(dirfd(root), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !dir)
        close(fd);
    return dir;
}

static bool add_folder(survey *s, DIR *dir, const char *name) {
    const char *folder = arena_string(&s->names, name, strlen(name));
    const int64_t abandoned = wall_nanoseconds() - ABANDONED_NS;
    for (const struct dirent *entry; folder && (entry = readdir(dir));) {
        struct stat info;
        if (strcmp(entry->d_name, ABOUT_FILE) == 0 ||
            fstatat(dirfd(dir), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(info.st_mode))
            continue;
        stored_file file = {.folder = folder, .bytes = info.st_size, .used = nanoseconds(info.st_mtim)};
        if (strncmp(entry->d_name, "tmp", 3) == 0 && file.used < abandoned &&
            unlinkat(dirfd(dir), entry->d_name, 0) == 0)
            continue;
        file.is_piece = piece_name_parse(entry->d_name, &file.piece);
        file.name = arena_string(&s->names, entry->d_name, strlen(entry->d_name));
        if (!file.name || !ARRAY_RESERVE(s->files, s->capacity, s->count + 1))
            return false;
        s->files[s->count++] = file;
        s->bytes += file.bytes;
    }
    return folder != NULL;
}

wyrm_status survey_take(survey *s, const char *root, wyrm_error *err) {
    *s = (survey){.root = root};
    DIR *top = opendir(root);
    if (!top)
        return errno == ENOENT ? WYRM_OK : file_fail(err, "read", root);
    bool enough_memory = true;
    for (const struct dirent *entry; enough_memory && (entry = readdir(top));) {
        DIR *dir = open_folder(top, entry->d_name);
        if (!dir)
            continue;
        enough_memory = add_folder(s, dir, entry->d_name);
        closedir(dir);
    }
    closedir(top);
    return enough_memory ? WYRM_OK : FAIL_MEMORY(err);
}

void survey_free(survey *s) {
    free(s->files);
    arena_free(&s->names);
}

wyrm_status survey_remove(survey *s, const stored_file *file, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(path_format(path, err, "%s/%s/%s", s->root, file->folder, file->name));
    if (unlink(path) != 0 && errno != ENOENT)
        return file_fail(err, "remove", path);
    s->bytes -= file->bytes;
    return WYRM_OK;
}

static bool holds_only_about(DIR *dir) {
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (entry->d_name[0] != '.' && strcmp(entry->d_name, ABOUT_FILE) != 0)
            return false;
    return true;
}

void survey_prune(const char *root) {
    DIR *top = opendir(root);
    if (!top)
        return;
    for (const struct dirent *entry; (entry = readdir(top));) {
        DIR *dir = open_folder(top, entry->d_name);
        if (!dir)
            continue;
        if (holds_only_about(dir)) {
            unlinkat(dirfd(dir), ABOUT_FILE, 0);
            unlinkat(dirfd(top), entry->d_name, AT_REMOVEDIR);
        }
        closedir(dir);
    }
    closedir(top);
}

/* A prompt's pieces are dated alike, and each is useless without those before it, so its end goes first. */
static int compare_age(const void *left, const void *right) {
    const stored_file *a = left, *b = right;
    if (a->used != b->used)
        return a->used < b->used ? -1 : 1;
    return strcmp(b->name, a->name);
}

static int64_t limit_by_free_space(const survey *s, int64_t limit) {
    struct statvfs info;
    if (statvfs(s->root, &info) != 0 || info.f_blocks == 0)
        return limit;
    const int64_t reserve = MIN(MOST_RESERVE, (int64_t)(info.f_blocks * info.f_frsize) / 20);
    return MIN(limit, s->bytes + (int64_t)(info.f_bavail * info.f_frsize) - reserve);
}

disk_room survey_make_room(const char *root, int64_t limit, int64_t wanted, int64_t newer) {
    survey s;
    survey_take(&s, root, NULL);
    limit = limit_by_free_space(&s, limit);
    const size_t most_files = MAX_FILES - (wanted ? SPARE_FILES : 0);
    size_t left = s.count;
    if (s.count > 0 && (s.bytes + wanted > limit || left > most_files)) {
        qsort(s.files, s.count, sizeof *s.files, compare_age);
        /* A date in the future, from a clock that has since been set back, protects nothing. */
        const int64_t now = wall_nanoseconds();
        for (size_t i = 0; i < s.count && (s.bytes + wanted > limit || left > most_files); i++)
            if (s.files[i].used < newer || s.files[i].used > now)
                left -= survey_remove(&s, &s.files[i], NULL) == WYRM_OK;
        survey_prune(root);
    }
    const disk_room room = {limit - s.bytes, MAX_FILES - (int64_t)left};
    survey_free(&s);
    return room;
}

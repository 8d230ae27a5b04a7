#include "hub/store.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/util.h"
#include "hub/catalog.h"
#include "hub/workspace.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

static bool drop_suffix(str *s, const char *suffix) {
    const size_t len = strlen(suffix);
    if (s->len < len || strncasecmp(s->ptr + s->len - len, suffix, len) != 0)
        return false;
    s->len -= len;
    return true;
}

/* Five digits, or 0. */
static int drop_number(str *s) {
    if (s->len < 5)
        return 0;
    s->len -= 5;
    const char *digits = s->ptr + s->len;
    return strspn(digits, "0123456789") == 5 ? (int)strtol(digits, NULL, 10) : 0;
}

bool gguf_name_parse(const char *name, gguf_name *parsed) {
    *parsed = (gguf_name){str_of(name), 1, 1};
    if (!drop_suffix(&parsed->stem, ".gguf"))
        return false;
    str rest = parsed->stem;
    const int n_parts = drop_number(&rest);
    const int part = drop_suffix(&rest, "-of-") ? drop_number(&rest) : 0;
    if (part >= 1 && part <= n_parts && n_parts > 1 && drop_suffix(&rest, "-"))
        *parsed = (gguf_name){rest, part, n_parts};
    return true;
}

wyrm_status gguf_name_format(gguf_name name, char *path, wyrm_error *err) {
    const int len = (int)MIN(name.stem.len, PATH_BYTES);
    if (name.n_parts == 1)
        return path_format(path, err, "%.*s.gguf", len, name.stem.ptr);
    return path_format(path, err, "%.*s-%05d-of-%05d.gguf", len, name.stem.ptr, name.part, name.n_parts);
}

const companion_names companions[N_COMPANIONS] = {
    [COMPANION_PROJECTOR] = {"mmproj", "projector"}, [COMPANION_HEAD] = {"mtp", "prediction head"}};

wyrm_status companion_path(const char *model, companion_kind kind, char *path, wyrm_error *err) {
    gguf_name name;
    gguf_name_parse(model, &name);
    return path_format(path, err, "%.*s.%s", (int)MIN(name.stem.len, PATH_BYTES), name.stem.ptr,
                       companions[kind].mark);
}

bool companion_find(const char *model, companion_kind kind, char *path) {
    return companion_path(model, kind, path, NULL) == WYRM_OK && access(path, F_OK) == 0;
}

uint64_t companion_bytes(const char *model) {
    uint64_t bytes = 0;
    for (int kind = 0; kind < N_COMPANIONS; kind++) {
        char path[PATH_BYTES];
        struct stat info;
        if (companion_find(model, kind, path) && stat(path, &info) == 0)
            bytes += (uint64_t)info.st_size;
    }
    return bytes;
}

uint64_t folder_bytes(const char *path) {
    uint64_t bytes = 0;
    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    struct stat info;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (fstatat(dirfd(folder), entry->d_name, &info, 0) == 0 && S_ISREG(info.st_mode))
            bytes += (uint64_t)info.st_size;
    closedir(folder);
    return bytes;
}

/* Respells the two separators of OWNER/REPO:QUANT, if both are there. */
static void respell(char *name, const char from[2], const char to[2]) {
    char *first = strchr(name, from[0]);
    char *second = first ? strchr(first, from[1]) : NULL;
    if (second) {
        *first = to[0];
        *second = to[1];
    }
}

static stored_model *model_with_stem(store *s, str stem) {
    for (size_t i = 0; i < s->n_models; i++)
        if (str_is(stem, s->models[i].stem))
            return &s->models[i];
    if (!ARRAY_RESERVE(s->models, s->capacity, s->n_models + 1))
        return NULL;
    stored_model *model = &s->models[s->n_models++];
    *model = (stored_model){0};
    memcpy(model->stem, stem.ptr, stem.len);
    memcpy(model->name, stem.ptr, stem.len);
    respell(model->name, "+@", "/:");
    return model;
}

static wyrm_status add_entry(store *s, const char *entry, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(path_format(path, err, "%s/%s", s->folder, entry));
    struct stat info;
    gguf_name name;
    if (strlen(entry) >= MODEL_NAME_BYTES || stat(path, &info) != 0)
        return WYRM_OK;
    const bool is_model = gguf_name_parse(entry, &name) && S_ISREG(info.st_mode);
    if (!is_model && !(S_ISDIR(info.st_mode) && drop_suffix(&name.stem, ".part")))
        return WYRM_OK;
    stored_model *model = model_with_stem(s, name.stem);
    if (!model)
        return FAIL_MEMORY(err);
    model->bytes += is_model ? (uint64_t)info.st_size : folder_bytes(path);
    model->modified = MAX(model->modified, info.st_mtime);
    if (is_model && name.part == 1) {
        memcpy(model->file, entry, strlen(entry) + 1);
        model->bytes += companion_bytes(path);
    }
    return WYRM_OK;
}

static int by_name(const void *a, const void *b) {
    return strcasecmp(((const stored_model *)a)->name, ((const stored_model *)b)->name);
}

wyrm_status store_open(store *s, wyrm_error *err) {
    *s = (store){0};
    TRY(home_folder(HOME_DATA, "models", s->folder, err));
    DIR *folder = opendir(s->folder);
    if (!folder)
        return errno == ENOENT ? WYRM_OK : file_fail(err, "list", s->folder);
    wyrm_status status = WYRM_OK;
    for (const struct dirent *entry; status == WYRM_OK && (entry = readdir(folder));)
        status = add_entry(s, entry->d_name, err);
    closedir(folder);
    if (s->n_models > 1)
        qsort(s->models, s->n_models, sizeof *s->models, by_name);
    return status;
}

void store_close(store *s) {
    free(s->models);
    s->models = NULL;
    s->n_models = s->capacity = 0;
}

static bool begins_name(const char *name, const char *wanted) {
    const size_t len = strlen(wanted);
    return strncasecmp(name, wanted, len) == 0 && (name[len] == '\0' || name[len] == ':');
}

typedef enum fit { FIT_NONE, FIT_PART, FIT_BUT_FOR_CASE, FIT_EXACT } fit;

static fit fit_of(const stored_model *model, const char *wanted) {
    if (strcmp(model->name, wanted) == 0 || (*wanted && strcmp(model->file, wanted) == 0))
        return FIT_EXACT;
    const catalog_model *known = catalog_find(wanted);
    if (strcasecmp(model->name, known ? known->name : wanted) == 0)
        return FIT_BUT_FOR_CASE;
    const char *slash = strchr(model->name, '/');
    return slash && (begins_name(model->name, wanted) || begins_name(slash + 1, wanted)) ? FIT_PART
                                                                                         : FIT_NONE;
}

/* Sets `*model` to NULL if none fits. */
static wyrm_status best_fit(const store *s, const char *name, const stored_model **model, wyrm_error *err) {
    const stored_model *rival = NULL;
    fit best = FIT_NONE;
    *model = NULL;
    for (size_t i = 0; i < s->n_models; i++) {
        const fit this_fit = fit_of(&s->models[i], name);
        if (this_fit == FIT_NONE || this_fit < best)
            continue;
        rival = this_fit == best ? *model : NULL;
        *model = &s->models[i];
        best = this_fit;
    }
    if (rival)
        return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' fits both %s and %s; give the whole name", name,
                    catalog_shortest_name(rival->name), catalog_shortest_name((*model)->name));
    return WYRM_OK;
}

wyrm_status store_find(const store *s, const char *name, const stored_model **model, wyrm_error *err) {
    TRY(best_fit(s, name, model, err));
    if (!*model)
        return FAIL(err, WYRM_ERR_IO, "no pulled model is named '%s'; 'wyrm list' shows the names", name);
    return WYRM_OK;
}

wyrm_status store_stem_path(const store *s, const char *name, char *path, wyrm_error *err) {
    for (size_t i = 0; i < s->n_models; i++)
        if (strcasecmp(s->models[i].name, name) == 0)
            return path_format(path, err, "%s/%s", s->folder, s->models[i].stem);
    TRY(path_format(path, err, "%s/%s", s->folder, name));
    respell(path + strlen(s->folder) + 1, "/:", "+@");
    return WYRM_OK;
}

wyrm_status store_remove_parts(const store *s, const char *stem, int n_parts_kept, wyrm_error *err) {
    DIR *folder = opendir(s->folder);
    if (!folder)
        return file_fail(err, "list", s->folder);
    wyrm_status status = WYRM_OK;
    gguf_name name;
    for (const struct dirent *entry; status == WYRM_OK && (entry = readdir(folder));)
        if (gguf_name_parse(entry->d_name, &name) && str_is(name.stem, stem) &&
            name.n_parts != n_parts_kept && unlinkat(dirfd(folder), entry->d_name, 0) != 0)
            status = file_fail(err, "delete", entry->d_name);
    closedir(folder);
    return status;
}

/* Before the model, without which they would not be listed. */
static wyrm_status remove_companions(const char *stem, wyrm_error *err) {
    char model[PATH_BYTES], path[PATH_BYTES];
    TRY(path_format(model, err, "%s.gguf", stem));
    for (int kind = 0; kind < N_COMPANIONS; kind++)
        if (companion_find(model, kind, path) && unlink(path) != 0)
            return file_fail(err, "delete", path);
    return WYRM_OK;
}

wyrm_status store_remove(const store *s, const stored_model *model, wyrm_error *err) {
    char stem[PATH_BYTES], receipt[PATH_BYTES];
    TRY(path_format(stem, err, "%s/%s", s->folder, model->stem));
    TRY(path_format(receipt, err, "%s.json", stem));
    workspace unfinished;
    TRY(workspace_open(&unfinished, stem, ".part", NULL, NULL, err));
    wyrm_status status = remove_companions(stem, err);
    if (status == WYRM_OK)
        status = store_remove_parts(s, model->stem, 0, err);
    if (status == WYRM_OK) {
        unlink(receipt);
        workspace_clear(&unfinished);
    }
    workspace_close(&unfinished);
    return status;
}

static wyrm_status resolve_name(const store *s, const char *name, char *path, wyrm_error *err) {
    const stored_model *model;
    TRY(best_fit(s, name, &model, err));
    if (model && *model->file)
        return path_format(path, err, "%s/%s", s->folder, model->file);
    if (model)
        return FAIL(err, WYRM_ERR_IO, "the pull of %s is unfinished; repeat its 'wyrm pull' to resume it",
                    catalog_shortest_name(model->name));
    gguf_name parsed;
    const bool is_gguf = gguf_name_parse(name, &parsed);
    const char *slash = strchr(name, '/');
    if (catalog_find(name) || strstr(name, "://"))
        return FAIL(err, WYRM_ERR_IO, "'%s' has not been downloaded; run 'wyrm pull %s' first", name, name);
    if (!is_gguf && !slash)
        return FAIL(err, WYRM_ERR_IO,
                    "there is no file or pulled model named '%s'; check the path, or see 'wyrm list'", name);
    if (!is_gguf && !strchr("/.~", name[0]) && !strchr(slash + 1, '/'))
        return FAIL(err, WYRM_ERR_IO,
                    "there is no file or pulled model named '%s'; check the path, or run 'wyrm pull %s'",
                    name, name);
    errno = ENOENT;
    return file_fail(err, "open", name);
}

wyrm_status store_resolve(const char *argument, char *path, wyrm_error *err) {
    struct stat info;
    const bool exists = stat(argument, &info) == 0;
    if (exists ? !S_ISDIR(info.st_mode) : errno != ENOENT && errno != ENOTDIR)
        return path_format(path, err, "%s", argument); /* opening it will say what is wrong */
    store s;
    (void)store_open(&s, NULL); /* a store that cannot be read holds no such name */
    const wyrm_status status = resolve_name(&s, argument, path, err);
    store_close(&s);
    return status != WYRM_OK && exists ? path_format(path, err, "%s", argument) : status;
}

static bool is_in_store(const char *path, const char *file) {
    char folder[PATH_BYTES], ours[PATH_BYTES];
    struct stat a, b;
    return path_format(folder, NULL, "%.*s.", (int)(file - path), path) == WYRM_OK &&
           home_folder(HOME_DATA, "models", ours, NULL) == WYRM_OK && stat(folder, &a) == 0 &&
           stat(ours, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

model_name store_name_of(const char *path) {
    const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
    model_name name, whole;
    gguf_name parsed;
    const bool is_stored = gguf_name_parse(file, &parsed) && is_in_store(path, file);
    snprintf(whole.text, sizeof whole.text, "%.*s", (int)parsed.stem.len, file);
    respell(whole.text, "+@", "/:");
    snprintf(name.text, sizeof name.text, "%s", is_stored ? catalog_shortest_name(whole.text) : file);
    return name;
}

wyrm_status model_add_own_projector(wyrm_model *model, int max_tokens, wyrm_error *err) {
    char path[PATH_BYTES];
    wyrm_error why;
    if (!companion_find(wyrm_model_describe(model)->path, COMPANION_PROJECTOR, path) ||
        wyrm_model_add_projector(model, path, max_tokens, &why) == WYRM_OK)
        return WYRM_OK;
    if (why.status == WYRM_ERR_MEMORY)
        return FAIL_MEMORY(err);
    LOG_WARNING("the model takes no images, since %s", why.message);
    return WYRM_OK;
}

wyrm_status wyrm_model_open_named(const char *name, wyrm_model **model, wyrm_error *err) {
    char path[PATH_BYTES];
    *model = NULL;
    TRY(store_resolve(name, path, err));
    TRY(wyrm_model_open(path, model, err));
    const wyrm_status status = model_add_own_projector(*model, 0, err);
    if (status != WYRM_OK) {
        wyrm_model_close(*model);
        *model = NULL;
    }
    return status;
}

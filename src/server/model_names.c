#include "server/model_names.h"

#include "base/util.h"
#include "hub/catalog.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_stamp(const char *path, file_stamp *stamp) {
    struct stat info;
    const bool exists = stat(path, &info) == 0;
    *stamp = exists ? file_stamp_of(&info) : (file_stamp){0};
    return exists;
}

static bool same_version(file_stamp a, file_stamp b) {
    return a.device == b.device && a.inode == b.inode && a.modified == b.modified && a.changed == b.changed;
}

bool model_file_is(const model_file *a, const model_file *b) {
    return same_version(a->stamp, b->stamp);
}

static file_stamp companion_stamp(const char *model, companion_kind kind) {
    char path[PATH_BYTES];
    file_stamp stamp = {0};
    if (companion_path(model, kind, path, NULL) == WYRM_OK)
        read_stamp(path, &stamp);
    return stamp;
}

static bool read_stamps(model_file *file) {
    for (int kind = 0; kind < N_COMPANIONS; kind++)
        file->companion_stamps[kind] = companion_stamp(file->path, kind);
    return read_stamp(file->path, &file->stamp);
}

bool model_file_is_current(const model_file *file) {
    for (int kind = 0; kind < N_COMPANIONS; kind++)
        if (!same_version(companion_stamp(file->path, kind), file->companion_stamps[kind]))
            return false;
    file_stamp now;
    return read_stamp(file->path, &now) && same_version(now, file->stamp);
}

wyrm_status model_file_at(const char *path, const char *name, model_file *file, wyrm_error *err) {
    snprintf(file->name.text, sizeof file->name.text, "%s", name);
    TRY(path_format(file->path, err, "%s", path));
    read_stamps(file); /* opening it says what is wrong */
    return WYRM_OK;
}

bool model_file_stored(const store *s, const stored_model *model, model_file *file) {
    snprintf(file->name.text, sizeof file->name.text, "%s", catalog_shortest_name(model->name));
    return *model->file && path_format(file->path, NULL, "%s/%s", s->folder, model->file) == WYRM_OK &&
           read_stamps(file);
}

str model_name_bare(str name) {
    static const char *const hubs[] = {"hf.co/", "huggingface.co/"};
    const size_t tag = strlen(":latest");
    if (name.len > tag && memcmp(name.ptr + name.len - tag, ":latest", tag) == 0)
        name.len -= tag;
    for (size_t i = 0, len; i < COUNT_OF(hubs); i++)
        if (name.len > (len = strlen(hubs[i])) && memcmp(name.ptr, hubs[i], len) == 0)
            return (str){name.ptr + len, name.len - len};
    return name;
}

wyrm_status model_name_find(const store *s, str name, const stored_model **model, wyrm_error *err) {
    model_name wanted;
    name = model_name_bare(name);
    if (!name.len || name.len >= sizeof wanted.text || memchr(name.ptr, 0, name.len))
        return FAIL(err, WYRM_ERR_IO, "no pulled model has that name; 'wyrm list' shows the names");
    snprintf(wanted.text, sizeof wanted.text, "%.*s", STR_ARG(name));
    return store_find(s, wanted.text, model, err);
}

/* Any name will do for the named model, but one that fits another and not this one. */
static wyrm_status check_not_another(const store *s, str name, const model_file *named, wyrm_error *err) {
    const stored_model *found;
    const wyrm_status status = model_name_find(s, name, &found, NULL);
    bool another = false;
    for (stored_model *m = s->models; status != WYRM_ERR_IO && m < s->models + s->n_models; m++) {
        model_file file;
        const bool fits = status == WYRM_OK ? m == found
                                            : model_name_find(&(store){.models = m, .n_models = 1}, name,
                                                              &(const stored_model *){0}, NULL) == WYRM_OK;
        if (!fits || !model_file_stored(s, m, &file))
            continue;
        if (model_file_is(&file, named))
            return WYRM_OK;
        another = true;
    }
    if (!another)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_IO,
                "this server has only %s, not %.*s; start 'wyrm serve' with no model to serve them all",
                named->name.text, STR_ARG(name));
}

static wyrm_status find_only(const store *s, model_file *file, wyrm_error *err) {
    int count = 0;
    model_file other;
    for (size_t i = 0; i < s->n_models; i++)
        count += model_file_stored(s, &s->models[i], count ? &other : file);
    if (count == 0)
        return FAIL(err, WYRM_ERR_IO, "no model is installed; get one with 'wyrm pull'");
    if (count > 1)
        return FAIL(err, WYRM_ERR_ARGUMENT,
                    "this server has %d models; set 'model' to one from /v1/models, such as %s", count,
                    file->name.text);
    return WYRM_OK;
}

static wyrm_status find_stored(const store *s, str name, model_file *file, wyrm_error *err) {
    const stored_model *model;
    if (!name.len)
        return find_only(s, file, err);
    TRY(model_name_find(s, name, &model, err));
    if (model_file_stored(s, model, file))
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_IO, "the pull of %s is unfinished; repeat it to resume", file->name.text);
}

wyrm_status model_file_find(const server_options *options, str name, model_file *file, wyrm_error *err) {
    if (options->model_path) {
        TRY(model_file_at(options->model_path, options->alias, file, err));
        if (!name.len || str_is(name, options->alias) || str_is(model_name_bare(name), options->alias))
            return WYRM_OK;
    }
    store s;
    wyrm_status status = store_open(&s, err);
    if (options->model_path && status != WYRM_ERR_MEMORY) /* a store that cannot be read has no others */
        status = check_not_another(&s, name, file, err);
    else if (status == WYRM_OK)
        status = find_stored(&s, name, file, err);
    store_close(&s);
    return status;
}

wyrm_status model_files_visit(const server_options *options, model_visitor *visit, void *user,
                              wyrm_error *err) {
    model_file file;
    if (options->model_path) {
        TRY(model_file_at(options->model_path, options->alias, &file, err));
        return visit(user, &file, err);
    }
    store s;
    wyrm_status status = store_open(&s, err);
    for (size_t i = 0; status == WYRM_OK && i < s.n_models; i++)
        if (model_file_stored(&s, &s.models[i], &file))
            status = visit(user, &file, err);
    store_close(&s);
    return status;
}

/* Before the file goes, since the file tells which prompts are its. */
static wyrm_status remove_prompts(const store *s, const stored_model *model, wyrm_error *err) {
    char path[PATH_BYTES];
    if (!*model->file)
        return WYRM_OK;
    TRY(path_format(path, err, "%s/%s", s->folder, model->file));
    const wyrm_status status = wyrm_cache_clear(path, &(uint64_t){0}, err);
    /* A file that is no model, or cannot be read, must still be removable. */
    return status == WYRM_ERR_FORMAT || access(path, R_OK) != 0 ? WYRM_OK : status;
}

wyrm_status model_remove(const store *s, const stored_model *model, wyrm_error *err) {
    TRY(remove_prompts(s, model, err));
    return store_remove(s, model, err);
}

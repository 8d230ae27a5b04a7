/* Listing and clearing the prompts on disk, which needs no engine. */
#include "wyrm/cache.h"

#include "base/log.h"
#include "base/util.h"
#include "cache/identity.h"
#include "cache/journal.h"
#include "cache/survey.h"

#include <libgen.h>
#include <stdlib.h>

static bool holds_tokens(const stored_file *f) {
    return f->is_piece && f->piece.kind <= PIECE_SHIFTED;
}

static int compare_parents(const void *left, const void *right) {
    const stored_file *a = left, *b = right;
    const int order = strcmp(a->folder, b->folder);
    return order ? order : digest_compare(a->piece.parent, b->piece.parent);
}

static int compare_newest(const void *left, const void *right) {
    const stored_file *a = left, *b = right;
    return a->used == b->used ? strcmp(b->name, a->name) : a->used > b->used ? -1 : 1;
}

/* Points `prompt` into `about`, unless the folder has none. */
static void read_about(const char *root, const char *folder, strbuf *about, wyrm_stored_prompt *prompt) {
    char path[PATH_BYTES];
    if (path_format(path, NULL, "%s/%s/" ABOUT_FILE, root, folder) == WYRM_OK &&
        file_read(path, (size_t)2 * PATH_BYTES, about, NULL) == WYRM_OK)
        about_parse(about, &prompt->key_type, &prompt->value_type, &prompt->model);
}

static void report(const char *root, const stored_file *last, wyrm_stored_prompt_fn *fn, void *user) {
    wyrm_stored_prompt prompt = {"", "", "", last->piece.page * PAGE_TOKENS + last->piece.rows,
                                 MIN(last->used, wall_nanoseconds()) / SECOND_NS};
    strbuf about = {0};
    read_about(root, last->folder, &about, &prompt);
    fn(user, &prompt);
    strbuf_free(&about);
}

static void report_prompts(survey *s, wyrm_stored_prompt_fn *fn, void *user) {
    size_t count = 0;
    for (size_t i = 0; i < s->count; i++)
        if (holds_tokens(&s->files[i]))
            s->files[count++] = s->files[i];
    if (count == 0)
        return;
    qsort(s->files, count, sizeof *s->files, compare_parents);
    for (size_t i = 0; i < count; i++) {
        const stored_file child = {.folder = s->files[i].folder, .piece.parent = s->files[i].piece.key};
        if (bsearch(&child, s->files, count, sizeof child, compare_parents))
            s->files[i].is_piece = false; /* not the end of a prompt */
    }
    qsort(s->files, count, sizeof *s->files, compare_newest);
    for (size_t i = 0; i < count; i++)
        if (s->files[i].is_piece)
            report(s->root, &s->files[i], fn, user);
}

wyrm_status wyrm_cache_list(wyrm_stored_prompt_fn *fn, void *user, uint64_t *bytes, wyrm_error *err) {
    char root[PATH_BYTES];
    TRY(disk_root(root, err));
    survey s;
    const wyrm_status status = survey_take(&s, root, NULL, err);
    if (status == WYRM_OK)
        report_prompts(&s, fn, user);
    *bytes = (uint64_t)s.bytes;
    survey_free(&s);
    return status;
}

/* The model whose prompts are to go. Its file may since have been replaced or deleted, so the folders that
 * name its path are its too. */
typedef struct cleared_model {
    char path[PATH_BYTES]; /* whole; empty if it cannot be told */
    uint64_t outline;
    wyrm_error unreadable; /* if there is no outline */
} cleared_model;

static void find_whole_path(const char *path, char *whole) {
    char parent[PATH_BYTES], whole_parent[PATH_BYTES];
    const char *slash = strrchr(path, '/');
    if (!realpath(path, whole) &&
        (path_format(parent, NULL, "%s", path) != WYRM_OK || !realpath(dirname(parent), whole_parent) ||
         path_format(whole, NULL, "%s/%s", whole_parent, slash ? slash + 1 : path) != WYRM_OK))
        *whole = '\0';
    mask_controls(whole); /* as about_parse does */
}

/* The rest of the file may be damaged, or missing if it is split. */
static wyrm_status read_outline(const char *path, uint64_t *outline, wyrm_error *err) {
    mapping map;
    TRY(file_map(path, &map, err));
    const bool is_model = map.size >= 4 && memcmp(map.data, "GGUF", 4) == 0;
    if (is_model)
        *outline = model_outline(&map);
    file_unmap(&map);
    return is_model ? WYRM_OK : FAIL(err, WYRM_ERR_FORMAT, "'%s' is not a GGUF file; name a model", path);
}

static bool is_of_model(const char *root, const char *folder, const cleared_model *model, uint64_t *outline) {
    if (!folder_outline(folder, outline))
        return false;
    strbuf about = {0};
    wyrm_stored_prompt prompt = {0};
    read_about(root, folder, &about, &prompt);
    const bool named = *model->path && prompt.model && strcmp(prompt.model, model->path) == 0;
    strbuf_free(&about);
    return named || (model->unreadable.status == WYRM_OK && *outline == model->outline);
}

/* Of all models if `model` is NULL. Counts the folders too. */
static wyrm_status remove_files(const survey *s, const cleared_model *model, uint64_t *bytes, int *folders,
                                wyrm_error *err) {
    bool wanted = false;
    for (size_t i = 0; i < s->count; i++) {
        const stored_file *file = &s->files[i];
        if (i == 0 || file->folder != file[-1].folder) {
            uint64_t outline = 0;
            wanted = !model || is_of_model(s->root, file->folder, model, &outline);
            *folders += wanted;
            if (wanted && model && outline != model->outline) /* a server may still run the earlier file */
                clearings_add(&outline, NULL);
        }
        if (!wanted)
            continue;
        TRY(disk_unlink(s->root, file->folder, file->name, err));
        *bytes += (uint64_t)file->bytes;
    }
    return WYRM_OK;
}

static wyrm_status remove_prompts(const cleared_model *model, uint64_t *bytes, int *folders,
                                  wyrm_error *err) {
    char root[PATH_BYTES];
    TRY(disk_root(root, err));
    survey s;
    wyrm_status status = survey_take(&s, root, NULL, err);
    if (status == WYRM_OK)
        status = remove_files(&s, model, bytes, folders, err);
    survey_free(&s);
    survey_prune(root);
    disk_sweep(root);
    TRY(status);
    return *folders || !model ? journal_remove(err) : WYRM_OK;
}

wyrm_status wyrm_cache_clear(const char *path, uint64_t *bytes, wyrm_error *err) {
    cleared_model named = {0};
    const cleared_model *model = path ? &named : NULL;
    const uint64_t *outline = path ? &named.outline : NULL;
    int folders = 0;
    *bytes = 0;
    if (path) {
        find_whole_path(path, named.path);
        if (read_outline(path, &named.outline, &named.unreadable) != WYRM_OK) {
            TRY(remove_prompts(model, bytes, &folders, err));
            return folders ? WYRM_OK : FAIL(err, named.unreadable.status, "%s", named.unreadable.message);
        }
    }
    /* Running processes must stop writing before the files go. On a full disk, some may have to go first. */
    if (clearings_add(outline, NULL) != WYRM_OK) {
        TRY(remove_prompts(model, bytes, &folders, err));
        wyrm_error cause;
        if (clearings_add(outline, &cause) != WYRM_OK) /* no failure, or 'wyrm rm' could not free that disk */
            LOG_WARNING("restart any wyrm that is running, since it cannot be told to forget: %s",
                        cause.message);
    }
    return remove_prompts(model, bytes, &folders, err);
}

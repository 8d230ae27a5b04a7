/* Listing and clearing the prompts on disk, which needs no engine. */
#include "wyrm/cache.h"

#include "base/util.h"
#include "engine/cache/identity.h"
#include "engine/cache/survey.h"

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

static void report(const char *root, const stored_file *last, wyrm_stored_prompt_fn *fn, void *user) {
    wyrm_stored_prompt prompt = {"", "", "", last->piece.page * PAGE_TOKENS + last->piece.rows,
                                 last->used / SECOND_NS};
    char path[PATH_BYTES];
    strbuf about = {0};
    if (path_format(path, NULL, "%s/%s/" ABOUT_FILE, root, last->folder) == WYRM_OK &&
        file_read(path, (size_t)2 * PATH_BYTES, &about, NULL) == WYRM_OK)
        about_parse(&about, &prompt.key_type, &prompt.value_type, &prompt.model);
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
    const wyrm_status status = survey_take(&s, root, err);
    if (status == WYRM_OK)
        report_prompts(&s, fn, user);
    *bytes = (uint64_t)s.bytes;
    survey_free(&s);
    return status;
}

wyrm_status wyrm_cache_clear(const char *path, uint64_t *bytes, wyrm_error *err) {
    char root[PATH_BYTES];
    TRY(disk_root(root, err));
    uint64_t outline = 0;
    if (path) {
        gguf *file;
        TRY(gguf_open(path, &file, err));
        outline = model_outline(file);
        gguf_close(file);
    }
    survey s;
    wyrm_status status = survey_take(&s, root, err);
    const int64_t before = s.bytes;
    for (size_t i = 0; status == WYRM_OK && i < s.count; i++)
        if (!path || folder_has_outline(s.files[i].folder, outline))
            status = survey_remove(&s, &s.files[i], err);
    *bytes = (uint64_t)(before - s.bytes);
    survey_free(&s);
    survey_prune(root);
    return status;
}

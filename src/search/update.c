/* First the files that have changed are cut into passages, and then the passages that have no vector are
 * embedded. Both commit as they go, so work resumes where it stopped, even within a file. */
#include "base/util.h"
#include "search/extract.h"
#include "search/index.h"

#include <stdlib.h>
#include <xxhash.h>

enum {
    MAX_PASSAGES = 250000,
    FILES_IN_COMMIT = 500,
    PASSAGES_IN_COMMIT = 64,
};

/* Or this long, if files are slow to read. */
#define COMMIT_SECONDS 2.0

typedef struct updater {
    database *d;
    searcher *s;
    const char *folder;
    file_list *list;
    size_t n_read, n_removed;
    int64_t n_passages;

    listed_file *file; /* in hand */
    strbuf bytes, text, title;
} updater;

static int by_name(const void *a, const void *b) {
    return strcmp(((const listed_file *)a)->name, ((const listed_file *)b)->name);
}

static int name_order(const void *name, const void *file) {
    return str_compare(*(const str *)name, str_of(((const listed_file *)file)->name));
}

static wyrm_status remove_file(database *d, int64_t id, wyrm_error *err) {
    static const char *const steps[] = {
        "UPDATE about SET has_dead_words = 1 WHERE EXISTS (SELECT 1 FROM passages WHERE file = ?)",
        ("INSERT INTO words(words, rowid, title, text)"
         " SELECT 'delete', id, title, text FROM passages WHERE file = ?"),
        "DELETE FROM vectors WHERE id IN (SELECT id FROM passages WHERE file = ?)",
        "DELETE FROM passages WHERE file = ?",
        "DELETE FROM files WHERE id = ?",
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        TRY(DATABASE_RUN(d, err, steps[i], "i", id));
    return WYRM_OK;
}

/* FTS5 only notes that words are deleted, and keeps them until its segments are merged. */
static wyrm_status purge_words(database *d, wyrm_error *err) {
    int64_t has_dead_words = 0;
    TRY(database_each(d, take_number, &has_dead_words, err, "SELECT has_dead_words FROM about", ""));
    if (!has_dead_words)
        return WYRM_OK;
    TRY(DATABASE_RUN(d, err, "INSERT INTO words(words) VALUES('optimize')", ""));
    return DATABASE_RUN(d, err, "UPDATE about SET has_dead_words = 0", "");
}

static wyrm_status compare_file(void *user, sqlite3_stmt *row, wyrm_error *err) {
    updater *u = user;
    const int64_t id = sqlite3_column_int64(row, 0);
    const str name = column_str(row, 1), skipped = column_str(row, 4);
    listed_file *file =
        u->list->count ? bsearch(&name, u->list->files, u->list->count, sizeof *file, name_order) : NULL;
    if (!file || file->skipped) {
        u->n_removed++;
        return remove_file(u->d, id, err);
    }
    file->id = id;
    file->hash = (uint64_t)sqlite3_column_int64(row, 3);
    file->is_current = file->stamp && file->stamp == (uint64_t)sqlite3_column_int64(row, 2);
    return skipped.len ? file_list_skip(u->list, file, skipped, err) : WYRM_OK;
}

static wyrm_status measure(void *user, str text, size_t *fits, wyrm_error *err) {
    return searcher_measure(((updater *)user)->s, TEXT_PASSAGE, text, fits, err);
}

/* Its title, which is searched with it, says what file and section it is from. */
static wyrm_status add_passage(void *user, const passage *p, wyrm_error *err) {
    updater *u = user;
    TRY(watcher_report(&u->s->watch, NULL, 0, 0, err));
    if (++u->n_passages > MAX_PASSAGES)
        return FAIL(err, WYRM_ERR_FORMAT, "these files have over %d passages; search fewer of them",
                    MAX_PASSAGES);
    strbuf_truncate(&u->title, 0);
    strbuf_printf(&u->title, "%s: %.*s", u->file->name, STR_ARG(p->heading));
    if (u->title.failed)
        return FAIL_MEMORY(err);
    const str title = strbuf_view(&u->title);
    TRY(DATABASE_RUN(u->d, err, "INSERT INTO passages VALUES(NULL, ?, ?, ?, ?, ?, ?, ?)", "iiiiitt",
                     u->file->id, (int64_t)p->at.page, (int64_t)p->at.first_line, (int64_t)p->at.last_line,
                     passage_checksum(str_of(u->file->name), p->text), title, p->text));
    return DATABASE_RUN(u->d, err, "INSERT INTO words(rowid, title, text) VALUES(?, ?, ?)", "itt",
                        (int64_t)sqlite3_last_insert_rowid(u->d->connection), title, p->text);
}

/* `refusal` is why the file has no text, or else has the status WYRM_OK. */
static wyrm_status replace_file(updater *u, uint64_t hash, const wyrm_error *refusal, wyrm_error *err) {
    listed_file *f = u->file;
    if (refusal->status == WYRM_ERR_MEMORY || refusal->status == WYRM_ERR_CANCELLED)
        return FAIL(err, refusal->status, "%s", refusal->message);
    if (f->id) {
        int64_t n_old = 0;
        TRY(database_each(u->d, take_number, &n_old, err, "SELECT count(*) FROM passages WHERE file = ?", "i",
                          f->id));
        u->n_passages -= n_old;
        TRY(remove_file(u->d, f->id, err));
    }
    f->skipped = NULL;
    if (refusal->status != WYRM_OK)
        TRY(file_list_skip(u->list, f, str_of(refusal->message), err));
    if (refusal->status != WYRM_OK && refusal->status != WYRM_ERR_FORMAT)
        return WYRM_OK; /* it is tried again next time */
    TRY(DATABASE_RUN(u->d, err, "INSERT INTO files VALUES(NULL, ?, ?, ?, ?)", "biit", str_of(f->name),
                     (int64_t)f->stamp, f->skipped ? 0 : (int64_t)hash, str_of(refusal->message)));
    if (f->skipped)
        return WYRM_OK;
    f->id = sqlite3_last_insert_rowid(u->d->connection);
    u->n_read++;
    return cut_passages(f->name, u->folder ? strbuf_view(&u->text) : f->text, measure, add_passage, u, err);
}

/* A file whose stamp has changed, but not its bytes, keeps its passages. */
static wyrm_status update_file(updater *u, listed_file *f, wyrm_error *err) {
    char path[PATH_BYTES];
    wyrm_error refusal = {0};
    u->file = f;
    strbuf_truncate(&u->bytes, 0);
    strbuf_truncate(&u->text, 0);
    if (u->folder && (path_format(path, &refusal, "%s/%s", u->folder, f->name) != WYRM_OK ||
                      document_read(path, f->name, &u->bytes, &refusal) != WYRM_OK))
        return replace_file(u, 0, &refusal, err);
    const str bytes = u->folder ? strbuf_view(&u->bytes) : f->text;
    const uint64_t hash = XXH3_64bits(bytes.ptr, bytes.len);
    if (f->id && hash == f->hash)
        return DATABASE_RUN(u->d, err, "UPDATE files SET stamp = ?1 WHERE id = ?2 AND stamp != ?1", "ii",
                            (int64_t)f->stamp, f->id);
    if (u->folder)
        (void)document_text(f->name, bytes, &u->s->watch, &u->text, &refusal);
    return replace_file(u, hash, &refusal, err);
}

static bool needs_reading(const listed_file *f) {
    return !f->is_current && (f->id || !f->skipped);
}

static wyrm_status update_files(updater *u, wyrm_error *err) {
    listed_file *files = u->list->files;
    if (u->list->count)
        qsort(files, u->list->count, sizeof *files, by_name);
    TRY(DATABASE_RUN(u->d, err, "BEGIN", ""));
    TRY(database_each(u->d, compare_file, u, err, "SELECT id, name, stamp, hash, skipped FROM files", ""));
    size_t total = 0, done = 0;
    for (size_t i = 0; i < u->list->count; i++)
        total += needs_reading(&files[i]);
    if (total)
        TRY(database_each(u->d, take_number, &u->n_passages, err, "SELECT count(*) FROM passages", ""));
    double committed = clock_seconds();
    for (size_t i = 0; i < u->list->count; i++) {
        if (!needs_reading(&files[i]))
            continue;
        TRY(watcher_report(&u->s->watch, "Reading files", done, total, err));
        TRY(update_file(u, &files[i], err));
        if (++done % FILES_IN_COMMIT == 0 || clock_seconds() > committed + COMMIT_SECONDS) {
            TRY(DATABASE_RUN(u->d, err, "COMMIT", ""));
            TRY(DATABASE_RUN(u->d, err, "BEGIN", ""));
            committed = clock_seconds();
        }
    }
    TRY(purge_words(u->d, err));
    return DATABASE_RUN(u->d, err, "COMMIT", "");
}

typedef struct batch {
    searcher *s;
    size_t count;
    int64_t ids[PASSAGES_IN_COMMIT];
    wyrm_passage passages[PASSAGES_IN_COMMIT];
    wyrm_tokens tokens;
    float *vectors;
    char *packed;
} batch;

static wyrm_status add_to_batch(void *user, sqlite3_stmt *row, wyrm_error *err) {
    batch *b = user;
    const size_t start = b->tokens.count;
    TRY(searcher_tokenize(b->s, TEXT_PASSAGE, column_str(row, 1), column_str(row, 2), &b->tokens, err));
    b->ids[b->count] = sqlite3_column_int64(row, 0);
    b->passages[b->count++] = (wyrm_passage){.length = b->tokens.count - start};
    return WYRM_OK;
}

/* New passages get the highest ids, and are embedded in order. */
#define UNEMBEDDED " FROM passages WHERE id > (SELECT ifnull(max(id), 0) FROM vectors)"

static wyrm_status embed_batch(database *d, batch *b, size_t n_left, wyrm_error *err) {
    const int dimensions = b->s->dimensions;
    b->count = b->tokens.count = 0;
    TRY(database_each(d, add_to_batch, b, err, "SELECT id, title, text" UNEMBEDDED " ORDER BY id LIMIT ?",
                      "i", (int64_t)PASSAGES_IN_COMMIT));
    for (size_t i = 0, at = 0; i < b->count; at += b->passages[i++].length)
        b->passages[i].tokens = b->tokens.ids + at;
    TRY(searcher_embed(b->s, b->passages, b->count, n_left, b->vectors, err));
    TRY(DATABASE_RUN(d, err, "BEGIN", ""));
    for (size_t i = 0; i < b->count; i++) {
        vector_pack(b->vectors + i * (size_t)dimensions, dimensions, b->packed);
        TRY(DATABASE_RUN(d, err, "INSERT INTO vectors VALUES(?, ?)", "ib", b->ids[i],
                         (str){b->packed, vector_bytes(dimensions)}));
    }
    return DATABASE_RUN(d, err, "COMMIT", "");
}

static wyrm_status embed_passages(database *d, searcher *s, size_t total, wyrm_error *err) {
    batch b = {.s = s,
               .vectors = calloc(PASSAGES_IN_COMMIT, (size_t)s->dimensions * sizeof(float)),
               .packed = malloc(vector_bytes(s->dimensions))};
    wyrm_status status = b.vectors && b.packed ? WYRM_OK : FAIL_MEMORY(err);
    for (size_t done = 0; status == WYRM_OK && done < total; done += PASSAGES_IN_COMMIT)
        if ((status = watcher_report(&s->watch, "Indexing", done, total, err)) == WYRM_OK)
            status = embed_batch(d, &b, total - done, err);
    wyrm_tokens_free(&b.tokens);
    free(b.packed);
    free(b.vectors);
    return status;
}

static const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}

wyrm_status index_update(database *d, searcher *s, const char *folder, file_list *list, wyrm_error *err) {
    updater u = {.d = d, .s = s, .folder = folder, .list = list};
    const wyrm_status status = update_files(&u, err);
    strbuf_free(&u.bytes);
    strbuf_free(&u.text);
    strbuf_free(&u.title);
    TRY(status);
    int64_t n_left = 0;
    TRY(database_each(d, take_number, &n_left, err, "SELECT count(*)" UNEMBEDDED, ""));
    const size_t total = (size_t)n_left;
    if (folder && u.n_removed)
        s->note("Removed %zu file%s from the index.", u.n_removed, plural(u.n_removed));
    if (folder && total && u.n_read)
        s->note("Indexing %zu new or changed file%s (%zu passage%s).", u.n_read, plural(u.n_read), total,
                plural(total));
    else if (folder && total)
        s->note("Indexing the %zu passage%s left from last time.", total, plural(total));
    return total ? embed_passages(d, s, total, err) : WYRM_OK;
}

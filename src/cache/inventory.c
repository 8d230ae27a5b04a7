/* Keeps the index true to the disk, at a cost that does not depend on the number of files. Changes arrive
 * through the journal, each with the date that it left on its folder. A folder with any other date has been
 * changed by something else, and only then is it listed. */
#include "cache/cache.h"

#include "cache/survey.h"
#include "platform/folders.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NO_FOLDER = 0, UNKNOWN_DATE = -1 };
enum { SPARE_ENTRIES = 4096 }; /* beyond two for each file, before the journal is written afresh */

/* Keeps sums of sizes and steps of the clock far from overflowing, whatever an entry says. */
#define MOST_FILE_BYTES (INT64_C(1) << 40)
#define LATEST_USE (INT64_MAX - (INT64_C(1) << 40))

int64_t inventory_now(wyrm_cache *c) {
    return c->files.clock = MAX(wall_nanoseconds(), c->files.clock + 1);
}

void inventory_set(wyrm_cache *c, piece *p, int64_t bytes) {
    const int added = (bytes >= 0) - p->on_disk;
    p->on_disk = bytes >= 0;
    c->files.count += added;
    p->folder->n_files += added;
    c->files.bytes -= p->file_bytes;
    p->file_bytes = MIN(MAX(bytes, 0), MOST_FILE_BYTES);
    c->files.bytes += p->file_bytes;
    c->dropped += added < 0;
}

/* The time of the last change of status, which unlike the other dates no program can set. */
static int64_t folder_date(const wyrm_cache *c, const piece_folder *f) {
    char path[PATH_BYTES];
    struct stat info;
    if (path_format(path, NULL, "%s/%s", c->disk.root, f->name) != WYRM_OK)
        return NO_FOLDER;
    if (lstat(path, &info) != 0)
        return errno == ENOENT || errno == ENOTDIR ? NO_FOLDER : UNKNOWN_DATE;
    return S_ISDIR(info.st_mode) ? nanoseconds(info.st_ctim) : NO_FOLDER;
}

static bool apply_entry(void *cache, const journal_entry *entry) {
    wyrm_cache *c = cache;
    piece_folder *f = index_folder_named(c, entry->folder);
    piece *p = f && *entry->file ? index_add_file(c, f, entry->file) : NULL;
    if (!f || (*entry->file && !p))
        return false;
    if (entry->folder_date)
        f->date = entry->folder_date;
    if (p) {
        inventory_set(c, p, entry->bytes);
        p->used = MAX(p->used, MIN(entry->used, LATEST_USE));
        c->files.clock = MAX(c->files.clock, p->used);
    }
    return true;
}

static void forget_dates(wyrm_cache *c) {
    for (piece_folder *f = c->folders; f; f = f->next)
        f->date = UNKNOWN_DATE;
}

static void read_journal(wyrm_cache *c) {
    inventory *files = &c->files;
    if (journal_reopen(&files->journal)) {
        for (const piece_folder *f = c->folders; f; f = f->next)
            for (size_t i = 0; i < f->n_pieces; i++)
                inventory_set(c, f->pieces[i], FILE_REMOVED);
        forget_dates(c);
        inventory_unsort(c);
    }
    if (files->journal.fd >= 0 && !journal_read(&files->journal, apply_entry, c)) {
        forget_dates(c);
        files->journal_is_behind = true;
    }
}

/* A file that the journal does not know has only its date. One in the future is from before the clock was set
 * back, and so older than the rest. */
static int64_t use_by_date(int64_t date) {
    return MAX(date <= wall_nanoseconds() ? date : date / SECOND_NS, 1);
}

static void list_folder(wyrm_cache *c, piece_folder *f, int64_t date) {
    survey s;
    bool whole = survey_take(&s, c->disk.root, f->name, NULL) == WYRM_OK;
    for (size_t i = 0; whole && i < s.count; i++) {
        const stored_file *file = &s.files[i];
        piece *p = index_add_file(c, f, file->name);
        if (!(whole = p != NULL))
            break;
        inventory_set(c, p, file->bytes);
        p->listed = true;
        if (!p->used)
            p->used = use_by_date(file->used);
    }
    survey_free(&s);
    for (size_t i = 0; i < f->n_pieces; i++) {
        if (whole && !f->pieces[i]->listed)
            inventory_set(c, f->pieces[i], FILE_REMOVED);
        f->pieces[i]->listed = false;
    }
    c->files.journal_is_behind |= date != NO_FOLDER || f->date != UNKNOWN_DATE;
    f->date = whole ? date : UNKNOWN_DATE;
    inventory_unsort(c);
}

static void check_folder(wyrm_cache *c, piece_folder *f) {
    const int64_t date = folder_date(c, f);
    if (date != f->date || date == UNKNOWN_DATE)
        list_folder(c, f, date);
}

void inventory_refresh(wyrm_cache *c, piece_folder *f) {
    read_journal(c);
    /* The writer's change is not in the journal yet. */
    if (!c->changing_disk || f->date == UNKNOWN_DATE)
        check_folder(c, f);
}

static journal_entry entry_of(const piece *p, char *name) {
    return (journal_entry){p->folder->name, piece_file_name(p, name),
                           p->on_disk ? p->file_bytes : FILE_REMOVED, p->used, 0};
}

/* In the order of the index, which is then the quickest to build. */
static bool write_journal(const wyrm_cache *c) {
    strbuf entries = {0};
    for (const piece_folder *f = c->folders; f; f = f->next) {
        for (size_t i = 0; i < f->n_pieces; i++) {
            char name[NAME_BYTES];
            const journal_entry entry = entry_of(f->pieces[i], name);
            if (f->pieces[i]->on_disk)
                journal_format(&entries, &entry);
        }
        if (f->date > 0)
            journal_format(&entries, &(journal_entry){.folder = f->name, .file = "", .folder_date = f->date});
    }
    const bool done =
        entries.len == 0 && !entries.failed ? journal_remove(NULL) == WYRM_OK : journal_replace(&entries);
    strbuf_free(&entries);
    return done;
}

void inventory_refresh_all(wyrm_cache *c) {
    inventory *files = &c->files;
    read_journal(c);
    /* Listing everything now and then also finds what a folder's coarse date has hidden. */
    if (files->journal.entries > 2 * (size_t)files->count + SPARE_ENTRIES) {
        forget_dates(c);
        files->journal_is_behind = true;
    }
    DIR *root = opendir(c->disk.root);
    for (const char *name; (name = folder_next(root));)
        index_folder_named(c, name);
    for (piece_folder *f = c->folders; f; f = f->next)
        check_folder(c, f);
    if (files->journal_is_behind && write_journal(c)) {
        files->journal_is_behind = false;
        read_journal(c);
    }
}

void inventory_publish(wyrm_cache *c, const piece *p, bool changed_folder) {
    char name[NAME_BYTES];
    journal_entry entry = entry_of(p, name);
    if (changed_folder && p->folder->date != UNKNOWN_DATE)
        entry.folder_date = p->folder->date = folder_date(c, p->folder);
    c->files.journal_is_behind |= !journal_append(&c->files.journal, &entry);
}

/* A prompt's pieces are dated alike, and each is useless without those before it, so its end goes first. */
static int compare_uses(const void *left, const void *right) {
    const piece_use *a = left, *b = right;
    if (a->used != b->used)
        return a->used < b->used ? -1 : 1;
    const piece_name *x = &a->piece->name, *y = &b->piece->name;
    return x->page != y->page   ? y->page - x->page
           : x->rows != y->rows ? y->rows - x->rows
                                : (int)y->kind - (int)x->kind;
}

void inventory_unsort(wyrm_cache *c) {
    c->files.next_oldest = c->files.n_sorted = 0;
}

static void sort_by_use(wyrm_cache *c) {
    inventory *files = &c->files;
    inventory_unsort(c);
    if (files->count == 0 || !ARRAY_RESERVE(files->sorted, files->sorted_capacity, (size_t)files->count))
        return;
    for (const piece_folder *f = c->folders; f; f = f->next)
        for (size_t i = 0; i < f->n_pieces; i++)
            if (f->pieces[i]->on_disk)
                files->sorted[files->n_sorted++] = (piece_use){f->pieces[i], f->pieces[i]->used};
    qsort(files->sorted, files->n_sorted, sizeof *files->sorted, compare_uses);
}

/* Whatever has been used since the sort is newer than the rest, so one sort serves until it is used up. */
piece *inventory_oldest(wyrm_cache *c) {
    inventory *files = &c->files;
    for (; files->next_oldest < files->n_sorted; files->next_oldest++) {
        const piece_use *use = &files->sorted[files->next_oldest];
        if (use->piece->on_disk && use->piece->used == use->used)
            return use->piece;
    }
    sort_by_use(c);
    return files->n_sorted ? files->sorted[0].piece : NULL;
}

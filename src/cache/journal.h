/* A log of what has been written, used and removed in the prompt cache, from which every process learns of
 * the others' changes without listing a folder. Appends take no lock. The files are the truth: inventory.c
 * corrects a journal that is absent, damaged or behind. */
#ifndef CACHE_JOURNAL_H
#define CACHE_JOURNAL_H

#include "base/file.h"

enum { FILE_REMOVED = -1 };

typedef struct journal_entry {
    const char *folder, *file; /* `file` is empty for news of the folder alone */
    int64_t bytes;             /* or FILE_REMOVED */
    int64_t used;
    int64_t folder_date; /* after the change; 0 if there was none */
} journal_entry;

typedef struct journal {
    int fd;         /* -1 while there is no file */
    size_t offset;  /* how far it has been read */
    size_t entries; /* up to there */
} journal;

/* The folder of the journal and of the counts of clearings, in a buffer of PATH_BYTES. */
wyrm_status records_folder(char *path, wyrm_error *err);

/* Opens the file that has the journal's name now. True if that is another than before, or none is left. */
bool journal_reopen(journal *j);
void journal_close(journal *j);

typedef bool journal_entry_fn(void *user, const journal_entry *entry);
/* Passes on the entries that are new. False if any was lost, or refused by `fn`. */
bool journal_read(journal *j, journal_entry_fn *fn, void *user);

void journal_format(strbuf *out, const journal_entry *entry);
bool journal_append(const journal *j, const journal_entry *entry);
/* Puts formatted entries in the place of all others. */
bool journal_replace(const strbuf *entries);
/* Its names are hashes of prompts, so it goes when they do. */
wyrm_status journal_remove(wyrm_error *err);

#endif

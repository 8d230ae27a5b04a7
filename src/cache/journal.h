/* How processes that share the prompt cache learn of each other's changes without listing a folder: from a
 * log of what has been written, used and removed, and from counts of clearings. Appends take no lock. The
 * files are the truth: inventory.c corrects a journal that is absent, damaged or behind. */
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

/* A rise in the count of clearings tells running processes to forget the prompts in their memory. A count is
 * the length of a file without data, so it can be raised on a full disk. It is for the models with this
 * outline, or for all if that is NULL. */
wyrm_status clearings_add(const uint64_t *outline, wyrm_error *err);
/* Of both kinds together, or `unknown` if they cannot be read. */
int64_t clearings_count(uint64_t outline, int64_t unknown);

#endif

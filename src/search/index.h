/* Finding the passages that best answer a question, in a folder or in attached files. */
#ifndef SEARCH_INDEX_H
#define SEARCH_INDEX_H

#include "base/file.h"
#include "search/cut.h"
#include "search/database.h"
#include "search/scan.h"
#include "search/searcher.h"

enum { MOST_HITS = 50 };

typedef struct hit {
    str name, text;
    location at;
} hit;

/* Start from {0}, and free `memory`. */
typedef struct hit_list {
    hit items[MOST_HITS]; /* the best first */
    size_t count;
    arena memory;
} hit_list;

/* A folder's index is open only within a call, under a lock, so that other processes may change or remove it
 * in between. Each call brings it up to date. */
typedef struct folder_index {
    char folder[PATH_BYTES]; /* whole, and without links */
    uint64_t skips_named;    /* a hash of those that the user was last told of */
} folder_index;

wyrm_status folder_index_find(folder_index *index, const char *folder, wyrm_error *err);
/* With NULL `hits`, it only updates. */
wyrm_status folder_index_search(folder_index *index, searcher *s, str question, hit_list *hits,
                                wyrm_error *err);

/* The same for files whose text is at hand. `cache` is kept in memory, so that the same files are embedded
 * only once; start it from {0}, and end with database_close. */
wyrm_status texts_search(database *cache, searcher *s, file_list *files, str question, hit_list *hits,
                         wyrm_error *err);

/* update.c: makes the index hold these files and no others. `folder` is NULL if they have their text. What is
 * done is committed as it goes, and a file that cannot be used is marked as skipped in the list. */
wyrm_status index_update(database *d, searcher *s, const char *folder, file_list *list, wyrm_error *err);

/* query.c */
wyrm_status index_query(database *d, searcher *s, str question, hit_list *hits, wyrm_error *err);

#endif

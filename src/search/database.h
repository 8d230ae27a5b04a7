/* An index's SQLite file, whose tables docs/formats.md describes. */
#ifndef SEARCH_DATABASE_H
#define SEARCH_DATABASE_H

#include "base/str.h"

#include <sqlite3.h>

enum { MOST_STATEMENTS = 24 };

/* Start from {0}. */
typedef struct database {
    sqlite3 *connection;
    const char *path; /* for messages */
    bool is_damaged;  /* a call has failed since the file is not as it was written */
    struct {
        const char *sql;
        sqlite3_stmt *prepared;
    } statements[MOST_STATEMENTS];
} database;

/* Makes the tables if there are none. A NULL path is for one in memory. `*is_foreign` says that another
 * embedder or another version made it. Close it even if this fails. */
wyrm_status database_open(database *d, const char *path, uint64_t embedder, bool *is_foreign,
                          wyrm_error *err);
/* What has not been committed is lost. */
void database_close(database *d);

/* Runs a statement, which is a literal. Each letter of `types` takes an argument: 'i' an int64_t, 't' a str
 * as text, and 'b' a str as bytes. The first form calls `take` for each row. */
typedef wyrm_status row_taker(void *user, sqlite3_stmt *row, wyrm_error *err);
wyrm_status database_each(database *d, row_taker *take, void *user, wyrm_error *err, const char *sql,
                          const char *types, ...);
#define DATABASE_RUN(d, err, ...) database_each(d, NULL, NULL, err, __VA_ARGS__)

/* Stores the first column in an int64_t. */
row_taker take_number;

/* It lasts as long as the row. */
str column_str(sqlite3_stmt *row, int column);

/* Sets `is_damaged`. */
wyrm_status database_fail_damaged(database *d, wyrm_error *err);

/* What `passages.checksum` holds, since SQLite does not notice a changed byte within a value. */
int64_t passage_checksum(str name, str text);

/* A stored vector: a checksum of the rest, a scale, and a signed byte for each dimension. */
static inline size_t vector_bytes(int dimensions) {
    return sizeof(uint32_t) + sizeof(float) + (size_t)dimensions;
}
void vector_pack(const float *values, int dimensions, char *packed);

#endif

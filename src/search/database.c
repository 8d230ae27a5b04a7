#include "search/database.h"

#include "base/file.h"
#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <unistd.h>
#include <xxhash.h>

enum { FORMAT_VERSION = 1, BUSY_MILLISECONDS = 10000, LANES = 16 };

/* Freed pages are zeroed and then cut off, and a rollback journal is gone after each commit, so that deleted
 * text leaves the disk. Nothing goes to a temporary file. */
static const char settings[] = "PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
                               "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16384;"
                               "PRAGMA cell_size_check = ON;";

static const char schema[] =
    "PRAGMA auto_vacuum = FULL; BEGIN;"
    "CREATE TABLE about(version, embedder, has_dead_words);"
    "CREATE TABLE files(id INTEGER PRIMARY KEY, name BLOB UNIQUE, stamp, hash, skipped);"
    "CREATE TABLE passages(id INTEGER PRIMARY KEY, file, page, first_line, last_line, checksum, title, text);"
    "CREATE INDEX passages_of_file ON passages(file);"
    "CREATE TABLE vectors(id INTEGER PRIMARY KEY, vector);"
    "CREATE VIRTUAL TABLE words USING fts5(title, text, content = passages, content_rowid = id,"
    " tokenize = 'porter unicode61 remove_diacritics 2');";

wyrm_status database_fail_damaged(database *d, wyrm_error *err) {
    d->is_damaged = true;
    return FAIL(err, WYRM_ERR_IO,
                "the index '%s' is damaged (%s); check the storage, and run 'wyrm cache clear'", d->path,
                sqlite3_errmsg(d->connection));
}

/* SQLite keeps no errno after some failures, and after others that of a harmless look for a journal. */
static int cause_of(const database *d, int code) {
    static const int telling[] = {ENOSPC, EDQUOT, EFBIG, EACCES, EROFS, EMFILE, ENOMEM};
    const int last = errno, kept = sqlite3_system_errno(d->connection);
    for (size_t i = 0; i < COUNT_OF(telling); i++)
        if (last == telling[i] || kept == telling[i])
            return telling[i];
    return code == SQLITE_FULL ? ENOSPC : code == SQLITE_BUSY ? EBUSY : EIO;
}

static wyrm_status check(database *d, int code, wyrm_error *err) {
    switch (code == SQLITE_IOERR_NOMEM ? SQLITE_NOMEM : code & 0xFF) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
        return WYRM_OK;
    case SQLITE_NOMEM:
        return FAIL_MEMORY(err);
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_CONSTRAINT:
    case SQLITE_MISMATCH:
    case SQLITE_READONLY: /* a byte of the header can say so */
    case SQLITE_TOOBIG:
        return database_fail_damaged(d, err);
    case SQLITE_ERROR: /* the statements are right, so the tables are not */
        if (strstr(sqlite3_errmsg(d->connection), "module: fts5"))
            return FAIL(err, WYRM_ERR_UNSUPPORTED,
                        "this system's SQLite lacks FTS5; install a build that has it");
        return database_fail_damaged(d, err);
    default:
        errno = cause_of(d, code);
        return file_fail(err, "use the index", d->path);
    }
}

static int prepare(database *d, const char *sql, sqlite3_stmt **prepared) {
    size_t i = 0;
    while (i + 1 < MOST_STATEMENTS && d->statements[i].sql && d->statements[i].sql != sql)
        i++;
    int code = SQLITE_OK;
    if (d->statements[i].sql != sql) {
        sqlite3_finalize(d->statements[i].prepared);
        code = sqlite3_prepare_v2(d->connection, sql, -1, &d->statements[i].prepared, NULL);
        d->statements[i].sql = code == SQLITE_OK ? sql : NULL;
    }
    *prepared = d->statements[i].prepared;
    return code;
}

wyrm_status database_each(database *d, row_taker *take, void *user, wyrm_error *err, const char *sql,
                          const char *types, ...) {
    sqlite3_stmt *statement;
    int code = prepare(d, sql, &statement);
    va_list args;
    va_start(args, types);
    for (int i = 0; code == SQLITE_OK && types[i]; i++) {
        const str s = types[i] == 'i' ? (str){0} : va_arg(args, str);
        code = types[i] == 'i'   ? sqlite3_bind_int64(statement, i + 1, va_arg(args, int64_t))
               : types[i] == 't' ? sqlite3_bind_text(statement, i + 1, s.ptr, (int)s.len, SQLITE_STATIC)
                                 : sqlite3_bind_blob(statement, i + 1, s.ptr, (int)s.len, SQLITE_STATIC);
    }
    va_end(args);
    wyrm_status status = check(d, code, err);
    while (status == WYRM_OK && code != SQLITE_DONE) {
        code = sqlite3_step(statement);
        status = code == SQLITE_ROW && take ? take(user, statement, err) : check(d, code, err);
    }
    sqlite3_reset(statement);
    return status;
}

wyrm_status take_number(void *user, sqlite3_stmt *row, wyrm_error *err) {
    (void)err;
    *(int64_t *)user = sqlite3_column_int64(row, 0);
    return WYRM_OK;
}

str column_str(sqlite3_stmt *row, int column) {
    const char *bytes = sqlite3_column_blob(row, column);
    return bytes ? (str){bytes, (size_t)sqlite3_column_bytes(row, column)} : str_of("");
}

int64_t passage_checksum(str name, str text) {
    return (uint32_t)XXH3_64bits_withSeed(text.ptr, text.len, XXH3_64bits(name.ptr, name.len));
}

enum { SCALE_AT = sizeof(uint32_t), VALUES_AT = SCALE_AT + sizeof(float) };

static uint32_t vector_checksum(const char *packed, size_t size) {
    return (uint32_t)XXH3_64bits(packed + SCALE_AT, size - SCALE_AT);
}

void vector_pack(const float *values, int dimensions, char *packed) {
    float largest = 0;
    for (int i = 0; i < dimensions; i++)
        largest = MAX(largest, fabsf(values[i]));
    const float scale = largest > 0 ? largest / INT8_MAX : 1;
    for (int i = 0; i < dimensions; i++)
        packed[VALUES_AT + i] = (char)lrintf(values[i] / scale);
    memcpy(packed + SCALE_AT, &scale, sizeof scale);
    const uint32_t checksum = vector_checksum(packed, vector_bytes(dimensions));
    memcpy(packed, &checksum, sizeof checksum);
}

/* The inner loop has a fixed length so that compilers vectorise it. */
static int64_t dot(const int8_t *a, const int8_t *b, size_t count) {
    int64_t total = 0;
    size_t at = 0;
    for (; at + LANES <= count; at += LANES) {
        int32_t sum = 0;
        for (size_t i = 0; i < LANES; i++)
            sum += a[at + i] * b[at + i];
        total += sum;
    }
    for (; at < count; at++)
        total += (int64_t)a[at] * b[at];
    return total;
}

/* similarity(stored, question): their cosine, but for the question's scale. */
static void similarity(sqlite3_context *context, int count, sqlite3_value **values) {
    (void)count;
    const char *stored = sqlite3_value_blob(values[0]), *question = sqlite3_value_blob(values[1]);
    const size_t size = (size_t)sqlite3_value_bytes(values[1]);
    if (!stored || size < VALUES_AT || (size_t)sqlite3_value_bytes(values[0]) != size ||
        memcmp(stored, &(uint32_t){vector_checksum(stored, size)}, SCALE_AT) != 0) {
        sqlite3_result_error_code(context, SQLITE_CORRUPT);
        return;
    }
    float scale;
    memcpy(&scale, stored + SCALE_AT, sizeof scale);
    sqlite3_result_double(context,
                          scale * (double)dot((const int8_t *)stored + VALUES_AT,
                                              (const int8_t *)question + VALUES_AT, size - VALUES_AT));
}

/* SQLite would make the file readable to all. Its journal takes the file's mode. */
static wyrm_status create_private(const char *path, wyrm_error *err) {
    const int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return file_fail(err, "create", path);
    close(fd);
    return WYRM_OK;
}

wyrm_status database_open(database *d, const char *path, uint64_t embedder, bool *is_foreign,
                          wyrm_error *err) {
    *d = (database){.path = path ? path : "in memory"};
    *is_foreign = false;
    if (path)
        TRY(create_private(path, err));
    const int opened = sqlite3_open_v2(path ? path : ":memory:", &d->connection,
                                       SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
    TRY(check(d, opened, err));
    sqlite3_extended_result_codes(d->connection, true);
    sqlite3_busy_timeout(d->connection, BUSY_MILLISECONDS);
    TRY(check(d, sqlite3_exec(d->connection, settings, NULL, NULL, NULL), err));
    const int made = sqlite3_create_function(
        d->connection, "similarity", 2, SQLITE_UTF8 | SQLITE_DETERMINISTIC, NULL, similarity, NULL, NULL);
    TRY(check(d, made, err));

    int64_t n_tables = 0, is_ours = 0;
    TRY(database_each(d, take_number, &n_tables, err, "SELECT count(*) FROM sqlite_schema", ""));
    if (n_tables == 0) {
        TRY(check(d, sqlite3_exec(d->connection, schema, NULL, NULL, NULL), err));
        TRY(DATABASE_RUN(d, err, "INSERT INTO about VALUES(?, ?, 0)", "ii", (int64_t)FORMAT_VERSION,
                         (int64_t)embedder));
        return DATABASE_RUN(d, err, "COMMIT", "");
    }
    TRY(database_each(d, take_number, &is_ours, err, "SELECT version = ? AND embedder = ? FROM about", "ii",
                      (int64_t)FORMAT_VERSION, (int64_t)embedder));
    *is_foreign = !is_ours;
    return WYRM_OK;
}

void database_close(database *d) {
    for (size_t i = 0; i < MOST_STATEMENTS; i++)
        sqlite3_finalize(d->statements[i].prepared);
    sqlite3_close(d->connection);
    *d = (database){0};
}

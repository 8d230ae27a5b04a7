#include "backend/opencl/ledger.h"

#include "backend/standing.h"
#include "base/memory.h"
#include "platform/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A file that has outgrown this is mostly about old drivers and kernels, and is begun again. */
enum { MOST_FILE_BYTES = 512 << 10, KEY_DIGITS = 16 };

#define FORMAT "wyrm ledger "
static const char header[] = FORMAT "1\n";

static bool remember(ledger *l, uint64_t key, const char *word) {
    if (!ARRAY_RESERVE(l->entries, l->capacity, l->count + 1))
        return false;
    l->entries[l->count].key = key;
    snprintf(l->entries[l->count++].word, LEDGER_WORD_BYTES, "%s", word);
    return true;
}

/* From the end, since a line that a full disk cut short runs into the next. */
static bool take_line(ledger *l, const char *line) {
    const char *space = strrchr(line, ' ');
    if (space && space - line >= KEY_DIGITS && strspn(space - KEY_DIGITS, "0123456789abcdef") == KEY_DIGITS)
        return remember(l, strtoull(space - KEY_DIGITS, NULL, 16), space + 1);
    return true;
}

static void read_once(ledger *l) {
    if (l->was_read)
        return;
    l->was_read = true;
    char path[PATH_BYTES];
    strbuf file = {0};
    if (!standing_record_path(path, l->name, false) || (access(path, F_OK) != 0 && errno == ENOENT))
        return;
    const wyrm_status status = file_read(path, MOST_FILE_BYTES, &file, &l->refusal);
    const char *text = strbuf_view(&file).ptr;
    if (status == WYRM_ERR_FORMAT) /* outgrown */
        l->refusal.status = WYRM_OK;
    if (strncmp(text, FORMAT, strlen(FORMAT)) == 0 && strtol(text + strlen(FORMAT), NULL, 10) > 1)
        error_set(&l->refusal, WYRM_ERR_UNSUPPORTED,
                  "'%s' was written by a later wyrm; update wyrm, or remove it", path);
    l->file_is_ours = status == WYRM_OK && strncmp(text, header, strlen(header)) == 0;
    for (char *line = l->file_is_ours ? file.data + strlen(header) : NULL, *end;
         line && (end = memchr(line, '\n', (size_t)(file.data + file.len - line))); line = end + 1) {
        *end = '\0';
        if (!take_line(l, line))
            l->count = 0; /* the line may have overruled any before it */
    }
    strbuf_free(&file);
}

const char *ledger_get(ledger *l, uint64_t key) {
    read_once(l);
    for (size_t i = l->count; i-- > 0;)
        if (l->entries[i].key == key)
            return l->entries[i].word;
    return "";
}

wyrm_status ledger_put(ledger *l, uint64_t key, const char *word, wyrm_error *err) {
    if (strcmp(ledger_get(l, key), word) == 0)
        return WYRM_OK;
    if (!remember(l, key, word))
        return FAIL_MEMORY(err);
    if (l->refusal.status != WYRM_OK)
        return FAIL(err, l->refusal.status, "%s", l->refusal.message);
    char path[PATH_BYTES], line[KEY_DIGITS + LEDGER_WORD_BYTES + 2];
    TRY(home_file(HOME_STATE, !l->file_is_ours, path, err, "devices/%s", l->name));
    if (!l->file_is_ours) {
        TRY(file_replace(path, header, strlen(header), err));
        l->file_is_ours = true;
    }
    snprintf(line, sizeof line, "%016" PRIx64 " %s\n", key, l->entries[l->count - 1].word);
    const int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    const wyrm_status status =
        fd >= 0 && file_write_all(fd, line, strlen(line)) ? WYRM_OK : file_fail(err, "write", path);
    if (fd >= 0)
        close(fd);
    return status;
}

void ledger_free(ledger *l) {
    free(l->entries);
}

/* `wyrm key`, and the keys that `wyrm serve` takes. No message quotes a key. */
#include "cli/serve/key.h"

#include "base/file.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/input.h"

#include <ctype.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RANDOM_BYTES = 16, TENANT_BYTES = 32, TENANT_ROUNDS = 1000 };
#define KEY_PREFIX "wyrm-"
#define KEY_LENGTH (sizeof KEY_PREFIX - 1 + (size_t)2 * RANDOM_BYTES)

static const option key_options[] = {
    OPTION("--api-key", "KEY,...", TEXT, key_args, list,
           "require one of these keys, of you too; the first is the owner's (LLAMA_API_KEY)"),
    OPTION("--api-key-file", "FILE", FILE, key_args, file,
           "further keys, one to a line; # begins a comment (LLAMA_ARG_API_KEY_FILE)"),
    OPTION("--hide-key", NULL, ON, key_args, hide, "do not print the page's link, which has the owner's key"),
    OPTION("--no-api-key", NULL, ON, key_args, admit_keyless,
           "also admit anyone without a key, to a prompt cache that they share"),
    {0},
};

const option_group key_group = {"Access", key_options, NULL};

static void write_hex(const uint8_t *bytes, size_t count, char *text) {
    for (size_t i = 0; i < count; i++)
        snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

/* A tenant's name reaches the disk, so it must not give the key away. */
static const char *name_tenant(key_ring *ring, str key) {
    static const uint8_t salt[] = "the tenant of a wyrm key";
    uint8_t digest[TENANT_BYTES];
    char *name = ARENA_NEW(&ring->memory, char, 2 * TENANT_BYTES + 1);
    if (!name || !PKCS5_PBKDF2_HMAC(key.ptr, (int)key.len, salt, sizeof salt - 1, TENANT_ROUNDS, EVP_sha256(),
                                    sizeof digest, digest))
        return NULL;
    write_hex(digest, sizeof digest, name);
    return name;
}

static wyrm_status add_key_for(key_ring *ring, str text, bool owner, wyrm_error *err) {
    const server_key key = {arena_string(&ring->memory, text.ptr, text.len),
                            owner ? NULL : name_tenant(ring, text)};
    if (!key.text || (!owner && !key.tenant) || !ARRAY_RESERVE(ring->keys, ring->capacity, ring->count + 1))
        return FAIL_MEMORY(err);
    ring->keys[ring->count++] = key;
    return WYRM_OK;
}

static wyrm_status add_key(key_ring *ring, str text, wyrm_error *err) {
    return add_key_for(ring, text, ring->count == 0, err);
}

/* An empty key is most likely an unset variable, and must not make the next one the owner's. */
static wyrm_status add_list(key_ring *ring, const char *list, const char *source, wyrm_error *err) {
    for (;; list++) {
        const size_t len = strcspn(list, ",");
        const str key = str_trim((str){list, len});
        if (!key.len)
            return FAIL(err, WYRM_ERR_ARGUMENT, "a key in %s is empty; give one, or leave it out", source);
        for (size_t i = 0; i < key.len; i++)
            if (iscntrl((uint8_t)key.ptr[i]))
                return FAIL(err, WYRM_ERR_ARGUMENT,
                            "a key in %s has a line break or a control character; part keys with commas",
                            source);
        TRY(add_key(ring, key, err));
        if (!*(list += len))
            return WYRM_OK;
    }
}

/* False for labels, headings, rules, assignments, quotes and rows of a table: anyone could guess those. */
static bool is_bare_key(str word) {
    const char *last = word.ptr + word.len - 1;
    bool has_letter = false;
    for (const char *at = word.ptr; at <= last; at++) {
        const bool pads = *at == '=' && (at == last || at[1] == '='); /* as base64 does */
        if ((uint8_t)*at <= ' ' || strchr(",\"'`", *at) || (*at == '=' && !pads))
            return false;
        has_letter |= isalnum((uint8_t)*at) || (uint8_t)*at > 127;
    }
    const bool names_variable = word.len >= 4 && strncasecmp(last - 3, "key=", 4) == 0;
    return has_letter && !names_variable && *last != ':' && !strchr("[{<;", *word.ptr) &&
           strncmp(word.ptr, "//", 2) != 0;
}

static str without_comment(str line) {
    for (size_t i = 0; i < line.len; i++)
        if (line.ptr[i] == '#' && (i == 0 || isspace((uint8_t)line.ptr[i - 1])))
            line.len = i;
    return str_trim(line);
}

static wyrm_status add_lines(key_ring *ring, const char *path, const char *text, wyrm_error *err) {
    const size_t before = ring->count;
    for (size_t number = 1, len; *text; text += len + (text[len] == '\n'), number++) {
        const str key = without_comment((str){text, len = strcspn(text, "\n")});
        if (key.len && !is_bare_key(key))
            return FAIL(
                err, WYRM_ERR_FORMAT,
                "line %zu of '%s' is not a bare key; write one key to a line, and # before anything else",
                number, path);
        if (key.len)
            TRY(add_key(ring, key, err));
    }
    if (ring->count > before)
        return WYRM_OK;
    return FAIL(err, WYRM_ERR_ARGUMENT, "the list of keys in '%s' is empty; add one, or leave the file out",
                path);
}

static wyrm_status add_file(key_ring *ring, const char *path, wyrm_error *err) {
    strbuf text = {0};
    wyrm_status status = input_read_text(path, &text, err);
    if (status == WYRM_OK)
        status = add_lines(ring, path, strbuf_view(&text).ptr, err);
    strbuf_free(&text);
    return status;
}

static wyrm_status make_key(char *key, wyrm_error *err) {
    uint8_t bytes[RANDOM_BYTES];
    if (RAND_bytes(bytes, sizeof bytes) != 1)
        return FAIL(err, WYRM_ERR_IO, "the system gave no random bytes for a key; choose one with --api-key");
    write_hex(bytes, sizeof bytes, stpcpy(key, KEY_PREFIX));
    return WYRM_OK;
}

/* The lock makes two first starts agree. A file that a crash left empty is filled by the next. */
static wyrm_status read_or_store(int fd, const char *path, char *key, wyrm_error *err) {
    char stored[KEY_LENGTH + 4] = "";
    flock(fd, LOCK_EX);
    fchmod(fd, 0600);
    const ssize_t got = read(fd, stored, sizeof stored - 1);
    if (got < 0)
        return file_fail(err, "read", path);
    if (got == 0)
        return dprintf(fd, "%s\n", key) > 0 && fsync(fd) == 0 ? WYRM_OK : file_fail(err, "write", path);
    const str text = str_trim(str_of(stored));
    if (text.len != KEY_LENGTH || strncmp(stored, KEY_PREFIX, strlen(KEY_PREFIX)) != 0)
        return FAIL(err, WYRM_ERR_FORMAT, "'%s' is not a key that wyrm made; delete it to get a new one",
                    path);
    memcpy(key, stored, KEY_LENGTH);
    return WYRM_OK;
}

/* `key` is a new one, which is replaced by the stored one or else stored. */
static wyrm_status settle_key(char *key, wyrm_error *err) {
    char folder[PATH_BYTES], path[PATH_BYTES];
    TRY(home_folder(HOME_STATE, "server", folder, err));
    TRY(folder_create(folder, err));
    TRY(path_format(path, err, "%s/key", folder));
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 && access(path, F_OK) == 0) /* as in a home that has become read-only */
        fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return FAIL(err, WYRM_ERR_IO, "cannot open or make '%s'; check its permissions", path);
    const wyrm_status status = read_or_store(fd, path, key, err);
    close(fd);
    return status;
}

static const char *flag_or_variable(const char *flag, const char *name) {
    const char *value = getenv(name);
    return flag ? flag : value && *value ? value : NULL;
}

/* A server can do with a key that lasts only as long as it runs. */
static wyrm_status add_stored(bool must_last, key_ring *ring, wyrm_error *err) {
    char key[KEY_LENGTH + 1];
    TRY(make_key(key, err));
    const wyrm_status status = settle_key(key, err);
    ring->stored = status == WYRM_OK;
    if (status != WYRM_OK && must_last)
        return status;
    if (status != WYRM_OK)
        LOG_WARNING("the owner's key is for this run only: %s", err->message);
    return add_key(ring, str_of(key), err);
}

static wyrm_status add_owner(const key_args *args, bool must_last, key_ring *ring, wyrm_error *err) {
    const char *list = flag_or_variable(args->list, "LLAMA_API_KEY");
    ring->given = list != NULL;
    return list ? add_list(ring, list, args->list ? "--api-key" : "LLAMA_API_KEY", err)
                : add_stored(must_last, ring, err);
}

wyrm_status key_ring_gather(const key_args *args, key_ring *ring, wyrm_error *err) {
    const char *file = flag_or_variable(args->file, "LLAMA_ARG_API_KEY_FILE");
    TRY(add_owner(args, false, ring, err));
    ring->given |= file != NULL;
    if (file)
        TRY(add_file(ring, file, err));
    char key[KEY_LENGTH + 1];
    TRY(make_key(key, err));
    return add_key_for(ring, str_of(key), true, err);
}

wyrm_status key_ring_for_client(const char *given, bool has_stored_key, key_ring *ring, wyrm_error *err) {
    if (!given && has_stored_key)
        return add_stored(true, ring, err);
    if (!flag_or_variable(given, "LLAMA_API_KEY"))
        return FAIL(err, WYRM_ERR_IO,
                    "the server was given its keys, which wyrm does not store; name one with --api-key");
    return add_owner(&(key_args){.list = given}, true, ring, err);
}

void key_ring_free(key_ring *ring) {
    free(ring->keys);
    arena_free(&ring->memory);
}

static wyrm_status key_run(void *args, operands rest, wyrm_error *err) {
    (void)args, (void)rest;
    key_ring ring = {0};
    const wyrm_status status = add_owner(&(key_args){0}, true, &ring, err);
    if (status == WYRM_OK)
        puts(ring.keys[0].text);
    key_ring_free(&ring);
    return status;
}

const command key_command = {
    .name = "key",
    .summary = "print the owner's key for the server",
    .description =
        "Prints the key that admits you to 'wyrm serve' from another program on a phone, or from another "
        "machine. It is the first in LLAMA_API_KEY, or else a random one that wyrm makes once and "
        "stores. A server that was given --api-key takes that key instead.",
    .run = key_run,
};

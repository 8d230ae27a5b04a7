#include "cli/serve/running.h"

#include "base/util.h"
#include "cli/signals.h"
#include "wyrm.h"

#include <curl/curl.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { RECORD_BYTES = 4096, WATCH_MS = 50, CONNECT_SECONDS = 5 };

/* A process's lock, unlike flock's, is not passed on to children that may outlive it. */
static bool is_held(const char *path) {
    struct flock lock = {.l_type = F_WRLCK};
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    const bool held = fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    if (fd >= 0)
        close(fd);
    return held;
}

/* Machines and containers may share a home folder, and each has ports of its own. */
static json_t *describe_network(void) {
    char host[256] = "", space[64] = "";
    gethostname(host, sizeof host - 1);
    if (readlink("/proc/self/ns/net", space, sizeof space - 1) < 0)
        space[0] = '\0';
    return json_pack("[o, o]", json_text(str_of(host)), json_text(str_of(space)));
}

static bool is_record(const char *name) {
    return strncmp(name, "running-", 8) == 0;
}

/* Removes what killed servers have left. An empty record is about to be locked. */
static void sweep(const char *folder) {
    DIR *listing = opendir(folder);
    char path[PATH_BYTES];
    struct stat info;
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (is_record(entry->d_name) && path_format(path, NULL, "%s/%s", folder, entry->d_name) == WYRM_OK &&
            lstat(path, &info) == 0 && info.st_size > 0 && !is_held(path))
            unlink(path);
    if (listing)
        closedir(listing);
}

static wyrm_status write_record(const running_server *self, int fd, wyrm_error *err) {
    strbuf text = {0};
    json_append(&text,
                json_pack("{s:s, s:s, s:b, s:s, s:o}", "url", self->url, "key", self->key, "stored_key",
                          self->has_stored_key, "version", wyrm_version(), "network", describe_network()));
    wyrm_status status = text.failed ? FAIL_MEMORY(err) : WYRM_OK;
    if (status == WYRM_OK && (fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0 ||
                              !file_write_all(fd, text.data, text.len)))
        status = file_fail(err, "write", self->path);
    strbuf_free(&text);
    return status;
}

wyrm_status running_publish(running_server *self, int *fd, wyrm_error *err) {
    char folder[PATH_BYTES];
    *fd = -1;
    TRY(home_folder(HOME_STATE, "server", folder, err));
    TRY(folder_create(folder, err));
    sweep(folder);
    TRY(path_format(self->path, err, "%s/running-XXXXXX", folder));
    if ((*fd = mkostemp(self->path, O_CLOEXEC)) < 0)
        return file_fail(err, "write in", folder);
    const wyrm_status status = write_record(self, *fd, err);
    if (status != WYRM_OK) {
        running_withdraw(self, *fd);
        *fd = -1;
    }
    return status;
}

void running_withdraw(const running_server *self, int fd) {
    if (fd < 0)
        return;
    unlink(self->path);
    close(fd);
}

static bool read_record(running_server *server, int64_t *started) {
    struct stat info;
    if (lstat(server->path, &info) != 0 || info.st_uid != geteuid() || info.st_mode & 077 ||
        !is_held(server->path))
        return false;
    strbuf text = {0};
    json_t *record = NULL, *network = describe_network();
    if (file_read(server->path, RECORD_BYTES, &text, NULL) == WYRM_OK)
        json_decode(strbuf_view(&text), 0, &record, NULL, NULL);
    const bool is_here = json_equal(json_member(record, "network"), network);
    snprintf(server->url, sizeof server->url, "%s", json_member_str(record, "url").ptr);
    snprintf(server->key, sizeof server->key, "%s", json_member_str(record, "key").ptr);
    server->has_stored_key = json_is_true(json_member(record, "stored_key"));
    server->same_version = str_is(json_member_str(record, "version"), wyrm_version());
    *started = nanoseconds(info.st_mtim);
    json_decref(network);
    json_decref(record);
    strbuf_free(&text);
    return is_here;
}

int running_list(running_server *servers, int capacity) {
    char folder[PATH_BYTES];
    DIR *listing = home_folder(HOME_STATE, "server", folder, NULL) == WYRM_OK ? opendir(folder) : NULL;
    int64_t starts[MOST_RUNNING], started;
    int count = 0;
    capacity = MIN(capacity, MOST_RUNNING);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        running_server found = {0};
        if (!is_record(entry->d_name) ||
            path_format(found.path, NULL, "%s/%s", folder, entry->d_name) != WYRM_OK ||
            !read_record(&found, &started))
            continue;
        int at = count;
        for (; at > 0 && starts[at - 1] < started; at--)
            if (at < capacity) {
                servers[at] = servers[at - 1];
                starts[at] = starts[at - 1];
            }
        if (at < capacity) {
            servers[at] = found;
            starts[at] = started;
        }
        count = MIN(count + 1, capacity);
    }
    if (listing)
        closedir(listing);
    return count;
}

typedef struct call {
    const running_server *server;
    CURL *curl;
    strbuf text;        /* what has come and is not yet read */
    event_reader *read; /* NULL if the reply is wanted whole */
    void *user;
    wyrm_status status; /* of reading */
    wyrm_error *err;
} call;

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static int check_holder(void *user, char *far, char *near, int far_port, int near_port) {
    (void)far, (void)near, (void)far_port, (void)near_port;
    return is_held(((call *)user)->server->path) ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

/* Gives a value that is no error's description. */
static wyrm_status decode(const call *c, str text, json_t **value) {
    TRY(json_decode(text, JSON_ALLOW_NUL, value, NULL, c->err));
    const json_t *error = json_member(*value, "error");
    if (*value && !error)
        return WYRM_OK;
    const str message = json_is_string(error) ? json_str(error) : json_member_str(error, "message");
    error_set(c->err, WYRM_ERR_IO, "the server at %s says: %s", c->server->url,
              message.len ? message.ptr : "nothing that wyrm can read; see its log");
    json_decref(*value);
    *value = NULL;
    return WYRM_ERR_IO;
}

static wyrm_status read_events(call *c) {
    static const char field[] = "data: ";
    char *line = c->text.data, *last = line + c->text.len;
    for (char *end; (end = memchr(line, '\n', (size_t)(last - line))); line = end + 1) {
        if (strncmp(line, field, strlen(field)) != 0)
            continue;
        json_t *event;
        TRY(decode(c, (str){line + strlen(field), (size_t)(end - line) - strlen(field)}, &event));
        const wyrm_status status = c->read(c->user, event, c->err);
        json_decref(event);
        TRY(status);
    }
    memmove(c->text.data, line, (size_t)(last - line));
    strbuf_truncate(&c->text, (size_t)(last - line));
    return WYRM_OK;
}

static size_t receive(char *bytes, size_t size, size_t count, void *user) {
    call *c = user;
    strbuf_append(&c->text, bytes, size * count);
    c->status = c->text.failed ? FAIL_MEMORY(c->err) : c->read ? read_events(c) : WYRM_OK;
    return c->status == WYRM_OK ? size * count : 0;
}

/* In short waits, so that Ctrl-C is seen at once. */
static wyrm_status transfer(call *c, CURLM *multi) {
    CURLMcode code = curl_multi_add_handle(multi, c->curl);
    for (int running = 1; code == CURLM_OK && running && !interrupt_pending();)
        if ((code = curl_multi_perform(multi, &running)) == CURLM_OK && running)
            code = curl_multi_poll(multi, NULL, 0, WATCH_MS, NULL);
    const CURLMsg *done = curl_multi_info_read(multi, &(int){0});
    const CURLcode result = done ? done->data.result : CURLE_OUT_OF_MEMORY;
    curl_multi_remove_handle(multi, c->curl);
    TRY(c->status);
    if (result == CURLE_OK)
        return WYRM_OK;
    if (interrupt_pending())
        return FAIL(c->err, WYRM_ERR_CANCELLED, "interrupted");
    return FAIL(c->err, WYRM_ERR_IO, "the server at %s does not answer (%s); see its log, or start it again",
                c->server->url, curl_easy_strerror(result));
}

static bool set_up(call *c, const char *path, const char *body) {
    char url[PATH_BYTES];
    CURL *curl = c->curl;
    return path_format(url, NULL, "%s%s", c->server->url, path) == WYRM_OK &&
           !curl_easy_setopt(curl, CURLOPT_URL, url) && !curl_easy_setopt(curl, CURLOPT_PROXY, "") &&
           !curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) &&
           !curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS) &&
           !curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) &&
           !curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER,
                             c->server->other_key ? c->server->other_key : c->server->key) &&
           !curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, check_holder) &&
           !curl_easy_setopt(curl, CURLOPT_PREREQDATA, c) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive) &&
           !curl_easy_setopt(curl, CURLOPT_WRITEDATA, c) &&
           !(body && curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body));
}

/* What is left of a stream is a refusal. */
static wyrm_status send_call(call *c, const char *path, const json_t *body, json_t **reply) {
    char *text = body ? json_encode(body, JSON_COMPACT) : NULL;
    CURLM *multi = curl_multi_init();
    c->curl = curl_easy_init();
    wyrm_status status = multi && c->curl && (text || !body) && set_up(c, path, text) ? transfer(c, multi)
                                                                                      : FAIL_MEMORY(c->err);
    *reply = NULL;
    if (status == WYRM_OK && (!c->read || c->text.len))
        status = decode(c, strbuf_view(&c->text), reply);
    curl_easy_cleanup(c->curl);
    curl_multi_cleanup(multi);
    strbuf_free(&c->text);
    free(text);
    return status;
}

wyrm_status running_ask(const running_server *server, const char *path, const json_t *body, json_t **reply,
                        wyrm_error *err) {
    return send_call(&(call){.server = server, .err = err}, path, body, reply);
}

wyrm_status running_stream(const running_server *server, const char *path, const json_t *body,
                           event_reader *read, void *user, wyrm_error *err) {
    json_t *rest;
    TRY(send_call(&(call){.server = server, .read = read, .user = user, .err = err}, path, body, &rest));
    json_decref(rest);
    return WYRM_OK;
}

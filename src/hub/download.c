#include "hub/download.h"

#include "base/file.h"
#include "base/log.h"
#include "hub/json.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/statvfs.h>
#include <unistd.h>

typedef struct transfer {
    http_client *client;
    remote_file *file;
    const char *path, *activity;
    const watcher *watch;
    char sidecar_path[PATH_BYTES];
    int fd;
    sha256 source;      /* of the URL, which may hold a secret */
    remote_file origin; /* what the bytes on disk are the start of */
    int64_t have;
    bool resumed; /* some of them came with an earlier reply */
    bool stale;   /* the server's file is no longer that one */
} transfer;

wyrm_status check_free_space(const char *path, uint64_t bytes, wyrm_error *err) {
    struct statvfs disk;
    if (statvfs(path, &disk) != 0 || disk.f_blocks == 0)
        return WYRM_OK; /* it does not say; a failed write will */
    const uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    if (bytes <= available)
        return WYRM_OK;
    return FAIL(
        err, WYRM_ERR_IO,
        "not enough free space: this needs %s and the disk has %s; free some ('wyrm list', 'wyrm rm'), "
        "or write to another disk with -o FILE",
        format_size(bytes).text, format_size(available).text);
}

static wyrm_status keep_only(transfer *t, int64_t bytes, wyrm_error *err) {
    t->have = bytes;
    t->resumed = bytes > 0;
    return ftruncate(t->fd, bytes) == 0 ? WYRM_OK : file_fail(err, "write", t->path);
}

/* Whether a change on the server would be noticed, before or after joining the rest on. */
static bool can_resume(const transfer *t) {
    return *t->origin.validator || sha256_known(&t->origin.checksum) || sha256_known(&t->file->checksum);
}

/* Keeps the bytes of an earlier run if they are of this file. */
static wyrm_status recall(transfer *t, wyrm_error *err) {
    json_t *sidecar = sidecar_read(t->sidecar_path);
    const sha256 source = sha256_parse(json_member_str(sidecar, "source"));
    t->origin.checksum = sha256_parse(json_member_str(sidecar, "sha256"));
    t->origin.size = json_count(json_member(sidecar, "size"));
    snprintf(t->origin.validator, VALIDATOR_BYTES, "%s", json_member_str(sidecar, "validator").ptr);
    json_decref(sidecar);
    const bool is_same =
        sha256_match(&t->file->checksum, &t->origin.checksum) ||
        (sha256_match(&source, &t->source) && !sha256_conflict(&t->file->checksum, &t->origin.checksum));
    const off_t length = lseek(t->fd, 0, SEEK_END);
    return keep_only(t, is_same && length > 0 ? length : 0, err);
}

static remote_file described_by(const remote_file *file, const http_reply *reply) {
    remote_file described = *file;
    if (reply->total >= 0)
        described.size = reply->total;
    if (!sha256_known(&described.checksum))
        described.checksum = reply->checksum;
    memcpy(described.validator, reply->validator, VALIDATOR_BYTES);
    return described;
}

static wyrm_status fail_size(const transfer *t, wyrm_error *err) {
    return FAIL(err, WYRM_ERR_FORMAT,
                "the server's file is not of the stated size (%" PRId64
                " bytes), so it cannot match its checksum; try again later",
                t->file->size >= 0 ? t->file->size : t->origin.size);
}

static wyrm_status on_begin(void *user, const http_reply *reply, wyrm_error *err) {
    transfer *t = user;
    const remote_file now = described_by(t->file, reply);
    if (sha256_known(&t->file->checksum) && t->file->size >= 0 && now.size != t->file->size)
        return fail_size(t, err);
    if (reply->start != 0) {
        /* Some servers honour Range and ignore If-Range. */
        const bool is_same = sha256_match(&now.checksum, &t->origin.checksum) ||
                             (strcmp(now.validator, t->origin.validator) == 0 &&
                              !sha256_conflict(&now.checksum, &t->origin.checksum));
        t->stale = !is_same || reply->start < 0 || reply->start > t->have ||
                   (t->origin.size >= 0 && now.size != t->origin.size);
        if (t->stale)
            return FAIL(err, WYRM_ERR_IO,
                        "the server sent a part that was not asked for; try another source");
    } else if (t->have > 0) {
        LOG_INFO("the file has changed, or the server cannot resume; starting again");
    }
    TRY(keep_only(t, reply->start, err));
    if (now.size > t->have)
        TRY(check_free_space(t->path, (uint64_t)(now.size - t->have), err));
    t->origin = now;
    return sidecar_write(t->sidecar_path,
                         json_pack("{ss ss sI ss}", "source", t->source.hex, "sha256", now.checksum.hex,
                                   "size", (json_int_t)now.size, "validator", now.validator),
                         err);
}

static wyrm_status on_body(void *user, str bytes, wyrm_error *err) {
    transfer *t = user;
    const int64_t size = t->origin.size;
    if (size >= 0 && (int64_t)bytes.len > size - t->have)
        return fail_size(t, err);
    if (!file_write_all(t->fd, bytes.ptr, bytes.len))
        return file_fail(err, "write", t->path);
    t->have += (int64_t)bytes.len;
    return watcher_report(t->watch, t->activity, (uint64_t)t->have, size < 0 ? 0 : (uint64_t)size, err);
}

static wyrm_status request_rest(transfer *t, http_reply *reply, wyrm_error *err) {
    if (!can_resume(t))
        TRY(keep_only(t, 0, err));
    if (t->have > 0 && t->have == t->origin.size) {
        if (sha256_match(&t->file->checksum, &t->origin.checksum))
            return WYRM_OK;
        TRY(keep_only(t, t->have - 1, err)); /* asking for the last byte shows whether the file changed */
    }
    char validator[VALIDATOR_BYTES];
    memcpy(validator, t->origin.validator, sizeof validator);
    const http_request request = {t->file->url, (uint64_t)t->have, validator, on_begin, on_body, t};
    t->stale = false;
    const wyrm_status status = http_send(t->client, &request, reply, err);
    if (request.offset > 0 && (t->stale || reply->code == 416)) {
        LOG_INFO("the file has changed on the server; starting again");
        reply->transient = true;
        TRY(keep_only(t, 0, err));
    }
    TRY(status);
    if (t->have >= t->origin.size)
        return WYRM_OK;
    reply->transient = true;
    return FAIL(err, WYRM_ERR_IO, "the download stopped short; repeat the command to resume");
}

/* Tries again at once if the last try got further than any before. */
static wyrm_status fetch(transfer *t, wyrm_error *err) {
    for (int64_t furthest = t->have;;) {
        http_reply reply = {0};
        wyrm_status status = request_rest(t, &reply, err);
        if (status != WYRM_OK && reply.transient && t->have > furthest) {
            furthest = t->have;
            http_note_progress(t->client);
        } else if (!http_wait_to_retry(t->client, &reply, &status, err)) {
            return status;
        }
    }
}

static wyrm_status fetch_checked(transfer *t, sha256 *digest, wyrm_error *err) {
    TRY(recall(t, err));
    for (bool may_retry = true;; may_retry = false) {
        TRY(fetch(t, err));
        TRY(sha256_of_file(t->path, t->watch, digest, err));
        if (!sha256_conflict(digest, &t->origin.checksum))
            break;
        const bool was_joined = t->resumed;
        TRY(keep_only(t, 0, err));
        if (!was_joined || !may_retry)
            return FAIL(
                err, WYRM_ERR_FORMAT,
                "SHA-256 checksum mismatch: expected %s, got %s; the download was discarded, so check "
                "the value or try again",
                t->origin.checksum.hex, digest->hex);
        LOG_INFO("the resumed file fails its checksum; starting again");
    }
    t->origin.url = t->file->url;
    *t->file = t->origin;
    return fsync(t->fd) == 0 ? WYRM_OK : file_fail(err, "write", t->path);
}

wyrm_status download(http_client *client, remote_file *file, const char *path, const char *activity,
                     const watcher *watch, sha256 *digest, wyrm_error *err) {
    transfer t = {.client = client, .file = file, .path = path, .activity = activity, .watch = watch};
    TRY(path_format(t.sidecar_path, err, "%s.json", path));
    TRY(sha256_of(str_of(file->url), &t.source, err));
    t.fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (t.fd < 0)
        return file_fail(err, "write", path);
    const wyrm_status status = fetch_checked(&t, digest, err);
    close(t.fd);
    if (t.have == 0 && status != WYRM_OK) {
        unlink(path);
        unlink(t.sidecar_path);
    }
    return status;
}

wyrm_status download_describe(http_client *client, remote_file *file, wyrm_error *err) {
    http_reply reply;
    wyrm_status status;
    do
        status = http_send(client, &(http_request){.url = file->url}, &reply, err);
    while (http_wait_to_retry(client, &reply, &status, err));
    TRY(status);
    *file = described_by(file, &reply);
    return WYRM_OK;
}

#include "hub/pull.h"

#include "base/log.h"
#include "base/util.h"
#include "hub/source.h"
#include "hub/workspace.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char awaited[] = "another pull of this model";

typedef struct pull_job {
    const pull_request *request;
    http_client *client;
    source source;
    store store;
    workspace workspace;
    char stem[PATH_BYTES]; /* the model's path, without a part's number or .gguf */
    bool is_exact_path;    /* the user named the one file to write */
    char receipt_path[PATH_BYTES];
    json_t *receipt; /* of the copy in the store, if there is one */
    sha256 origin;   /* of the URL, which may hold a secret */
    int n_parts;
    sha256 *digests;         /* of each part of the result */
    sha256 projector_digest; /* if one is converted */
} pull_job;

/* These count parts from 0. */
static wyrm_status final_path(const pull_job *job, int part, char *path, wyrm_error *err) {
    if (job->is_exact_path)
        return path_format(path, err, "%s", job->request->output);
    return gguf_name_format((gguf_name){str_of(job->stem), part + 1, job->n_parts}, path, err);
}

static wyrm_status staged_path(const pull_job *job, int part, char *path, wyrm_error *err) {
    char stem[PATH_BYTES];
    TRY(path_format(stem, err, "%s/model", job->workspace.path));
    return gguf_name_format((gguf_name){str_of(stem), part + 1, job->n_parts}, path, err);
}

static wyrm_status staged_companion(const pull_job *job, companion_kind kind, char *path, wyrm_error *err) {
    return path_format(path, err, "%s/%s", job->workspace.path, companions[kind].mark);
}

static wyrm_status final_companion(const pull_job *job, companion_kind kind, char *path, wyrm_error *err) {
    char model[PATH_BYTES];
    TRY(final_path(job, 0, model, err));
    return companion_path(model, kind, path, err);
}

static bool converts_projector(const pull_job *job) {
    return job->source.projector.family && !job->request->skips[COMPANION_PROJECTOR];
}

static wyrm_status download_path(const pull_job *job, size_t index, char *path, wyrm_error *err) {
    if (job->source.needs_conversion)
        return path_format(path, err, "%s/shard-%zu.safetensors", job->workspace.path, index + 1);
    return staged_path(job, (int)index, path, err);
}

static wyrm_status claim_output(pull_job *job, wyrm_error *err) {
    const char *output = job->request->output, *name = job->source.name;
    if (!*output)
        return FAIL(err, WYRM_ERR_ARGUMENT, "the output path is empty; name a file");
    struct stat info;
    const bool exists = stat(output, &info) == 0, has_slash = output[strlen(output) - 1] == '/';
    if (has_slash || (exists && S_ISDIR(info.st_mode))) {
        const char *base = strchr(name, '/') ? strchr(name, '/') + 1 : name;
        TRY(path_format(job->stem, err, "%s%s%s", output, has_slash ? "" : "/", base));
        if (strchr(base, ':'))
            *strrchr(job->stem, ':') = '-';
    } else if (exists && !S_ISREG(info.st_mode)) {
        return FAIL(err, WYRM_ERR_IO, "'%s' is a pipe or a device; name a file on disk", output);
    } else {
        gguf_name parsed;
        gguf_name_parse(output, &parsed);
        TRY(path_format(job->stem, err, "%.*s", (int)parsed.stem.len, output));
        job->is_exact_path = job->n_parts == 1;
    }
    return workspace_open(&job->workspace, job->stem, ".wyrm-part", &job->request->watch, awaited, err);
}

static const file_kind model_kind = {.name = "a GGUF file", .magic = "GGUF"};

static wyrm_status check_outputs(const pull_job *job, wyrm_error *err) {
    for (int part = 0; job->request->output && part < job->n_parts; part++) {
        char path[PATH_BYTES];
        TRY(final_path(job, part, path, err));
        TRY(file_check_output(path, &model_kind, false, err));
    }
    if (!job->request->output || !converts_projector(job))
        return WYRM_OK;
    char path[PATH_BYTES];
    TRY(final_companion(job, COMPANION_PROJECTOR, path, err));
    return file_check_output(path, &model_kind, false, err);
}

static wyrm_status claim_name(pull_job *job, wyrm_error *err) {
    TRY(store_stem_path(&job->store, job->source.name, job->stem, err));
    TRY(workspace_open(&job->workspace, job->stem, ".part", &job->request->watch, awaited, err));
    TRY(path_format(job->receipt_path, err, "%s.json", job->stem));
    json_decref(job->receipt);
    job->receipt = sidecar_read(job->receipt_path);
    store_close(&job->store); /* another pull may have changed it meanwhile */
    return store_open(&job->store, err);
}

static const char *stem_in_store(const pull_job *job) {
    return job->stem + strlen(job->store.folder) + 1;
}

/* Many URLs end in model.gguf, and pulling one must not destroy another's file. */
static bool is_name_taken(const pull_job *job) {
    const sha256 origin = sha256_parse(json_member_str(job->receipt, "origin"));
    for (size_t i = 0; job->source.is_url && i < job->store.n_models; i++)
        if (*job->store.models[i].file && strcmp(job->store.models[i].stem, stem_in_store(job)) == 0)
            return !sha256_match(&origin, &job->origin);
    return false;
}

/* Stands for everything that the result is made from; unknown if a change could go unnoticed. */
static wyrm_status version_of(const source *s, sha256 *version, wyrm_error *err) {
    strbuf text = {0};
    bool is_known = true;
    strbuf_puts(&text, strbuf_view(&s->small_files).ptr);
    for (const remote_file *file = s->files; file < s->files + s->n_files; file++) {
        if (sha256_known(&file->checksum))
            strbuf_puts(&text, file->checksum.hex);
        else
            strbuf_printf(&text, " %s %" PRId64 " ", file->validator, file->size);
        is_known &= sha256_known(&file->checksum) || *file->validator;
    }
    *version = (sha256){0};
    const wyrm_status status = text.failed ? FAIL_MEMORY(err)
                               : is_known  ? sha256_of(strbuf_view(&text), version, err)
                                           : WYRM_OK;
    strbuf_free(&text);
    return status;
}

/* A converted projector's digest follows the model's in the receipt. */
static wyrm_status check_projector(const pull_job *job, const json_t *digests, bool *is_current,
                                   wyrm_error *err) {
    const sha256 wanted = sha256_parse(json_str(json_array_get(digests, 1)));
    char path[PATH_BYTES];
    TRY(final_companion(job, COMPANION_PROJECTOR, path, err));
    if (!sha256_known(&wanted) || access(path, R_OK) != 0)
        return WYRM_OK;
    sha256 digest;
    TRY(sha256_of_file(path, &job->request->watch, &digest, err));
    *is_current = sha256_match(&wanted, &digest);
    return WYRM_OK;
}

/* Whether the model is already in place, the same as the source's, and undamaged. */
static wyrm_status check_current(pull_job *job, bool *is_current, wyrm_error *err) {
    source *s = &job->source;
    *is_current = false;
    for (size_t i = 0; job->receipt && i < s->n_files; i++)
        if (!sha256_known(&s->files[i].checksum) &&
            download_describe(job->client, &s->files[i], err) == WYRM_ERR_CANCELLED)
            return WYRM_ERR_CANCELLED; /* any other failure will come again, or was only about HEAD */
    sha256 version;
    TRY(version_of(s, &version, err));
    const sha256 held = sha256_parse(json_member_str(job->receipt, "version"));
    const json_t *digests = sha256_match(&version, &held) ? json_member(job->receipt, "sha256") : NULL;
    for (int part = 0; part < job->n_parts; part++) {
        const sha256 wanted = !s->needs_conversion && sha256_known(&s->files[part].checksum)
                                  ? s->files[part].checksum
                                  : sha256_parse(json_str(json_array_get(digests, (size_t)part)));
        char path[PATH_BYTES];
        TRY(final_path(job, part, path, err));
        if (!sha256_known(&wanted) || access(path, R_OK) != 0)
            return WYRM_OK;
        TRY(sha256_of_file(path, &job->request->watch, &job->digests[part], err));
        if (!sha256_match(&wanted, &job->digests[part]))
            return WYRM_OK;
    }
    if (converts_projector(job))
        return check_projector(job, digests, is_current, err);
    *is_current = true;
    return WYRM_OK;
}

static wyrm_status claim_place(pull_job *job, bool *is_current, wyrm_error *err) {
    if (job->request->output) {
        TRY(claim_output(job, err));
        return check_current(job, is_current, err);
    }
    TRY(store_open(&job->store, err));
    TRY(claim_name(job, err));
    if (is_name_taken(job)) {
        json_decref(job->receipt);
        job->receipt = NULL; /* it speaks of another URL, so only a checksum can show that this is the same */
        TRY(check_current(job, is_current, err));
        if (*is_current)
            return WYRM_OK;
        workspace_close(&job->workspace);
        const size_t len = strlen(job->source.name);
        snprintf(job->source.name + len, MODEL_NAME_BYTES - len, "-%.8s", job->origin.hex);
        TRY(claim_name(job, err));
    }
    return check_current(job, is_current, err);
}

static wyrm_status download_all(pull_job *job, wyrm_error *err) {
    source *s = &job->source;
    uint64_t needed = s->needs_conversion ? convert_estimate_bytes(&s->conversion) : 0;
    needed += converts_projector(job) ? convert_estimate_bytes(&s->projector) : 0;
    for (size_t i = 0; i < s->n_files; i++)
        needed += (uint64_t)MAX(s->files[i].size, 0);
    const uint64_t held = folder_bytes(job->workspace.path);
    TRY(check_free_space(job->workspace.path, needed - MIN(needed, held), err));
    for (size_t i = 0; i < s->n_files; i++) {
        char path[PATH_BYTES], activity[64] = "downloading";
        if (s->n_files > 1)
            snprintf(activity, sizeof activity, "downloading %zu/%zu", i + 1, s->n_files);
        TRY(download_path(job, i, path, err));
        TRY(download(job->client, &s->files[i], path, activity, &job->request->watch,
                     &job->digests[s->needs_conversion ? 0 : i], err));
    }
    return WYRM_OK;
}

static wyrm_status convert_shards(pull_job *job, safetensors *weights, wyrm_error *err) {
    char path[PATH_BYTES];
    for (size_t i = 0; i < job->source.n_files; i++) {
        TRY(download_path(job, i, path, err));
        TRY(safetensors_add(weights, path, err));
    }
    if (converts_projector(job)) {
        TRY(staged_companion(job, COMPANION_PROJECTOR, path, err));
        TRY(convert_weights(&job->source.projector, weights, path, &job->request->watch, err));
        TRY(sha256_of_file(path, &job->request->watch, &job->projector_digest, err));
    }
    TRY(staged_path(job, 0, path, err));
    TRY(convert_weights(&job->source.conversion, weights, path, &job->request->watch, err));
    return sha256_of_file(path, &job->request->watch, &job->digests[0], err);
}

static bool is_verified(const source *s) {
    for (size_t i = 0; i < s->n_files; i++)
        if (!sha256_known(&s->files[i].checksum))
            return false;
    return true;
}

/* Without a checksum, this is all that tells a model from a log-in page or a cut-off stream. */
static wyrm_status check_gguf(const pull_job *job, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(staged_path(job, 0, path, err));
    gguf *file = NULL;
    const wyrm_status status = gguf_open(path, &file, err);
    if (status == WYRM_OK)
        gguf_close(file);
    if (status != WYRM_ERR_FORMAT && status != WYRM_ERR_UNSUPPORTED)
        return status;
    if (!is_verified(&job->source))
        return FAIL(
            err, WYRM_ERR_FORMAT,
            "the download is not a complete GGUF file, and was discarded; check that the address is of "
            "the file itself, not of a page about it");
    struct stat old;
    TRY(final_path(job, 0, path, err));
    if (stat(path, &old) == 0 && old.st_size > 0)
        return FAIL(err, WYRM_ERR_FORMAT,
                    "the download is not a GGUF file that wyrm can read, so '%s' was kept; choose another "
                    "name with -o",
                    path);
    LOG_WARNING("the download matches its checksum, but is not a GGUF file that wyrm can read");
    return WYRM_OK;
}

static wyrm_status write_receipt(const pull_job *job, wyrm_error *err) {
    sha256 version;
    TRY(version_of(&job->source, &version, err));
    json_t *digests = json_array();
    for (int part = 0; part < job->n_parts; part++)
        json_push(&digests, json_string(job->digests[part].hex));
    if (converts_projector(job))
        json_push(&digests, json_string(job->projector_digest.hex));
    return sidecar_write(
        job->receipt_path,
        json_pack("{ss ss so}", "origin", job->origin.hex, "version", version.hex, "sha256", digests), err);
}

/* A model is opened by its first part. That goes first and comes last, so old and new parts never mix. */
static wyrm_status move_into_place(const pull_job *job, wyrm_error *err) {
    char from[PATH_BYTES], to[PATH_BYTES];
    if (!job->request->output)
        TRY(write_receipt(job, err));
    if (converts_projector(job)) {
        TRY(staged_companion(job, COMPANION_PROJECTOR, from, err));
        TRY(final_companion(job, COMPANION_PROJECTOR, to, err));
        if (rename(from, to) != 0)
            return file_fail(err, "write", to);
    }
    TRY(final_path(job, 0, to, err));
    if (job->n_parts > 1 && unlink(to) != 0 && errno != ENOENT)
        return file_fail(err, "replace", to);
    for (int part = job->n_parts - 1; part >= 0; part--) {
        TRY(staged_path(job, part, from, err));
        TRY(final_path(job, part, to, err));
        if (rename(from, to) != 0)
            return file_fail(err, "write", to);
    }
    return job->request->output ? WYRM_OK
                                : store_remove_parts(&job->store, stem_in_store(job), job->n_parts, err);
}

static wyrm_status fetch_model(pull_job *job, wyrm_error *err) {
    TRY(check_outputs(job, err));
    TRY(download_all(job, err));
    safetensors weights = {0};
    const wyrm_status status =
        job->source.needs_conversion ? convert_shards(job, &weights, err) : check_gguf(job, err);
    safetensors_free(&weights);
    if (status == WYRM_ERR_FORMAT || status == WYRM_ERR_UNSUPPORTED)
        workspace_clear(&job->workspace); /* another try would not mend these files */
    TRY(status);
    TRY(check_outputs(job, err)); /* again, since a download can take hours */
    return move_into_place(job, err);
}

/* Without a checksum, the size has to do. */
static wyrm_status check_companion(const pull_job *job, const remote_file *file, const char *path,
                                   bool *is_current, wyrm_error *err) {
    struct stat info;
    *is_current = stat(path, &info) == 0 && (file->size < 0 || info.st_size == file->size);
    if (!*is_current || !sha256_known(&file->checksum))
        return WYRM_OK;
    sha256 digest;
    TRY(sha256_of_file(path, &job->request->watch, &digest, err));
    *is_current = sha256_match(&digest, &file->checksum);
    return WYRM_OK;
}

/* After the model, which works without it if this is interrupted. */
static wyrm_status fetch_companion(pull_job *job, companion_kind kind, pull_result *result, wyrm_error *err) {
    remote_file *file = &job->source.companions[kind];
    char staged[PATH_BYTES], path[PATH_BYTES], activity[64];
    bool is_current;
    TRY(staged_companion(job, kind, staged, err));
    TRY(final_companion(job, kind, path, err));
    TRY(check_companion(job, file, path, &is_current, err));
    if (is_current)
        return WYRM_OK;
    result->was_current = false;
    if (job->request->output)
        TRY(file_check_output(path, &model_kind, false, err));
    const uint64_t needed = (uint64_t)MAX(file->size, 0), held = folder_bytes(job->workspace.path);
    TRY(check_free_space(job->workspace.path, needed - MIN(needed, held), err));
    snprintf(activity, sizeof activity, "downloading the %s", companions[kind].title);
    TRY(download(job->client, file, staged, activity, &job->request->watch, &(sha256){0}, err));
    return rename(staged, path) == 0 ? WYRM_OK : file_fail(err, "write", path);
}

static wyrm_status describe_result(const pull_job *job, pull_result *result, wyrm_error *err) {
    memcpy(result->name, job->source.name, sizeof result->name);
    result->checksum = job->digests[0];
    result->is_verified = is_verified(&job->source);
    for (int part = job->n_parts - 1; part >= 0; part--) {
        struct stat info;
        TRY(final_path(job, part, result->path, err));
        if (stat(result->path, &info) != 0)
            return file_fail(err, "read", result->path);
        result->bytes += (uint64_t)info.st_size;
    }
    result->bytes += companion_bytes(result->path);
    return WYRM_OK;
}

static wyrm_status run_job(pull_job *job, pull_result *result, wyrm_error *err) {
    const pull_request *request = job->request;
    source *s = &job->source;
    TRY(http_open(&request->watch, &job->client, err));
    TRY(source_open(s, job->client, request->source, err));
    if (sha256_conflict(&request->checksum, &s->files[0].checksum))
        return FAIL(err, WYRM_ERR_FORMAT,
                    "SHA-256 checksum mismatch: expected %s, but the hub has %s; check the value",
                    request->checksum.hex, s->files[0].checksum.hex);
    if (sha256_known(&request->checksum))
        s->files[0].checksum = request->checksum;
    TRY(sha256_of(str_of(s->files[0].url), &job->origin, err));
    job->n_parts = s->needs_conversion ? 1 : (int)s->n_files;
    job->digests = calloc((size_t)job->n_parts, sizeof *job->digests);
    if (!job->digests)
        return FAIL_MEMORY(err);
    TRY(claim_place(job, &result->was_current, err));
    if (!result->was_current)
        TRY(fetch_model(job, err));
    for (int kind = 0; kind < N_COMPANIONS; kind++)
        if (s->companions[kind].url && !request->skips[kind])
            TRY(fetch_companion(job, kind, result, err));
    workspace_clear(&job->workspace);
    return describe_result(job, result, err);
}

wyrm_status pull(const pull_request *request, pull_result *result, wyrm_error *err) {
    *result = (pull_result){0};
    pull_job job = {.request = request};
    const wyrm_status status = run_job(&job, result, err);
    workspace_close(&job.workspace);
    store_close(&job.store);
    source_close(&job.source);
    http_close(job.client);
    json_decref(job.receipt);
    free(job.digests);
    return status;
}

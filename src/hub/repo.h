/* A repository on the hub: its files, and which of them is the model that was asked for. Names from the
 * server only ever become URLs, never local paths. */
#ifndef HUB_REPO_H
#define HUB_REPO_H

#include "base/memory.h"
#include "hub/download.h"

typedef struct repo_file {
    const char *path;
    int64_t size; /* -1 if unknown */
    sha256 checksum;
} repo_file;

typedef struct repo {
    http_client *client;
    const char *id; /* OWNER/REPO */
    repo_file *files;
    size_t n_files, capacity;
    bool is_listed;           /* mirrors may serve the files without a list of them */
    wyrm_error listing_error; /* if not */
    arena strings;
} repo;

/* Whether `text` is safe as an owner, a repository, a quantisation or a local file name. */
bool is_plain_name(str text);

/* Fails only if the hub cannot be reached or talks nonsense. Close the repository either way. */
wyrm_status repo_open(repo *r, http_client *client, const char *id, wyrm_error *err);
void repo_close(repo *r);

/* False only if the listing shows that the file is absent. */
bool repo_may_have(const repo *r, const char *path);

/* The URL lives as long as the repository. */
wyrm_status repo_locate(repo *r, const char *path, remote_file *file, wyrm_error *err);

/* Leaves `text` empty if the file is absent. */
wyrm_status repo_read(repo *r, const char *path, strbuf *text, wyrm_error *err);

/* Finds the first part of the GGUF model with quantisation `*quant`; if that is NULL, chooses one. `*path` is
 * NULL if there is none. */
wyrm_status repo_find_gguf(const repo *r, const char **quant, const char **path, wyrm_error *err);

/* The GGUF file with `mark` in its path that goes best with the file `model`, or NULL. */
const char *repo_find_companion(const repo *r, const char *model, const char *mark);

/* Appends the names of the GGUF models, separated by commas. */
void repo_name_ggufs(const repo *r, strbuf *names);

#endif

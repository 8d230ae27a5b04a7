#include "hub/repo.h"

#include "base/util.h"
#include "hub/json.h"
#include "hub/store.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

enum { MAX_NAME_LEN = 96, MAX_PATH_LEN = 1024, MAX_PAGES = 100, MAX_NAMES_LEN = 600 };
enum { MAX_LISTED_FILES = 100000 };

static bool is_plain_char(char c) {
    return ((unsigned char)c < 128 && isalnum((unsigned char)c)) || c == '-' || c == '_' || c == '.';
}

bool is_plain_name(str text) {
    for (size_t i = 0; i < text.len; i++)
        if (!is_plain_char(text.ptr[i]))
            return false;
    return text.len > 0 && text.len <= MAX_NAME_LEN && text.ptr[0] != '.' && text.ptr[0] != '-';
}

/* Whether a path from the server stays inside the repository. */
static bool is_safe_path(str path) {
    if (path.len > MAX_PATH_LEN)
        return false;
    for (size_t i = 0; i <= path.len; i++) {
        const char c = i < path.len ? path.ptr[i] : '/';
        const bool starts_segment = i == 0 || path.ptr[i - 1] == '/';
        if ((unsigned char)c < ' ' || c == '\\' || (starts_segment && (c == '/' || c == '.')))
            return false;
    }
    return true;
}

/* The hub's two listings spell their fields differently. */
static const json_t *either(const json_t *object, const char *key, const char *other_key) {
    const json_t *value = json_member(object, key);
    return value ? value : json_member(object, other_key);
}

static wyrm_status add_files(repo *r, const json_t *entries, wyrm_error *err) {
    if (!json_is_array(entries))
        return FAIL(err, WYRM_ERR_FORMAT, "the hub's reply about %s is no list of files; check HF_ENDPOINT",
                    r->id);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i), *large = json_member(entry, "lfs");
        const str path = json_str(either(entry, "path", "rfilename"));
        if (!is_safe_path(path) || str_is(json_member_str(entry, "type"), "directory"))
            continue;
        if (r->n_files == MAX_LISTED_FILES)
            return FAIL(err, WYRM_ERR_FORMAT, "%s has over %d files; pull the model's file by its URL", r->id,
                        MAX_LISTED_FILES);
        const char *copy = arena_string(&r->strings, path.ptr, path.len);
        if (!copy || !ARRAY_RESERVE(r->files, r->capacity, r->n_files + 1))
            return FAIL_MEMORY(err);
        const int64_t size = json_count(json_member(json_member(large, "size") ? large : entry, "size"));
        r->files[r->n_files++] =
            (repo_file){copy, size, sha256_parse(json_str(either(large, "oid", "sha256")))};
    }
    return WYRM_OK;
}

static wyrm_status read_page(repo *r, const char *url, http_reply *reply, wyrm_error *err) {
    strbuf text = {0};
    json_t *page = NULL;
    wyrm_status status = http_get_text(r->client, url, &text, reply, err);
    if (status == WYRM_OK)
        status = json_parse(strbuf_view(&text), "the hub's list of files", &page, err);
    if (status == WYRM_OK)
        status = add_files(r, json_is_object(page) ? json_member(page, "siblings") : page, err);
    json_decref(page);
    strbuf_free(&text);
    return status;
}

wyrm_status repo_open(repo *r, http_client *client, const char *id, wyrm_error *err) {
    static const char *const listings[] = {"/tree/main?recursive=true", "?blobs=true"};
    *r = (repo){.client = client, .id = id};
    for (size_t i = 0; i < COUNT_OF(listings); i++) {
        char url[URL_BYTES];
        snprintf(url, sizeof url, "%s/api/models/%s%s", http_hub(client), id, listings[i]);
        http_reply reply = {0};
        wyrm_status status = WYRM_OK;
        r->n_files = 0;
        for (int page = 0; status == WYRM_OK && *url && page < MAX_PAGES; page++) {
            status = read_page(r, url, &reply, &r->listing_error);
            memcpy(url, reply.next_page, sizeof url);
        }
        if (status == WYRM_OK && *url)
            return FAIL(err, WYRM_ERR_UNSUPPORTED,
                        "the list of files in %s has over %d pages; pull one file by its URL", id, MAX_PAGES);
        r->is_listed = status == WYRM_OK;
        if (r->is_listed)
            break;
        if (status != WYRM_ERR_FORMAT && (status != WYRM_ERR_IO || reply.code < 400))
            return FAIL(err, status, "%s", r->listing_error.message);
    }
    return WYRM_OK;
}

void repo_close(repo *r) {
    free(r->files);
    arena_free(&r->strings);
    *r = (repo){0};
}

static const repo_file *find_file(const repo *r, const char *path) {
    for (size_t i = 0; i < r->n_files; i++)
        if (strcmp(r->files[i].path, path) == 0)
            return &r->files[i];
    return NULL;
}

bool repo_may_have(const repo *r, const char *path) {
    return !r->is_listed || find_file(r, path);
}

wyrm_status repo_locate(repo *r, const char *path, remote_file *file, wyrm_error *err) {
    if (!is_safe_path(str_of(path)) || !repo_may_have(r, path))
        return FAIL(err, WYRM_ERR_FORMAT, "%s lacks the file '%.200s'; try another source for this model",
                    r->id, path);
    strbuf url = {0};
    strbuf_printf(&url, "%s/%s/resolve/main/", http_hub(r->client), r->id);
    for (const char *c = path; *c; c++)
        strbuf_printf(&url, is_plain_char(*c) || *c == '/' ? "%c" : "%%%02X", (unsigned char)*c);
    *file =
        (remote_file){.url = url.failed ? NULL : arena_string(&r->strings, url.data, url.len), .size = -1};
    strbuf_free(&url);
    const repo_file *listed = find_file(r, path);
    if (listed) {
        file->size = listed->size;
        file->checksum = listed->checksum;
    }
    return file->url ? WYRM_OK : FAIL_MEMORY(err);
}

wyrm_status repo_read(repo *r, const char *path, strbuf *text, wyrm_error *err) {
    if (!repo_may_have(r, path))
        return WYRM_OK;
    remote_file file;
    TRY(repo_locate(r, path, &file, err));
    http_reply reply;
    const wyrm_status status = http_get_text(r->client, file.url, text, &reply, err);
    if (reply.code == 404 && !r->is_listed)
        return WYRM_OK;
    TRY(status);
    sha256 digest;
    TRY(sha256_of(strbuf_view(text), &digest, err));
    if (sha256_conflict(&digest, &file.checksum))
        return FAIL(err, WYRM_ERR_FORMAT, "%s fails its SHA-256 checksum; try again", path);
    return WYRM_OK;
}

enum { WHOLE_NAME = 3 };

/* 0 unless `quant` is a whole word of the stem, so that Q4_0 is not found in Q4_0_4_4, nor F16 in BF16. */
static int quant_fit(str stem, const char *quant) {
    const size_t len = strlen(quant);
    int best = 0;
    for (size_t at = 0; at + len <= stem.len; at++) {
        const char *word = stem.ptr + at;
        const bool is_last = at + len == stem.len;
        if (strncasecmp(word, quant, len) != 0 || (at > 0 && !strchr("-_./", word[-1])) ||
            (!is_last && !strchr("-./", word[len])))
            continue;
        const bool is_variant = at >= 3 && strncmp(word - 3, "UD-", 3) == 0; /* a quantisation of its own */
        best = MAX(best, at == 0 && is_last ? WHOLE_NAME : is_last && !is_variant ? 2 : 1);
    }
    return best;
}

/* Repositories also hold image encoders, calibration data and draft heads, which only their names give away.
 * A word such as MTP within a name may also mark a model that includes its heads. */
typedef enum likeness { NO_MODEL, MAYBE_MODEL, SURELY_MODEL } likeness;

static str without_folder(str path) {
    const char *slash = memrchr(path.ptr, '/', path.len);
    return slash ? (str){slash + 1, (size_t)(path.ptr + path.len - slash - 1)} : path;
}

static likeness likeness_of(const repo_file *file, gguf_name *name) {
    static const char *const marks[] = {"imatrix", "mtp", "eagle3", "dflash", "dspark"};
    if (!gguf_name_parse(file->path, name) || name->part != 1 || strcasestr(file->path, "mmproj") ||
        strcasestr(file->path, "imatrix.gguf"))
        return NO_MODEL;
    const str base = without_folder(name->stem);
    likeness result = SURELY_MODEL;
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        const size_t len = strlen(marks[i]);
        if (strncasecmp(base.ptr, marks[i], len) == 0 && strchr("-_.", base.ptr[len]))
            return NO_MODEL;
        if (quant_fit(base, marks[i]))
            result = MAYBE_MODEL;
    }
    return result;
}

/* What a file must be to count as a model: a doubtful one does only where there is no other. */
static likeness least_likeness(const repo *r) {
    gguf_name name;
    for (size_t i = 0; i < r->n_files; i++)
        if (likeness_of(&r->files[i], &name) == SURELY_MODEL)
            return SURELY_MODEL;
    return MAYBE_MODEL;
}

/* The rest can be had by their whole names, unless that is a bare quantisation, as in mmproj/F16.gguf. */
static int file_fit(const repo_file *file, const char *quant, likeness least, gguf_name *name) {
    if (likeness_of(file, name) >= least)
        return quant ? quant_fit(name->stem, quant) : 1;
    const bool is_named = quant && gguf_name_parse(file->path, name) && name->part == 1 &&
                          strpbrk(quant, "-.") && quant_fit(without_folder(name->stem), quant) == WHOLE_NAME;
    return is_named ? WHOLE_NAME : 0;
}

/* A NULL `quant` fits every model. Where one is offered both whole and split, the whole one is taken. */
static const char *best_gguf(const repo *r, const char *quant, const char **rival) {
    const char *path = *rival = NULL;
    gguf_name best = {0}, name;
    const likeness least = least_likeness(r);
    int best_fit = 1;
    for (size_t i = 0; i < r->n_files; i++) {
        const int fit = file_fit(&r->files[i], quant, least, &name);
        const bool is_tie = path && fit == best_fit;
        if (is_tie && !str_equal(name.stem, best.stem))
            *rival = r->files[i].path;
        else if (is_tie ? name.n_parts < best.n_parts : fit >= best_fit) {
            *rival = is_tie ? *rival : NULL;
            path = r->files[i].path;
            best = name;
            best_fit = fit;
        }
    }
    return path;
}

wyrm_status repo_find_gguf(const repo *r, const char **quant, const char **path, wyrm_error *err) {
    static const char *const preferred[] = {"Q4_K_M", "Q4_0",    "Q8_0",   "Q4_K_S", "Q5_K_M",
                                            "Q6_K",   "Q4_K_XL", "IQ4_XS", "F16",    "BF16"};
    const char *rival;
    for (size_t i = 0; !*quant && i < COUNT_OF(preferred); i++)
        if (best_gguf(r, preferred[i], &rival))
            *quant = preferred[i];
    *path = best_gguf(r, *quant, &rival);
    if (rival)
        return FAIL(err, WYRM_ERR_FORMAT,
                    "both %.200s and %.200s fit; name one, as in 'wyrm pull %s:FILE.gguf', or pull its URL",
                    *path, rival, r->id);
    if (*path && !*quant)
        *quant = "default";
    return WYRM_OK;
}

/* How much of the model's name another repeats, in whole words, since a repository may hold several. */
static int shared_name(str name, str model) {
    size_t most = 0;
    for (size_t len = 1; len < model.len; len++)
        if (strchr("-.", model.ptr[len]) && memmem(name.ptr, name.len, model.ptr, len))
            most = len;
    return (int)most;
}

const char *repo_find_companion(const repo *r, const char *model, const char *mark) {
    static const char *const worst_first[] = {"F32", "BF16", "F16", "Q8_0"};
    enum { RANKS = COUNT_OF(worst_first) + 1 };
    gguf_name own, name;
    gguf_name_parse(model, &own);
    const char *best = NULL;
    int best_fit = -1;
    for (const repo_file *file = r->files; file < r->files + r->n_files; file++) {
        if (likeness_of(file, &name) != NO_MODEL || !gguf_name_parse(file->path, &name) || name.n_parts > 1 ||
            !strcasestr(file->path, mark))
            continue;
        int rank = RANKS - 1;
        while (rank > 0 && !quant_fit(name.stem, worst_first[rank - 1]))
            rank--;
        const int fit = shared_name(name.stem, without_folder(own.stem)) * RANKS + rank;
        if (fit > best_fit) {
            best = file->path;
            best_fit = fit;
        }
    }
    return best && !strcasestr(model, mark) ? best : NULL;
}

void repo_name_ggufs(const repo *r, strbuf *names) {
    const likeness least = least_likeness(r);
    gguf_name name;
    for (size_t i = 0; i < r->n_files && names->len < MAX_NAMES_LEN; i++)
        if (likeness_of(&r->files[i], &name) >= least)
            strbuf_printf(names, "%s%.*s", names->len ? ", " : "", STR_ARG(name.stem));
}

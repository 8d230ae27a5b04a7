#include "hub/source.h"

#include "base/utf8.h"
#include "base/util.h"
#include "hub/catalog.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <strings.h>

enum { MAX_FILES = 1024, MAX_URL_NAME_LEN = 96 };

#define WEIGHTS "model.safetensors"
#define WEIGHTS_INDEX WEIGHTS ".index.json"

static wyrm_status add_file(source *s, remote_file file, wyrm_error *err) {
    if (s->n_files == MAX_FILES)
        return FAIL(err, WYRM_ERR_FORMAT, "the model has over %d files; try another source for it",
                    MAX_FILES);
    if (!ARRAY_RESERVE(s->files, s->capacity, s->n_files + 1))
        return FAIL_MEMORY(err);
    s->files[s->n_files++] = file;
    return WYRM_OK;
}

static wyrm_status add_repo_file(source *s, const char *path, wyrm_error *err) {
    remote_file file;
    TRY(repo_locate(&s->repo, path, &file, err));
    return add_file(s, file, err);
}

static wyrm_status add_gguf_parts(source *s, const char *first, wyrm_error *err) {
    gguf_name name;
    gguf_name_parse(first, &name);
    TRY(add_repo_file(s, first, err));
    for (name.part = 2; name.part <= name.n_parts; name.part++) {
        char path[PATH_BYTES];
        TRY(gguf_name_format(name, path, err));
        TRY(add_repo_file(s, path, err));
    }
    for (int kind = 0; kind < N_COMPANIONS; kind++) {
        const char *path = repo_find_companion(&s->repo, first, companions[kind].mark);
        if (path)
            TRY(repo_locate(&s->repo, path, &s->companions[kind], err));
    }
    return WYRM_OK;
}

static wyrm_status read_small_file(source *s, const char *path, strbuf *text, wyrm_error *err) {
    sha256 digest;
    TRY(repo_read(&s->repo, path, text, err));
    TRY(sha256_of(strbuf_view(text), &digest, err));
    strbuf_puts(&s->small_files, digest.hex);
    const size_t mark = utf8_mark_length(text->data, text->len);
    if (mark) {
        memmove(text->data, text->data + mark, text->len - mark);
        strbuf_truncate(text, text->len - mark);
    }
    return s->small_files.failed ? FAIL_MEMORY(err) : WYRM_OK;
}

/* `*value` stays NULL if the file is absent. */
static wyrm_status read_json(source *s, const char *path, json_t **value, wyrm_error *err) {
    strbuf text = {0};
    wyrm_status status = read_small_file(s, path, &text, err);
    if (status == WYRM_OK && text.len)
        status = json_parse(strbuf_view(&text), path, value, err);
    strbuf_free(&text);
    return status;
}

static wyrm_status add_shards(source *s, wyrm_error *err) {
    json_t *index = NULL, *shard;
    TRY(read_json(s, WEIGHTS_INDEX, &index, err));
    if (!index && !repo_may_have(&s->repo, WEIGHTS))
        return FAIL(err, WYRM_ERR_UNSUPPORTED,
                    "%s has neither GGUF nor safetensors weights; pull a GGUF repository of this model",
                    s->repo.id);
    if (!index)
        return add_repo_file(s, WEIGHTS, err);
    json_t *seen = json_object();
    wyrm_status status = WYRM_OK;
    const char *tensor;
    json_object_foreach(json_member(index, "weight_map"), tensor, shard) {
        const char *path = json_str(shard).ptr;
        if (status == WYRM_OK && !json_object_get(seen, path))
            status = json_object_set(seen, path, shard) == 0 ? add_repo_file(s, path, err) : FAIL_MEMORY(err);
    }
    json_decref(seen);
    json_decref(index);
    TRY(status);
    return s->n_files ? WYRM_OK : CHECKPOINT_DAMAGED(err, "%s", "its index of shards is empty");
}

static wyrm_status read_modules(source *s, checkpoint *c, wyrm_error *err) {
    TRY(read_json(s, "modules.json", &c->modules, err));
    for (size_t i = 0; i < json_array_size(c->modules) && !c->pooling_config; i++) {
        const json_t *module = json_array_get(c->modules, i);
        char path[PATH_BYTES];
        if (!module_is(module, "Pooling"))
            continue;
        TRY(path_format(path, err, "%s/config.json", json_member_str(module, "path").ptr));
        TRY(read_json(s, path, &c->pooling_config, err));
    }
    return read_json(s, "sentence_bert_config.json", &c->sentence_config, err);
}

static wyrm_status read_checkpoint(source *s, checkpoint *c, strbuf *template, wyrm_error *err) {
    TRY(read_json(s, "config.json", &c->config, err));
    if (!c->config && !s->repo.is_listed)
        return FAIL(err, WYRM_ERR_IO, "%s", s->repo.listing_error.message);
    if (!c->config)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "%s holds no model that wyrm can use; pull a GGUF repository",
                    s->repo.id);
    TRY(read_json(s, "generation_config.json", &c->generation_config, err));
    if (str_is(json_member_str(c->config, "model_type"), "bert"))
        TRY(read_modules(s, c, err));
    if (checkpoint_takes_images(c)) {
        TRY(read_json(s, "preprocessor_config.json", &c->preprocessor_config, err));
        TRY(convert_projector(&s->conversion, &s->projector, c, err));
    }
    TRY(convert_config(&s->conversion, c, err));
    TRY(add_shards(s, err));
    TRY(read_json(s, "tokenizer.json", &c->tokenizer, err));
    if (!c->tokenizer)
        return CANNOT_CONVERT(err, "%s, which has no tokenizer.json", s->repo.id);
    TRY(read_json(s, "tokenizer_config.json", &c->tokenizer_config, err));
    TRY(read_small_file(s, "chat_template.jinja", template, err));
    c->chat_template = strbuf_view(template);
    return convert_vocab(&s->conversion, c, err);
}

static wyrm_status open_checkpoint(source *s, wyrm_error *err) {
    checkpoint c = {.name = strchr(s->repo.id, '/') + 1};
    strbuf template = {0};
    s->needs_conversion = true;
    strbuf_printf(&s->small_files, "converter %d ", CONVERTER_VERSION);
    const wyrm_status status = read_checkpoint(s, &c, &template, err);
    json_decref(c.config);
    json_decref(c.generation_config);
    json_decref(c.tokenizer);
    json_decref(c.tokenizer_config);
    json_decref(c.modules);
    json_decref(c.pooling_config);
    json_decref(c.sentence_config);
    json_decref(c.preprocessor_config);
    strbuf_free(&template);
    return status;
}

static wyrm_status fail_quant(const repo *r, const char *quant, wyrm_error *err) {
    if (!r->is_listed)
        return FAIL(err, WYRM_ERR_IO, "%s", r->listing_error.message);
    strbuf names = {0};
    repo_name_ggufs(r, &names);
    if (names.len)
        error_set(err, WYRM_ERR_IO, "%s has no %s file; choose the ending of one of these: %s", r->id, quant,
                  names.data);
    else
        error_set(err, WYRM_ERR_IO,
                  "%s has no GGUF files, and wyrm converts only to Q8_0, Q4_0 and F16; ask for one of those",
                  r->id);
    strbuf_free(&names);
    return WYRM_ERR_IO;
}

static wyrm_status open_repo(source *s, http_client *client, const char *text, wyrm_error *err) {
    const catalog_model *known = catalog_find(text);
    const char *name = known ? known->name : text, *colon = strchr(name, ':');
    const str owner = {name, strcspn(name, "/:")}, id = {name, strcspn(name, ":")};
    gguf_name tag; /* a whole file name may stand for a quantisation */
    gguf_name_parse(colon ? colon + 1 : "", &tag);
    if (owner.len == id.len || !is_plain_name(owner) ||
        !is_plain_name((str){name + owner.len + 1, id.len - owner.len - 1}) ||
        (colon && !is_plain_name(tag.stem)))
        return FAIL(
            err, WYRM_ERR_ARGUMENT,
            "'%.200s' is not a short name, OWNER/REPO[:QUANT] or a URL; 'wyrm list --available' shows "
            "the short names",
            text);
    const char *id_text = arena_string(&s->strings, id.ptr, id.len), *path;
    const char *quant = colon ? arena_string(&s->strings, tag.stem.ptr, tag.stem.len) : NULL;
    if (!id_text || (colon && !quant))
        return FAIL_MEMORY(err);
    TRY(repo_open(&s->repo, client, id_text, err));
    if (known && known->file && repo_may_have(&s->repo, known->file))
        path = known->file;
    else
        TRY(repo_find_gguf(&s->repo, &quant, &path, err));
    const bool has_weights = repo_may_have(&s->repo, WEIGHTS) || repo_may_have(&s->repo, WEIGHTS_INDEX);
    s->conversion.recipe = recipe_find(quant);
    if (!path && quant && (!s->conversion.recipe || !has_weights))
        return fail_quant(&s->repo, quant, err);
    if (snprintf(s->name, sizeof s->name, "%s:%s", id_text, path ? quant : s->conversion.recipe->name) >=
        MODEL_NAME_BYTES - 32)
        return FAIL(err, WYRM_ERR_ARGUMENT, "that name is too long for a file; pull the model's URL instead");
    return path ? add_gguf_parts(s, path, err) : open_checkpoint(s, err);
}

/* Makes a harmless file name of the end of a URL's path. */
static wyrm_status name_after(source *s, str stem, wyrm_error *err) {
    const char *slash = memrchr(stem.ptr, '/', stem.len), *start = slash ? slash + 1 : stem.ptr;
    const int len = (int)(stem.ptr + stem.len - start);
    char *decoded = len ? curl_easy_unescape(NULL, start, len, NULL) : NULL;
    if (len && !decoded)
        return FAIL_MEMORY(err);
    snprintf(s->name, MAX_URL_NAME_LEN + 1, "%s", decoded && *decoded ? decoded : "model");
    curl_free(decoded);
    for (size_t i = 0; s->name[i]; i++)
        if (!is_plain_name((str){s->name, i + 1}))
            s->name[i] = '_';
    return WYRM_OK;
}

static wyrm_status add_url(source *s, const char *start, const char *query, wyrm_error *err) {
    const size_t size = strlen(start) + strlen(query) + 1;
    char *url = ARENA_NEW(&s->strings, char, size);
    if (!url)
        return FAIL_MEMORY(err);
    snprintf(url, size, "%s%s", start, query);
    return add_file(s, (remote_file){.url = url, .size = -1}, err);
}

/* `url` ends where its query began. */
static wyrm_status open_url(source *s, const char *url, const char *query, wyrm_error *err) {
    s->is_url = true;
    gguf_name name;
    gguf_name_parse(url, &name);
    const bool has_path = strchr(strstr(url, "://") + 3, '/');
    TRY(name_after(s, has_path ? name.stem : str_of(""), err));
    if (name.n_parts == 1)
        return add_url(s, url, query, err);
    for (name.part = 1; name.part <= name.n_parts; name.part++) {
        char part[PATH_BYTES];
        TRY(gguf_name_format(name, part, err));
        TRY(add_url(s, part, query, err));
    }
    return WYRM_OK;
}

/* What follows the hub's address in `text`, or NULL. */
static const char *path_on_hub(const http_client *client, const char *text) {
    const char *const spellings[] = {http_hub(client), "https://huggingface.co", "https://hf.co",
                                     "huggingface.co", "hf.co"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        const size_t len = strlen(spellings[i]);
        if (strncasecmp(text, spellings[i], len) == 0 && text[len] == '/')
            return text + len + 1;
    }
    return NULL;
}

wyrm_status source_open(source *s, http_client *client, const char *text, wyrm_error *err) {
    *s = (source){0};
    const char *query = text + strcspn(text, "?#");
    char bare[PATH_BYTES], mended[PATH_BYTES];
    TRY(path_format(bare, err, "%.*s", (int)(query - text), text));
    /* People paste the address of a repository's page, or of a file's. */
    const char *on_hub = path_on_hub(client, bare), *slash = on_hub ? strchr(on_hub, '/') : NULL;
    if (slash) {
        const char *rest = slash + 1 + strcspn(slash + 1, "/");
        const int id_len = (int)(rest - on_hub);
        gguf_name name;
        if ((!*rest && !gguf_name_parse(bare, &name)) || strcmp(rest, "/tree/main") == 0) {
            TRY(path_format(mended, err, "%.*s", id_len, on_hub));
            return open_repo(s, client, mended, err);
        }
        if (strncmp(rest, "/blob/", 6) == 0) {
            TRY(path_format(mended, err, "%s/%.*s/resolve/%s", http_hub(client), id_len, on_hub, rest + 6));
            return open_url(s, mended, query, err);
        }
    }
    return strstr(bare, "://") ? open_url(s, bare, query, err) : open_repo(s, client, text, err);
}

void source_close(source *s) {
    free(s->files);
    gguf_writer_free(&s->conversion.writer);
    gguf_writer_free(&s->projector.writer);
    strbuf_free(&s->small_files);
    repo_close(&s->repo);
    arena_free(&s->strings);
}

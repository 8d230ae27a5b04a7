#include "search/searcher.h"

#include "base/hash.h"
#include "base/util.h"
#include "hub/pull.h"

#include <limits.h>
#include <xxhash.h>

enum { MOST_TOKENS = 320, LEAST_TOKENS = 32, TITLE_SHARE = 8, ENDS = 2 /* BOS and EOS */ };

searcher searcher_for(const char *embedder, const wyrm_engine_options *chat) {
    searcher s = {.name = embedder, .engine = wyrm_engine_defaults()};
    s.engine.context = MOST_TOKENS;
    s.engine.device = chat->device;
    s.engine.gpu_layers = chat->gpu_layers == 0 ? 0 : -1;
    s.engine.threads = chat->threads;
    s.engine.threads_batch = chat->threads_batch;
    s.engine.cpu_mask = chat->cpu_mask;
    s.engine.cpu_mask_batch = chat->cpu_mask_batch;
    s.engine.power = chat->power;
    return s;
}

static wyrm_status find_model(const searcher *s, char *path, wyrm_error *err) {
    const wyrm_status status = store_resolve(s->name ? s->name : DEFAULT_EMBEDDER, path, err);
    if (status == WYRM_OK || status == WYRM_ERR_MEMORY || s->name)
        return status;
    if (!s->may_fetch)
        return FAIL(err, WYRM_ERR_UNSUPPORTED,
                    "searching needs an embedder; ask the server's owner to run 'wyrm pull " DEFAULT_EMBEDDER
                    "'");
    s->note("Searching needs an embedder, so " DEFAULT_EMBEDDER " is being fetched (90 MB, once).");
    pull_result pulled;
    if (pull(&(pull_request){.source = DEFAULT_EMBEDDER, .watch = s->watch}, &pulled, err) != WYRM_OK) {
        error_prefix(err, "cannot fetch the embedder");
        return err->status;
    }
    return path_format(path, err, "%s", pulled.path);
}

/* These two families were trained with words before every text, which their files do not record. */
static void choose_prefixes(searcher *s, const wyrm_model_info *info) {
    const bool nomic = strcmp(info->architecture, "nomic-bert") == 0;
    const bool e5 = strcasestr(info->name, "e5-") || strcasestr(info->name, "e5 ");
    s->prefixes[TEXT_PASSAGE] = nomic ? "search_document: " : e5 ? "passage: " : "";
    s->prefixes[TEXT_QUESTION] = nomic ? "search_query: " : e5 ? "query: " : "";
}

static wyrm_status open_model(searcher *s, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(find_model(s, path, err));
    TRY(wyrm_model_open(path, &s->model, err));
    TRY(wyrm_model_check_task(s->model, WYRM_TASK_EMBED, err));
    const wyrm_model_info *info = wyrm_model_describe(s->model);
    s->dimensions = info->dimensions;
    s->most_tokens = (size_t)wyrm_embedder_context(s->model, &s->engine);
    if (s->most_tokens < LEAST_TOKENS)
        return FAIL(err, WYRM_ERR_UNSUPPORTED, "'%s' reads only %zu tokens at once; name another embedder",
                    path, s->most_tokens);
    choose_prefixes(s, info);
    mapping file;
    TRY(file_map(path, &file, err));
    s->identity = hash_text(XXH3_64bits(file.data, file.size), s->prefixes[TEXT_PASSAGE]);
    file_unmap(&file);
    return WYRM_OK;
}

wyrm_status searcher_open(searcher *s, wyrm_error *err) {
    const wyrm_status status = s->model ? WYRM_OK : open_model(s, err);
    if (status != WYRM_OK)
        searcher_close(s);
    return status;
}

void searcher_close(searcher *s) {
    wyrm_embedder_close(s->embedder);
    wyrm_model_close(s->model);
    wyrm_tokens_free(&s->tokens);
    s->embedder = NULL;
    s->model = NULL;
}

static wyrm_status add_text(const searcher *s, str text, wyrm_tokens *tokens, wyrm_error *err) {
    return text.len ? wyrm_tokenize(wyrm_model_vocab(s->model), text.ptr, text.len, 0, tokens, err) : WYRM_OK;
}

wyrm_status searcher_measure(searcher *s, text_role role, str text, size_t *fits, wyrm_error *err) {
    const size_t room = s->most_tokens - ENDS - (role == TEXT_PASSAGE ? s->most_tokens / TITLE_SHARE : 0);
    s->tokens.count = 0;
    TRY(add_text(s, str_of(s->prefixes[role]), &s->tokens, err));
    TRY(add_text(s, text, &s->tokens, err));
    *fits = s->tokens.count <= room ? text.len : text.len * room / s->tokens.count;
    return WYRM_OK;
}

wyrm_status searcher_tokenize(searcher *s, text_role role, str title, str text, wyrm_tokens *tokens,
                              wyrm_error *err) {
    const size_t end = tokens->count + s->most_tokens - ENDS;
    TRY(add_text(s, str_of(s->prefixes[role]), tokens, err));
    s->tokens.count = 0;
    TRY(add_text(s, title, &s->tokens, err));
    const size_t kept = MIN(s->tokens.count, s->most_tokens / TITLE_SHARE); /* its end says the most */
    if (kept)
        TRY(wyrm_tokens_append(tokens, s->tokens.ids + s->tokens.count - kept, kept, err));
    TRY(add_text(s, text, tokens, err));
    tokens->count = MIN(tokens->count, end); /* in case not even one character fitted */
    return WYRM_OK;
}

static bool is_cancelled(void *user, size_t done) {
    (void)done;
    const searcher *s = user;
    return watcher_report(&s->watch, NULL, 0, 0, NULL) != WYRM_OK;
}

wyrm_status searcher_embed(searcher *s, const wyrm_passage *passages, size_t count, size_t n_coming,
                           float *vectors, wyrm_error *err) {
    s->engine.expected_prompt = (int)MIN(n_coming * s->most_tokens / 2, INT_MAX);
    if (!s->embedder)
        TRY(wyrm_embedder_open(s->model, &s->engine, &s->embedder, err));
    const wyrm_embed_request request = {
        .passages = passages, .count = count, .progress = is_cancelled, .user = s};
    return wyrm_embed(s->embedder, &request, vectors, NULL, err);
}

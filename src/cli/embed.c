/* `wyrm embed`: passages to vectors, or to their scores for a query. */
#include "base/file.h"
#include "base/memory.h"
#include "base/util.h"
#include "cli/command.h"
#include "cli/flags/groups.h"
#include "cli/input.h"
#include "cli/prompt.h"
#include "cli/terminal.h"
#include "hub/store.h"
#include "server/embeddings.h"

#include <limits.h>
#include <stdlib.h>

typedef struct embed_args {
    model_args model;
    engine_args engine;
    wyrm_embed_request request;
    prompt_parts parts;
    const char *query, *separator;
    bool json;
} embed_args;

#define EMBED(names, value, kind, field, ...) OPTION(names, value, kind, embed_args, field, __VA_ARGS__)

static const option embed_options[] = {
    EMBED("-p --prompt", "TEXT", CUSTOM, parts, "a passage", .parse = prompt_add_text),
    EMBED("-f --file", "FILE", CUSTOM, parts, "a file with a passage on each line", .parse = prompt_add_file),
    EMBED("--embd-separator", "TEXT", TEXT, separator,
          "what parts a file's passages (\\n); with \"\" the whole file is one"),
    EMBED("--query", "TEXT", TEXT, query, "with a reranker: score the passages for this"),
    EMBED("--dimensions", "N", INT, request.dimensions, "keep only the first N values", .min = 1,
          .max = INT_MAX),
    EMBED("--json", NULL, ON, json, "print what /v1/embeddings or /v1/rerank would answer"),
    {0},
};
static const option_group embed_group = {.title = "Passages", .options = embed_options};
static const group_use embed_groups[] = {{&model_group, offsetof(embed_args, model)},
                                         {&embed_group, 0},
                                         {&embedding_group, offsetof(embed_args, request)},
                                         {&engine_group, offsetof(embed_args, engine)},
                                         {0}};

/* What is opened, in order. */
typedef struct embedding_run {
    wyrm_model *model;
    strbuf separator, text;
    arena files;
    wyrm_passage *passages;
    size_t count, capacity;
    wyrm_embedder *embedder;
    progress bar;
    embeddings result;
} embedding_run;

static wyrm_status add_passage(embedding_run *r, str text, wyrm_error *err) {
    if (!ARRAY_RESERVE(r->passages, r->capacity, r->count + 1))
        return FAIL_MEMORY(err);
    r->passages[r->count++] = (wyrm_passage){text.ptr, text.len, NULL};
    return WYRM_OK;
}

/* A blank line within the file is a passage too, so that the results' lines match the file's. */
static wyrm_status add_file(embedding_run *r, const char *path, wyrm_error *err) {
    strbuf_truncate(&r->text, 0);
    TRY(input_read_text(path, &r->text, err));
    while (r->text.len && r->text.data[r->text.len - 1] == '\n')
        strbuf_truncate(&r->text, r->text.len - 1);
    const char *at = arena_string(&r->files, r->text.data, r->text.len);
    if (!at)
        return FAIL_MEMORY(err);
    while (*at) {
        const char *end = r->separator.len ? strstr(at, r->separator.data) : NULL;
        const str passage = end ? (str){at, (size_t)(end - at)} : str_of(at);
        TRY(add_passage(r, passage, err));
        at += passage.len + (end ? r->separator.len : 0);
    }
    return WYRM_OK;
}

static wyrm_status gather(const embed_args *args, operands rest, embedding_run *r, wyrm_error *err) {
    input_unescape(args->separator ? args->separator : "\n", &r->separator);
    if (r->separator.failed)
        return FAIL_MEMORY(err);
    for (int i = 0; i < rest.count; i++)
        TRY(add_passage(r, str_of(rest.items[i]), err));
    for (const prompt_part *p = args->parts.items; p < args->parts.items + args->parts.count; p++)
        TRY(p->kind == PART_TEXT ? add_passage(r, str_of(p->value), err) : add_file(r, p->value, err));
    if (!rest.count && !args->parts.count && !is_terminal(stdin))
        TRY(add_file(r, "-", err));
    return r->count ? WYRM_OK
                    : FAIL(err, WYRM_ERR_ARGUMENT, "no text was given; use TEXT, -f FILE or a pipe");
}

static int guess_tokens(const embed_args *args, const embedding_run *r) {
    enum { BYTES_IN_TOKEN = 4 };
    size_t tokens = r->count * (1 + (args->query ? strlen(args->query) / BYTES_IN_TOKEN : 0));
    for (size_t i = 0; i < r->count; i++)
        tokens += r->passages[i].length / BYTES_IN_TOKEN;
    return (int)MIN(tokens, INT_MAX);
}

static bool show_progress(void *user, size_t done) {
    embedding_run *r = user;
    progress_update(&r->bar, done, r->count, NULL);
    return false;
}

/* No number is cut in two, and a blank line parts the vectors. */
static void print_for_terminal(const embeddings *e) {
    wrap w = {.file = stdout, .width = terminal_columns(stdout)};
    for (size_t i = 0; i < e->count * (size_t)e->width; i++) {
        char number[32];
        snprintf(number, sizeof number, "%.9g ", e->values[i]);
        if (i && i % (size_t)e->width == 0)
            putchar('\n');
        wrap_write(&w, 0, str_of(number));
        if ((i + 1) % (size_t)e->width == 0)
            wrap_end_line(&w);
    }
}

static wyrm_status print_results(const embed_args *args, const char *name, embedding_run *r,
                                 wyrm_error *err) {
    const embeddings *e = &r->result;
    if (args->json && args->query)
        return json_print(embeddings_ranking(e, name, e->count), err);
    if (args->json) {
        strbuf_truncate(&r->text, 0);
        embeddings_write_list(&r->text, e, name, false);
        if (r->text.failed)
            return FAIL_MEMORY(err);
        json_print_text(r->text.data);
        return WYRM_OK;
    }
    if (e->width > 1 && is_terminal(stdout)) {
        print_for_terminal(e);
        return WYRM_OK;
    }
    for (size_t i = 0; i < e->count * (size_t)e->width; i++)
        printf("%.9g%c", e->values[i], (i + 1) % (size_t)e->width ? ' ' : '\n');
    return WYRM_OK;
}

static wyrm_status embed(embed_args *args, operands rest, embedding_run *r, wyrm_error *err) {
    char path[PATH_BYTES];
    TRY(model_args_path(&args->model, path, err));
    TRY(wyrm_model_open(path, &r->model, err));
    TRY(wyrm_model_check_task(r->model, args->query ? WYRM_TASK_RANK : WYRM_TASK_EMBED, err));
    TRY(gather(args, rest, r, err));
    wyrm_engine_options options = engine_args_options(&args->engine);
    options.expected_prompt = guess_tokens(args, r);
    TRY(wyrm_embedder_open(r->model, &options, &r->embedder, err));
    wyrm_embed_request *request = &args->request;
    request->passages = r->passages;
    request->count = r->count;
    request->progress = show_progress;
    request->user = r;
    const str query = str_of(args->query ? args->query : "");
    TRY(embeddings_compute(r->model, r->embedder, args->query ? &query : NULL, request, &r->result, err));
    progress_finish(&r->bar);
    return print_results(args, store_name_of(path).text, r, err);
}

static wyrm_status embed_run(void *parsed, operands rest, wyrm_error *err) {
    embed_args *args = parsed;
    if (!engine_args_begin(&args->engine, args->engine.options.device))
        return WYRM_OK;
    embedding_run r = {.bar.label = args->query ? "Ranking" : "Embedding"};
    const wyrm_status status = embed(args, rest, &r, err);
    free(r.result.values);
    wyrm_embedder_close(r.embedder);
    free(r.passages);
    arena_free(&r.files);
    strbuf_free(&r.text);
    strbuf_free(&r.separator);
    wyrm_model_close(r.model);
    return status;
}

const command embed_command = {
    .name = "embed",
    .summary = "turn passages into vectors, or rank them",
    .usage = "MODEL [TEXT]...",
    .description =
        "Prints a line for each passage: its embedding, or with --query its score. Each TEXT is a passage, "
        "and so is each line of a file, or of standard input if nothing else is given. One that is longer "
        "than the model's context is refused, not cut.\n\n"
        "  wyrm pull \\\n    sentence-transformers/all-MiniLM-L6-v2\n"
        "  wyrm embed all-MiniLM-L6-v2 'Some text'",
    .groups = embed_groups,
    .args_size = sizeof(embed_args),
    .model_first = true,
    .max_operands = INT_MAX,
    .run = embed_run,
};

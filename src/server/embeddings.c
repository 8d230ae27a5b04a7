/* /v1/embeddings and /v1/rerank, and llama-server's forms of them. */
#include "server/embeddings.h"

#include "base/memory.h"
#include "base/util.h"
#include "server/fields.h"
#include "server/request.h"

#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_PASSAGES = 2048 };

#define INPUT_FORMS "a string, an array of token ids, or an array of either"

wyrm_status embeddings_compute(const wyrm_model *model, wyrm_embedder *embedder, const str *query,
                               const wyrm_embed_request *asked, embeddings *result, wyrm_error *err) {
    const int most = wyrm_model_describe(model)->dimensions;
    result->count = asked->count;
    result->width = asked->dimensions > 0 ? MIN(asked->dimensions, most) : most;
    if (!(result->values = calloc(MAX(result->count, 1), (size_t)result->width * sizeof *result->values)))
        return FAIL_MEMORY(err);
    return query ? wyrm_rank(embedder, query->ptr, query->len, asked, result->values, &result->n_tokens, err)
                 : wyrm_embed(embedder, asked, result->values, &result->n_tokens, err);
}

void embeddings_write_vector(strbuf *out, const embeddings *e, size_t index) {
    for (size_t i = 0; i < (size_t)e->width; i++) {
        char number[32];
        snprintf(number, sizeof number, "%c%.9g", i ? ',' : '[', e->values[index * (size_t)e->width + i]);
        strbuf_puts(out, number);
    }
    strbuf_putc(out, ']');
}

/* Three floats make a whole number of digits, so the pieces join. */
static void write_base64(strbuf *out, const embeddings *e, size_t index) {
    enum { PIECE = 3, DIGITS = 16 };
    const float *vector = e->values + index * (size_t)e->width;
    strbuf_putc(out, '"');
    for (int at = 0; at < e->width; at += PIECE) {
        unsigned char digits[DIGITS + 1];
        EVP_EncodeBlock(digits, (const unsigned char *)(vector + at),
                        MIN(PIECE, e->width - at) * (int)sizeof *vector);
        strbuf_puts(out, (const char *)digits);
    }
    strbuf_putc(out, '"');
}

static json_t *describe_usage(const embeddings *e) {
    return json_pack("{s:I, s:I}", "prompt_tokens", (json_int_t)e->n_tokens, "total_tokens",
                     (json_int_t)e->n_tokens);
}

void embeddings_write_list(strbuf *out, const embeddings *e, const char *model, bool base64) {
    strbuf_puts(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < e->count; i++) {
        strbuf_printf(out, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? "," : "", i);
        (base64 ? write_base64 : embeddings_write_vector)(out, e, i);
        strbuf_putc(out, '}');
    }
    strbuf_puts(out, "],\"usage\":");
    json_append(out, describe_usage(e));
    strbuf_puts(out, ",\"model\":");
    json_t *name = json_text(str_of(model));
    json_encode_to(out, name, JSON_ENCODE_ANY);
    json_decref(name);
    strbuf_putc(out, '}');
}

/* The earlier wins a tie. */
static int by_score(const void *a, const void *b) {
    const float *x = *(const float *const *)a, *y = *(const float *const *)b;
    return *x != *y ? (*x < *y) - (*x > *y) : (x > y) - (x < y);
}

json_t *embeddings_ranking(const embeddings *scores, const char *model, size_t top_n) {
    const float **order = (const float **)calloc(scores->count + 1, sizeof *order);
    if (!order)
        return NULL;
    for (size_t i = 0; i < scores->count; i++)
        order[i] = &scores->values[i];
    qsort((void *)order, scores->count, sizeof *order, by_score);
    json_t *results = json_array();
    for (size_t i = 0; i < MIN(top_n, scores->count); i++)
        json_push(&results, json_pack("{s:I, s:f}", "index", (json_int_t)(order[i] - scores->values),
                                      "relevance_score", (double)*order[i]));
    free((void *)order);
    return json_pack("{s:s, s:o, s:o, s:o}", "object", "list", "results", results, "usage",
                     describe_usage(scores), "model", json_text(str_of(model)));
}

static wyrm_status read_ids(const json_t *ids, const char *key, arena *memory, wyrm_passage *p,
                            wyrm_error *err) {
    wyrm_token *tokens = ARENA_NEW(memory, wyrm_token, json_array_size(ids));
    if (!tokens)
        return FAIL_MEMORY(err);
    *p = (wyrm_passage){.length = json_array_size(ids), .tokens = tokens};
    for (size_t i = 0; i < p->length; i++) {
        const int64_t id = json_count(json_array_get(ids, i));
        if (id < 0 || id > INT32_MAX)
            return field_fail(key, INPUT_FORMS, err);
        tokens[i] = (wyrm_token)id;
    }
    return WYRM_OK;
}

/* Documents may be objects, as Cohere's and Jina's clients send them. */
static str text_of(const json_t *item) {
    const json_t *text = json_is_object(item) ? json_member(item, "text") : item;
    return json_is_string(text) ? json_str(text) : (str){0};
}

static wyrm_status read_passages(const json_t *field, const char *key, bool ranks, arena *memory,
                                 wyrm_embed_request *asked, wyrm_error *err) {
    const char *form = ranks ? "an array of strings" : INPUT_FORMS;
    const bool is_list = json_is_array(field) && !json_is_number(json_array_get(field, 0));
    asked->count = is_list ? json_array_size(field) : 1;
    if (asked->count == 0 || asked->count > MOST_PASSAGES)
        return FAIL(err, WYRM_ERR_ARGUMENT, "'%s' has %zu items; send 1 to %d at a time", key, asked->count,
                    MOST_PASSAGES);
    wyrm_passage *passages = ARENA_NEW(memory, wyrm_passage, asked->count);
    if (!(asked->passages = passages))
        return FAIL_MEMORY(err);
    for (size_t i = 0; i < asked->count; i++) {
        const json_t *item = is_list ? json_array_get(field, i) : field;
        const str text = ranks || json_is_string(item) ? text_of(item) : (str){0};
        passages[i] = (wyrm_passage){text.ptr, text.len, NULL};
        if (!text.ptr)
            TRY(!ranks && json_is_array(item) ? read_ids(item, key, memory, &passages[i], err)
                                              : field_fail(key, form, err));
    }
    return WYRM_OK;
}

static bool should_stop(void *user, size_t done) {
    (void)done;
    request *r = user;
    if (request_abandoned(r))
        r->status = STATUS_CLIENT_LEFT;
    return r->status == STATUS_CLIENT_LEFT || r->server->stopping;
}

static wyrm_status load_and_compute(request *r, const str *query, wyrm_embed_request *asked,
                                    embeddings *result, wyrm_error *err) {
    TRY(request_load_any_model(r, err));
    const int waiting = wyrm_embedder_describe(r->loaded->embedder).waiting;
    if (waiting >= request_most_waiting(r))
        return FAIL(err, WYRM_ERR_BUSY, "%d requests are already waiting; try again later", waiting);
    asked->progress = should_stop;
    asked->user = r;
    const double started = clock_seconds();
    TRY(embeddings_compute(r->model->file, r->loaded->embedder, query, asked, result, err));
    snprintf(r->note, sizeof r->note, "%zu inputs, %zu tokens", result->count, result->n_tokens);
    pthread_mutex_lock(&r->server->tally_lock);
    r->tenant->tally.jobs++;
    r->tenant->tally.computed += result->n_tokens;
    r->tenant->tally.prompt_seconds += clock_seconds() - started;
    pthread_mutex_unlock(&r->server->tally_lock);
    return WYRM_OK;
}

static wyrm_status compute_field(request *r, const char *key, const str *query, wyrm_embed_request asked,
                                 embeddings *result, wyrm_error *err) {
    TRY(wyrm_model_check_task(r->model->file, query ? WYRM_TASK_RANK : WYRM_TASK_EMBED, err));
    arena memory = {0};
    wyrm_status status = read_passages(json_member(r->json, key), key, query, &memory, &asked, err);
    if (status == WYRM_OK)
        status = load_and_compute(r, query, &asked, result, err);
    arena_free(&memory);
    return status;
}

wyrm_status request_embed(request *r, const char *key, embeddings *result, wyrm_error *err) {
    wyrm_embed_request asked = r->model->settings.embedding;
    int norm = asked.unnormalized ? -1 : 2;
    TRY(field_int(r->json, "dimensions", 1, INT_MAX, &asked.dimensions, err));
    TRY(field_int(r->json, "embd_normalize", INT_MIN, INT_MAX, &norm, err));
    if (norm != -1 && norm != 2)
        return field_fail("embd_normalize", "2, for a length of 1, or -1", err);
    asked.unnormalized = norm == -1;
    return compute_field(r, key, NULL, asked, result, err);
}

/* llama-server's own form has a list of vectors for each input, since it can leave them unpooled. */
static void write_native_list(strbuf *out, const embeddings *e) {
    for (size_t i = 0; i < e->count; i++) {
        strbuf_printf(out, "%c{\"index\":%zu,\"embedding\":[", i ? ',' : '[', i);
        embeddings_write_vector(out, e, i);
        strbuf_puts(out, "]}");
    }
    strbuf_putc(out, ']');
}

wyrm_status embeddings_create(request *r, wyrm_error *err) {
    int base64 = 0;
    TRY(field_choice(r->json, "encoding_format", "float|base64", &base64, err));
    const bool has_content = json_member(r->json, "content") && !json_member(r->json, "input");
    embeddings result = {0};
    strbuf body = {0};
    wyrm_status status = request_embed(r, has_content ? "content" : "input", &result, err);
    if (status == WYRM_OK) {
        if (base64 || strncmp(r->path, "/v1/", 4) == 0)
            embeddings_write_list(&body, &result, r->model->name, base64);
        else
            write_native_list(&body, &result);
        status = respond_json_text(r, &body, err);
    }
    strbuf_free(&body);
    free(result.values);
    return status;
}

/* Text Embeddings Inference, whose clients send `texts`, answers with a bare list and shorter names. */
static json_t *restate_results(json_t *ranking, const json_t *documents, bool is_tei, bool with_text) {
    json_t *results = ranking ? json_array() : NULL, *result;
    size_t i;
    json_array_foreach(json_member(ranking, "results"), i, result) {
        json_t *index = json_member(result, "index"), *score = json_member(result, "relevance_score");
        json_t *item = json_pack("{s:O, s:O}", "index", index, is_tei ? "score" : "relevance_score", score);
        if (with_text) {
            json_t *text = json_text(text_of(
                json_is_array(documents) ? json_array_get(documents, (size_t)json_count(index)) : documents));
            json_put(&item, is_tei ? "text" : "document", is_tei ? text : json_pack("{s:o}", "text", text));
        }
        json_push(&results, item);
    }
    if (!is_tei) {
        json_put(&ranking, "results", results);
        return ranking;
    }
    json_decref(ranking);
    return results;
}

wyrm_status embeddings_rerank(request *r, wyrm_error *err) {
    const bool is_tei = json_member(r->json, "texts");
    const char *key = is_tei ? "texts" : "documents";
    str query = {0};
    int top_n = MOST_PASSAGES;
    bool with_text = false;
    TRY(field_text(r->json, "query", &query, err));
    TRY(field_int(r->json, "top_n", 0, INT_MAX, &top_n, err));
    TRY(field_bool(r->json, is_tei ? "return_text" : "return_documents", &with_text, err));
    if (!query.ptr)
        return field_fail("query", "a string", err);
    embeddings scores = {0};
    const wyrm_status status = compute_field(r, key, &query, (wyrm_embed_request){0}, &scores, err);
    json_t *ranking = status == WYRM_OK ? embeddings_ranking(&scores, r->model->name, (size_t)top_n) : NULL;
    free(scores.values);
    TRY(status);
    return respond_json(r, restate_results(ranking, json_member(r->json, key), is_tei, with_text), err);
}

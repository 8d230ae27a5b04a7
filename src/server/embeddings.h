/* Embeddings and ranks for a request, and their replies, which `wyrm embed` prints too. */
#ifndef SERVER_EMBEDDINGS_H
#define SERVER_EMBEDDINGS_H

#include "base/json_values.h"
#include "wyrm.h"

/* Start from {0}, and free `values` in the end. */
typedef struct embeddings {
    float *values; /* [count][width] */
    size_t count, n_tokens;
    int width; /* 1 for scores */
} embeddings;

/* wyrm_rank if there is a `query`, and otherwise wyrm_embed. */
wyrm_status embeddings_compute(const wyrm_model *model, wyrm_embedder *embedder, const str *query,
                               const wyrm_embed_request *asked, embeddings *result, wyrm_error *err);

/* Appends one vector as a JSON array. Jansson would take five times the memory, and print 17 digits. */
void embeddings_write_vector(strbuf *out, const embeddings *e, size_t index);

/* Appends OpenAI's reply. */
void embeddings_write_list(strbuf *out, const embeddings *e, const char *model, bool base64);

/* The reply to a request to rerank: the `top_n` best, in order. NULL if memory has run out. */
json_t *embeddings_ranking(const embeddings *scores, const char *model, size_t top_n);

/* Embeds a field of the body, which is a text, token ids or a list of either, with the body's `dimensions`.
 * The request holds its model, which this loads. */
struct request;
wyrm_status request_embed(struct request *r, const char *key, embeddings *result, wyrm_error *err);

#endif

#include "cli/flags/groups.h"

/* A reranker needs no flag, so "rank" changes nothing. */
static wyrm_status parse_pooling(const char *text, void *field, wyrm_error *err) {
    int choice;
    TRY(parse_choice(text, "rank|mean|cls|last", &choice, err));
    *(wyrm_pooling *)field = (wyrm_pooling)choice;
    return WYRM_OK;
}

static wyrm_status parse_norm(const char *text, void *field, wyrm_error *err) {
    int choice;
    TRY(parse_choice(text, "2|-1", &choice, err));
    *(bool *)field = choice;
    return WYRM_OK;
}

static const option embedding_options[] = {
    OPTION("--pooling", "mean|cls|last", CUSTOM, wyrm_embed_request, pooling,
           "which tokens make an embedding (default: the model's)", .parse = parse_pooling),
    OPTION("--embd-normalize", "2|-1", CUSTOM, wyrm_embed_request, unnormalized,
           "2 scales embeddings to a length of 1 (default); -1 leaves them", .parse = parse_norm),
    IGNORED_OPTION("--embeddings --embedding --reranking --rerank", NULL,
                   "the model's file says what it is for"),
    {0},
};
const option_group embedding_group = {.title = "Embeddings", .options = embedding_options};

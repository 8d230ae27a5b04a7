/* How often each token occurs among the most recent ones. Adding a token allocates nothing. */
#ifndef TEXT_SAMPLE_HISTORY_H
#define TEXT_SAMPLE_HISTORY_H

#include "wyrm/core.h"

typedef struct token_history {
    uint32_t *counts; /* [vocabulary]; NULL if nothing is remembered */
    int distinct;
    wyrm_token *ring; /* [window]; NULL if nothing is forgotten */
    size_t window, added;
} token_history;

/* Longer windows are cut to this, which is more than any context that fits in memory. */
enum { HISTORY_MAX_WINDOW = 1 << 22 };

/* A window of 0 remembers nothing, and a negative one everything. */
bool token_history_init(token_history *history, int vocabulary, int window);
void token_history_free(token_history *history);
void token_history_clear(token_history *history, int vocabulary);
void token_history_add(token_history *history, wyrm_token token);

#endif

#include "text/sample/history.h"

#include "base/util.h"

#include <stdlib.h>
#include <string.h>

bool token_history_init(token_history *history, int vocabulary, int window) {
    *history = (token_history){0};
    if (window == 0)
        return true;
    history->counts = calloc((size_t)vocabulary, sizeof *history->counts);
    if (window > 0) {
        history->window = (size_t)MIN(window, HISTORY_MAX_WINDOW);
        history->ring = calloc(history->window, sizeof *history->ring);
    }
    return history->counts && (history->ring || window < 0);
}

void token_history_free(token_history *history) {
    free(history->counts);
    free(history->ring);
}

void token_history_clear(token_history *history, int vocabulary) {
    if (history->added)
        memset(history->counts, 0, (size_t)vocabulary * sizeof *history->counts);
    history->distinct = 0;
    history->added = 0;
}

void token_history_add(token_history *history, wyrm_token token) {
    if (!history->counts)
        return;
    if (history->ring) {
        wyrm_token *oldest = &history->ring[history->added % history->window];
        if (history->added >= history->window)
            history->distinct -= --history->counts[*oldest] == 0;
        *oldest = token;
    }
    history->distinct += history->counts[token]++ == 0;
    history->added++;
}

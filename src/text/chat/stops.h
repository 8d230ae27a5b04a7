/* Finds stop strings in a stream of text, wherever it is cut. */
#ifndef CHAT_STOPS_H
#define CHAT_STOPS_H

#include "base/str.h"

/* Start from {0}, and set the strings, none of which is empty. */
typedef struct stop_filter {
    const str *stops;
    size_t n_stops;
    strbuf pending;
    size_t released; /* of `pending`, by the last call */
    const str *found;
} stop_filter;

/* Returns the text that is now known to come before any stop string, valid until the next call. With `last`
 * nothing is held back. Check `pending.failed` afterwards. */
str stop_filter_feed(stop_filter *f, str text, bool last);

/* How many of the last bytes fed have not been returned. */
static inline size_t stop_filter_held(const stop_filter *f) {
    return f->pending.len - f->released;
}

#endif

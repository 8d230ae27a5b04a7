/* Cuts a document into passages, at the strongest boundary that lets each fit the embedder. */
#ifndef SEARCH_CUT_H
#define SEARCH_CUT_H

#include "base/str.h"

/* All count from 1. A PDF has only `page`, and any other file only lines. */
typedef struct location {
    int page, first_line, last_line;
} location;

typedef struct passage {
    str text;    /* within the document's */
    str heading; /* of Markdown: the last before the text; or empty */
    location at;
} passage;

/* Sets `*fits` to the text's length if it fits, and otherwise to a guess at how many of its bytes would. */
typedef wyrm_status text_measure(void *user, str text, size_t *fits, wyrm_error *err);
typedef wyrm_status passage_taker(void *user, const passage *p, wyrm_error *err);

/* `text` is as document_text gives it. Only white space is left out. */
wyrm_status cut_passages(const char *name, str text, text_measure *measure, passage_taker *take, void *user,
                         wyrm_error *err);

/* Of the character that `at` is in. */
static inline size_t character_start(str text, size_t at) {
    while (at > 0 && at < text.len && (text.ptr[at] & 0xC0) == 0x80)
        at--;
    return at;
}

#endif

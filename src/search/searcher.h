/* What all the searches of a chat share: the embedder, which is found and loaded when it is first needed,
 * and the ways to tell the user what is going on. */
#ifndef SEARCH_SEARCHER_H
#define SEARCH_SEARCHER_H

#include "base/str.h"
#include "hub/watcher.h"
#include "wyrm.h"

#define DEFAULT_EMBEDDER "sentence-transformers/all-MiniLM-L6-v2"

typedef enum text_role { TEXT_PASSAGE, TEXT_QUESTION } text_role;

typedef struct searcher {
    const char *name; /* a path or a pulled model; NULL for the default */
    wyrm_engine_options engine;

    /* The caller sets these three. */
    bool may_fetch; /* the default embedder */
    watcher watch;
    void (*note)(const char *format, ...) PRINTF_LIKE(1);

    wyrm_model *model;
    wyrm_embedder *embedder;
    uint64_t identity; /* of the model's bytes and prefixes */
    int dimensions;
    size_t most_tokens;
    const char *prefixes[2]; /* by role */
    wyrm_tokens tokens;
} searcher;

/* It takes the device and the cores of the model that answers. */
searcher searcher_for(const char *embedder, const wyrm_engine_options *chat);

/* Opens the model, unless it is open, and loads nothing. The calls below need that. */
wyrm_status searcher_open(searcher *s, wyrm_error *err);
/* It may be opened again. */
void searcher_close(searcher *s);

/* As a text_measure. A passage leaves some room for its title. */
wyrm_status searcher_measure(searcher *s, text_role role, str text, size_t *fits, wyrm_error *err);

/* Appends the tokens that are embedded for a text which fits. The title is shortened if need be. */
wyrm_status searcher_tokenize(searcher *s, text_role role, str title, str text, wyrm_tokens *tokens,
                              wyrm_error *err);

/* Fills [count][dimensions]. `n_coming`, how many passages are to be embedded in all, picks the device. */
wyrm_status searcher_embed(searcher *s, const wyrm_passage *passages, size_t count, size_t n_coming,
                           float *vectors, wyrm_error *err);

#endif

/* A user's message with what the model needs to answer it: attached files whole if they fit, and otherwise
 * their best passages; then a folder's; then the question. It stays so in the conversation, and so each
 * prompt begins with the one before. */
#ifndef SEARCH_COMPOSE_H
#define SEARCH_COMPOSE_H

#include "base/json_values.h"
#include "search/index.h"

enum { MAX_ATTACHED_FILES = 16, USUAL_PASSAGES = 5 };

typedef struct message_sources {
    searcher *searcher;
    folder_index *folder; /* or NULL */
    const json_t *files;  /* attached, the latest last, each with a `name` and a `text`; or NULL */
    database *cache;      /* for texts_search */
    int n_passages;       /* at most, from the folder, and as many from the files */

    const wyrm_vocab *vocab; /* of the model that answers */
    int context;
    str system;
    str seen; /* the earlier messages in the context, whose files and passages are not repeated */
} message_sources;

/* Start from {0}. */
typedef struct composed_message {
    strbuf content;
    strbuf note;         /* says which files were too long, and so were searched; or is empty */
    json_t *sources;     /* of each passage, the best first: `name`, `page`, `first_line` and `last_line` */
    bool relies_on_seen; /* something was left out for being there */
} composed_message;

wyrm_status message_compose(const message_sources *from, str question, composed_message *message,
                            wyrm_error *err);
void composed_message_free(composed_message *message);

/* Whether they are within the limits, and have different names. */
wyrm_status attached_files_check(const json_t *files, wyrm_error *err);

/* Appends one of `sources` as the model reads it, such as "notes.md, lines 3-9". */
void source_write(strbuf *out, const json_t *source);

/* As in a prompt, the text can spell no control token. */
wyrm_status count_tokens(const wyrm_vocab *vocab, str text, size_t *count, wyrm_error *err);

#endif

/* Which file a client's name for a model stands for. A name is only ever compared with those in the store,
 * which is read afresh each time, and is never taken as a path. */
#ifndef SERVER_MODEL_NAMES_H
#define SERVER_MODEL_NAMES_H

#include "hub/store.h"
#include "server/server.h"

typedef struct model_file {
    model_name name; /* as responses give it */
    char path[PATH_BYTES];
    file_stamp stamp, companion_stamps[N_COMPANIONS]; /* zeros for one that is absent */
} model_file;

/* For a model that the user named. */
wyrm_status model_file_at(const char *path, const char *name, model_file *file, wyrm_error *err);
/* False for an unfinished pull, or if the file has just gone. */
bool model_file_stored(const store *s, const stored_model *model, model_file *file);

/* Without the "hf.co/" and ":latest" that Ollama's clients add. */
str model_name_bare(str name);
/* As store_find, for a name that may have those. */
wyrm_status model_name_find(const store *s, str name, const stored_model **model, wyrm_error *err);

/* The model that answers to `name`, which may be empty. WYRM_ERR_IO means that none does. */
wyrm_status model_file_find(const server_options *options, str name, model_file *file, wyrm_error *err);

/* Calls `visit` for each model that is served, in the order of their names, until it fails. */
typedef wyrm_status model_visitor(void *user, const model_file *file, wyrm_error *err);
wyrm_status model_files_visit(const server_options *options, model_visitor *visit, void *user,
                              wyrm_error *err);

/* As store_remove, and the prompts that are stored for it go too. */
wyrm_status model_remove(const store *s, const stored_model *model, wyrm_error *err);

/* Whether two are the same version of one file. */
bool model_file_is(const model_file *a, const model_file *b);
/* Whether the path still leads to this version, with the same companions beside it. */
bool model_file_is_current(const model_file *file);

#endif

/* The folder of pulled models. A model is STEM.gguf, or STEM-00001-of-0000N.gguf and the parts after it.
 * Beside it may be its companions; STEM.json, which says where it came from; and STEM.part, the folder of an
 * unfinished pull. The stem is the model's name, with OWNER/REPO:QUANT spelled OWNER+REPO@QUANT. */
#ifndef HUB_STORE_H
#define HUB_STORE_H

#include "base/file.h"
#include "wyrm/image.h"

#include <time.h>

enum { MODEL_NAME_BYTES = 256 };

/* Turns a model argument, a path or the name of a pulled model, into a path, in a buffer of PATH_BYTES. */
wyrm_status store_resolve(const char *argument, char *path, wyrm_error *err);

/* A further GGUF file that is pulled, found and removed with its model, as STEM.MARK. */
typedef enum companion_kind { COMPANION_PROJECTOR, COMPANION_HEAD, N_COMPANIONS } companion_kind;

typedef struct companion_names {
    const char *mark; /* also the word that tells such a file in a repository */
    const char *title;
} companion_names;

extern const companion_names companions[N_COMPANIONS];

/* Where the companion of any model file belongs, in a buffer of PATH_BYTES. */
wyrm_status companion_path(const char *model, companion_kind kind, char *path, wyrm_error *err);
/* The same, and whether it is there. */
bool companion_find(const char *model, companion_kind kind, char *path);
/* Of all that it has. */
uint64_t companion_bytes(const char *model);

/* Adds the projector that lies beside a model, if there is one. If it cannot be used, that is only a warning.
 */
wyrm_status model_add_own_projector(wyrm_model *model, int max_tokens, wyrm_error *err);

typedef struct model_name {
    char text[MODEL_NAME_BYTES];
} model_name;

/* The reverse: what `wyrm list` calls a file of the store, and the file name of any other. */
model_name store_name_of(const char *path);

typedef struct stored_model {
    char name[MODEL_NAME_BYTES];
    char file[MODEL_NAME_BYTES]; /* the first part; empty while there is only an unfinished pull */
    char stem[MODEL_NAME_BYTES];
    uint64_t bytes; /* on disk, companions and an unfinished pull included */
    time_t modified;
} stored_model;

typedef struct store {
    char folder[PATH_BYTES];
    stored_model *models; /* sorted by name */
    size_t n_models, capacity;
} store;

/* Lists the folder, which need not exist. Close the store even if this fails. */
wyrm_status store_open(store *s, wyrm_error *err);
void store_close(store *s);

/* Ignores case. A short name will do, and so will a name without its owner or quantisation if it fits one
 * model only. */
wyrm_status store_find(const store *s, const char *name, const stored_model **model, wyrm_error *err);

/* Where the model `name` belongs, without any suffix, in a buffer of PATH_BYTES. */
wyrm_status store_stem_path(const store *s, const char *name, char *path, wyrm_error *err);

/* Deletes the GGUF files with this stem, except those of a set of `n_parts_kept`. */
wyrm_status store_remove_parts(const store *s, const char *stem, int n_parts_kept, wyrm_error *err);

/* Deletes a model, and whatever else the store has of it, unless it is being pulled. */
wyrm_status store_remove(const store *s, const stored_model *model, wyrm_error *err);

/* A file name taken apart. A file that is not split is part 1 of 1. */
typedef struct gguf_name {
    str stem;
    int part, n_parts;
} gguf_name;

/* False if `name` does not end in .gguf; the stem is then all of it. */
bool gguf_name_parse(const char *name, gguf_name *parsed);

/* The reverse, in a buffer of PATH_BYTES. */
wyrm_status gguf_name_format(gguf_name name, char *path, wyrm_error *err);

/* The bytes in the files directly inside a folder; 0 if it cannot be read. */
uint64_t folder_bytes(const char *path);

#endif

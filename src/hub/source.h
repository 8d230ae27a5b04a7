/* Turns what a user asked to pull into the files to download, and the name of the model that they make. */
#ifndef HUB_SOURCE_H
#define HUB_SOURCE_H

#include "hub/convert.h"
#include "hub/repo.h"
#include "hub/store.h"

typedef struct source {
    char name[MODEL_NAME_BYTES];
    bool is_url;
    remote_file *files; /* the parts of a GGUF model, or the shards of a checkpoint */
    size_t n_files, capacity;
    remote_file companions[N_COMPANIONS]; /* without a URL if the repository has none */
    bool needs_conversion;
    conversion conversion; /* all but its last step is done */
    conversion projector;  /* likewise; without a family if the checkpoint has none */
    strbuf small_files;    /* the checksums of what else went into the conversion */
    repo repo;
    arena strings;
} source;

/* `text` is a short name, OWNER/REPO[:QUANT] or a URL; anything else is WYRM_ERR_ARGUMENT. Close the source
 * even if this fails. */
wyrm_status source_open(source *s, http_client *client, const char *text, wyrm_error *err);
void source_close(source *s);

#endif

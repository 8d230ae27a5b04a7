/* What an architecture file works with.
 *
 * The first failure is kept in the loader, and later calls return harmless values, so an architecture reads
 * like a list of facts with no error handling. */
#ifndef MODEL_LOADER_H
#define MODEL_LOADER_H

#include "model/tower.h"

typedef struct loader {
    const gguf *file;
    tower *tower;
    int layer;                /* whose keys and tensors are meant, or GLOBAL */
    const char *layer_prefix; /* what comes before "blk.N." in its tensors' names, or NULL */
    float eps;                /* of the norms that are read from now on */
    norm_kind norm_kind;      /* likewise */
    activation activation;    /* likewise, of the blocks */
    bool *was_read;           /* for each tensor of the file */
    wyrm_status status;
    wyrm_error *err;
} loader;

enum { GLOBAL = -1, REQUIRED = -1 };

/* Far above any real model, and low enough that sums and small multiples of sizes fit an int. */
enum { MAX_LAYERS = 1024, MAX_BLOCKS_IN_LAYER = 4, MAX_SIZE = 1 << 24 };

/* Makes each layer current in turn, and returns false after the last or after a failure. */
bool next_layer(loader *l);
/* The next block of the current layer, which may have MAX_BLOCKS_IN_LAYER of them. */
block *add_block(loader *l, block_kind kind, norm before);

/* Fail, unless the condition holds. `what` completes "the file is damaged: " or "wyrm cannot run ". */
void expect(loader *l, bool condition, const char *what);
void refuse_if(loader *l, bool condition, const char *what);

/* Keys are named without the architecture in front. Inside a layer, an array gives that layer's entry. */
const gguf_value *find_key(const loader *l, const char *key);
int key_count(loader *l, const char *key, int fallback); /* from 0; fallback may be REQUIRED */
int key_size(loader *l, const char *key, int fallback);  /* from 1 */
float key_float(loader *l, const char *key, float fallback);
double key_number(loader *l, const char *key); /* of either sign; 0 if it is absent */
str key_string(loader *l, const char *key, const char *fallback);
/* The product, if it is a possible size. */
int size_product(loader *l, int a, int b);

/* Tensors are named without "blk.N." in front. Matrices and projections leave off ".weight" too. */
bool has_tensor(const loader *l, const char *name);
/* One of its dimensions, the fastest being 0; or 1 after a failure, such as its absence. */
int tensor_size(loader *l, const char *name, int dimension);
const float *read_floats(loader *l, const char *name, int cols, int rows);
const float *read_vector(loader *l, const char *name, int count);
const float *read_optional_vector(loader *l, const char *name, int count);
norm read_norm(loader *l, const char *name); /* of the tower's width */
/* Of any width, with its bias if it is a layer norm and has one. The name leaves off ".weight". */
norm read_biased_norm(loader *l, const char *name, int width);
/* A tensor of one value, which may be infinite. */
float read_scalar(loader *l, const char *name, const char *suffix);
void check_taps(loader *l, int n_taps);
const float *read_taps(loader *l, const char *name, int n_taps, int channels);
projection read_projection(loader *l, const char *name, int cols, int rows); /* with its bias, if any */
/* A tensor of any shape whose first dimensions make up `cols`, and the others `rows`. The name is in full. */
matrix read_flattened(loader *l, const char *name, int cols, int rows);
projection projection_slice(projection whole, int first_row, int rows);
/* Rows first_row to first_row + rows of each of `count` stacked matrices of `all_rows` rows. */
const matrix *read_stack(loader *l, const char *name, int cols, int all_rows, int count, int first_row,
                         int rows);

/* ollama.c: once the architecture has been read, names the true cause for a file from Ollama's converter. */
void refuse_ollamas_layout(loader *l);

/* The last step: fails if a key or tensor that changes the results has been left unread. */
void check_all_obeyed(loader *l);
void refuse_unobeyed(loader *l, const char *kind, str name); /* `kind` is such as "key" */

/* Zeroed; NULL after a failure. */
void *loader_alloc(loader *l, size_t count, size_t size);

#endif

/* The body of a response on its way out. Its JSON may have gaps, which are filled as the client reads: with
 * lists that would be far larger as Jansson's values, and with JSON that must keep its spelling. */
#ifndef SERVER_OUTPUT_H
#define SERVER_OUTPUT_H

#include "base/json_values.h"

struct generation;
typedef void item_writer(struct generation *g, size_t index, strbuf *out);

typedef struct gap {
    struct generation *choice;
    item_writer *write;
    size_t first, next, end;
} gap;

/* Start from {0}, and append to `text`. */
typedef struct output {
    strbuf text, item;
    size_t text_read, item_read;
    gap *gaps, open;
    size_t n_gaps, capacity;
} output;

/* A value that stands for the items from `first` to `end`, with commas between them; or NULL. */
json_t *output_gap(output *o, struct generation *g, item_writer *write, size_t first, size_t end);

/* Returns 0 once everything has been read, or if `text` or `item` has failed. */
size_t output_read(output *o, char *buffer, size_t size);
void output_free(output *o);

#endif

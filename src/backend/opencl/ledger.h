/* What has been learnt about devices, kept between runs as one word for each key.
 *
 * The file is the line "wyrm ledger 1", then lines of a hexadecimal key and a word; the last line for a key
 * counts. Lines are appended one at a time, so processes share it and a crash loses nothing. If it cannot be
 * read or written, things are only learnt again. */
#ifndef OPENCL_LEDGER_H
#define OPENCL_LEDGER_H

#include "base/error.h"

enum { LEDGER_WORD_BYTES = 40 };

/* Start from {.name = ...}: its file in the state folder "devices". */
typedef struct ledger {
    const char *name;
    bool was_read, file_is_ours;
    wyrm_error refusal; /* why the file is left alone: it could not be read, or is of a later version */
    struct ledger_entry {
        uint64_t key;
        char word[LEDGER_WORD_BYTES];
    } *entries;
    size_t count, capacity;
} ledger;

/* Empty if there is none. Valid until the next ledger_put. */
const char *ledger_get(ledger *l, uint64_t key);
/* This process remembers the word even if writing it fails. */
wyrm_status ledger_put(ledger *l, uint64_t key, const char *word, wyrm_error *err);
void ledger_free(ledger *l);

#endif

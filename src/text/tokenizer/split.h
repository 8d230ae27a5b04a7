/* Pre-tokenizers: the patterns that cut text into the pieces within which byte-level BPE merges. */
#ifndef TEXT_TOKENIZER_SPLIT_H
#define TEXT_TOKENIZER_SPLIT_H

#include "base/str.h"

enum { SPLIT_MAX_STAGES = 4 };

typedef struct split_rule {
    const char *names;                      /* values of tokenizer.ggml.pre, each between spaces */
    const char *patterns[SPLIT_MAX_STAGES]; /* each cuts up the pieces of the one before */
    bool whole_first;                       /* a piece that is a token is not merged */
    bool adds_bos;                          /* unless the file says otherwise */
} split_rule;

/* NULL if the name is unknown. */
const split_rule *split_rule_find(str name);

/* Threads may share one. */
typedef struct splitter splitter;

wyrm_status splitter_new(const split_rule *rule, splitter **result, wyrm_error *err);
void splitter_free(splitter *s);

typedef wyrm_status split_piece_fn(void *user, str piece);

/* Passes on every byte of `text`, in order. A run of bytes that is not UTF-8 is a piece of its own. */
wyrm_status splitter_run(const splitter *s, str text, split_piece_fn *fn, void *user, wyrm_error *err);

#endif

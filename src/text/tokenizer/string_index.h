/* Finds a string's place in a GGUF array of strings, without copying any of them. */
#ifndef TEXT_TOKENIZER_STRING_INDEX_H
#define TEXT_TOKENIZER_STRING_INDEX_H

#include "gguf/reader.h"

enum { STRING_INDEX_MAX_COUNT = (1 << 22) - 1, STRING_INDEX_MAX_BYTES = 4096 };

/* Start from {0}, which is empty. */
typedef struct string_index {
    const uint8_t *base;
    uint32_t *offsets; /* [count], from base */
    uint32_t *slots;   /* part of the hash above the place + 1; 0 if free */
    uint32_t mask;
    uint64_t seed;
    int count;
    size_t longest, total_bytes;
} string_index;

wyrm_status string_index_build(string_index *index, const gguf *file, const char *key, wyrm_error *err);
void string_index_free(string_index *index);

str string_index_at(const string_index *index, int place);
/* The first place that holds `text`, or -1. */
int string_index_find(const string_index *index, str text);

#endif

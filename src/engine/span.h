/* The rows of an image in a sequence. Their ids follow from the image's content, so that sequences and the
 * cache match them as they do tokens, and say which of them take a position, so that text can follow without
 * it. */
#ifndef ENGINE_SPAN_H
#define ENGINE_SPAN_H

#include "base/util.h"
#include "model/tower.h"

/* One tile. */
typedef struct span {
    int first;
    int columns, rows;
    float *values; /* [rows][columns][the model's width]; NULL while it is not encoded */
} span;

static inline int span_end(const span *s) {
    return s->first + s->columns * s->rows;
}

/* With M-RoPE, a tile takes only as many positions as its longer side. */
static inline int image_positions(const tower *text, int columns, int rows) {
    return text->ropes[0].axes ? MAX(columns, rows) : columns * rows;
}

/* These are stored in slot files. */
static inline wyrm_token image_row_id(uint64_t hash, bool takes_no_position) {
    return -2 - (wyrm_token)((hash & 0x3FFFFFFE) | takes_no_position);
}

static inline bool token_is_image_row(wyrm_token token) {
    return token < WYRM_NO_TOKEN;
}

static inline bool token_takes_position(wyrm_token token) {
    return !token_is_image_row(token) || token % 2 == 0;
}

/* How many of `count` tokens come before any image. */
static inline int text_prefix(const wyrm_token *tokens, int count) {
    int length = 0;
    while (length < count && !token_is_image_row(tokens[length]))
        length++;
    return length;
}

#endif

/* Splits a template into tokens, applying white-space control with trim_blocks and lstrip_blocks on. */
#ifndef JINJA_LEXER_H
#define JINJA_LEXER_H

#include "text/jinja/value.h"

typedef enum jtoken_kind {
    JTOKEN_END,
    JTOKEN_DATA, /* text outside tags */
    JTOKEN_PRINT_OPEN,
    JTOKEN_BLOCK_OPEN,
    JTOKEN_CLOSE, /* of either */
    JTOKEN_NAME,
    JTOKEN_LITERAL,
    JTOKEN_SYMBOL,
} jtoken_kind;

typedef struct jtoken {
    jtoken_kind kind;
    int line;
    str spelling;
    jvalue value; /* of a literal */
    struct jtoken *next;
} jtoken;

/* The last token is JTOKEN_END, and is its own successor. The tokens do not point into `source`. */
const jtoken *jlexer_read(jinja *j, str source);

#endif

/* Lays text out for a terminal as it comes: lines break between words, by the cells that characters take.
 * Control characters become '?', so the only escapes are those of the styles. */
#ifndef CLI_WRAP_H
#define CLI_WRAP_H

#include "base/str.h"

#include <stdio.h>

enum {
    STYLE_BOLD = 1,
    STYLE_DIM = 2,
    STYLE_ITALIC = 4,
    STYLE_UNDERLINE = 8,
    STYLE_STRIKE = 16,
    STYLE_CODE = 32,
    STYLE_REMARK = 64,
};

enum { WRAP_WORD_CHARACTERS = 256, WRAP_MARGIN_BYTES = 128 };

/* Start from the first group of fields, and zeros. */
typedef struct wrap {
    FILE *file;
    strbuf *text; /* is written to instead, unless it is NULL */
    int width;
    bool colour;
    bool cuts_words; /* else one that is longer than a line is left to the terminal, and can be copied */
    char margin[WRAP_MARGIN_BYTES]; /* begins each line after a break */

    int column;
    int widest_line, widest_word;

    struct wrap_character {
        uint32_t code;
        uint8_t style, cells;
        bool joined;              /* to the one before, as an accent or a part of an emoji is */
    } word[WRAP_WORD_CHARACTERS]; /* held until it is known to fit */
    int word_len, word_cells, spaces;
    int run_cells; /* of the whole word, with what has been written of it */
    uint32_t last;
    int32_t cluster_state;
    unsigned shown_style;
} wrap;

/* `text` has whole characters. */
void wrap_write(wrap *w, unsigned style, str text);
/* The same with no breaks but its own, and with its tabs and spaces kept. */
void wrap_verbatim(wrap *w, unsigned style, str text);
/* Writes the word that is held, and leaves the terminal in its ordinary style. */
void wrap_flush(wrap *w);
/* The same, and then a newline. The margin is emptied. */
void wrap_end_line(wrap *w);

/* Adds spaces to the margin, which takes at most half of a line. */
void wrap_indent(wrap *w, int cells);
/* Writes spaces up to a column. */
void wrap_pad(wrap *w, int column);
/* Writes what another `wrap` has laid out, less its newline. */
void wrap_copy(wrap *w, str laid_out);

/* Of plain text, or of a line that a `wrap` has laid out. */
int text_cells(str text);

#endif

/* Text as editors save it: UTF-8 with or without a byte-order mark, or UTF-16 with one, and any line ends.
 * This is for the executable only, which links iconv. */
#ifndef BASE_ENCODING_H
#define BASE_ENCODING_H

#include "base/str.h"

typedef enum text_encoding { TEXT_UNSEEN, TEXT_UTF8, TEXT_UTF16_LITTLE, TEXT_UTF16_BIG } text_encoding;

/* By how the text begins. */
text_encoding text_encoding_of(str bytes);

/* How far a text has been read. Start from {0}. */
typedef struct text_place {
    text_encoding encoding;
    size_t lines;
    bool after_return;
} text_place;

/* Appends whole lines, which begin at `place`, as UTF-8 with plain newlines. Anything else is refused, in a
 * message that calls the text `name`. */
wyrm_status text_decode(const char *name, str bytes, text_place *place, strbuf *text, wyrm_error *err);

/* Whether bytes that begin at `place`, at least one, end with a line's end. */
bool text_ends_line(str bytes, const text_place *place);

#endif

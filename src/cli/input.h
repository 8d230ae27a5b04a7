/* Text that the user supplies in a file or a flag. A path of "-" is standard input. */
#ifndef CLI_INPUT_H
#define CLI_INPUT_H

#include "base/encoding.h"

enum { MAX_INPUT_BYTES = 256 << 20 };

/* Appends the file byte for byte. */
wyrm_status input_read_bytes(const char *path, strbuf *bytes, wyrm_error *err);

/* Appends the file as UTF-8 with plain newlines, whether it was saved so, with a byte-order mark, as
 * UTF-16 or with carriage returns. Anything else is refused. */
wyrm_status input_read_text(const char *path, strbuf *text, wyrm_error *err);

/* As input_read_text, without the newline that editors put at the end. */
wyrm_status input_read_prompt(const char *path, strbuf *text, wyrm_error *err);

/* Fills an empty buffer with a Jinja template, from its own file or from a model's JSON settings. */
wyrm_status input_read_template(const char *path, strbuf *source, wyrm_error *err);

/* As input_read_text, for the next line of standard input. Appends nothing at its end. */
wyrm_status input_read_line(text_place *place, strbuf *text, wyrm_error *err);

/* Appends `text` with \n, \r, \t, \', \", \\ and \xHH replaced. */
void input_unescape(const char *text, strbuf *out);

#endif

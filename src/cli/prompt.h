/* A prompt in parts: from flags, from files, and from standard input if that belongs with them. */
#ifndef CLI_PROMPT_H
#define CLI_PROMPT_H

#include "base/str.h"
#include "cli/options.h"

enum { MOST_PARTS = 256 };

typedef struct prompt_part {
    enum { PART_TEXT, PART_FILE, PART_BYTES } kind;
    const char *value;
} prompt_part;

typedef struct prompt_parts {
    prompt_part items[MOST_PARTS];
    int count;
} prompt_parts;

/* Each adds to a prompt_parts: the text itself, a text file less its last newline, or a file's every byte. */
option_parser prompt_add_text, prompt_add_file, prompt_add_bytes;

/* Joins the parts to `text`. With `escapes`, \n and its like are replaced in those that are no file. */
wyrm_status prompt_read(const prompt_parts *parts, bool escapes, strbuf *text, wyrm_error *err);

/* Moves `part` to the end of `text`, after a blank line. */
wyrm_status prompt_join(strbuf *text, strbuf *part, wyrm_error *err);

/* Whether standard input, which is no terminal, belongs with other parts. It does not if it is a file that a
 * script has begun to read; or, with `*gave_up` set, a pipe that the calling program leaves open and silent.
 */
bool prompt_takes_stdin(bool *gave_up);

/* After giving up: fails if input has come since, as the reply was made without it. */
wyrm_status prompt_check_stdin_silent(wyrm_error *err);

#endif

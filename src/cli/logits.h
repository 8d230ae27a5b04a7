/* The file of --save-logits: rows of little-endian f32, and nothing else. */
#ifndef CLI_LOGITS_H
#define CLI_LOGITS_H

#include "base/file.h"
#include "wyrm.h"

typedef struct logits_file {
    int fd;
    char path[PATH_BYTES], temporary[PATH_BYTES]; /* the second is empty for a pipe or a device */
} logits_file;

wyrm_status logits_check(const char *path, wyrm_error *err);
wyrm_status logits_begin(logits_file *file, const char *path, wyrm_error *err);
wyrm_status logits_write(const logits_file *file, wyrm_scores row, wyrm_error *err);
/* Unless the rows are `whole`, an earlier file stays as it was. */
wyrm_status logits_end(const logits_file *file, bool whole, wyrm_error *err);

#endif

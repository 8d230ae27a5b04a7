/* The file of --save-logits: rows of little-endian f32, and nothing else. */
#ifndef CLI_CHAT_LOGITS_H
#define CLI_CHAT_LOGITS_H

#include "wyrm.h"

wyrm_status logits_check(const char *path, wyrm_error *err);

/* Reads `usage->prompt` tokens into sequence 0, ahead of a reply of at most `reply` tokens, and counts them
 * in `usage`. After a failure or Ctrl-C, an earlier file stays as it was. */
wyrm_status logits_save(wyrm_engine *engine, const wyrm_token *tokens, int reply, const char *path,
                        wyrm_usage *usage, wyrm_error *err);

#endif

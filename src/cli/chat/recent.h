/* The chats that are saved as they go, one to a file, for --continue. The oldest make way. */
#ifndef CLI_CHAT_RECENT_H
#define CLI_CHAT_RECENT_H

#include "base/file.h"
#include "cli/chat/conversation.h"

/* Start from {0}. */
typedef struct recent_chat {
    char path[PATH_BYTES]; /* empty until the chat has a file */
    json_t *saved;         /* what that holds */
} recent_chat;

/* Reads the chat that was added to last. */
wyrm_status recent_open_latest(recent_chat *r, wyrm_error *err);

/* Brings the file up to date, and takes over `settings`, which become further members of it. A chat with no
 * turns has no file. */
wyrm_status recent_save(recent_chat *r, const conversation *c, json_t *settings, wyrm_error *err);

/* The file stays as it is, and the next save begins another. */
void recent_close(recent_chat *r);

/* Removes every file, and counts them. */
wyrm_status recent_clear(int *count, wyrm_error *err);

#endif

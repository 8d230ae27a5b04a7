/* Starts this program again with another LD_LIBRARY_PATH, which the linker reads only once. */
#ifndef PLATFORM_RESTART_H
#define PLATFORM_RESTART_H

#include "base/str.h"

#include <sys/types.h>

typedef enum library_path {
    PATH_GIVEN,         /* as the user set it */
    PATH_CLEAN,         /* without the folders that break vendor libraries */
    PATH_VENDOR,        /* /vendor/lib64, then the clean path */
    PATH_SYSTEM_VENDOR, /* /system/vendor/lib64, likewise */
    N_LIBRARY_PATHS,
} library_path;

/* Allows restarts, with these arguments. After one, it puts the user's environment back for the sake of
 * child processes, and returns the task that restart_with was given; otherwise NULL. */
const char *restart_allow(char **argv);
bool restart_allowed(void);

/* The path that this process was started with. */
library_path restart_current_path(void);

/* Replaces this process, keeping its arguments and descriptors. Returns only if it fails. `task` may be
 * NULL. */
wyrm_status restart_with(library_path path, const char *task, wyrm_error *err);

/* Starts the program beside this process, on the clean path and out of the terminal's reach, with `input` as
 * its standard input and no output. Safe among threads. Returns -1 if it cannot. */
pid_t restart_beside(const char *task, int input);

/* Appends the folders of the user's LD_LIBRARY_PATH that are, or are not, `harmful`, parted by colons. */
void library_path_folders(bool harmful, strbuf *folders);

#endif

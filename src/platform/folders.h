/* The folders in which wyrm keeps what it has learnt and built, and the names in any folder. */
#ifndef PLATFORM_FOLDERS_H
#define PLATFORM_FOLDERS_H

#include "base/file.h"

#include <dirent.h>

/* As home_folder, for a file such as "kernels/NAME". With `create`, the file's folder is made. */
wyrm_status home_file(home_kind kind, bool create, char *path, wyrm_error *err, const char *format, ...)
    PRINTF_LIKE(5);

/* Replaces the file, unless it holds these bytes already. */
wyrm_status file_refresh(const char *path, str contents, wyrm_error *err);

/* The next name that does not begin with a dot. After the last it closes the folder and returns NULL, as it
 * does for a folder that could not be opened. */
const char *folder_next(DIR *folder);

#endif

#include "cli/logs.h"

#include "base/file.h"

#include <time.h>
#include <unistd.h>

wyrm_status logs_stem(const char *command_name, char *stem, wyrm_error *err) {
    char folder[PATH_BYTES], date[32];
    const time_t now = time(NULL);
    strftime(date, sizeof date, "%Y%m%d-%H%M%S", localtime_r(&now, &(struct tm){0}));
    TRY(home_folder(HOME_STATE, "logs", folder, err));
    TRY(folder_create(folder, err));
    return path_format(stem, err, "%s/%s-%s-%d", folder, command_name, date, (int)getpid());
}
